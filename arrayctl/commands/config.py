"""The keyword options that the functions share, parsed once. Each keyword is the flag of the same name."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from arrayctl.choices import Compression, Overflow, Rounding, Scaling, Underflow
from arrayctl.engine.context import RunContext
from arrayctl.engine.progress import Progress
from arrayctl.errors import UsageError
from arrayctl.format_specs import OUTPUT_FORMATS
from arrayctl.model.dtypes import DType, parse_dtype
from arrayctl.ops.patterns import Globs, parse_globs
from arrayctl.ops.pipeline import TransformOptions, parse_transforms
from arrayctl.ops.rename import KeyRenamer
from arrayctl.ops.transform import Transform
from arrayctl.storage.input_spec import InputSpec, Path

type Paths = Path | Sequence[Path]
# Paths, each of which may be "NAME=INPUT", or {name: path}.
type Inputs = Paths | Mapping[str, Path]
type CombineMode = Literal["merge", "concat", "stack", "pack"]
# A dtype (a name, or a numpy or torch dtype), "GLOB=DTYPE", a sequence of those, or {glob: dtype}.
type CastTargets = object

_CHOICES = {
    "round": get_args(Rounding),
    "overflow": get_args(Overflow),
    "underflow": get_args(Underflow),
    "scale": get_args(Scaling),
    "format": OUTPUT_FORMATS,
    "compress": get_args(Compression),
}


class ReadOptions(TypedDict, total=False):
    key: Globs
    exclude: Globs
    raw: bool
    reinterpret: object
    binary: str | None
    follow_outside: bool
    threads: int | None
    temp_dir: Path | None
    progress: Progress | None


class LoadOptions(ReadOptions, TransformOptions, total=False):
    merge: bool
    concat: bool
    stack: bool
    ragged: bool
    lengths: Inputs
    whole: Globs


class WriteOptions(LoadOptions, total=False):
    output: Path | None
    format: str | None
    compress: Compression | None
    attrs: bool
    force: bool
    skip_existing: bool
    dry_run: bool
    device: str
    pin_memory: bool
    scheduler: str | None


class ReadConfig(NamedTuple):
    key_globs: tuple[str, ...]
    exclude_globs: tuple[str, ...]
    raw: bool
    reinterpret: DType | None
    follow_outside: bool
    binary: str | None

    def select_all_keys(self) -> ReadConfig:
        return self._replace(key_globs=(), exclude_globs=())


class CombineConfig(NamedTuple):
    mode: CombineMode | None
    # Whether a stack is ragged even where all lengths are equal.
    is_ragged: bool = False
    # The transforms that apply to each member, because their inputs could not be combined.
    member_steps: tuple[Transform, ...] = ()


class JobConfig(NamedTuple):
    """How to turn inputs into a table. It is picklable."""

    read: ReadConfig
    transforms: tuple[Transform, ...]
    replicated_globs: tuple[str, ...]
    combine: CombineConfig
    renamer: KeyRenamer
    # The keys that options refer to, which are loaded even if they are not selected.
    referenced_keys: tuple[str, ...]

    @property
    def extra_inputs(self) -> list[InputSpec]:
        return [spec for transform in self.transforms for spec in transform.extra_inputs]


def validate_options(options: Mapping[str, Any], options_type: Any) -> None:
    """Raise if `options` has a keyword that the TypedDict `options_type` lacks, or an invalid choice."""
    if unknown_names := options.keys() - options_type.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown_names)!r}")
    for name in ("index", "lengths"):
        value = options.get(name)
        if any(map(_is_array_data, value if isinstance(value, list | tuple) else [value])):
            raise UsageError(
                f"{name}= needs the path of a file, found {type(value).__name__}; "
                "store the array with np.save, and pass that path"
            )
    for name, choices in _CHOICES.items():
        if options.get(name) not in (None, *choices):
            raise UsageError(f"--{name} must be one of {', '.join(choices)}, found {options[name]!r}")


def _is_array_data(value: object) -> bool:
    return isinstance(value, int | range) or hasattr(value, "__array__")


def parse_job_config(options: Mapping[str, Any], **arguments: Any) -> JobConfig:
    """Parse the shared `options` together with a function's own `arguments`."""
    options = {**options, **arguments}
    transforms, combine = parse_transforms(options), _parse_combine_config(options)
    if options.get("dense") and combine.mode not in (None, "merge"):
        from arrayctl.ops.densify import Densify

        combine = combine._replace(member_steps=tuple(t for t in transforms if isinstance(t, Densify)))
        transforms = tuple(transform for transform in transforms if transform not in combine.member_steps)
    referenced_keys = [key for transform in transforms for key in transform.referenced_keys]
    referenced_keys += [options[name] for name in ("stratify", "group") if options.get(name) is not None]
    return JobConfig(
        parse_read_config(options),
        transforms,
        parse_globs(options.get("whole")),
        combine,
        KeyRenamer.parse(options.get("rename")),
        tuple(referenced_keys),
    )


def _parse_combine_config(options: Mapping[str, Any]) -> CombineConfig:
    modes = [mode for mode in get_args(CombineMode.__value__) if options.get(mode)]
    if len(modes) > 1:
        raise UsageError(f"--{modes[0]} and --{modes[1]} are mutually exclusive")
    if options.get("ragged") and modes not in (["stack"], ["pack"]):
        raise UsageError("--ragged needs --stack")
    return CombineConfig(next(iter(modes), None), bool(options.get("ragged") or options.get("pack")))


def parse_read_config(options: Mapping[str, Any]) -> ReadConfig:
    reinterpret = options.get("reinterpret")
    return ReadConfig(
        parse_globs(options.get("key")),
        parse_globs(options.get("exclude")),
        options.get("raw", False),
        None if reinterpret is None else parse_dtype(reinterpret),
        options.get("follow_outside", False),
        options.get("binary"),
    )


def parse_temp_dir(options: ReadOptions) -> str | None:
    if (directory := options.get("temp_dir")) is None:
        return None
    if not os.path.isdir(directory):
        raise UsageError(f"--temp-dir {os.fspath(directory)} is not a directory")
    return os.path.abspath(directory)


def create_run_context(options: ReadOptions) -> RunContext:
    return RunContext(options.get("threads"), options.get("progress"))
