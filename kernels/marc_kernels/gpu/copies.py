"""Many copies in one launch: a step's uploads, and its KV pages."""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from marc_kernels.transfer import Piece, upload

BLOCK = 1024
"""Words that a program copies at a time."""
MAX_PROGRAMS = 32
"""For one piece."""


def pack_pieces(pieces: Sequence[Piece], device: torch.device) -> Tensor:
    """Uploads a table, with each piece's address and the bounds of its words, and then all the words."""
    lengths = np.array([len(piece.words) for piece in pieces])
    ends = 6 * len(pieces) + lengths.cumsum()
    addresses = [piece.buffer.data_ptr() + 4 * piece.start for piece in pieces]
    table = np.stack([addresses, ends - lengths, ends], axis=1, dtype=np.int64)
    packed = torch.empty(ends[-1], dtype=torch.int32, device=device)
    upload(np.concatenate([table.view(np.int32).ravel(), *(piece.words for piece in pieces)]), packed)
    return packed


def upload_pieces(pieces: Sequence[Piece], device: torch.device) -> None:
    programs = min(max(len(piece.words) for piece in pieces) // (4 * BLOCK) + 1, MAX_PROGRAMS)
    _unpack[(len(pieces), programs)](pack_pieces(pieces, device), BLOCK=BLOCK)


def copy_pages(cache: Tensor, pairs: Tensor) -> None:
    words = cache.view(torch.int32)
    width = words.stride(1)
    _copy_pages[(len(cache), triton.cdiv(width, BLOCK))](
        words, pairs, len(pairs), cache.shape[1], WIDTH=width, BLOCK=BLOCK
    )


@triton.jit
def _unpack(packed: tl.tensor, BLOCK: tl.constexpr) -> None:
    entry = packed.to(tl.pointer_type(tl.int64)) + 3 * tl.program_id(0)
    target, first, end = tl.load(entry).to(tl.pointer_type(tl.int32)), tl.load(entry + 1), tl.load(entry + 2)
    for start in range(first + tl.program_id(1) * BLOCK, end, tl.num_programs(1) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(target + (at - first), tl.load(packed + at, at < end), at < end)


@triton.jit(do_not_specialize=["count", "pages"])
def _copy_pages(
    cache: tl.tensor, pairs: tl.tensor, count: tl.tensor, pages: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A program makes every copy in turn, for its own columns of one layer, so the order holds."""
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    own = cache + tl.program_id(0).to(tl.int64) * pages * WIDTH + column
    for index in range(count):
        source, target = tl.load(pairs + 2 * index).to(tl.int64), tl.load(pairs + 2 * index + 1).to(tl.int64)
        tl.store(own + target * WIDTH, tl.load(own + source * WIDTH, column < WIDTH), column < WIDTH)
        tl.debug_barrier()
