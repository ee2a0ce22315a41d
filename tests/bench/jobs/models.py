"""A sharded model directory."""

import json

import safetensors.torch
import torch

from tests.bench.checks import assert_bitwise_equal
from tests.bench.generators import create_normal
from tests.bench.harness import SCALE, scale_count
from tests.bench.job import Job

_TENSORS_PER_FILE = 16


def write_model(path):
    path.mkdir()
    file_count, weight_map = scale_count(4), {}
    for number in range(1, file_count + 1):
        name = f"model-{number:05}-of-{file_count:05}.safetensors"
        keys = [f"layers.{number}.{index}.weight" for index in range(_TENSORS_PER_FILE)]
        tensors = {
            key: torch.from_numpy(create_normal(max(1, int(2048 * min(SCALE, 1))), 2048)) for key in keys
        }
        safetensors.torch.save_file(tensors, path / name, {"format": "pt"})
        weight_map |= dict.fromkeys(keys, name)
    (path / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    (path / "config.json").write_text('{"dtype": "float32"}')


def assert_weights_equal(directory, expected_directory):
    paths = list(expected_directory.glob("*.safetensors"))
    assert paths
    for path in paths:
        assert_bitwise_equal(*map(safetensors.torch.load_file, (directory / path.name, path)))


SCRIPT = """
import json
index = json.load(open('../model/model.safetensors.index.json'))
for name in set(index['weight_map'].values()):
    tensors = st.load_file('../model/' + name)
    st.save_file({key: value.bfloat16() for key, value in tensors.items()}, name, {'format': 'pt'})
json.dump(index, open('model.safetensors.index.json', 'w'))
"""

INPUTS = {"model": write_model}
JOBS = [
    Job(
        "model-directory",
        "cast ../model --to bfloat16 -o ../out/",
        SCRIPT,
        check=assert_weights_equal,
        copies_output=True,
    )
]
