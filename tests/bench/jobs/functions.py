"""The Python API: every default job that has a `function`, then `load` and `to_device`."""

import h5py
import numpy as np
import torch

import arrayctl
from tests.bench.job import CustomJob, Job, find_missing
from tests.bench.registry import discover_jobs, require_inputs
from tests.bench.timing import TABLE_HEADER, print_call_row, print_job_row


def print_function_table():
    jobs = [job for job in discover_jobs() if isinstance(job, Job) and job.function and job.is_default]
    jobs = [job for job in jobs if not find_missing(job.requires)]
    require_inputs([name for job in jobs for name in job.input_names])
    print(TABLE_HEADER)
    for job in jobs:
        print_job_row(job)
    for name in ("small.npy", "large.npy"):
        print_call_row(
            f"load {name}, bfloat16",
            lambda name=name: arrayctl.load(f"../{name}", "bfloat16"),
            lambda name=name: torch.from_numpy(np.load(f"../{name}", mmap_mode="c")).bfloat16(),
            [name],
        )
    print_call_row(
        "load rows.h5, float16",
        lambda: arrayctl.load("../rows.h5:x", "float16"),
        lambda: torch.from_numpy(h5py.File("../rows.h5")["x"][:]).half(),
        ["rows.h5"],
    )
    values = np.load(require_inputs(["values.npy"])[0])
    print_call_row(
        f"to_device {values.nbytes / 2**30:.2g} GiB, bfloat16",
        lambda: arrayctl.to_device(values, "cpu", "bfloat16"),
        lambda: torch.from_numpy(values).bfloat16(),
        ["values.npy"],
    )


JOBS = [CustomJob("functions", print_function_table)]
