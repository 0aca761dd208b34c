"""The order in which waiting requests start: weighted fair queueing among clients."""

from bisect import insort
from collections import deque
from operator import attrgetter

from marc_engine.llm.request import Request

USUAL_REPLY = 256
"""A larger budget counts as this many tokens, since it says little about the reply's length."""


class FairQueue(deque[Request]):
    """Each client's requests keep their order, and a client that has asked for fewer tokens goes first.

    A request's `due` is its virtual finish time: when it would end if all clients were served at one pace.
    The virtual clock counts tokens served to each client. It always moves on, so no request starves.
    """

    _clock = 0.0

    def add(self, request: Request) -> None:
        request.due = request.client.due = max(request.client.due, self._clock) + _cost(request)
        insort(self, request, key=attrgetter("due"))

    def start_first(self) -> Request:
        cost = _cost(self[0])
        self._clock = max(self._clock, self[0].due - cost) + cost / len(self)
        return self.popleft()


def may_preempt(request: Request, other: Request) -> bool:
    """Whether `request` may preempt `other`: it is another client's, and at most half as long."""
    return request.client is not other.client and 2 * _cost(request) <= _cost(other)


def _cost(request: Request) -> int:
    return min(request.reply.limit, request.prompt_length + USUAL_REPLY)
