"""One module per family of jobs, discovered by `tests.bench.registry`.

A module defines `JOBS`, a list of `Job` and `CustomJob`, and optionally `INPUTS`, a dict from a file or
directory name to a function that writes it at a given path. Sizes pass through `scale_count`. Any job may
use any family's inputs. Every run imports every module, so import optional packages inside functions.
"""
