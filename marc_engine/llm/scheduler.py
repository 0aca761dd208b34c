"""Continuous batching: which tokens go into the next step, and which pages hold them."""

from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from marc_engine.llm.fairness import FairQueue, may_preempt
from marc_engine.llm.forecast import Forecast
from marc_engine.llm.memory import Capacity
from marc_engine.llm.prefix_tree import Match, Page, PrefixTree
from marc_engine.llm.request import Request
from marc_engine.llm.stats import Stats
from marc_kernels.ops import PAGE

PINNED_PER_SLOT = 2
"""Waiting requests beyond this many are too far from their turn to hold pages."""


class Span(NamedTuple):
    """One request's rows in a step. The last `sampled_rows` of them sample a token."""

    request: Request
    version: int
    start: int
    rows: int
    sampled_rows: int
    draft: tuple[int, ...] = ()

    @property
    def scores_prompt(self) -> bool:
        """Its sampled rows give the log probabilities of prompt tokens, and what they draw is dropped."""
        return self.start < self.request.scored_rows


@dataclass
class Step:
    """Its spans are kept as columns, since thousands of new tuples a step keep the garbage collector busy."""

    requests: list[Request] = field(default_factory=list)
    slots: list[int | None] = field(default_factory=list)
    versions: list[int] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    row_counts: list[int] = field(default_factory=list)
    sampled_counts: list[int] = field(default_factory=list)
    drafts: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """By index in those lists."""
    rows: int = 0
    sampled_rows: int = 0
    copies: list[tuple[int, int]] = field(default_factory=list)
    """(source, target) pages, to copy in this order before the step."""
    state_copies: list[tuple[int, int]] = field(default_factory=list)
    """Likewise, a hybrid model's recurrent states."""
    unfinished: dict[Page, int] = field(default_factory=dict)
    """Published pages that this step writes to, and how many tokens each holds before it."""
    owed: int = 0
    """The pages that the prompts which it leaves unfinished will still need."""

    def add(self, request: Request, rows: int, sampled_rows: int) -> None:
        self.requests.append(request)
        self.slots.append(request.slot)
        self.versions.append(request.version)
        self.starts.append(request.scheduled)
        self.row_counts.append(rows)
        self.sampled_counts.append(sampled_rows)
        self.rows += rows
        self.sampled_rows += sampled_rows
        request.scheduled += rows

    @property
    def spans(self) -> list[Span]:
        columns = self.requests, self.versions, self.starts, self.row_counts, self.sampled_counts
        return [Span(*each, self.drafts.get(at, ())) for at, each in enumerate(zip(*columns, strict=True))]


