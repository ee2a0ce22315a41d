"""`convert`: change the format of each input, or combine the inputs into one file."""

from typing import Unpack

from arrayctl.commands.batch_cast import adapt_cast_to_batch
from arrayctl.commands.config import (
    CastTargets,
    Inputs,
    WriteOptions,
    create_run_context,
    parse_job_config,
    parse_temp_dir,
    validate_options,
)
from arrayctl.commands.destinations import is_file_output
from arrayctl.commands.input_groups import find_file_groups
from arrayctl.commands.plans import plan_files
from arrayctl.commands.table_loader import TableLoader
from arrayctl.engine.output_plan import execute_plan
from arrayctl.engine.reports import Report
from arrayctl.ops.cast.transform import CastColumns
from arrayctl.storage.model_files import is_model_input

_TAGS_BY_MODE = {None: "", "merge": "merged", "concat": "concat", "stack": "stacked", "pack": "packed"}


def convert(
    inputs: Inputs, *, pack: bool = False, to: CastTargets = None, **options: Unpack[WriteOptions]
) -> Report:
    """Write each of `inputs` in another format, or all as one file: see `merge`, `concat` and `stack`."""
    validate_options(options, WriteOptions)
    job, run = parse_job_config(options, to=to, pack=pack), create_run_context(options)
    groups, is_batch = find_file_groups(inputs, job, options.get("output"), run.add_note)
    if is_batch:
        job = adapt_cast_to_batch(job, [group.primary for group in groups], parse_temp_dir(options))
    output = options.get("output")
    is_one_input = not is_batch and groups[0].is_one_file and not (job.combine.mode or groups[0].primary.key)
    if is_one_input and output and is_model_input(groups[0].primary.path) and not is_file_output(output):
        from arrayctl.commands.model_output import plan_model_directory

        return execute_plan(plan_model_directory(groups[0], job, options), run)
    cast = next((step for step in job.transforms if isinstance(step, CastColumns)), None)
    tag = _TAGS_BY_MODE[job.combine.mode] or (cast.targets.filename_label if cast else "")
    return execute_plan(plan_files(groups, tag, TableLoader.load_group, job, options, is_batch), run)
