"""HDF5, and the netCDF-4 and MATLAB 7.3 files that are built on it. h5py parses the structure."""

from arrayctl.formats.hdf5.reader import read
from arrayctl.formats.hdf5.writer import build_layout

__all__ = ["build_layout", "read"]
