"""Prompts that want their tokens' log probabilities share them, for as far as their tokens are the same.

The prefix tree holds no logits. A request that starts with some of its log probabilities can still take
those tokens from the tree, so the options of a question cost one pass over the question.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from marc_engine.llm.generator import TokenLogprobs
from marc_engine.llm.request import Request
from marc_kernels.ops import PAGE

KEPT_TOKENS = 32_768


class ScoredPrompts:
    """Passes requests on to `start`, and keeps the latest that score their prompts."""

    def __init__(self, start: Callable[[list[Request]], None]) -> None:
        self._start, self._lock = start, Lock()
        self._recent: deque[tuple[Request, NDArray[np.int32]]] = deque()
        self._tokens = 0

    def submit(self, requests: list[Request]) -> None:
        self._start([request for request in requests if not self._follows(request)])

    def _follows(self, request: Request) -> bool:
        """Whether an earlier request will start this one."""
        if request.scored_rows < PAGE:
            return False
        prompt = np.array(request.tokens[: request.prompt_length], np.int32)
        with self._lock:
            offers = ((leader, _offered(leader, theirs, request, prompt)) for leader, theirs in self._recent)
            leader, shared = max(offers, key=lambda offer: offer[1], default=(request, 0))
            self._keep(request, prompt)
        if not shared:
            return False
        follow = partial(self._follow, request, leader.prompt_logprobs, shared)
        if len(leader.prompt_logprobs) >= shared:
            follow()
        else:
            leader.future.add_done_callback(lambda _: follow())
        return True

    def _follow(self, request: Request, known: list[TokenLogprobs | None], shared: int) -> None:
        """A leader that was cancelled knows fewer."""
        request.prompt_logprobs[:] = known[:shared]
        self._start([request])

    def _keep(self, request: Request, prompt: NDArray[np.int32]) -> None:
        self._recent.append((request, prompt))
        self._tokens += request.reply.limit
        while self._tokens > KEPT_TOKENS:
            self._tokens -= self._recent.popleft()[0].reply.limit


def _offered(leader: Request, theirs: NDArray[np.int32], request: Request, prompt: NDArray[np.int32]) -> int:
    """How many tokens' log probabilities it can give. No one waits for a reply, or for another client."""
    if leader.root is not request.root:
        return 0
    if leader.tokens[:PAGE] != request.tokens[:PAGE] or leader.sampling.logprobs != request.sampling.logprobs:
        return 0
    soon = leader.client is request.client and leader.sampling.max_tokens <= 1 and not leader.future.done()
    length = min(len(prompt), len(theirs if soon else leader.prompt_logprobs))
    return int(np.logical_and.accumulate(theirs[:length] == prompt[:length]).sum())
