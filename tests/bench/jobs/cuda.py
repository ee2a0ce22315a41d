"""The CUDA path, as whole processes and in an interpreter that has initialized torch and the GPU."""

from functools import partial

import numpy as np
import torch

import arrayctl
from tests.bench.job import CustomJob, Job
from tests.bench.registry import require_inputs
from tests.bench.timing import TABLE_HEADER, print_call_row, print_job_row

CAST_JOBS = [
    Job(
        f"cuda-{dtype}",
        f"cast ../large.npy --to {dtype} --device cuda -o out.pt",
        f"torch.save(T(mapped('../large.npy')).cuda().to(torch.{dtype}).cpu(), 'out.pt')",
        function=lambda dtype=dtype: arrayctl.cast("../large.npy", dtype, device="cuda", output="out.pt"),
        is_default=False,
        companions=(f"large-{dtype}",),
    )
    for dtype in ("int32", "bfloat16")
]


def transfer_with_torch(values, dtype):
    tensor = torch.from_numpy(values).cuda().to(dtype)
    torch.cuda.synchronize()
    return tensor


def print_function_table():
    input_paths = require_inputs(["small.npy", "large.npy"])
    torch.zeros(1).cuda()
    print(TABLE_HEADER)
    for job in CAST_JOBS:
        print_job_row(job)
    for dtype in (torch.float32, torch.bfloat16):
        print_call_row(
            f"load large.npy, cuda, {dtype}",
            partial(arrayctl.load, "../large.npy", dtype, "cuda"),
            lambda dtype=dtype: transfer_with_torch(np.load("../large.npy", mmap_mode="c"), dtype),
            ["large.npy"],
        )
    for path in input_paths:
        values = np.load(path)
        print_call_row(
            f"to_device {path.name}, cuda, bfloat16",
            partial(arrayctl.to_device, values, "cuda", "bfloat16"),
            partial(transfer_with_torch, values, torch.bfloat16),
            [path.name],
        )


JOBS = [*CAST_JOBS, CustomJob("cuda-functions", print_function_table, is_default=False)]
