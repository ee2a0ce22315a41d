"""The table of file formats. This module imports no numpy, so help and completion start quickly."""

import os
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

NPY_MAGIC = b"\x93NUMPY"
HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
ZIP_MAGIC = b"PK\x03\x04"
MEGATRON_MAGIC = b"MMIDIDX\0\0"
PARQUET_MAGIC = b"PAR1"
ARROW_FILE_MAGIC = b"ARROW1"
ARROW_CONTINUATION = b"\xff\xff\xff\xff"
LLMC_DTYPES = {(20240520).to_bytes(4, "little"): "uint16", (20240801).to_bytes(4, "little"): "uint32"}
ZARR_DOCUMENT_NAMES = ("zarr.json", ".zarray", ".zgroup")
# The files of a model directory.
CONFIG_FILENAME = "config.json"
INDEX_SUFFIX = ".index.json"
# By format, in the order of preference.
WEIGHT_FILENAMES = {"safetensors": "model.safetensors", "pt": "pytorch_model.bin"}
_EMPTY_ZIP_MAGIC = b"PK\x05\x06"
# The pickled integer that starts a legacy .pt file.
_LEGACY_TORCH_MAGIC = b"\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


class FileProbe(Protocol):
    """What a detector may inspect. `header` is a prefix of the file, of up to 512 bytes."""

    header: bytes
    size: int

    def read(self, offset: int, byte_count: int) -> bytes: ...

    def list_zip_members(self) -> list[str]: ...


class FormatSpec(NamedTuple):
    """How to recognize a format, and what it supports.

    `module`, in `arrayctl.formats`, is imported on first use. It defines:

    - `read(source: ByteSource, context: ReadContext) -> Listing`, if it is a format of files;
    - `read_directory(path: str, context: ReadContext) -> Listing`, if there is a `detect_directory`;
    - `build_layout(dataset: Dataset, context: WriteContext) -> Layout | ChunkedLayout`, if `is_writable`.
    """

    name: str
    display_name: str
    module: str
    # They select the format of an output, and mark a file in a directory as an input even if it is corrupt.
    suffixes: tuple[str, ...] = ()
    detect_file: Callable[[FileProbe], bool] | None = None
    # Whether a directory is one input in this format, instead of a batch of files.
    detect_directory: Callable[[str], bool] | None = None
    is_writable: bool = False
    # The reader accepts a pipe, and `detect_file` needs only `header`. Other formats are spooled to scratch.
    is_streamable: bool = False
    supports_compression: bool = False
    # When the writer stores attributes. "optional" means with --attrs.
    stores_attributes: Literal["never", "optional", "always"] = "never"
    # The writer restores the stored types that the reader recorded in STORAGE_ATTRIBUTE.
    restores_storage: bool = False
    # The writer accepts the dtypes of the kind "raw", which torch lacks.
    stores_raw_dtypes: bool = False
    # The format stores a vector as a matrix with one row or one column.
    stores_vectors_as_matrices: bool = False
    # Few files of this format are datasets, so a directory stands for them only if it has no other input.
    is_general_purpose: bool = False
    # Headerless data may begin like this format, so with --binary it also needs a known suffix.
    has_weak_signature: bool = False


def _is_zip(probe: FileProbe) -> bool:
    return probe.header.startswith((ZIP_MAGIC, _EMPTY_ZIP_MAGIC))


def _is_pt(probe: FileProbe) -> bool:
    if not _is_zip(probe):
        return probe.header.startswith(b"\x80") and _LEGACY_TORCH_MAGIC in probe.header[:24]
    # The first member usually decides, which saves parsing the central directory.
    first_name = probe.header[30:][: int.from_bytes(probe.header[26:28], "little")]
    if first_name.endswith((b"/data.pkl", b".npy")):
        return first_name.endswith(b"/data.pkl")
    return any(name.endswith("/data.pkl") for name in probe.list_zip_members())


def _is_hdf5(probe: FileProbe) -> bool:
    # A user block moves the signature to an offset that is a power of two.
    offsets = (0, *(1 << power for power in range(9, probe.size.bit_length())))
    return any(probe.read(offset, len(HDF5_MAGIC)) == HDF5_MAGIC for offset in offsets)


def _is_zarr_zip(probe: FileProbe) -> bool:
    first_name = probe.header[30:][: int.from_bytes(probe.header[26:28], "little")]
    if not _is_zip(probe) or first_name.endswith(b".npy"):
        return False
    return any(name.rpartition("/")[2] in ZARR_DOCUMENT_NAMES for name in probe.list_zip_members())


def _is_zarr_directory(path: str) -> bool:
    return any(os.path.lexists(os.path.join(path, name)) for name in ZARR_DOCUMENT_NAMES)


def _is_arrow_stream(probe: FileProbe) -> bool:
    # The marker is followed by the size of the schema, which is a multiple of 8.
    schema_size = int.from_bytes(probe.header[4:8], "little", signed=True)
    return probe.header.startswith(ARROW_CONTINUATION) and schema_size > 0 and schema_size % 8 == 0


