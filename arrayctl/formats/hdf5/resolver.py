"""Resolves the file names that links, virtual datasets and external storage contain."""

import os
from functools import cached_property

from h5py import h5f

from arrayctl.errors import ArrayctlError
from arrayctl.formats.base import ReadContext
from arrayctl.formats.hdf5.files import H5File, UnreadableDatasetError
from arrayctl.messages import escape_control_characters
from arrayctl.storage.files import FileSource


class MissingFileError(UnreadableDatasetError):
    pass


class FileResolver:
    """Opens the files of one input, once each, and enforces `follow_outside`."""

    def __init__(self, source: FileSource, context: ReadContext) -> None:
        self._context = context
        self.main_file = self._open_hdf5_file(source)

    @cached_property
    def _files_by_path(self) -> dict[str, H5File]:
        return {os.path.realpath(self.main_file.source.path): self.main_file}

    def open_linked_file(self, owner: H5File, name: str, prefix_variable: str) -> H5File:
        """Return the first file that HDF5 would find for `name`, which is stored in `owner`.

        `prefix_variable` names the environment variable that lists additional search directories.
        """
        directory, target_directory = _get_directories(owner)
        prefixes = _get_prefixes(prefix_variable, directory)
        paths = _find_files(name, [*prefixes, directory, os.curdir, target_directory], "external file")
        path = self._validate_path(paths[0], name)
        if (real_path := os.path.realpath(path)) not in self._files_by_path:
            try:
                self._files_by_path[real_path] = self._open_hdf5_file(self._context.open_file(path))
            except ArrayctlError as error:
                raise UnreadableDatasetError(str(error)) from error
        return self._files_by_path[real_path]

    def open_storage_file(self, owner: H5File, name: str) -> FileSource:
        """Return the raw file `name`, from the working directory, as HDF5 does, or from beside `owner`."""
        directory, target_directory = _get_directories(owner)
        directories = _get_prefixes("HDF5_EXTFILE_PREFIX", directory)
        path, *other_paths = _find_files(
            name, directories or [directory, target_directory, os.curdir], "external storage"
        )
        for other_path in other_paths:
            if not os.path.samefile(path, other_path):
                first, second = (escape_control_characters(os.path.abspath(p)) for p in (path, other_path))
                raise UnreadableDatasetError(
                    f"its external storage is ambiguous: both {first} and {second} exist; "
                    "set HDF5_EXTFILE_PREFIX to the directory that the name is relative to"
                )
        return self._context.open_file(self._validate_path(path, name))

    def _validate_path(self, path: str, name: str) -> str:
        """Return `path` without symlinks in its directory, in which `..` could not be removed lexically."""
        directories = tuple(os.path.join(directory, "") for directory in _get_directories(self.main_file))
        if not self._context.follow_outside and not os.path.realpath(path).startswith(directories):
            raise UnreadableDatasetError(
                f"it references {escape_control_characters(name)}, outside the input's directory; "
                "pass --follow-outside if you trust the file"
            )
        return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))

    def _open_hdf5_file(self, source: FileSource) -> H5File:
        file = self._register_file(source)
        if file.get_open_file().is_writable:
            # The caller is writing it. Workers read the bytes on disk, and a flush makes `source` stale.
            for dataset in h5f.get_obj_ids(file.h5.id, h5f.OBJ_DATASET):
                dataset.flush()
            file.h5.flush()
            self._context.files.remove(source)
            file = self._register_file(self._context.open_file(source.path, source.label))
        return file

    def _register_file(self, source: FileSource) -> H5File:
        file = H5File(source)
        self._context.cleanup.callback(file.close)
        return file


def _get_directories(file: H5File) -> tuple[str, str]:
    """Return the directory of `file`, and that of its target if it is a symlink."""
    path = file.source.path
    return os.path.realpath(os.path.dirname(path)), os.path.dirname(os.path.realpath(path))


def _get_prefixes(variable: str, origin: str) -> list[str]:
    prefixes = os.environ.get(variable, "").split(os.pathsep)
    return [prefix.replace("${ORIGIN}", origin) for prefix in prefixes if prefix]


def _find_files(name: str, directories: list[str], subject: str) -> list[str]:
    """Return the existing paths for `name`. An absolute name that does not exist counts as its basename."""
    relative_name = name
    if os.path.isabs(name):
        if os.path.isfile(name):
            return [name]
        relative_name = os.path.basename(name)
    paths = [os.path.join(directory, relative_name) for directory in dict.fromkeys(directories)]
    if paths := list(filter(os.path.isfile, paths)):
        return paths
    expected_path = os.path.join(directories[0], relative_name)
    raise MissingFileError(
        escape_control_characters(f"its {subject}, {name}, is missing; put it at {expected_path}")
    )
