"""Copies from the host that never wait for the device."""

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
