"""The benchmark workload: a seeded trace of token ids in the shape of the panel's prompt tree.

    instructions ─ question ┬─ options ── role          diagnosis
                            ├─ checks                   independent
                            └─ explanation ┬─ request   formulation
                                           └─ checks    reference

Peer engines import this module in their own environments, so it needs only the standard library.
"""

import math
import random
import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from queue import SimpleQueue
from statistics import NormalDist
from typing import TYPE_CHECKING

from marc_engine.errors import ModelError
from marc_engine.llm.generator import Completion
from marc_engine.llm.sampling import Sampling

if TYPE_CHECKING:
    from marc_engine.llm.engine import Engine

SPECIALISTS = 4
TOP_P = 0.9
TOKEN_IDS = range(1000, 32000)  # ordinary tokens in every supported vocabulary

# Prompt parts, in tokens.
INSTRUCTIONS, ROLE, EXPLANATION, REQUEST, CHECKS = 300, 40, 160, 20, 100
# The logarithms of the lengths in MedQA's test split, under SmolLM2's tokenizer.
QUESTION, OPTIONS = NormalDist(5.07, 0.48), NormalDist(3.50, 0.33)

# Each stage's output tokens and temperature.
STAGES = {
    "diagnosis": (800, 0.0),
    "formulation": (100, 0.3),
    "independent": (250, 0.4),
    "reference": (250, 0.2),
}


@dataclass(frozen=True)
class TraceCall:
    """One request. It samples exactly `max_tokens` tokens, whatever they are."""

    prompt: list[int]
    max_tokens: int
    temperature: float
    stage: str
    question: int
    parent: int | None = None
    """The index in the trace of the call whose end starts this one."""
    top_p: float = TOP_P


@dataclass(frozen=True)
class Size:
    """How much of the workload to run. None takes the machine's default."""

    questions: int | None = None
    shorten: int | None = None

    def on(self, device: str, dtype: str) -> tuple[int, int]:
        on_cpu = device == "cpu"
        shorten = 4 if on_cpu and dtype == "float32" else 1
        return self.questions or (16 if on_cpu else 256), self.shorten or shorten


def panel_trace(questions: int, *, shorten: int = 1, seed: int = 0) -> list[TraceCall]:
    """The calls of `questions` questions, with the output lengths divided by `shorten`."""
    rng = random.Random(seed)
    instructions = rng.choices(TOKEN_IDS, k=INSTRUCTIONS)
    roles = [rng.choices(TOKEN_IDS, k=ROLE) for _ in range(SPECIALISTS)]
    request = rng.choices(TOKEN_IDS, k=REQUEST)
    lengths = zip(spread(QUESTION, questions, rng), spread(OPTIONS, questions, rng), strict=True)
    calls: list[TraceCall] = []

    def add(stage: str, prompt: list[int], question: int, parent: int | None) -> int:
        tokens, temperature = STAGES[stage]
        calls.append(TraceCall(prompt, max(1, tokens // shorten), temperature, stage, question, parent))
        return len(calls) - 1

    for question, (question_length, options_length) in enumerate(lengths):
        stem = instructions + rng.choices(TOKEN_IDS, k=question_length)
        options = rng.choices(TOKEN_IDS, k=options_length)
        for role in roles:
            explanation, checks = rng.choices(TOKEN_IDS, k=EXPLANATION), rng.choices(TOKEN_IDS, k=CHECKS)
            diagnosis = add("diagnosis", stem + options + role, question, None)
            formulation = add("formulation", stem + explanation + request, question, diagnosis)
            add("independent", stem + checks, question, formulation)
            add("reference", stem + explanation + checks, question, formulation)
    return calls


def spread(log_length: NormalDist, count: int, rng: random.Random) -> list[int]:
    """Evenly spaced quantiles in random order, so that even a few questions are typical."""
    lengths = [round(math.exp(log_length.inv_cdf((rank + 0.5) / count))) for rank in range(count)]
    rng.shuffle(lengths)
    return lengths


def plain_trace(count: int, prompt_tokens: int, max_tokens: int, *, seed: int = 0) -> list[TraceCall]:
    """`count` greedy calls that share nothing."""
    rng = random.Random(seed)
    return [
        TraceCall([first, *rng.choices(TOKEN_IDS, k=prompt_tokens - 1)], max_tokens, 0.0, "plain", index)
        for index, first in enumerate(rng.sample(TOKEN_IDS, count))
    ]


def warm_up_trace() -> list[TraceCall]:
    """A few tokens of every kind of call, on prompts that no timed trace starts with."""
    calls = panel_trace(1, shorten=100, seed=-(2**32))
    return [replace(call, prompt=call.prompt[-ROLE:]) for call in calls]


class Frontier:
    """Says which calls may start, with at most `window` questions under way, and keeps their tokens."""

    def __init__(self, calls: Sequence[TraceCall], window: int | None = None) -> None:
        self.unfinished = len(calls)
        self.outputs: list[list[int]] = [[] for _ in calls]
        self._calls = calls
        self._left = Counter(call.question for call in calls)
        self._window = window or len(self._left)
        self._children: dict[int, list[int]] = defaultdict(list)
        roots: dict[int, list[int]] = defaultdict(list)
        for index, call in enumerate(calls):
            (roots[call.question] if call.parent is None else self._children[call.parent]).append(index)
        self._waiting = deque(roots.values())

    def start(self) -> list[int]:
        """The indices of the first calls."""
        return [index for _ in range(self._window) for index in self._admit()]

    def finish(self, index: int, tokens: list[int]) -> list[int]:
        """Checks that a call sampled all of its tokens, and returns the calls that start now."""
        call, count = self._calls[index], len(tokens)
        if count != call.max_tokens:
            raise ModelError(f"call {index} ({call.stage}) sampled {count} tokens, not {call.max_tokens}")
        self.outputs[index] = tokens
        self.unfinished -= 1
        self._left[call.question] -= 1
        return self._children[index] + ([] if self._left[call.question] else self._admit())

    def _admit(self) -> list[int]:
        return self._waiting.popleft() if self._waiting else []


@dataclass(frozen=True)
class Played:
    """A finished trace. The lists follow its order; times are `time.perf_counter`'s."""

    completions: list[Completion]
    starts: list[float]
    ends: list[float]

    @property
    def seconds(self) -> float:
        return max(self.ends) - min(self.starts)


def play(engine: "Engine", calls: Sequence[TraceCall]) -> Played:
    """Runs a trace on our engine. As many questions are under way as keep it busy."""
    roots_a_question = sum(call.parent is None for call in calls) / len({call.question for call in calls})
    frontier = Frontier(calls, math.ceil(engine.concurrency / roots_a_question))
    finished: SimpleQueue[tuple[int, Future[Completion]]] = SimpleQueue()
    completions: dict[int, Completion] = {}
    starts, ends = [0.0] * len(calls), [0.0] * len(calls)

    def submit(index: int) -> None:
        call = calls[index]
        sampling = Sampling(call.max_tokens, call.temperature, call.top_p, seed=index, ignore_eos=True)
        starts[index] = time.perf_counter()
        engine.submit(call.prompt, sampling).add_done_callback(lambda future: finished.put((index, future)))

    ready = frontier.start()
    while frontier.unfinished:
        for index in ready:
            submit(index)
        index, future = finished.get()
        ends[index], completions[index] = time.perf_counter(), future.result()
        if completions[index].error:
            raise ModelError(f"call {index} ({calls[index].stage}) failed: {completions[index].error}")
        ready = frontier.finish(index, completions[index].token_ids)
    return Played([completions[index] for index in range(len(calls))], starts, ends)
