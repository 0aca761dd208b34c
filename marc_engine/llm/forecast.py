"""How many more KV pages the running requests will need at their peak."""

import numpy as np

from marc_engine.llm.request import Request
from marc_kernels.ops import PAGE

DECAY = 0.98
"""The weight that earlier replies keep, each time that one ends."""


class Forecast:
    """Each request writes a token a step, for the share of its budget that recent replies have used.

    Then it gives back its reply's pages, so requests that end at different times need less than their sum.
    """

    def __init__(self) -> None:
        self.used = self.budgeted = 1.0
        """Tokens of recent replies. Until one ends, all of a budget is expected to be used."""
        self._running_budgets = 0

    def start(self, request: Request) -> None:
        self._running_budgets += _budget(request)

    def stop(self, request: Request) -> None:
        self._running_budgets -= _budget(request)
        if request.reply.finish_reason and _budget(request):
            self.used = DECAY * self.used + len(request.tokens) - request.prompt_length
            self.budgeted = DECAY * self.budgeted + _budget(request)

    def grows_within(self, pages: int, running: list[Request], new: Request) -> bool:
        """Whether their replies never need more than this many further pages at once."""
        share = self.used / self.budgeted
        if share * (self._running_budgets + _budget(new)) <= pages * PAGE:
            return True
        requests = [*running, new]
        left = np.array([each.reply.limit - len(each.tokens) for each in requests])
        written = np.array([len(each.tokens) - each.prompt_length for each in requests])
        order = left.argsort()
        freed = written[order] // PAGE + 1
        # The peak comes just before one of them ends, when all that end later have grown by as much as it.
        growth = share * left[order] / PAGE * np.arange(len(order), 0, -1) - (freed.cumsum() - freed)
        return bool(growth.max() <= pages)


def _budget(request: Request) -> int:
    return request.reply.limit - request.prompt_length
