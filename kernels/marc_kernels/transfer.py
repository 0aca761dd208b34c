"""Copies between the host and the device that never wait for it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Piece(NamedTuple):
    """An upload that waits to go with others."""

    words: NDArray[np.int32]
    buffer: Tensor
    start: int


_gathered: ContextVar[list[Piece] | None] = ContextVar("gathered", default=None)
_WORDS = {torch.int32: np.int32, torch.float32: np.float32}


def upload(values: NDArray[Any], buffer: Tensor, start: int = 0) -> None:
    """Queues a copy of `values`, behind the steps that still read the old ones.

    `buffer` is contiguous, and int32 or float32. The values replace its elements from number `start` on.
    """
    if start + values.size > buffer.numel() or not buffer.is_contiguous():
        raise ValueError(f"{values.size} values from {start} do not fit a buffer of {list(buffer.shape)}")
    if (pieces := _gathered.get()) is not None:
        pieces.append(Piece(values.astype(_WORDS[buffer.dtype]).ravel().view(np.int32), buffer, start))
    else:
        _send(values.ravel(), buffer.view(-1)[start : start + values.size])


def to_device(pairs: Sequence[tuple[int, int]], device: torch.device) -> Tensor:
    """Uploads into a new int32 tensor."""
    buffer = torch.empty(len(pairs), 2, dtype=torch.int32, device=device)
    upload(np.array(pairs), buffer)
    return buffer


def _send(values: NDArray[Any], target: Tensor) -> None:
    """Each call stages in a new pinned tensor. torch recycles that memory only once the copy has run, so the
    host may be any number of steps ahead. NumPy does the copying here, since torch would wake its threads.
    """
    if not target.is_cuda:
        target.numpy()[:] = values
        return
    staged = torch.empty(len(values), dtype=target.dtype, pin_memory=True)
    staged.numpy()[:] = values
    target.copy_(staged, non_blocking=True)


@contextmanager
def gathering(send: Callable[[list[Piece]], None]) -> Iterator[None]:
    """Holds back this thread's uploads, and hands them all to `send` at the end."""
    pieces: list[Piece] = []
    token = _gathered.set(pieces)
    try:
        yield
    finally:
        _gathered.reset(token)
    if pieces:
        send(pieces)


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
