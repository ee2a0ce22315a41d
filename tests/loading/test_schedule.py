from hypothesis import given, settings
from hypothesis import strategies as st

from arrayctl.loading.schedule import Schedule


@settings(max_examples=500)
@given(st.integers(0, 100), st.integers(1, 9), st.integers(1, 5), st.booleans())
def test_ranks_get_equally_many_batches_and_no_row_twice(row_count, batch_size, world_size, drop_last):
    schedules = [Schedule(row_count, batch_size, rank, world_size, drop_last) for rank in range(world_size)]
    steps_by_rank = [list(schedule.iter_steps(0)) for schedule in schedules]
    assert {len(steps) for steps in steps_by_rank} == {schedules[0].count_steps()}
    batches = [range(start, stop) for steps in steps_by_rank for start, stop, _ in steps]
    positions = sorted(position for batch in batches for position in batch)
    assert all((batch_size if drop_last else 1) <= len(batch) <= batch_size for batch in batches)
    if drop_last or batch_size == 1:
        assert positions == list(range(row_count - row_count % (batch_size * world_size)))
    else:
        assert positions == list(range(row_count if row_count >= world_size else 0))
    for index, step in enumerate(steps := steps_by_rank[-1], 1):
        assert list(schedules[-1].iter_steps(step.next_position)) == steps[index:]
