"""Copies of a hybrid model's recurrent state, each kept at one token of the prefix tree."""

from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from marc_engine.llm.prefix_tree import Match, Page, PrefixTree
from marc_kernels.ops import PAGE

MOST_TWINS = 8
"""Of the pages that hold the same tokens at the same place, a match follows only the newest few."""

_tokens, _tail = attrgetter("tokens"), attrgetter("tail")


@dataclass(eq=False, slots=True)
class Snapshot:
    """The state after the whole pages up to `node`, and then the tokens of `tail`."""

    number: int
    node: Page
    tail: list[int]
    users: int = 0
    """Running requests whose prompts pass through it. Calls that follow them may start here."""
    awaited: int = 0
    """Waiting requests that will start here."""


@dataclass(frozen=True)
class StateMatch(Match):
    """A match that ends at the last of its `snapshots`, or is empty."""

    snapshots: list[Snapshot] = field(default_factory=list)
    fork: int = 0
    """Where the prompt leaves all that the tree holds, which may be further on."""


class Snapshots:
    """One whose pages have left the tree is no longer found, and waits to be evicted."""

    def __init__(self, tree: PrefixTree, numbers: Iterable[int]) -> None:
        self._tree, self._free = tree, sorted(numbers, reverse=True)
        self._at: dict[Page, list[Snapshot]] = {}
        self._kept: OrderedDict[Snapshot, None] = OrderedDict()  # the least recently used first

    def match(self, tokens: list[int], length: int, root: Page | None) -> StateMatch:
        """The longest start of tokens[:length] that has both its pages and its state.

        Tokens that were computed again, for want of a state, are in the tree twice. Both are followed.
        """
        nodes, start, fork, last = [root or self._tree.root], 0, 0, Match([])
        found: list[Snapshot] = []
        while nodes:
            chunk = tokens[start : min(start + PAGE, length)]
            here = (each for node in nodes for each in self._at.get(node, ()))
            for each in sorted((each for each in here if chunk[: len(each.tail)] == each.tail), key=_tail):
                tail = self._tree.match(each.tail, len(each.tail), each.node)
                if tail.length == len(each.tail):
                    last, found = tail, [*found, each]
            twins = [page for node in nodes for page in _children(node, chunk)] if len(chunk) == PAGE else []
            if not twins:
                fork = start + max(self._tree.match(chunk, len(chunk), node).length for node in nodes)
            nodes, start = twins[-MOST_TWINS:], start + PAGE
        return StateMatch(_path(found[-1].node) if found else [], last.partial, last.extra, found, fork)

    def add(self, node: Page, tail: list[int], guessed: bool) -> Snapshot | None:
        """A place for a state, if one can be had. Only a known fork evicts a snapshot that has users."""
        if self._free:
            number = self._free.pop()
        else:
            spare = [each for each in self._kept if not each.awaited and not (guessed and each.users)]
            if not spare:
                return None
            number = self._evict(next((each for each in spare if not each.users), spare[0]))
        snapshot = Snapshot(number, node, tail)
        self._at.setdefault(node, []).append(snapshot)
        self._kept[snapshot] = None
        return snapshot

    def use(self, snapshots: list[Snapshot], users: int) -> None:
        """Adds to the users of a prompt's snapshots, or takes from them."""
        for each in reversed(snapshots):  # so that the one which fewest prompts share is evicted first
            each.users += users
            if each in self._kept:
                self._kept.move_to_end(each)

    def _evict(self, snapshot: Snapshot) -> int:
        del self._kept[snapshot]
        self._at[snapshot.node].remove(snapshot)
        if not self._at[snapshot.node]:
            del self._at[snapshot.node]
        return snapshot.number


def _children(node: Page, tokens: list[int]) -> list[Page]:
    pages = node.children
    return pages[bisect_left(pages, tokens, key=_tokens) : bisect_right(pages, tokens, key=_tokens)]


def _path(page: Page) -> list[Page]:
    pages = []
    while page.parent is not None:
        pages.append(page)
        page = page.parent
    return pages[::-1]
