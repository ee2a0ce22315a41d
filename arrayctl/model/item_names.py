"""The names of the items that store a ragged or a sparse column."""

from typing import Literal, NamedTuple

VALUES, LENGTHS, OFFSETS = "values", "lengths", "offsets"
INDEX_NAMES = (LENGTHS, OFFSETS)

type MatrixFormat = Literal["csr", "csc"]

SHAPE, FORMAT = "shape", "format"
# Whether scipy loads a sparse array or a sparse matrix.
IS_ARRAY = "_is_array"


class SparseNames(NamedTuple):
    """The names of a matrix's arrays, beside SHAPE. `format` is None if they do not imply it."""

    values: str
    indices: str
    offsets: str
    format: MatrixFormat | None


SCIPY_NAMES = SparseNames("data", "indices", "indptr", None)
MATLAB_NAMES = SparseNames("data", "ir", "jc", "csc")
TORCH_NAMES = {
    "torch.sparse_csr": SparseNames("values", "col_indices", "crow_indices", "csr"),
    "torch.sparse_csc": SparseNames("values", "row_indices", "ccol_indices", "csc"),
}
