""".pt, as `torch.save` writes it, read and written without torch.

A zip file with one directory: `data.pkl`, a pickle in which each tensor is a view of a storage;
`data/KEY` with each storage's bytes; `byteorder`; and `version`. The legacy format is five
consecutive pickles (a magic number, a version, system information, the data, the storage keys), then for
each storage its element count in 8 bytes and its bytes.
"""

from arrayctl.formats.base import ReadContext
from arrayctl.formats.pt.writer import build_layout
from arrayctl.model.dataset import Listing
from arrayctl.storage.files import ByteSource

__all__ = ["build_layout", "read"]


def read(source: ByteSource, context: ReadContext) -> Listing:
    # Most runs only write .pt, and need not import the zip and pickle readers.
    from arrayctl.formats.pt.reader import read

    return read(source, context)
