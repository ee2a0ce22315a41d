import numpy as np

import arrayctl
from arrayctl.engine.progress import Progress


class RecordedProgress(Progress):
    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        if name == "done_bytes" and value:
            vars(self).setdefault("totals", set()).add(self.total_bytes)


def test_total_of_a_shuffle_is_known_from_the_start(tiny_blocks):
    np.save("x.npy", np.zeros((2000, 4)))
    arrayctl.shard("x.npy", 4, shuffle=0, progress=(progress := RecordedProgress()), threads=1)
    assert progress.totals == {progress.done_bytes} and progress.done_bytes > 2000 * 4 * 8
