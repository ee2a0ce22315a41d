"""Byte-level I/O: input names, files, pipes, checksums and scratch space."""
