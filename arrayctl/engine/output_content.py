"""What an output contains, and its encoding as a layout."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from arrayctl import formats
from arrayctl.engine.destination import FileIdentity
from arrayctl.errors import ArrayctlError
from arrayctl.format_specs import FORMAT_SPECS
from arrayctl.formats.base import WriteContext
from arrayctl.formats.layout import AnyLayout, Layout
from arrayctl.messages import format_array_label
from arrayctl.model.dataset import Dataset


class OutputConfig(NamedTuple):
    """The validated writing options. Each field has the name of its option."""

    format: str
    compress: bool
    attrs: bool
    force: bool
    skip_existing: bool
    dry_run: bool
    temp_dir: str | None
    scheduler: str | None

    @property
    def keeps_attributes(self) -> bool:
        support = FORMAT_SPECS[self.format].stores_attributes
        return support == "always" or (support == "optional" and self.attrs)


class OutputFile(NamedTuple):
    dataset: Dataset
    # These two are set only for a file in an output directory. `name` may be "SUBDIRECTORY/FILE".
    name: str = ""
    row_count: int = 0


class OutputContent(NamedTuple):
    """One file, or the files of one directory."""

    files: list[OutputFile]
    # Raises if the inputs turn out to be corrupt or modified. It is called after they have been read.
    verify_inputs: Callable[[], None]
    input_identities: Collection[FileIdentity]
    # The entries of a directory's index, besides the list of files.
    index_metadata: dict[str, Any] | None = None
    # The same for the index of each subdirectory, by its name.
    subdirectory_metadata: Mapping[str, dict[str, Any]] = {}
    # Lists that reading the arrays increments. A cluster's counts are added before the verification.
    counters: Sequence[list[int]] = ()
    # The files of a model directory besides its weights, by name.
    extra_files: Mapping[str, Layout] = {}


def build_layout(
    dataset: Dataset, config: OutputConfig, add_note: Callable[[str], None] = lambda text: None
) -> AnyLayout:
    validate_torch_compatible(dataset, config.format)
    if not FORMAT_SPECS[config.format].restores_storage:
        dataset = dataset.drop_storage_attributes()
    return formats.build_layout(config.format, dataset, WriteContext(add_note, config.compress))


def validate_torch_compatible(dataset: Dataset, format_name: str = "pt") -> None:
    for key, array in dataset.arrays.items():
        if not array.dtype.is_torch_compatible:
            if array.dtype.kind == "raw":
                if FORMAT_SPECS[format_name].stores_raw_dtypes:
                    continue
                raise ArrayctlError(
                    f"{format_array_label(dataset.label, key)}: only .safetensors can store {array.dtype}; "
                    "write .safetensors, or --exclude it"
                )
            target = "float64" if array.dtype.kind == "float" else "complex128"
            argument = f"{key}={target}" if key and not array.shape else target
            raise ArrayctlError(
                f"{format_array_label(dataset.label, key)}: it contains long doubles, which torch lacks and "
                f"whose encoding differs between machines; round them with `arrayctl cast --to {argument}`"
            )
