"""Lists the arrays and groups of a Zarr hierarchy."""

import json
import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from zarr.core.array import parse_array_metadata
from zarr.core.metadata.repair import repair_array_document

from arrayctl.errors import ArrayctlError, translate_parse_errors
from arrayctl.format_specs import ZARR_DOCUMENT_NAMES
from arrayctl.formats.base import ReadContext
from arrayctl.formats.elements import create_entries, get_storage_dtype
from arrayctl.formats.flat import convert_to_array_losslessly
from arrayctl.formats.sparse import add_sparse_entries
from arrayctl.formats.strings import decode_strings
from arrayctl.formats.zarr.chunks import ChunkDecoder, ZarrArray
from arrayctl.formats.zarr.conventions import decode_variable
from arrayctl.formats.zarr.stores import Store
from arrayctl.messages import format_array_label
from arrayctl.model.arrays import Array, InMemoryArray
from arrayctl.model.dataset import (
    Attributes,
    DeferredItem,
    Entry,
    Listing,
    SkippedItem,
    Text,
    UnreadableItem,
    add_entries,
    join_keys,
)
from arrayctl.model.tiles import ensure_row_major
from arrayctl.model.tree_spec import MAX_NESTING_DEPTH, create_nesting_error, validate_array_count
from arrayctl.model.views import ReinterpretedArray


class _Node(NamedTuple):
    path: str
    # The array's metadata, in which Zarr 2's attributes are included. None for a group.
    document: dict[str, Any] | None
    attributes: dict[str, Any]


def create_listing(store: Store, context: ReadContext) -> Listing:
    root = ""
    # A zip file often contains the store as its only directory.
    while not _read_node(store, root) and len(names := store.list_subdirectories(root)) == 1:
        root = join_keys(root, names[0])
    entries: dict[str, Entry] = {}
    attributes: Attributes = {}
    group_keys = []
    for key, node in _iter_nodes(store, root, "", context):
        if node is None:
            add_entries(
                entries,
                {key: Entry(SkippedItem("it is a directory without Zarr metadata", contains_data=True))},
            )
        elif node.document is None:
            attributes[key] = node.attributes
            group_keys.append(key)
        else:
            array_entries, attributes[key] = _create_array_entries(key, node, store, context)
            add_entries(entries, array_entries)
        validate_array_count(len(entries), context.label)
    with translate_parse_errors(context.label, "the shape of a sparse matrix"):
        add_sparse_entries(entries, {key: attributes[key].get for key in group_keys})
    attributes = {
        key: {name: _convert_attribute(value) for name, value in values.items()}
        for key, values in attributes.items()
        if values
    }
    return Listing(entries, read_attributes=(lambda: attributes) if attributes else None)


def _convert_attribute(value: Any) -> Any:
    """Return `value`, or its JSON if it is no string, number or array of one of them."""
    is_storable = isinstance(value, str) or convert_to_array_losslessly(value) is not None
    return value if is_storable else json.dumps(value)


def _read_document(store: Store, path: str) -> dict[str, Any] | None:
    with translate_parse_errors(f"{store.label}/{path}", "this metadata"):
        data = store.read_file(path)
        return None if data is None else {**json.loads(data.tobytes())}


def _read_node(store: Store, path: str) -> _Node | None:
    for name in ZARR_DOCUMENT_NAMES:
        if (document := _read_document(store, join_keys(path, name))) is None:
            continue
        if name != "zarr.json":
            document["attributes"] = _read_document(store, join_keys(path, ".zattrs")) or {}
        is_group = name == ".zgroup" or document.get("node_type") == "group"
        with translate_parse_errors(f"{store.label}/{join_keys(path, name)}", "this metadata"):
            return _Node(path, None if is_group else document, {**(document.get("attributes") or {})})
    return None


