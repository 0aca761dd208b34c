"""Scheduling for a model with recurrent layers, whose state cannot be cut at a token as pages can.

Each slot has a state. A prompt shares a prefix only up to a snapshot, which is copied into its slot. A
snapshot is as large as over a thousand tokens' pages, so prefill stops for one only at:

- a fork with a prompt that is waiting;
- a fork with what the tree holds, which this prompt has had to compute again to reach;
- a guess at where a later call will fork: the prompt's last paragraph breaks, and just before its end.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from marc_engine.llm.memory import Capacity
from marc_engine.llm.prefix_tree import Match, common_start
from marc_engine.llm.request import Request
from marc_engine.llm.scheduler import Scheduler, Step
from marc_engine.llm.snapshots import Snapshot, Snapshots, StateMatch
from marc_engine.llm.stats import Stats
from marc_kernels.ops import PAGE

LEAST_GAP = 16
"""Fewer tokens than this since the last snapshot are as a rule computed again, and get none."""
LONG_GAP = 96
"""With this many, a prompt gets one `ENDING` tokens before its end."""
ENDING = 32
PARAGRAPHS = 3
LOOKAHEAD = 128
"""How many waiting requests a prompt is compared with."""


@dataclass
class _Trail:
    """A running request's snapshots."""

    snapshots: list[Snapshot]
    last: int
    """The position of the last."""
    fork: int
    paragraphs: list[int]


class HybridScheduler(Scheduler):
    """It drafts nothing, since a state can take back only its last token."""

    def __init__(self, capacity: Capacity, stats: Stats, *, share_prefixes: bool = True) -> None:
        super().__init__(capacity, stats, share_prefixes=share_prefixes)
        self.snapshots = Snapshots(self.tree, range(capacity.slots, capacity.slots + capacity.snapshots))
        self._trails: dict[Request, _Trail] = {}
        self._awaited: dict[Request, Snapshot] = {}
        self._stops: dict[Request, tuple[int, bool]] = {}  # of the prompts in the step being scheduled
        self._copies: list[tuple[int, int]] = []

    def schedule(self) -> Step:
        step = super().schedule()
        if step.rows:  # or it is not launched
            step.state_copies, self._copies = self._copies, []
        for request, (stop, guessed) in self._stops.items():
            if request.scheduled == stop:
                self._save(request, guessed)
        self._stops.clear()
        return step

    def remove(self, request: Request) -> None:
        self._stop_waiting(request)
        if trail := self._trails.pop(request, None):
            self.snapshots.use(trail.snapshots, -1)
        super().remove(request)

    def _match(self, request: Request) -> StateMatch:
        return self.snapshots.match(request.tokens, request.reusable, request.root)

    def _pin(self, request: Request, match: Match) -> None:
        """Or a request that lacks its snapshot would evict the next one's, and so on down the queue."""
        assert isinstance(match, StateMatch)
        super()._pin(request, match)
        if match.snapshots:
            self._awaited[request] = match.snapshots[-1]
            match.snapshots[-1].awaited += 1

    def _stop_waiting(self, request: Request) -> None:
        if snapshot := self._awaited.pop(request, None):
            snapshot.awaited -= 1

    def _must_wait(self, step: Step, request: Request, match: Match) -> bool:
        """It also waits for a prompt that is on its way to their fork."""
        start, reusable = match.length, request.reusable
        return super()._must_wait(step, request, match) or any(
            start < other.scheduled <= min(reusable, other.prompt_length - 1)
            and _share(request, other, other.scheduled)
            for other in self._stops
        )

    def _admit(self, step: Step, request: Request, match: Match) -> None:
        assert isinstance(match, StateMatch)
        paragraphs = list(islice(_paragraph_starts(request, match.length), PARAGRAPHS))
        self._trails[request] = _Trail(match.snapshots, match.length, match.fork, paragraphs)
        self.snapshots.use(match.snapshots, 1)
        self._stop_waiting(request)
        super()._admit(step, request, match)
        if match.snapshots:
            assert request.slot is not None
            self._copies.append((match.snapshots[-1].number, request.slot))

    def _next_rows(self, step: Step, request: Request) -> tuple[int, int]:
        rows, sampled_rows = super()._next_rows(step, request)
        start = request.scheduled
        if rows and start < request.prompt_length and self._share_prefixes:
            stop, _ = self._stops[request] = self._next_stop(request, start + rows)
            if stop < start + rows:
                return stop - start, stop - start if start < request.scored_rows else 0
        return rows, sampled_rows

    def _next_stop(self, request: Request, end: int) -> tuple[int, bool]:
        """The first position up to `end` that gets a snapshot, or else one past it; and if it is a guess."""
        trail, length = self._trails[request], request.prompt_length
        # A fork in the next page is always worth it, or each prompt would add this page to the tree again.
        gap = min(LEAST_GAP, PAGE - trail.last % PAGE)
        first, last = max(request.scheduled + 1, trail.last + gap), min(end, length - 1)
        stops = [
            (trail.fork, False),
            *((at, True) for at in trail.paragraphs if at >= trail.last + LEAST_GAP),
        ]
        if length - ENDING >= trail.last + LONG_GAP:
            stops.append((length - ENDING, True))
        for other in islice(self.waiting, LOOKAHEAD if first <= last else 0):
            if _share(request, other, first):
                more = common_start(request.tokens[first : last + 1], other.tokens[first : last + 1])
                stops.append((min(first + more, other.reusable, length - 1), False))
        return min((stop for stop in stops if first <= stop[0] <= last), default=(end + 1, False))

    def _save(self, request: Request, guessed: bool) -> None:
        """The copy is made after the step that has just been scheduled, as the next one starts."""
        assert request.slot is not None
        trail, pages = self._trails[request], request.scheduled // PAGE
        node = request.pages[pages - 1] if pages else request.root or self.tree.root
        if snapshot := self.snapshots.add(node, request.tokens[pages * PAGE : request.scheduled], guessed):
            self._copies.append((request.slot, snapshot.number))
            self.snapshots.use([snapshot], 1)
            trail.snapshots.append(snapshot)
            trail.last = request.scheduled


def _paragraph_starts(request: Request, after: int) -> Iterator[int]:
    """The last one first. Breaks at the prompt's very end are the chat template's."""
    if piece := request.piece:
        for at in range(request.prompt_length - LEAST_GAP, after + 1, -1):
            text = piece(request.tokens[at - 1])
            if text.endswith("\n") and (piece(request.tokens[at - 2]) + text).endswith("\n\n"):
                yield at


def _share(request: Request, other: Request, length: int) -> bool:
    """Whether they start with the same `length` tokens. Most pairs already differ in the last of those."""
    ours, theirs = request.tokens, other.tokens
    return (
        ours[length - 1 : length] == theirs[length - 1 : length]
        and request.root is other.root
        and ours[:length] == theirs[:length]
    )
