"""The rows and steps that the workload takes in a small KV pool and a large one: `python -m bench.admission`.

The loop and the scheduler are the real ones, and run a step ahead as on a GPU. There is no model.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from marc_engine.bench.subject import QWEN_7B_SHAPES
from marc_engine.bench.workload import SPECIALISTS, TOKEN_IDS, Frontier, TraceCall, panel_trace
from marc_engine.llm import memory
from marc_engine.llm.config import read_config
from marc_engine.llm.loop import Loop
from marc_engine.llm.readout import Results
from marc_engine.llm.replies import PlainReply
from marc_engine.llm.request import Client, Request
from marc_engine.llm.runner import Launch
from marc_engine.llm.sampling import Sampling
from marc_engine.llm.scheduler import Scheduler, Step
from marc_engine.llm.source import locate
from marc_engine.llm.stats import Stats
from marc_engine.markdown import markdown

POOLS = {"80 GB": 1_000_000, "24 GB": 110_000}
"""The tokens that a card has room for, beside Qwen2.5-7B in bfloat16."""
END = 0


class Simulation:
    """Plays `calls`, and stands in for the runner. A reply ends after the tokens that `lengths` gives it."""

    on_gpu = False

    def __init__(self, calls: Sequence[TraceCall], lengths: Sequence[int], pool_tokens: int) -> None:
        capacity = memory.capacity(
            read_config(locate(QWEN_7B_SHAPES)), torch.device("cuda"), pool_tokens, None, None
        )
        runner: Any = self
        self.loop = Loop(Scheduler(capacity, Stats()), runner, overlap=True, has_text=False)
        self._calls, self._lengths, self._client, self._last = calls, lengths, Client(), dict[Request, int]()
        ended = [replace(call, max_tokens=length) for call, length in zip(calls, lengths, strict=True)]
        self._frontier = Frontier(ended, -(-capacity.slots // SPECIALISTS))

    def run(self) -> Stats:
        self._submit(self._frontier.start())
        self.loop.wait()
        if self.loop.failure:
            raise self.loop.failure
        return self.loop.stats

    def _submit(self, indices: list[int]) -> None:
        self.loop.submit(list(map(self._request, indices)))

    def _request(self, index: int) -> Request:
        prompt, sampling = self._calls[index].prompt, Sampling(self._calls[index].max_tokens)
        request = Request(
            PlainReply(prompt, sampling, [END], lambda _: ""), len(prompt), sampling, self._client
        )
        self._last[request] = len(prompt) + self._lengths[index] - 1
        request.future.add_done_callback(
            lambda done: self._submit(self._frontier.finish(index, done.result().token_ids))
        )
        return request

    def launch(self, step: Step, _: object) -> Launch:
        sampling = (each for each, count in zip(step.requests, step.sampled_counts, strict=True) if count)
        drawn = [END if each.scheduled == self._last[each] else TOKEN_IDS[0] for each in sampling]
        return Launch(step, 0.0, 0, False, lambda: Results(drawn, {}, {}))


def simulate(calls: Sequence[TraceCall], pool_tokens: int, *, end_early: bool) -> Stats:
    """With `end_early`, replies use from a tenth of their budget to all of it, and two fifths on average."""
    rng = random.Random(0)
    shares = [rng.triangular(0.1, 1, 0.1) if end_early else 1 for _ in calls]
    lengths = [max(round(share * call.max_tokens), 1) for share, call in zip(shares, calls, strict=True)]
    return Simulation(calls, lengths, pool_tokens).run()


def main() -> None:
    calls, rows = panel_trace(256), []
    for replies, end_early in {"use their budget": False, "end early": True}.items():
        for card, tokens in POOLS.items():
            stats = simulate(calls, tokens, end_early=end_early)
            counts = stats.rows, stats.steps, stats.preemptions, stats.prompt_tokens - stats.cached_tokens
            rows.append([replies, card, *(f"{count:,}" for count in counts)])
    print(markdown(["Replies", "Card", "Rows", "Steps", "Preemptions", "Prompt tokens computed"], rows))


if __name__ == "__main__":
    main()
