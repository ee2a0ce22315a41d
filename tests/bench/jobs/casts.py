"""Casts of one C-order .npy array, between files and through pipes."""

import arrayctl
from tests.bench.generators import INPUT_BYTES, write_normal_npy
from tests.bench.harness import scale_count
from tests.bench.job import Job
from tests.bench.templates import create_cast_job

INPUTS = {
    # Not scaled: this input measures fixed costs.
    "small.npy": lambda path: write_normal_npy(path, 1 << 18),
    "large.npy": lambda path: write_normal_npy(path, scale_count(1 << 20), 512),
    "double.npy": lambda path: write_normal_npy(path, scale_count(1 << 19), 512, dtype="<f8"),
    "values.npy": lambda path: write_normal_npy(path, INPUT_BYTES // 4),
    "row.npy": lambda path: write_normal_npy(path, 1, INPUT_BYTES // 4),
    "big-endian.npy": lambda path: write_normal_npy(path, INPUT_BYTES // 4, dtype=">f4"),
}


def create_job_with_function(name, source, dtype):
    return create_cast_job(
        name, source, dtype, function=lambda: arrayctl.cast(f"../{source}", dtype, output="out.pt")
    )


JOBS = [
    create_job_with_function("small-int32", "small.npy", "int32"),
    create_job_with_function("large-int32", "large.npy", "int32"),
    create_cast_job("large-float16", "large.npy", "float16"),
    create_job_with_function("large-bfloat16", "large.npy", "bfloat16"),
    create_cast_job("large-float8", "large.npy", "float8_e4m3fn"),
    create_cast_job("double-bfloat16", "double.npy", "bfloat16"),
    create_cast_job("large-int32-cold", "large.npy", "int32", is_cold=True),
    create_cast_job("one-row", "row.npy", "int32"),
    create_cast_job(
        "big-endian", "big-endian.npy", "int32", "T(mapped('../big-endian.npy').astype(np.int32))"
    ),
    Job(
        "pipe-in",
        "cast - --to int32 -o out.pt",
        "f = sys.stdin.buffer; np.lib.format.read_magic(f)\n"
        "shape, _, dtype = np.lib.format.read_array_header_1_0(f)\n"
        "x = np.empty(shape, dtype); f.readinto(x); torch.save(T(x).to(torch.int32), 'out.pt')",
        pipeline="cat ../values.npy | {}",
    ),
    Job(
        "pipe-out",
        "cast ../values.npy --to int32 -o -",
        "torch.save(T(mapped('../values.npy')).to(torch.int32), sys.stdout.buffer)",
        pipeline="{} | cat > out.pt",
    ),
]
