"""Commands import only the libraries that they need."""

import os
from pathlib import Path

import numpy as np
import torch

from tests.support import assert_bitwise_equal, load_with_library, load_with_torch, run_cli


def test_help_imports_no_array_library():
    result = run_cli("cast --help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert b"--overflow" in result.stdout and "numpy" not in result.stderr and "rich" not in result.stderr


def test_cpu_pipeline_does_not_import_torch():
    np.save("x.npy", np.arange(4.0))
    popen_options = {"env": os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}}
    producer = run_cli("cast x.npy --to bfloat16 -o -", **popen_options)
    consumer = run_cli("cast - --to int8 -o out.npy", input=producer.stdout, **popen_options)
    imported = {line.rpartition("|")[2].strip() for line in (producer.stderr + consumer.stderr).splitlines()}
    assert "numpy" in imported and not imported & {"torch", "h5py", "rich", "hdf5plugin"}
    assert_bitwise_equal(load_with_library("out.npy"), np.arange(4, dtype=np.int8))
    Path("x.pt").write_bytes(producer.stdout)
    assert load_with_torch("x.pt").dtype == torch.bfloat16
