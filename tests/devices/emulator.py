"""A CUDA device for machines without a GPU."""

import torch

from arrayctl.devices import cuda


def install_emulator(monkeypatch):
    """Make every CUDA device run on torch's CPU device, and return the list of those that are opened."""
    opened, device = [], cuda.TorchDevice(torch.device("cpu"), False)
    device.block_bytes = 4096
    monkeypatch.setattr(cuda, "open_cuda_device", lambda *arguments: opened.append(arguments) or device)
    return opened