class Scheduler:
    """Serves running requests first, oldest first, and fills the rest of a step with new prompts.

    `schedule` may run while the step before is still unread. A request whose next token is in that
    step then gets a row all the same, since the token will be on the device by then.
    """

    def __init__(
        self, capacity: Capacity, stats: Stats, *, share_prefixes: bool = True, draft_rows: int = 0
    ) -> None:
        self.capacity, self.stats = capacity, stats
        self.tree = PrefixTree(capacity.pages)
        self.waiting = FairQueue()
        self.running: list[Request] = []
        self.pinned: dict[Request, list[Page]] = {}
        """The cached prefixes of waiting requests, which new replies would otherwise evict."""
        self.forecast = Forecast()
        self.page_table = np.zeros((capacity.slots, _pages(capacity.context)), np.int32)
        self._slots = list(reversed(range(capacity.slots)))
        self._share_prefixes = share_prefixes
        self._draft_rows = min(draft_rows, capacity.slots)

    def add(self, request: Request) -> None:
        self.waiting.add(request)
        if len(self.pinned) < PINNED_PER_SLOT * self.capacity.slots:
            self._pin(request, self._match(request))

    def _pin(self, request: Request, match: Match) -> None:
        self.pinned[request] = [*match.pages, match.partial] if match.partial else match.pages
        self.tree.share(self.pinned[request])

    def schedule(self) -> Step:
        if self.waiting and not self._slots and may_preempt(self.waiting[0], self.running[-1]):
            self._preempt_youngest(place=1)
        step, preemptions = Step(), self.stats.preemptions
        for request in self.running:  # preemption shortens the list from its end
            self._extend(step, request)
        if self.waiting and preemptions == self.stats.preemptions:
            self._admit_waiting(step)
        if step.rows < self._draft_rows:
            self._add_drafts(step)
        return step

    def remove(self, request: Request) -> None:
        """Ends a request, finished or not. What it computed stays in the tree until it is evicted."""
        if request.slot is None:
            if request in self.waiting:
                self.waiting.remove(request)
                self.tree.release(self.pinned.pop(request, ()))
            return
        if self._share_prefixes:
            self.tree.publish(
                request.pages,
                request.tokens,
                min(request.scheduled, len(request.tokens)),
                request.root,
            )
        self.tree.release(request.pages)
        del self.running[bisect_left(self.running, request.admitted, key=attrgetter("admitted"))]
        self.forecast.stop(request)
        self._slots.append(request.slot)
        request.slot, request.pages = None, []
        request.rewind(0)

    def _extend(self, step: Step, request: Request) -> None:
        """Adds a request's next rows to the step, if it has any and there is room for them."""
        start = request.scheduled
        decodes = start == len(request.tokens) and request.reply.room > 1 and start % PAGE
        if decodes and step.rows < self.capacity.rows and step.sampled_rows < self.capacity.slots:
            return step.add(request, 1, 1)  # most rows on a GPU: its next token is unread, and has a page
        rows, sampled_rows = self._next_rows(step, request)
        end = start + rows
        if not rows or (end > len(request.pages) * PAGE and not self._make_room(request, end)):
            return
        step.add(request, rows, sampled_rows)
        step.owed += max(_owed(request), 0)
        if start < request.prompt_length and self._share_prefixes:
            self.tree.publish(request.pages, request.tokens, end, request.root)
            for index in range(start // PAGE, _pages(end)):
                step.unfinished[request.pages[index]] = max(start - index * PAGE, 0)

    def _next_rows(self, step: Step, request: Request) -> tuple[int, int]:
        """How many of a request's rows the step can take, and how many of those sample."""
        if self._is_full(step):
            return 0, 0
        pending = len(request.tokens) - request.scheduled
        if pending == 0:  # its next token is unread, and what follows the last in a field depends on it
            return (1, 1) if request.reply.room > 1 else (0, 0)
        rows = min(pending, self.capacity.rows - step.rows)
        scoring = request.scheduled < request.scored_rows
        if scoring:
            pending = request.scored_rows - request.scheduled
            rows = min(rows, pending, self.capacity.slots - step.sampled_rows)
        if rows < pending:  # a chunk that would fill the step leaves up to half of it to short requests
            rows -= min(self._short_rows_behind(request), rows // 2)
        return rows, rows if scoring else int(rows == pending)

    def _short_rows_behind(self, request: Request) -> int:
        """The rows wanted by other clients' shorter requests, which are served after this one."""
        behind = [*self.running[self.running.index(request) + 1 :], *islice(self.waiting, len(self._slots))]
        return sum(max(len(each.tokens) - each.scheduled, 1) for each in behind if may_preempt(each, request))

    def _make_room(self, request: Request, length: int) -> bool:
        """Gives `request` pages for `length` tokens, preempting the youngest requests, itself at last."""
        while not self._unpin_for(_pages(length) - len(request.pages)):
            if self._preempt_youngest(place=0) is request:
                return False
        while len(request.pages) < _pages(length):
            page = self.tree.allocate()
            self.page_table[request.slot, len(request.pages)] = page.number
            request.pages.append(page)
        return True

    def _unpin_for(self, pages: int) -> bool:
        """Whether this many pages can be had, if need be from the waiting requests that came last."""
        while self.tree.available < pages and self.pinned:
            self.tree.release(self.pinned.popitem()[1])
        return self.tree.available >= pages

    def _preempt_youngest(self, place: int) -> Request:
        youngest = self.running[-1]
        self.remove(youngest)
        self.waiting.insert(place, youngest)
        self.stats.preemptions += 1
        return youngest

    def _admit_waiting(self, step: Step) -> None:
        if not self._slots or self._is_full(step):
            return
        deferred: list[Request] = []
        while self.waiting and len(deferred) < len(self._slots) and not self._is_full(step):
            request = self.waiting[0]
            match = self._match(request)
            if self._must_wait(step, request, match):
                deferred.append(self.waiting.popleft())
                continue
            if not self._fits(request, match, step.owed):
                break
            self._admit(step, self.waiting.start_first(), match)
        self.waiting.extendleft(reversed(deferred))

    def _match(self, request: Request) -> Match:
        return self.tree.match(request.tokens, request.reusable, request.root)

    def _must_wait(self, step: Step, request: Request, match: Match) -> bool:
        """A whole page can be shared in the step that writes it, but a copy has to wait for it."""
        return match.partial is not None and match.extra > step.unfinished.get(match.partial, PAGE)

    def _fits(self, request: Request, match: Match, owed: int) -> bool:
        """Whether its pages can be had, beside those that requests will need which it may not preempt."""
        if not self.running:
            return True
        if may_preempt(request, self.running[-1]):
            self._unpin_for(_owed(request) - len(match.pages))
        spare = self.tree.available - _owed(request) + sum(page.users > 0 for page in match.pages)
        if may_preempt(request, self.running[-1]):
            return spare >= 0
        return self.forecast.grows_within(spare - owed, self.running, request)

    def _is_full(self, step: Step) -> bool:
        return step.rows == self.capacity.rows or step.sampled_rows == self.capacity.slots

    def _admit(self, step: Step, request: Request, match: Match) -> None:
        self.tree.share(match.pages)
        self.tree.release(self.pinned.pop(request, ()))
        request.admitted = self.running[-1].admitted + 1 if self.running else 0
        self.running.append(request)
        self.forecast.start(request)
        request.slot, request.pages, request.scheduled = self._slots.pop(), match.pages[:], match.length
        self.page_table[request.slot, : len(match.pages)] = [page.number for page in match.pages]
        self._extend(step, request)
        if match.partial:
            step.copies.append((match.partial.number, request.pages[len(match.pages)].number))
        if request.cached is None:
            request.cached = min(match.length, request.prompt_length)
            self.stats.prompt_tokens += request.prompt_length
            self.stats.cached_tokens += request.cached

    def _add_drafts(self, step: Step) -> None:
        """A small step waits on memory, so rows for guessed tokens come almost free."""
        for index, span in enumerate(step.spans):
            request = span.request
            most = min(self._draft_rows - step.rows, request.reply.room - 1)
            if span.sampled_rows and most > 0 and self.tree.available and not span.scores_prompt:
                draft = tuple(request.drafter.guess(request.tokens, most))
                request.scheduled += len(draft)
                self._make_room(request, request.scheduled)
                step.drafts[index] = draft
                step.row_counts[index] += len(draft)
                step.sampled_counts[index] += len(draft)
                step.rows += len(draft)
                step.sampled_rows += len(draft)


def _pages(tokens: int) -> int:
    return -(-tokens // PAGE)


def _owed(request: Request) -> int:
    """The pages that it still needs for the tokens that it has."""
    return _pages(len(request.tokens)) - len(request.pages)
