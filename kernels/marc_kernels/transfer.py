"""Copies between the host and the device that never wait for it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def upload(values: NDArray[np.signedinteger], buffer: Tensor) -> None:
    """Queues a copy of `values` to the start of `buffer`, behind the steps that still read the old ones.

    Each call stages in a new pinned tensor. torch recycles that memory only once the copy has run, so the
    host may be any number of steps ahead. NumPy does the copying here, since torch would wake its threads.
    """
    if not buffer.is_cuda:
        buffer.numpy()[: len(values)] = values
        return
    staged = torch.empty(values.shape, dtype=buffer.dtype, pin_memory=True)
    staged.numpy()[...] = values
    buffer[: len(values)].copy_(staged, non_blocking=True)


def download(tensors: dict[str, Tensor], device: torch.device) -> Callable[[], dict[str, list[Any]]]:
    """Queues copies of the tensors, before a later step overwrites them. The result waits for them."""
    if device.type != "cuda":
        values = {name: tensor.tolist() for name, tensor in tensors.items()}
        return lambda: values
    copies = {name: tensor.to("cpu", non_blocking=True) for name, tensor in tensors.items()}
    arrived = torch.cuda.current_stream(device).record_event()

    def wait() -> dict[str, list[Any]]:
        arrived.synchronize()
        return {name: copy.tolist() for name, copy in copies.items()}

    return wait
