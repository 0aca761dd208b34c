"""The host's CPU time for a GPU step, with no GPU: `python -m bench.host`.

The panel, the loop, the scheduler, the runner and attention's planner are the real ones, at Qwen2.5-7B's
sizes. Tokens are drawn at random, and the time of what stands in for the card is left out.
"""

import gc
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from statistics import mean
from typing import Any
from unittest.mock import Mock, patch

import numpy as np
import torch
from torch import Tensor

from marc_engine.bench.command import Parser, positive
from marc_engine.bench.made_up import MadeUpEngine, consult, made_up_questions
from marc_engine.bench.subject import QWEN_7B_SHAPES
from marc_engine.errors import ModelError
from marc_engine.llm.config import read_config
from marc_engine.llm.loop import Loop
from marc_engine.llm.memory import GPU_ROWS, Capacity
from marc_engine.llm.replay import Indices
from marc_engine.llm.runner import Runner
from marc_engine.llm.scheduler import Scheduler
from marc_engine.llm.source import locate
from marc_engine.llm.stats import Stats
from marc_kernels.gpu import TritonKernels, copies
from marc_kernels.ops import PAGE, Rows, SampledRows, Setting
from marc_kernels.transfer import Piece, gathering

PROCESSORS = 132  # an H100's
CONTEXT = 4096
CARD_SECONDS = 0.03
"""The wait for each step. Without it, the panel could not send requests as fast as they end."""
LINE_TOKENS = 40
FIRST_WORD = 1000
"""The made-up tokenizer has only words from this id on."""


class StubKernels(TritonKernels):
    seconds, line_break, _random = 0.0, 0, np.random.default_rng(0)

    @contextmanager
    def _on_the_card(self) -> Iterator[None]:
        start = time.thread_time()
        yield
        self.seconds += time.thread_time() - start

    def one_upload(self) -> Any:
        def send(pieces: Sequence[Piece]) -> None:
            copies.pack_pieces(pieces, self.device)
            with self._on_the_card():
                for words, buffer, start in pieces:
                    buffer.numpy().reshape(-1)[start : start + len(words)] = words

        return gathering(send)

    def sample(self, logits: Tensor, rows: Rows, sampled: SampledRows, *tables: Tensor) -> None:
        """Words by Zipf's law, and line breaks. For a token that is masked, the last one that is not."""
        with self._on_the_card():
            (masks, _, _, drawn, _), count = (each.numpy() for each in tables), int(sampled.count)
            lines = sampled.settings.numpy()[:count, Setting.MASK].astype(int)
            token = ((logits.shape[1] - FIRST_WORD) ** self._random.random(count)).astype(int) + FIRST_WORD
            token[self._random.random(count) < 1 / LINE_TOKENS] = self.line_break
            for at in np.flatnonzero((lines > 0) & (masks[lines, token // 32] >> token % 32 & 1 == 0)):
                word = np.flatnonzero(mask := masks[lines[at]].view(np.uint32))[-1]
                token[at] = word * 32 + int(mask[word]).bit_length() - 1
            drawn[:count] = token


class StubModel:
    def __init__(self, capacity: Capacity) -> None:
        self.config = read_config(locate(QWEN_7B_SHAPES))
        with patch("triton.knobs.runtime.interpret", True):
            self.kernels: Any = StubKernels(torch.device("cpu"), torch.float16)
        self.kernels.processors, heads = PROCESSORS, self.config.attention_layers[0].heads
        self._plan = self.kernels.empty_plan(heads, capacity.rows, capacity.slots, CONTEXT // PAGE)
        self.logits = torch.zeros(self.config.vocabulary).expand(capacity.slots, -1)
        self.states = torch.empty(0)

    def copy_pages(self, pairs: Tensor) -> None: ...
    def forward(self, tokens: Tensor, rows: Rows) -> None: ...

    def plan_attention(self, page_table: Indices, slot: Indices, position: Indices) -> None:
        self.kernels.plan_attention(self._plan, page_table, slot, position)

    def compute_logits(self, sampled: SampledRows) -> Tensor:
        return self.logits[: len(sampled.row)]


def step_seconds(sequences: int, steps: int) -> list[float]:
    """The CPU time of the engine's thread, in the first steps that have 95% of `sequences` running."""
    capacity, seconds = Capacity(sequences * 1024 // PAGE, sequences, GPU_ROWS, CONTEXT), list[float]()
    model = StubModel(capacity)

    class TimedLoop(Loop):
        def _step(self, unread: Any) -> Any:
            if len(seconds) == steps:
                raise TimeoutError("enough steps")
            time.sleep(CARD_SECONDS)
            start = time.thread_time() - model.kernels.seconds
            unread = super()._step(unread)
            if len(self.scheduler.running) >= 0.95 * sequences:
                seconds.append(time.thread_time() - model.kernels.seconds - start)
            return unread

    loop = TimedLoop(Scheduler(capacity, Stats()), Runner(model, capacity), overlap=True, has_text=True)
    engine = MadeUpEngine(loop, Mock(context=CONTEXT))
    (model.kernels.line_break,) = engine.tokenizer.encode("\n")
    gc.freeze()  # as `marc run` does
    with suppress(ModelError):
        consult(engine, made_up_questions(sequences))
    gc.unfreeze()
    if loop.failure and len(seconds) < steps:
        raise loop.failure
    return seconds


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("--sequences", type=positive, default=1750)
    parser.add_argument("--steps", type=positive, default=400)
    seconds = step_seconds(**vars(parser.parse_args()))
    print(f"{1000 * mean(seconds):.1f} ms of CPU time a step, over {len(seconds)} steps")


if __name__ == "__main__":
    main()
