import dataclasses

import pytest
from hypothesis import HealthCheck, settings

from arrayctl.limits import LIMITS, MemoryLimits

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Shrink every limit, so that small arrays take the code paths of large ones."""
    limits = MemoryLimits(
        block_bytes=256,
        window_bytes=2048,
        min_read_bytes=64,
        max_gap_bytes=32,
        small_task_bytes=0,
        small_array_bytes=64,
        prefix_sum_interval=16,
        max_gather_indexes=24,
        gather_run_bytes=16,
        max_merged_runs=3,
        max_chunks_per_read=3,
    )
    for name, value in dataclasses.asdict(limits).items():
        monkeypatch.setattr(LIMITS, name, value)
