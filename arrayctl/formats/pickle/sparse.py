"""The pickled CSR and CSC matrices of torch and scipy, as the keys of their arrays and their shape."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from arrayctl.formats.pickle.stubs import PickleStub, Unsupported
from arrayctl.model.arrays import Array, validate_shape
from arrayctl.model.dataset import Dataset, Item, Value, join_keys
from arrayctl.model.item_names import FORMAT, SCIPY_NAMES, SHAPE, TORCH_NAMES


@dataclass(slots=True, eq=False)
class SparseTensor(PickleStub):
    """`arrays` are the offsets, indices and values: tensor stubs when read, and lazy arrays when written."""

    layout: str
    arrays: tuple[Any, ...]
    shape: tuple[int, ...]

    def get_children(self) -> dict[str, Any]:
        names = TORCH_NAMES[self.layout]
        arrays = dict(zip((names.offsets, names.indices, names.values), self.arrays, strict=True))
        return arrays | {SHAPE: np.array(self.shape, np.int64)}


def _rebuild_sparse_tensor(layout: Any, data: Any) -> SparseTensor | Unsupported:
    if layout not in TORCH_NAMES or any(len(tensor.shape) != 1 for tensor in data[:3]):
        return Unsupported(
            "it is a sparse tensor, but not a 2-D CSR or CSC matrix; "
            "save it after .to_dense(), or after .to_sparse_csr() if it is 2-D"
        )
    # torch stores the shape as a tuple or as a torch.Size.
    shape = data[3] if isinstance(data[3], tuple) else data[3].arguments[0]
    return SparseTensor(layout, tuple(data[:3]), validate_shape(shape))


class _ScipyMatrix(PickleStub):
    def __init__(self, matrix_format: str) -> None:
        self._format = matrix_format
        self._state: Any = None

    def build(self, state: Any) -> None:
        self._state = state

    def resolve(self) -> dict[str, Any]:
        """Return the arrays that `save_npz` would store."""
        shape = np.array(validate_shape(map(int, self._state["_shape"])), np.int64)
        return {
            name: self._state[name] for name in (SCIPY_NAMES.values, SCIPY_NAMES.indices, SCIPY_NAMES.offsets)
        } | {SHAPE: shape, FORMAT: self._format}


SPARSE_STUBS: dict[str, Any] = {
    "torch._utils._rebuild_sparse_tensor": _rebuild_sparse_tensor,
    **{
        f"scipy.sparse.{module}.{matrix_format}_{kind}": partial(_ScipyMatrix, matrix_format)
        for matrix_format in ("csr", "csc")
        for module in (matrix_format, f"_{matrix_format}", "_arrays")
        for kind in ("matrix", "array")
    },
}


def group_sparse_tensors(dataset: Dataset) -> Dataset:
    """Return `dataset` with one `SparseTensor` value in place of the items of each sparse tensor."""
    replacements: dict[str, tuple[str, Item]] = {}
    for key in dataset.items:
        group, _, name = key.rpartition("/") if key.endswith(SHAPE) else ("", "", "")
        if name == SHAPE and group not in dataset.items and (tensor := _find_sparse_tensor(dataset, group)):
            keys = (join_keys(group, name) for name in tensor.get_children())
            replacements |= dict.fromkeys(keys, (group, Value(tensor)))
    if not replacements:
        return dataset
    return replace(
        dataset, items=dict(replacements.get(key, (key, item)) for key, item in dataset.items.items())
    )


def _find_sparse_tensor(dataset: Dataset, group: str) -> SparseTensor | None:
    tree_spec = dataset.tree_spec
    # An ordinary dict with the same keys stays a dict, and only a complete file can be an unnamed tensor.
    if tree_spec and tree_spec.prefix + join_keys(group, SHAPE) in tree_spec.leaf_keys:
        return None
    for layout, names in TORCH_NAMES.items():
        items = (
            dataset.items.get(join_keys(group, name))
            for name in (names.offsets, names.indices, names.values, SHAPE)
        )
        arrays = [item for item in items if isinstance(item, Array) and len(item.shape) == 1]
        if len(arrays) < 4 or (not group and len(dataset.items) > 4):
            continue
        offsets, indices, values, shape = arrays
        has_valid_indexes = offsets.dtype == indices.dtype and offsets.dtype.name in ("int32", "int64")
        if has_valid_indexes and shape.size == 2 and shape.dtype.kind == "integer":
            return SparseTensor(layout, (offsets, indices, values), tuple(shape.read_all().tolist()))
    return None
