"""A directory of small files, cast one by one and packed."""

import numpy as np

import arrayctl
from tests.bench.generators import create_normal
from tests.bench.harness import scale_count
from tests.bench.job import Job

FILE_COUNT = scale_count(2000, 2)


def write_small_files(directory):
    directory.mkdir()
    for index in range(FILE_COUNT):
        np.save(directory / f"{index}.npy", create_normal(250, 100))


INPUTS = {"files": write_small_files}

CAST_SCRIPT = """
for name in os.listdir('../files'):
    torch.save(T(np.load('../files/' + name)).to(torch.float16), name[:-4] + '.float16.pt')
"""
PACK_SCRIPT = f"""
names = [str(index) for index in range({FILE_COUNT})]
rows = [np.load(f'../files/{{name}}.npy') for name in names]
lengths = np.array([len(x) for x in rows])
offsets = np.concatenate(([0], lengths.cumsum()))
values = np.concatenate(rows)
torch.save(dict(values=T(values), lengths=T(lengths), offsets=T(offsets), names=names), 'out.pt')
"""

JOBS = [
    Job(
        "many-files",
        "cast ../files --to float16 -o .",
        CAST_SCRIPT,
        function=lambda: arrayctl.cast("../files", "float16", output="."),
    ),
    Job(
        "pack",
        "convert ../files --pack -o out.pt",
        PACK_SCRIPT,
        function=lambda: arrayctl.convert("../files", pack=True, output="out.pt"),
    ),
]
