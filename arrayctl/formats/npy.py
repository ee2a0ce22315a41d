""".npy: a header (see `numpy_header`) and one array. Repeated `np.save` calls append further arrays."""

from functools import partial

from arrayctl.errors import ArrayctlError
from arrayctl.formats.base import ReadContext, WriteContext
from arrayctl.formats.elements import create_entries, get_storage_dtype
from arrayctl.formats.flat import convert_to_numpy_payload, flatten_items
from arrayctl.formats.layout import FileSegment, Layout
from arrayctl.formats.numpy_header import MAGIC, Header, encode_header, read_header
from arrayctl.messages import format_array_label, format_names
from arrayctl.model.arrays import ContiguousArray
from arrayctl.model.dataset import Dataset, Entry, Listing, join_keys
from arrayctl.model.tree_spec import validate_array_count
from arrayctl.storage.files import ByteSource, ConcatenatedSource
from arrayctl.storage.streams import StreamSource


def read(source: ByteSource, context: ReadContext) -> Listing:
    if isinstance(source, StreamSource):
        header = read_header(source, 0)
        if not header.dtype.hasobject:
            source.expected_size = header.size + header.data_bytes
            verify = partial(_verify_end_of_pipe, source, context)
            entries = create_array_entries("", header, source, header.size, context)
            return Listing({key: entry._replace(verify=verify) for key, entry in entries.items()})
        source = context.spool_stream(source)

    arrays: list[dict[str, Entry]] = []
    offset = 0
    while not arrays or (offset < source.size and source.read(offset, len(MAGIC)) == MAGIC):
        header = read_header(source, offset)
        offset += header.size
        if header.dtype.hasobject:
            from arrayctl.formats.pickle.objects import create_pickled_entries

            stream = source.open_reader(offset)
            arrays.append(create_pickled_entries("", stream, source.size, context))
            offset = stream.tell()
        else:
            arrays.append(create_array_entries("", header, source, offset, context))
            offset += header.data_bytes
        validate_array_count(len(arrays), source.label)
    if offset < source.size:
        _note_trailing_bytes(context, f"{source.size - offset:,} bytes")
    if len(arrays) == 1:
        return Listing(arrays[0])
    context.add_note(
        f"{context.label} contains {len(arrays):,} consecutive arrays; their keys are arr_0, arr_1, ..."
    )
    return Listing(
        {
            join_keys(f"arr_{index}", key): entry
            for index, entries in enumerate(arrays)
            for key, entry in entries.items()
        }
    )


def create_array_entries(
    key: str, header: Header, source: ByteSource, offset: int, context: ReadContext
) -> dict[str, Entry]:
    """Return the entries for the array that `header` describes, whose data is at the byte `offset`."""
    if offset + header.data_bytes > source.size:
        raise ArrayctlError(
            f"{source.label}: truncated: expected {offset + header.data_bytes:,} bytes for shape "
            f"{header.shape}, found {source.size:,}; get a complete copy of the file"
        )
    shape = header.shape[::-1] if header.fortran_order else header.shape
    if not header.data_bytes:
        # An empty array is never staged, and a sequential source cannot be sent to another process.
        source = ConcatenatedSource(source.label, [])
    stored = ContiguousArray(get_storage_dtype(header.dtype), shape, source, offset)
    entries = create_entries(
        key, header.dtype, stored, context, is_transposed=header.fortran_order, merges_complex=False
    )
    if header.fortran_order and len(shape) > 1:
        return {key: entry._replace(storage={"order": "Fortran"}) for key, entry in entries.items()}
    return entries


def _verify_end_of_pipe(pipe: StreamSource, context: ReadContext) -> None:
    pipe.skip_to(pipe.expected_size)
    trailing_bytes = pipe.read(pipe.expected_size, len(MAGIC))
    if trailing_bytes == MAGIC:
        raise ArrayctlError(
            f"{context.label} contains several consecutive arrays, but only one can be read from a pipe; "
            "save the data to a file, and pass its path"
        )
    if trailing_bytes:
        _note_trailing_bytes(context, "bytes")


def _note_trailing_bytes(context: ReadContext, amount: str) -> None:
    context.add_note(f"{context.label}: {amount} after the end of the array are ignored, as in numpy")


def build_layout(dataset: Dataset, context: WriteContext) -> Layout:
    items = flatten_items(dataset, context)
    if len(items) != 1:
        raise ArrayctlError(
            f"{dataset.label}: expected one array for a .npy file, found {len(items):,} "
            f"({format_names(items)}); select one as FILE:KEY, or write .npz or .pt"
        )
    ((key, item),) = items.items()
    label = format_array_label(dataset.label, key if key in dataset.items else "")
    dtype, array = convert_to_numpy_payload(item, label, ".npy")
    return Layout([FileSegment(encode_header(dtype, array.shape), array)])
