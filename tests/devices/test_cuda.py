"""The CUDA device: selection, pinned memory and memory limits."""

import threading

import numpy as np
import pytest
import torch

import arrayctl
from arrayctl import UsageError
from arrayctl.devices import cuda
from tests.devices.emulator import install_emulator
from tests.support import assert_bitwise_equal, assert_raises_without_side_effects, convert_and_load


def test_cuda_output_matches_numpy_or_device_error_is_reported():
    values = np.random.default_rng(0).normal(0, 1e3, (3000, 3000)).astype(np.float32)
    np.save("x.npy", values)
    assert_raises_without_side_effects(
        arrayctl.cast, "x.npy", "int32", device="cuda:99", match=["cannot use cuda:99", "--device cpu"]
    )
    assert_raises_without_side_effects(
        arrayctl.cast, "x.npy", "int32", device="gpu", match="cpu, cuda or cuda:N", error=UsageError
    )
    if torch.cuda.is_available():
        assert_bitwise_equal(convert_and_load("x.npy", to="int32", device="cuda")[0], values.astype(np.int32))
    else:
        assert_raises_without_side_effects(
            arrayctl.cast, "x.npy", "float32", device="cuda", match="cannot use cuda"
        )


def test_pin_memory_pins_or_requires_cuda():
    if torch.cuda.is_available():
        assert arrayctl.to_device(np.ones(3), "cpu", pin_memory=True).is_pinned()
        assert not arrayctl.to_device(np.ones(3), "cpu").is_pinned()
    else:
        assert_raises_without_side_effects(
            arrayctl.to_device, np.ones(3), "cpu", pin_memory=True, match="needs CUDA"
        )


@pytest.mark.parametrize(("options", "pinned"), [({}, True), ({"pin_memory": False}, False)])
def test_cuda_buffers_are_pinned_by_default(monkeypatch, options, pinned):
    opened = install_emulator(monkeypatch)
    np.save("x.npy", np.ones(3))
    arrayctl.load("x.npy", "int8", "cuda", **options)
    arrayctl.to_device(np.ones(3), "cuda", **options)
    arrayctl.cast("x.npy", "int8", device="cuda", **options)
    assert set(opened) == {(0, pinned)}


def test_cuda_out_of_memory_error_names_remedy(monkeypatch):
    def raise_out_of_memory(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    install_emulator(monkeypatch)
    monkeypatch.setattr(cuda.TorchPrimitives, "convert_into", raise_out_of_memory)
    np.save("x.npy", np.ones(3))
    assert_raises_without_side_effects(
        arrayctl.cast, "x.npy", "int8", device="cuda", match=["out of memory", "--device cpu"]
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_cuda_memory_is_bounded():
    np.save("x.npy", np.ones(1 << 28, np.float32))
    torch.cuda.reset_peak_memory_stats()
    baseline_bytes = torch.cuda.memory_allocated()
    assert convert_and_load("x.npy", to="int8", device="cuda", threads=32)[0].all()
    assert torch.cuda.max_memory_allocated() - baseline_bytes < 512 << 20


def test_cuda_means_the_current_device_of_the_calling_thread(monkeypatch):
    opened, selection = install_emulator(monkeypatch), threading.local()
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: getattr(selection, "index", 0))
    for name in "abc":
        np.save(f"{name}.npy", np.ones(3))
    for selection.index in (0, 1):
        opened.clear()
        arrayctl.load("a.npy", "int8", "cuda")
        arrayctl.cast(["a.npy", "b.npy", "c.npy"], "int8", device="cuda", threads=3, force=True)
        assert {index for index, _ in opened} == {selection.index}