def _iter_nodes(
    store: Store, root: str, key: str, context: ReadContext
) -> Iterator[tuple[str, _Node | None]]:
    """Yield the nodes at and under `key` that are on the path of `context.key`, or under it."""
    if key.count("/") > MAX_NESTING_DEPTH:
        raise create_nesting_error(context.label)
    if node := _read_node(store, path := join_keys(root, key)):
        yield key, node
    if node and node.document is not None:
        return
    descendants = [
        descendant
        for name in sorted(store.list_subdirectories(path))
        if _are_related(join_keys(key, name), context.key)
        for descendant in _iter_nodes(store, root, join_keys(key, name), context)
    ]
    yield from descendants if node or any(node for _, node in descendants) else [(key, None)]


def _are_related(key: str, selected_key: str) -> bool:
    return not selected_key or f"{key}/".startswith(f"{selected_key}/") or selected_key.startswith(f"{key}/")


def _names_pickle_codec(value: Any) -> bool:
    if isinstance(value, dict):
        names = (value.get("id"), value.get("name"))
        return "pickle" in names or "numcodecs.pickle" in names or _names_pickle_codec(list(value.values()))
    return isinstance(value, list) and any(map(_names_pickle_codec, value))


def _create_array_entries(
    key: str, node: _Node, store: Store, context: ReadContext
) -> tuple[dict[str, Entry], dict[str, Any]]:
    """Return the entries of an array, and its attributes."""
    document = node.document or {}
    # This precedes zarr's own check, which the environment can disable.
    if _names_pickle_codec([document.get(name) for name in ("codecs", "filters", "compressor")]):
        return {key: Entry(UnreadableItem("it uses the pickle codec, which can execute code"))}, {}
    try:
        metadata = parse_array_metadata(dict(repair_array_document(document, document["zarr_format"])[0]))
        decoder = ChunkDecoder(store, node.path, metadata)
    except Exception as error:
        reason = f"its metadata is invalid or not supported ({type(error).__name__}: {str(error)[:300]})"
        return {key: Entry(UnreadableItem(reason))}, {}
    entries, attributes = _create_element_entries(key, decoder, context), node.attributes
    if key in entries:
        with translate_parse_errors(format_array_label(context.label, key), "an attribute"):
            entries[key], attributes = decode_variable(
                key.rpartition("/")[2], entries[key], metadata, context.raw
            )
    verify = partial(_verify_array, key, node, store, context)
    storage = {"chunks": decoder.tile} if decoder.shape else None
    return {key: entry._replace(verify=verify, storage=storage) for key, entry in entries.items()}, attributes


def _create_element_entries(key: str, decoder: ChunkDecoder, context: ReadContext) -> dict[str, Entry]:
    if decoder.dtype.hasobject:
        return {key: Entry(DeferredItem("str", decoder.shape, partial(_read_text, decoder)))}
    dtype = get_storage_dtype(decoder.dtype)
    stored: Array
    if not math.prod(decoder.shape) * dtype.itemsize:
        stored = InMemoryArray(dtype, np.empty(decoder.shape, dtype.storage))
    elif decoder.shape:
        stored = ensure_row_major(ZarrArray(decoder, dtype))
    else:
        stored = ReinterpretedArray(ZarrArray(decoder, dtype), dtype, ())
    return create_entries(key, decoder.dtype, stored, context, merges_complex=False)


def _read_text(decoder: ChunkDecoder) -> Text:
    return decode_strings(decoder.read_all().reshape(-1).tolist(), decoder.shape)


def _verify_array(key: str, node: _Node, store: Store, context: ReadContext) -> None:
    store.verify()
    label = format_array_label(context.label, key)
    # As JSON, because a NaN differs from itself.
    if json.dumps(_read_node(store, node.path)) != json.dumps(node):
        raise ArrayctlError(f"{label}: the array changed while it was read; run again once it is complete")
    if path := store.missing_chunk_path:
        store.missing_chunk_path = ""
        context.add_note(
            f"{context.label}: chunks that are not stored, such as {path}, are read as the fill value"
        )
