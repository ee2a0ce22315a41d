"""--scale, and the cost of the underflow rule."""

from tests.bench.harness import ARRAYCTL
from tests.bench.job import Job, Peer

SCALE_SCRIPT = """
x = T(mapped('../large.npy'))
low, high = torch.aminmax(x{})
scale = torch.maximum(-low, high) / 127
torch.save({{'data': (x / scale).round_().to(torch.int8), 'data_scale': scale}}, 'out.pt')
"""
FLOAT16_ARGUMENTS = "cast ../large.npy --to float16 -o out.pt"

JOBS = [
    *(
        Job(
            f"scale-{mode}",
            f"cast ../large.npy --to int8 --scale {mode} -o out.pt",
            SCALE_SCRIPT.format(axis),
        )
        for mode, axis in (("tensor", ""), ("row", ", dim=1, keepdim=True"))
    ),
    Job(
        "underflow",
        FLOAT16_ARGUMENTS,
        "torch.save(T(mapped('../large.npy')).half(), 'out.pt')",
        peers=(Peer("--underflow zero", f"{ARRAYCTL} {FLOAT16_ARGUMENTS} --underflow zero -q"),),
        is_default=False,
    ),
]
