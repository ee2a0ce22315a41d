"""The CUDA device, through torch.

A worker thread borrows a stream with its own host and device buffers, and waits for that stream alone, so
its transfers overlap the other threads' kernels and file I/O. Everything but streams and pinning also
runs on torch's CPU device, which the tests use if there is no GPU.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from queue import LifoQueue
from typing import Any

import torch
from torch import Tensor

from arrayctl.devices.protocols import CastResult, Kernel
from arrayctl.devices.tensors import get_torch_dtype
from arrayctl.devices.torch_primitives import TorchPrimitives
from arrayctl.errors import ArrayctlError
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block

_MAX_STREAM_COUNT = 8


@cache
def open_cuda_device(index: int, pin_memory: bool) -> TorchDevice:
    reason = ""
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        reason = f"torch {torch.__version__} is a build without CUDA; install a CUDA build"
    elif not torch.cuda.is_available():
        reason = "torch finds no NVIDIA driver or no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"
    elif index >= (device_count := torch.cuda.device_count()):
        reason = f"there is no such device; select one up to cuda:{device_count - 1}"
    if reason:
        raise ArrayctlError(f"cannot use cuda:{index}: {reason}, or pass --device cpu")
    return TorchDevice(torch.device("cuda", index), pin_memory)


class _StreamContext:
    def __init__(self, device: torch.device, block_bytes: int, pin_memory: bool) -> None:
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]
        self.host_input, self.host_output = (
            torch.empty(block_bytes, dtype=torch.uint8, device="cpu", pin_memory=pin_memory) for _ in range(2)
        )
        with torch.cuda.stream(self.stream):
            self.device_input, self.device_output = (
                torch.empty(block_bytes, dtype=torch.uint8, device=device) for _ in range(2)
            )

    def upload(self, source: Array, start: int, out: Tensor) -> Block:
        """Fill the uint8 tensor `out` from index `start` of `source`, and return the host's copy."""
        staged = self.host_input[: out.nbytes]
        values: Block = staged.numpy().view(source.dtype.storage)
        source.read_into(start, values)
        out.copy_(staged, non_blocking=True)
        return values

    def download(self, out: Block) -> None:
        self.host_output[: out.nbytes].copy_(self.device_output[: out.nbytes], non_blocking=True)
        self.synchronize()
        out[:] = self.host_output[: out.nbytes].numpy().view(out.dtype)

    def synchronize(self) -> None:
        if self.stream is not None:
            self.stream.synchronize()


class TorchDevice:
    """With `pin_memory`, the staging buffers on the host are page-locked."""

    block_bytes = 8 << 20
    has_own_memory = True

    def __init__(self, device: torch.device, pin_memory: bool) -> None:
        self._device = device
        self._pin_memory = pin_memory
        self._primitives = TorchPrimitives(device)
        # Last in, first out, so that a stream is only created when all the others are busy.
        self._idle_streams: LifoQueue[_StreamContext | None] = LifoQueue()
        for _ in range(_MAX_STREAM_COUNT):
            self._idle_streams.put(None)

    def allocate(self, arrays: Sequence[Array]) -> list[tuple[Tensor, Tensor]]:
        with self._translate_memory_errors():
            tensors = [
                torch.empty(a.shape, dtype=get_torch_dtype(a.dtype), device=self._device) for a in arrays
            ]
        if self._device.type == "cuda":
            # torch reuses memory that kernels queued on the current stream may still access.
            torch.cuda.current_stream(self._device).synchronize()
        return [(tensor, tensor.view(-1)) for tensor in tensors]

    def upload(self, source: Array, start: int, out: Tensor) -> None:
        with self._borrow_stream() as stream:
            stream.upload(source, start, out.view(torch.uint8))

    def cast(self, kernel: Kernel, source: Array, start: int, out: Block | Tensor) -> CastResult:
        with self._borrow_stream() as stream:
            values = stream.device_input[: len(out) * source.dtype.itemsize]
            host_values = stream.upload(source, start, values)
            if isinstance(out, Tensor):
                device_out = out
            else:
                device_out = stream.device_output[: out.nbytes].view(get_torch_dtype(kernel.target))
            result = kernel.run(self._primitives, values.view(get_torch_dtype(source.dtype)), device_out)
            if (index := result.invalid_index) is not None:
                return CastResult(index, invalid_element=host_values[index : index + 1].copy())
            if not isinstance(out, Tensor):
                stream.download(out)
            return result

    @contextmanager
    def _borrow_stream(self) -> Iterator[_StreamContext]:
        stream = self._idle_streams.get()
        try:
            # The buffers outlive the call, so they must be inference tensors for all callers or for none.
            with self._translate_memory_errors(), torch.inference_mode():
                stream = stream or _StreamContext(self._device, self.block_bytes, self._pin_memory)
                with torch.cuda.stream(stream.stream):
                    try:
                        yield stream
                    finally:
                        stream.synchronize()
        finally:
            self._idle_streams.put(stream)

    @contextmanager
    def _translate_memory_errors(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error):
                raise ArrayctlError(
                    f"{self._device} is out of memory; free some of it, select another with --device cuda:N, "
                    "or pass --device cpu, which gives the same result"
                ) from error
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        return open_cuda_device, (self._device.index, self._pin_memory)