def _is_hugging_face_dataset(path: str) -> bool:
    return all(os.path.lexists(os.path.join(path, name)) for name in ("state.json", "dataset_info.json"))


def find_entry_filename(directory: str) -> str | None:
    """Return the name of the index or the single weight file that `from_pretrained` would use, if any."""
    for name in WEIGHT_FILENAMES.values():
        has_config = os.path.isfile(os.path.join(directory, CONFIG_FILENAME))
        for candidate in (name, name + INDEX_SUFFIX) if has_config else (name + INDEX_SUFFIX,):
            if os.path.lexists(os.path.join(directory, candidate)):
                return candidate
    return None


def _is_model_index(probe: FileProbe) -> bool:
    return probe.header.lstrip().startswith(b"{") and b'"weight_map"' in probe.read(0, 1 << 16)


def _create_magic_detector(*magics: bytes) -> Callable[[FileProbe], bool]:
    return lambda probe: probe.header.startswith(magics)


def _is_pickle(probe: FileProbe) -> bool:
    # Protocols 0 and 1 have no signature, so only a dict, a list or a numpy array is recognized in them.
    return probe.header.startswith(
        (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5", b"(dp", b"(lp", b"}q", b"]q", b"cnumpy", b"(cnumpy")
    )


# Detectors are tried in this order.
FORMAT_SPECS = {
    spec.name: spec
    for spec in (
        FormatSpec(
            "pt", "torch .pt", "pt", (".pt", ".pth"), _is_pt, is_writable=True, stores_attributes="optional"
        ),
        FormatSpec(
            "npy",
            "NumPy .npy",
            "npy",
            (".npy",),
            _create_magic_detector(NPY_MAGIC),
            is_writable=True,
            is_streamable=True,
        ),
        FormatSpec("zarr", "Zarr", "zarr", (), _is_zarr_zip, _is_zarr_directory),
        FormatSpec("npz", "NumPy .npz", "npz", (".npz",), _is_zip, is_writable=True),
        FormatSpec(
            "parquet", "Parquet", "arrow.parquet", (".parquet",), _create_magic_detector(PARQUET_MAGIC)
        ),
        FormatSpec(
            "arrow",
            "Arrow file",
            "arrow.ipc",
            (".arrow", ".feather"),
            _create_magic_detector(ARROW_FILE_MAGIC),
        ),
        FormatSpec(
            "arrows",
            "Arrow stream",
            "arrow.ipc",
            (".arrows",),
            _is_arrow_stream,
            _is_hugging_face_dataset,
            has_weak_signature=True,
        ),
        # A pipe reaches the reader only to be rejected, because the .bin file cannot be found from it.
        FormatSpec(
            "megatron",
            "Megatron .idx",
            "megatron",
            (),
            _create_magic_detector(MEGATRON_MAGIC),
            is_streamable=True,
        ),
        FormatSpec("llmc", "llm.c tokens", "llmc", (), _create_magic_detector(*LLMC_DTYPES)),
        FormatSpec(
            "safetensors",
            "safetensors",
            "safetensors",
            (".safetensors",),
            lambda probe: probe.header[4:9] == b"\0\0\0\0{",
            is_writable=True,
            stores_attributes="always",
            stores_raw_dtypes=True,
            has_weak_signature=True,
        ),
        FormatSpec(
            "mat5",
            "MATLAB 5 to 7",
            "matlab5",
            detect_file=_create_magic_detector(b"MATLAB 5"),
            stores_vectors_as_matrices=True,
        ),
        FormatSpec(
            "mat",
            "MATLAB 7.3",
            "hdf5",
            detect_file=lambda probe: probe.header.startswith(b"MATLAB 7.3") and _is_hdf5(probe),
            stores_vectors_as_matrices=True,
        ),
        FormatSpec(
            "h5",
            "HDF5",
            "hdf5",
            (".h5", ".hdf5", ".h5ad"),
            _is_hdf5,
            is_writable=True,
            supports_compression=True,
            stores_attributes="always",
            restores_storage=True,
        ),
        FormatSpec(
            "pickle",
            "pickle",
            "pickle",
            detect_file=_is_pickle,
            is_general_purpose=True,
            has_weak_signature=True,
        ),
        FormatSpec(
            "model",
            "model directory",
            "model_directory",
            (),
            _is_model_index,
            lambda path: bool(find_entry_filename(path)),
        ),
        FormatSpec("binary", "headerless data (with --binary)", "binary"),
    )
}
OUTPUT_FORMATS = tuple(name for name, spec in FORMAT_SPECS.items() if spec.is_writable)
OUTPUT_SUFFIXES = {suffix: name for name in OUTPUT_FORMATS for suffix in FORMAT_SPECS[name].suffixes}
INPUT_SUFFIXES = frozenset(suffix for spec in FORMAT_SPECS.values() for suffix in spec.suffixes)


def get_suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def detect_directory_format(path: str) -> FormatSpec | None:
    """Return the format that claims the directory `path` as one input, if any."""
    specs = FORMAT_SPECS.values()
    return next((spec for spec in specs if spec.detect_directory and spec.detect_directory(path)), None)
