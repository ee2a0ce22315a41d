"""The contract between the pipeline and its transforms."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

from arrayctl.model.dataset import Dataset
from arrayctl.model.scanner import Scanner
from arrayctl.model.table import Table
from arrayctl.storage.input_spec import InputSpec


class TransformContext(NamedTuple):
    scanner: Scanner
    add_note: Callable[[str], None]
    # Opens a further input, such as that of --lengths. It is verified and protected like the main inputs.
    load_input: Callable[[InputSpec], Dataset]
    # Registers a function that is called after all data has been read, and that raises to reject the output.
    add_check: Callable[[Callable[[], None]], None]
    # Registers totals that reads add to, so that the checks also see the reads of a cluster's workers.
    add_counters: Callable[[list[int]], None]
    # The columns that --key or --exclude omit from the output, and that are loaded only for reference.
    hidden_keys: frozenset[str] = frozenset()
    # All steps of the job.
    transforms: tuple[Transform, ...] = ()


class Transform(ABC):
    """One picklable step of the pipeline. It wraps arrays lazily, and reads them only through the scanner."""

    # If no step of a job needs rows, ragged columns are not detected, which saves reading their lengths.
    needs_rows = True
    # These steps come first in the pipeline. Their tables include the hidden columns, which are then removed.
    sees_hidden_columns = False
    # If so, the only array of an input to `split` is values, and not lengths.
    creates_ragged_columns = False

    @property
    def changes_rows(self) -> bool:
        """Whether an output row can combine source rows. If so, it is applied to each set of --ratio."""
        return False

    @property
    def referenced_keys(self) -> tuple[str, ...]:
        """The keys whose values `apply` reads. They are loaded even if --key or --exclude omit them."""
        return ()

    @classmethod
    @abstractmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        """Validate this transform's keyword options, and return None if they do not request it."""

    @property
    def extra_inputs(self) -> list[InputSpec]:
        """The inputs that `apply` passes to `load_input`."""
        return []

    @abstractmethod
    def apply(self, table: Table, context: TransformContext) -> Table: ...
