"""The start-up time of `--help`."""

from statistics import median

from tests.bench.harness import ARRAYCTL, PYTHON, RUN_COUNT, measure_command
from tests.bench.job import CustomJob


def print_help_time():
    commands = (f"{ARRAYCTL} --help", f"{PYTHON} -c 'import click'")
    samples = [[measure_command(command)[0] for command in commands] for _ in range(3 * RUN_COUNT)]
    help_seconds, import_seconds = map(median, zip(*samples, strict=True))
    print(f"--help: {help_seconds * 1000:.0f} ms, {help_seconds / import_seconds:.1f} times `import click`")


JOBS = [CustomJob("help", print_help_time)]
