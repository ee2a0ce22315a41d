"""The `diff` command."""

import math
import sys
from collections import Counter
from typing import Any

import click

from arrayctl.cli import options
from arrayctl.cli.options import PATH, Command
from arrayctl.cli.runner import run_command
from arrayctl.messages import escape_control_characters


@click.command(cls=Command)
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@click.option("--atol", type=float, default=0.0, metavar="X", help="Allow |a - b| up to atol + rtol * |b|.")
@click.option("--rtol", type=float, default=0.0, metavar="X", help="See --atol. Both are 0 by default.")
@options.add_read_options
@options.add_run_options
def diff(**arguments: Any) -> None:
    """Compare two files' names, shapes and values, in any formats.

    NaN equals NaN, and dtypes may differ. Exits with 0 if they are equal, 1 if not, and 2 on an error.

    \b
      arrayctl diff data.h5 data.pt
      arrayctl diff model.safetensors model.bfloat16.pt --rtol 0.004
    """
    labels = arguments["a"], arguments["b"]
    report = run_command("diff", arguments, lambda report: _print_report(report, *labels), failure_code=2)
    sys.exit(0 if report["equal"] else 1)


def _print_report(report: dict[str, Any], a: str, b: str) -> None:
    lines = [f"only in {a}: {key or '(array)'}" for key in report["only_in_a"]]
    lines += [f"only in {b}: {key or '(array)'}" for key in report["only_in_b"]]
    dtype_pair_counts: Counter[str] = Counter()
    for row in report["arrays"]:
        key, dtypes = row["key"] or "(array)", " and ".join(dict.fromkeys(row["dtypes"]))
        if row["equal"]:
            if len(set(row["dtypes"])) > 1:
                dtype_pair_counts[dtypes] += 1
        elif row["differences"] is None:
            shapes = " and ".join(dict.fromkeys(str(tuple(shape)) for shape in row["shapes"]))
            lines.append(f"{key}: cannot be compared: shape {shapes}, dtype {dtypes}")
        else:
            size = math.prod(row["shapes"][0])
            lines.append(f"{key}: {row['differences']:,} of {size:,} values differ ({dtypes})")
            for kind in ("first", "largest"):
                example = row[kind]
                magnitude = example["difference"]
                suffix = f", off by {magnitude:.6g}" if isinstance(magnitude, float) else ""
                lines.append(f"  {kind:<7} at {example['index']}: {example['a']} and {example['b']}{suffix}")
    equal_count = sum(row["equal"] for row in report["arrays"])
    verdict = "equal" if report["equal"] else "different"
    lines.append(f"{verdict}: {equal_count:,} of {len(report['arrays']):,} common arrays match")
    lines += [f"  {array_count:,} of those as {dtypes}" for dtypes, array_count in dtype_pair_counts.items()]
    click.echo("\n".join(map(escape_control_characters, lines)))
