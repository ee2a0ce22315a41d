"""Containers of many arrays (.npz, .pt and .safetensors), cast to bfloat16."""

import numpy as np
import safetensors.torch
import torch

import arrayctl
from tests.bench.generators import convert_to_tensors, create_quantized, create_tiny_arrays, create_weights
from tests.bench.harness import scale_count
from tests.bench.job import Job, Peer
from tests.bench.templates import create_dict_cast_job

INPUTS = {
    "stored.npz": lambda path: np.savez(path, **create_weights()),
    "deflated.npz": lambda path: np.savez_compressed(
        path, **{name: create_quantized(scale_count(1 << 15), 4096) for name in "xy"}
    ),
    "tiny.npz": lambda path: np.savez(path, **create_tiny_arrays()),
    "model.pt": lambda path: torch.save(convert_to_tensors(create_weights()), path),
    "legacy.pt": lambda path: torch.save(
        convert_to_tensors(create_weights()), path, _use_new_zipfile_serialization=False
    ),
    "tiny.pt": lambda path: torch.save({k: torch.tensor(v) for k, v in create_tiny_arrays().items()}, path),
    "model.safetensors": lambda path: safetensors.torch.save_file(convert_to_tensors(create_weights()), path),
}


def create_npz_job(name, source):
    return create_dict_cast_job(name, source, f"{{k: T(v) for k, v in np.load('../{source}').items()}}")


JOBS = [
    create_npz_job("read-npz", "stored.npz"),
    create_npz_job("read-npz-deflated", "deflated.npz"),
    create_dict_cast_job("read-pt", "model.pt", "torch.load('../model.pt', mmap=True)"),
    create_dict_cast_job("read-pt-legacy", "legacy.pt", "torch.load('../legacy.pt', weights_only=False)"),
    create_dict_cast_job(
        "read-safetensors",
        "model.safetensors",
        "st.load_file('../model.safetensors')",
        function=lambda: arrayctl.cast("../model.safetensors", "bfloat16", output="out.pt"),
    ),
    Job(
        "cast-safetensors",
        "cast ../model.safetensors --to bfloat16 -o out.safetensors",
        "model = st.load_file('../model.safetensors')\n"
        "st.save_file({k: v.to(torch.bfloat16) for k, v in model.items()}, 'out.safetensors')",
        # The program of the package sft-cli.
        peers=(Peer("sft cast", "sft cast ../model.safetensors --dtype bf16 -o out.safetensors", ("sft",)),),
    ),
    create_npz_job("tiny-npz", "tiny.npz"),
    create_dict_cast_job("tiny-pt", "tiny.pt", "torch.load('../tiny.pt', mmap=True)"),
]
