"""Readers and writers. `format_specs.FormatSpec` states what each format's module defines."""

from functools import cache
from importlib import import_module
from typing import Any

from arrayctl.format_specs import FORMAT_SPECS, FormatSpec
from arrayctl.formats.base import ReadContext, WriteContext
from arrayctl.formats.detect import detect_format
from arrayctl.formats.layout import AnyLayout
from arrayctl.model.dataset import Dataset, Listing
from arrayctl.storage.files import ByteSource


@cache
def _import_format(module_name: str) -> Any:
    return import_module(f"{__name__}.{module_name}")


def read_listing(source: ByteSource, context: ReadContext) -> tuple[FormatSpec, Listing]:
    """Detect the format of `source`, and read its headers."""
    while (spec := detect_format(source, context.binary is not None)) is None:
        source = context.spool_stream(source)
    return spec, _import_format(spec.module).read(source, context)


def read_directory_listing(spec: FormatSpec, path: str, context: ReadContext) -> Listing:
    listing: Listing = _import_format(spec.module).read_directory(path, context)
    return listing


def build_layout(format_name: str, dataset: Dataset, context: WriteContext) -> AnyLayout:
    layout: AnyLayout = _import_format(FORMAT_SPECS[format_name].module).build_layout(dataset, context)
    return layout
