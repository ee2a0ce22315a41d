"""`diff` of a list of number lists and the ragged column that it is converted to."""

import torch

import arrayctl


def test_list_equals_its_ragged_column():
    torch.save({"tokens": [[1, 2], [], [3]]}, "in.pt")
    torch.save({"tokens": [[1], [2], [3]]}, "other.pt")
    arrayctl.convert("in.pt", output="out.npz")
    assert arrayctl.diff("in.pt", "out.npz")["equal"] and arrayctl.diff("out.npz", "in.pt")["equal"]
    assert not arrayctl.diff("other.pt", "out.npz")["equal"]
