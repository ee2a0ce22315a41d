"""Turns the items of a flat dataset that are named like a sparse matrix into a validated column."""

from collections.abc import Mapping

from arrayctl.errors import ArrayctlError
from arrayctl.messages import format_array_label
from arrayctl.model.arrays import Array
from arrayctl.model.columns import Column, DenseColumn
from arrayctl.model.dataset import Item, Text, join_keys
from arrayctl.model.item_names import (
    FORMAT,
    IS_ARRAY,
    SCIPY_NAMES,
    SHAPE,
    MatrixFormat,
    SparseNames,
)
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.scanner import Scanner, load_array
from arrayctl.model.segments import ScannedIndex
from arrayctl.model.sparse import IndivisibleColumn, SparseColumn
from arrayctl.model.views import slice_rows
from arrayctl.ops.column_names import find_sparse_names, is_scipy_matrix, iter_groups_with_shape
from arrayctl.ops.lengths import create_lengths

_SCIPY_FORMATS = ("csr", "csc", "coo", "bsr", "dia")
# The items that 10x stores beside a matrix, in versions 2 and 3 of its format.
_10X_ROW_NAME = "barcodes"
_10X_COLUMN_NAMES = ("features", "genes", "gene_names")


def find_sparse_replicated_keys(items: Mapping[str, Item]) -> set[str]:
    """Return the keys of the items that describe the columns of a 10x matrix."""
    prefixes = tuple(
        f"{join_keys(group, name)}/"
        for group in iter_groups_with_shape(items)
        if find_sparse_names(items, group) and _is_10x_matrix(items, group)
        for name in _10X_COLUMN_NAMES
    )
    return {key for key in items if f"{key}/".startswith(prefixes)} if prefixes else set()


def detect_sparse_columns(
    items: Mapping[str, Item], dataset_label: str, scanner: Scanner
) -> dict[str, tuple[str, SparseColumn]]:
    """Map the key of each item of a sparse matrix to the matrix's key and column. The offsets are read."""
    columns: dict[str, tuple[str, SparseColumn]] = {}
    for group in iter_groups_with_shape(items):
        label = format_array_label(dataset_label, group)
        names, stored_format = find_sparse_names(items, group), _get_stored_format(items, group)
        if names and stored_format in (None, "csr", "csc"):
            column = _create_sparse_column(items, group, names, label, scanner)
            columns |= dict.fromkeys(column.flatten(group), (group, column))
        elif stored_format and is_scipy_matrix(items, group):
            raise ArrayctlError(
                f"{label}: expected a 2-D CSR or CSC matrix, found the format {stored_format!r}; "
                "save it again after scipy's .tocsr()"
            )
    return columns


def protect_pairwise_columns(columns: dict[str, Column], dataset_label: str) -> dict[str, Column]:
    """Make the matrices in anndata's `obsp` indivisible: both of their axes are the rows."""
    for key, column in columns.items():
        root, separator, _ = f"/{key}".partition("/obsp/")
        if not separator or column.row_count is None:
            continue
        if any(other.startswith(join_keys(root[1:], "obs/")) for other in columns):
            columns[key] = IndivisibleColumn(
                column,
                f"{format_array_label(dataset_label, key)}: both of its axes are the observations, so it is "
                f"invalid for other rows; pass --exclude {join_keys(root[1:], 'obsp')!r}",
            )
    return columns


def _get_stored_format(items: Mapping[str, Item], group: str) -> str | None:
    item = items.get(join_keys(group, FORMAT))
    text = item.values.item() if isinstance(item, Text) and not item.shape else getattr(item, "value", None)
    return text if isinstance(text, str) and text in _SCIPY_FORMATS else None


def _is_10x_matrix(items: Mapping[str, Item], group: str) -> bool:
    keys = (join_keys(group, name) for name in (_10X_ROW_NAME, "features/id", "genes"))
    return not _get_stored_format(items, group) and any(key in items for key in keys)


def _create_sparse_column(
    items: Mapping[str, Item], group: str, names: SparseNames, label: str, scanner: Scanner
) -> SparseColumn:
    arrays = [items[join_keys(group, name)] for name in (*names[:3], SHAPE)]
    values, indices, offsets, stored_shape = (array for array in arrays if isinstance(array, Array))
    is_10x = names is SCIPY_NAMES and _is_10x_matrix(items, group)
    shape = tuple(load_array(stored_shape, scanner).tolist())[:: -1 if is_10x else 1]
    stored_format = "csr" if is_10x else names.format or _get_stored_format(items, group)
    matrix_format = _select_format(stored_format, shape, offsets.size, label)
    segment_count, segment_size = shape if matrix_format == "csr" else shape[::-1]
    if segment_size < 0 or offsets.size != segment_count + 1:
        raise ArrayctlError(
            f"{label}: the {matrix_format.upper()} matrix of shape {shape} is corrupt: "
            f"expected {segment_count + 1:,} elements in {names.offsets}, found {offsets.size:,}"
        )
    offsets_label = f"{label} ({names.offsets})"
    index = ScannedIndex(create_lengths(offsets, offsets_label, is_offsets=True), scanner, offsets_label)
    if index.value_count > min(values.size, indices.size):
        raise ArrayctlError(
            f"{label}: the sparse matrix is corrupt: {names.offsets} ends at {index.value_count:,}, but "
            f"{names.values} has {values.size:,} elements and {names.indices} has {indices.size:,}"
        )
    # scipy and MATLAB may allocate more elements than a matrix uses.
    fields = {
        name: DenseColumn(
            array if array.size == index.value_count else slice_rows(array, 0, index.value_count)
        )
        for name, array in ((names.values, values), (names.indices, indices))
    }
    metadata_keys = {name: join_keys(group, name) for name in (FORMAT, IS_ARRAY)}
    has_metadata = _get_stored_format(items, group) is not None
    return SparseColumn(
        label,
        names._replace(format=matrix_format),
        RaggedColumn(fields, index, {}),
        segment_size,
        offsets.dtype,
        stored_shape.dtype,
        is_10x,
        {name: items[key] for name, key in metadata_keys.items() if has_metadata and key in items},
    )


def _select_format(stored: str | None, shape: tuple[int, ...], offset_count: int, label: str) -> MatrixFormat:
    """Without a `stored` format, as when the arrays were saved by hand, `offset_count` tells the axis."""
    if stored:
        return "csr" if stored == "csr" else "csc"
    if shape[0] == shape[1]:
        raise ArrayctlError(
            f"{label}: the sparse matrix is square and has no `format`, so it can be CSR or CSC; "
            "save it again with scipy.sparse.save_npz"
        )
    return "csc" if offset_count == shape[1] + 1 else "csr"
