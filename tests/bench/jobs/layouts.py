""".npy layouts that need reordering or parsing: Fortran order, records and pickled rows."""

import numpy as np

import arrayctl
from tests.bench.generators import INPUT_BYTES, create_ragged_rows, rng, write_normal_npy
from tests.bench.harness import scale_count
from tests.bench.job import Job
from tests.bench.templates import create_ragged_job


def create_records(field_count):
    dtype = np.dtype([(f"f{index}", ("f4", "i8", "u1", "f8")[index % 4]) for index in range(field_count)])
    return rng.integers(0, 64, INPUT_BYTES // dtype.itemsize * dtype.itemsize, np.uint8).view(dtype)


def write_fortran(path, row_count, *row_shape):
    write_normal_npy(path, scale_count(row_count, 2), *row_shape, fortran_order=True)


INPUTS = {
    "fortran.npy": lambda path: write_fortran(path, 16384, 16384),
    "fortran-tall.npy": lambda path: write_fortran(path, 2_684_000, 100),
    "fortran-images.npy": lambda path: write_fortran(path, 1783, 224, 224, 3),
    "records.npy": lambda path: np.save(path, create_records(4)),
    "records-wide.npy": lambda path: np.save(path, create_records(1000)),
    "pickled.npy": lambda path: np.save(path, create_ragged_rows(scale_count(10_000, 2), 10_000)),
    "pickled-short.npy": lambda path: np.save(path, create_ragged_rows(scale_count(200_000, 2), 50)),
}


def create_fortran_job(name, **options):
    script = f"x = T(mapped('../{name}.npy')).to(torch.int32, memory_format=torch.contiguous_format)"
    script += "; torch.save(x, 'out.pt')"
    return Job(name, f"cast ../{name}.npy --to int32 -o out.pt", script, **options)


def create_records_job(name):
    script = f"x = np.load('../{name}.npy', mmap_mode='r', max_header_size=1 << 20)"
    script += "; torch.save({k: T(x[k].copy()) for k in x.dtype.names}, 'out.pt')"
    return Job(name, f"convert ../{name}.npy -o out.pt", script)


JOBS = [
    create_fortran_job("fortran", function=lambda: arrayctl.cast("../fortran.npy", "int32", output="out.pt")),
    create_fortran_job("fortran-tall"),
    create_fortran_job("fortran-images"),
    create_records_job("records"),
    create_records_job("records-wide"),
    *(
        create_ragged_job(name, f"{name}.npy", f"np.load('../{name}.npy', allow_pickle=True)")
        for name in ("pickled", "pickled-short")
    ),
]
