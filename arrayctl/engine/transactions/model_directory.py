"""An output that is a model directory, which has its own index in place of arrayctl's."""

from arrayctl.engine.destination import create_exists_error
from arrayctl.engine.output_content import OutputContent
from arrayctl.engine.transactions.directory import DirectoryTransaction
from arrayctl.errors import ArrayctlError
from arrayctl.format_specs import find_entry_filename
from arrayctl.formats.layout import Layout
from arrayctl.messages import format_names
from arrayctl.storage.model_files import read_model_files


class ModelDirectoryTransaction(DirectoryTransaction):
    """--force replaces the weights of an existing model, and files that the output has too."""

    _new_names: set[str] | None = None

    def validate_existing_files(self, names: list[str]) -> None:
        path, real_path = self.destination
        is_model = find_entry_filename(real_path) is not None
        if is_model and not self.config.force:
            raise create_exists_error(path)
        # The first call precedes the loading, which tells the names of the output.
        replaceable_names = set(names if is_model and self._new_names is None else ())
        if is_model:
            files = read_model_files(real_path, path)
            replaceable_names |= {files.index_name or "", *files.weight_names, *(self._new_names or ())}
        if other_names := sorted(set(names) - replaceable_names):
            raise ArrayctlError(
                f"{path} exists already, with files that are not part of the model: "
                f"{format_names(other_names)}; "
                "--force does not replace those, so move them, or pass a different --output"
            )

    def validate_content(self, content: OutputContent) -> None:
        self._new_names = {*(file.name for file in content.files), *content.extra_files}
        self.validate_destination()
        super().validate_content(content)

    def build_extra_files(self, content: OutputContent, sizes: dict[str, int]) -> dict[str, Layout]:
        return dict(content.extra_files)
