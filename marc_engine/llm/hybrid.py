"""Scheduling for a model with recurrent layers, whose state cannot be cut at a token as pages can.

Each slot has a state. A prompt shares a prefix only up to a snapshot, which is copied into its slot. A
snapshot is as large as over a thousand tokens' pages, so prefill stops for one only at:

- a fork with a prompt that is waiting;
- a fork with what the tree holds, which this prompt has had to compute again to reach;
- a guess at where a later call will fork: the prompt's last paragraph breaks, and just before its end.
"""

from collections.abc import Sequence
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
"""Fewer tokens than this since the last snapshot are computed again, and get none."""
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
    """It drafts nothing, since a state can take back only its last token. `pieces` are the tokens' texts."""

    def __init__(
        self, capacity: Capacity, stats: Stats, pieces: Sequence[str] = (), *, share_prefixes: bool = True
    ) -> None:
        super().__init__(capacity, stats, share_prefixes=share_prefixes)
        self.snapshots = Snapshots(self.tree, range(capacity.slots, capacity.slots + capacity.snapshots))
        self._line_ends = {token: piece for token, piece in enumerate(pieces) if piece.endswith("\n")}
        self._trails: dict[Request, _Trail] = {}
        self._awaited: dict[Request, list[Snapshot]] = {}
        self._stops: dict[Request, tuple[int, bool]] = {}  # of the prompts in the step being scheduled
        self._copies: list[tuple[int, int]] = []

    def schedule(self) -> Step:
        step = super().schedule()
        if step.rows:  # or it is not launched
            step.state_copies, self._copies = self._copies, []
        if self._stops:
            self._protect_waiting()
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

    def _match(self, request: Request) -> Match | None:
        tokens, reusable = request.tokens, request.reusable
        match = self.snapshots.match(tokens, reusable, request.root)
        for other in self._stops:
            end = other.scheduled
            if match.length < end <= reusable and end < other.prompt_length and _share(request, other, end):
                return None  # the other is on its way to their fork
        return match

    def _admit(self, step: Step, request: Request, match: Match) -> None:
        assert isinstance(match, StateMatch)
        self._trails[request] = _Trail(match.snapshots, match.length, match.fork, self._paragraphs(request))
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
        first, last = max(request.scheduled + 1, trail.last + LEAST_GAP), min(end, length - 1)
        stops = [(trail.fork, False), *((at, True) for at in trail.paragraphs)]
        if length - ENDING >= trail.last + LONG_GAP:
            stops.append((length - ENDING, True))
        for other in islice(self.waiting, LOOKAHEAD if first <= last else 0):
            if _share(request, other, first):
                common = first + common_start(
                    request.tokens[first : last + 1], other.tokens[first : last + 1]
                )
                stops.append((min(common, other.reusable, length - 1), False))
        return min((stop for stop in stops if first <= stop[0] <= last), default=(end + 1, False))

    def _paragraphs(self, request: Request) -> list[int]:
        """Where its last few begin. Breaks at the very end are the chat template's."""
        tokens, ends = request.tokens[: max(request.prompt_length - LEAST_GAP, 0)], self._line_ends
        breaks = (
            at + 1
            for at in range(len(tokens) - 1, 0, -1)
            if tokens[at] in ends and (ends.get(tokens[at - 1], "") + ends[tokens[at]]).endswith("\n\n")
        )
        return list(islice(breaks, PARAGRAPHS)) if ends else []

    def _protect_waiting(self) -> None:
        """Or one request that lacks its snapshot would evict the next one's, and so on down the queue."""
        for request in islice(self.waiting, 2 * self.capacity.slots):
            if request not in self._awaited:
                match = self.snapshots.match(request.tokens, request.reusable, request.root)
                self._awaited[request] = match.snapshots[-1:]
                for snapshot in self._awaited[request]:
                    snapshot.awaited += 1

    def _stop_waiting(self, request: Request) -> None:
        for snapshot in self._awaited.pop(request, ()):
            snapshot.awaited -= 1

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


def _share(request: Request, other: Request, length: int) -> bool:
    """Whether they start with the same `length` tokens. Most pairs already differ in the last of those."""
    ours, theirs = request.tokens, other.tokens
    return (
        ours[length - 1 : length] == theirs[length - 1 : length]
        and request.root is other.root
        and ours[:length] == theirs[:length]
    )
