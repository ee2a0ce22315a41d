"""Each row and combining feature on an event log with odd sizes, small and large, as a command and a call."""

import shlex
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np

import arrayctl
from tests.bench import harness
from tests.bench.checks import assert_directories_equal
from tests.bench.generators import create_normal, rng
from tests.bench.job import CustomJob, add_prelude, format_script_command
from tests.bench.registry import require_inputs
from tests.bench.timing import measure_fsync

ROW_COUNTS = {"small": 3_001, "large": harness.scale_count(1_700_003, 3_001)}
TABLE_HEADER = """| Feature | Input | Command, s | Speed-up | MiB | Python, ms | Speed-up | With fsync |
|---|---|--:|--:|--:|--:|--:|--:|"""


class Feature(NamedTuple):
    """`arrayctl.COMMAND(inputs, **options)` and its script. In their paths, {} is the input directory."""

    command: str
    inputs: str
    options: dict
    script: str
    # If false, the script chooses other rows, so the outputs are not compared.
    has_same_output: bool = True


def write_event_log(directory, row_count):
    (directory / "days").mkdir(parents=True)
    events = {
        "embedding": create_normal(row_count, 37),
        "score": rng.random(row_count),
        "user": (rng.zipf(1.05, row_count) % 99_991).astype(np.int32),
        "label": rng.integers(0, 7, row_count, np.int8),
    }
    np.savez(directory / "events.npz", **events)
    for day, rows in enumerate(np.split(np.arange(row_count), np.sort(rng.integers(1, row_count, 22)))):
        np.savez(directory / f"days/{day:02}.npz", **{key: values[rows] for key, values in events.items()})
    np.save(directory / "index.npy", rng.integers(0, row_count, row_count // 3))
    lengths = rng.geometric(1 / 70, row_count).clip(0, 300)
    np.savez(
        directory / "text.npz", values=rng.integers(1, 50_000, lengths.sum(), np.uint16), lengths=lengths
    )


INPUTS = {f"{size}-log": partial(write_event_log, row_count=count) for size, count in ROW_COUNTS.items()}

EVENTS = """
d = dict(np.load('{}/events.npz'))
n = len(d['score'])
def save(rows, path='out.pt'): torch.save({k: T(v.take(rows, axis=0)) for k, v in d.items()}, path)
"""
DAYS = "days = [dict(np.load('{}/days/' + name)) for name in sorted(os.listdir('{}/days'))]\n"
TEXT = """
x, lengths = np.load('{}/text.npz').values()
def save(path='out.pt', **arrays): torch.save({k: T(v) for k, v in arrays.items()}, path)
def expand(starts, counts):
    return x.take((starts - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum()))
starts = lengths.cumsum() - lengths
"""
SAVE_SETS = "save(order[is_train], 'train.pt'); save(order[~is_train], 'val.pt')"
SET_OPTIONS = {"ratio": "train=9,val=1", "shuffle": 1}

FEATURES = {
    "rename": Feature(
        "convert",
        "{}/events.npz",
        {"rename": "user=id"},
        EVENTS + "torch.save({k.replace('user', 'id'): T(v) for k, v in d.items()}, 'out.pt')",
    ),
    "cast": Feature(
        "convert",
        "{}/events.npz",
        {"to": "embedding=float16"},
        EVENTS + "torch.save({k: T(v).half() if v.ndim > 1 else T(v) for k, v in d.items()}, 'out.pt')",
    ),
    "scale": Feature(
        "convert",
        "{}/events.npz:embedding",
        {"to": "int8", "scale": "row"},
        "x = T(np.load('{}/events.npz')['embedding']); scale = x.abs().amax(1, True) / 127\n"
        "torch.save(dict(data=(x / scale).round_().char(), data_scale=scale), 'out.pt')",
    ),
    "rows": Feature("convert", "{}/events.npz", {"rows": "::-3"}, EVENTS + "save(np.arange(n)[::-3])"),
    "index": Feature(
        "convert", "{}/events.npz", {"index": "{}/index.npy"}, EVENTS + "save(np.load('{}/index.npy'))"
    ),
    "where": Feature(
        "convert", "{}/events.npz", {"where": "score<0.8"}, EVENTS + "save(np.flatnonzero(d['score'] < 0.8))"
    ),
    "concat": Feature(
        "convert",
        "{}/days",
        {"concat": True},
        DAYS + "torch.save({k: T(np.concatenate([d[k] for d in days])) for k in days[0]}, 'out.pt')",
    ),
    "stack": Feature(
        "convert",
        "{}/days",
        {"stack": True, "exclude": "names"},
        DAYS + "lengths, out = np.array([len(d['score']) for d in days]), {}\n"
        "for k in days[0]:\n"
        "    out[k + '/values'], out[k + '/lengths'] = T(np.concatenate([d[k] for d in days])), T(lengths)\n"
        "    out[k + '/offsets'] = T(np.append(0, lengths.cumsum()))\n"
        "torch.save(out, 'out.pt')",
    ),
    "truncate": Feature(
        "convert",
        "{}/text.npz",
        {"truncate": 50},
        TEXT + "counts = lengths.clip(0, 50); save(values=expand(starts, counts), lengths=counts)",
    ),
    "pad": Feature(
        "convert",
        "{}/text.npz",
        {"truncate": 99, "pad": 99},
        TEXT + "counts = lengths.clip(0, 99); padded = np.zeros((len(counts), 99), x.dtype)\n"
        "padded[np.arange(99) < counts[:, None]] = expand(starts, counts)\n"
        "save(padded=padded, lengths=counts)",
    ),
    "chunk": Feature(
        "convert",
        "{}/text.npz",
        {"chunk": 333, "drop_last": True},
        TEXT + "n = len(x) // 333; save(padded=x[: n * 333].reshape(n, 333), lengths=np.full(n, 333))",
    ),
    "parts": Feature(
        "split",
        "{}/text.npz",
        {"n": 2, "parts": True},
        TEXT + "first = (lengths + 1) // 2\n"
        "for j, (a, counts) in enumerate([(starts, first), (starts + first, lengths - first)]):\n"
        "    offsets = np.append(0, counts.cumsum())\n"
        "    save(f'part-{j:05}-of-00002.pt', values=expand(a, counts), lengths=counts, offsets=offsets)",
    ),
    "shuffle": Feature(
        "shard",
        "{}/events.npz",
        {"n": 5, "shuffle": 1},
        EVENTS + "for j, rows in enumerate(np.array_split(np.random.RandomState(1).permutation(n), 5)):\n"
        "    save(rows, f'shard-{j:05}-of-00005.pt')",
    ),
    "stratify": Feature(
        "shard",
        "{}/events.npz",
        SET_OPTIONS | {"stratify": "label"},
        EVENTS + "order, is_train = np.random.RandomState(1).permutation(n), np.empty(n, bool)\n"
        "counts = np.bincount(d['label']); stops = counts.cumsum() - np.round(counts * 0.1)\n"
        "is_train[d['label'][order].argsort(kind='stable')] = np.arange(n) < stops.repeat(counts)\n"
        + SAVE_SETS,
        has_same_output=False,
    ),
    "group": Feature(
        "shard",
        "{}/events.npz",
        SET_OPTIONS | {"group": "user"},
        EVENTS + "random = np.random.RandomState(1); order = random.permutation(n)\n"
        "users, groups = np.unique(d['user'], return_inverse=True)\n"
        "is_train = (random.permutation(len(users)) < 0.9 * len(users))[groups[order]]\n" + SAVE_SETS,
        has_same_output=False,
    ),
}


def format_arguments(options):
    """Return the command-line flags for the keywords `options`."""
    arguments = []
    for name, value in options.items():
        arguments.append("-n" if name == "n" else f"--{name.replace('_', '-')}")
        arguments += [] if value is True else [str(value)]
    return shlex.join(arguments)


def measure_feature(feature, directory):
    """Return the command's seconds and MiB, and the seconds of the script, the call and the inline script."""
    inputs, script = (text.replace("{}/", f"{directory}/") for text in (feature.inputs, feature.script))
    options = {k: v.format(directory) if isinstance(v, str) else v for k, v in feature.options.items()}
    options["output"] = "result/out.pt" if feature.command == "convert" else "result"
    command = f"{harness.ARRAYCTL} {feature.command} {inputs} {format_arguments(options)} -q"
    command_seconds, peak_mib = harness.measure_command(command, [directory])
    process_seconds, _ = harness.measure_command(format_script_command(script), [directory])
    function = partial(getattr(arrayctl, feature.command), inputs, **options)
    call_seconds, _ = harness.measure_call(function, [directory])
    output = harness.save_output("arrayctl-output", harness.OUTPUT_DIRECTORY / "result")
    script_seconds, _ = harness.measure_call(partial(exec, add_prelude(script), {}), [directory])
    durable_seconds = script_seconds + measure_fsync(harness.OUTPUT_DIRECTORY)
    if feature.has_same_output:
        assert_directories_equal(output, harness.OUTPUT_DIRECTORY)
    return command_seconds, peak_mib, process_seconds, call_seconds, script_seconds, durable_seconds


def print_feature_table():
    directories = dict(zip(ROW_COUNTS, require_inputs(INPUTS), strict=True))
    print(TABLE_HEADER)
    for name, feature in FEATURES.items():
        for size, directory in directories.items():
            samples = [measure_feature(feature, directory) for _ in range(harness.RUN_COUNT)]
            command, peak_mib, process, call, script, durable = map(median, zip(*samples, strict=True))
            print(
                f"| {name} | {size} | {command:.2f} | {process / command:.1f}x | {peak_mib:.0f} "
                f"| {call * 1000:.1f} | {script / call:.1f}x | {durable / call:.1f}x |"
            )


JOBS = [CustomJob("untuned", print_feature_table)]
