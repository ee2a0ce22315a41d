"""Pickles, read without executing them: plain ones, and those inside .npy, .npz and .pt files."""

from arrayctl.formats.base import ReadContext
from arrayctl.model.dataset import Listing
from arrayctl.storage.files import ByteSource


def read(source: ByteSource, context: ReadContext) -> Listing:
    # The .pt writer imports this package, and does not need the unpickler.
    from arrayctl.formats.pickle.objects import read_pickle_file

    return read_pickle_file(source, context)
