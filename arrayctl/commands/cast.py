"""`cast`: change dtypes."""

from typing import Unpack

from arrayctl.commands.config import CastTargets, Inputs, WriteOptions
from arrayctl.commands.convert import convert
from arrayctl.engine.reports import Report
from arrayctl.errors import UsageError


def cast(inputs: Inputs, to: CastTargets, **options: Unpack[WriteOptions]) -> Report:
    """Write each of `inputs` cast to `to`: a dtype, "GLOB=DTYPE", a list of those, or a dict."""
    if to is None or (isinstance(to, str | list | tuple | dict) and not to):
        raise UsageError("cast needs --to DTYPE")
    return convert(inputs, to=to, **options)
