"""The KV pages, and the tree that finds the ones that already hold a prompt's tokens."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from marc_kernels.ops import PAGE

_tokens = attrgetter("tokens")


@dataclass(eq=False, slots=True, weakref_slot=True)
class Page:
    number: int
    users: int = 1
    tokens: list[int] = field(default_factory=list)
    """What others can find here. Empty while the page is private; only a full page has children."""
    parent: "Page | None" = None
    children: "list[Page]" = field(default_factory=list)
    """Sorted by their tokens."""


@dataclass(frozen=True)
class CacheScope:
    """A prefix tree apart from the engine's own, in the same pool of pages."""

    root: Page = field(default_factory=lambda: Page(-1))
    known: Sequence[int] | None = None
    """If given, a prompt takes from the tree only as much as it has in common with these tokens."""

    def reach(self, tokens: Sequence[int]) -> int:
        return len(tokens) if self.known is None else common_start(self.known, tokens)


@dataclass(frozen=True)
class Match:
    """Whole pages to share, and then `extra` tokens to copy from the start of `partial`."""

    pages: list[Page]
    partial: Page | None = None
    extra: int = 0

    @property
    def length(self) -> int:
        return len(self.pages) * PAGE + self.extra


class PrefixTree:
    def __init__(self, pages: int) -> None:
        self.root = Page(-1)
        self._free = list(reversed(range(pages)))
        self._idle: OrderedDict[Page, None] = OrderedDict()  # in the tree but unused, oldest first

    @property
    def available(self) -> int:
        return len(self._free) + len(self._idle)

    def match(self, tokens: list[int], length: int, root: Page | None = None) -> Match:
        """The longest start of tokens[:length] that the tree holds, under its own `root` or another."""
        pages, node = [], root or self.root
        for start in range(0, length, PAGE):
            chunk = tokens[start : min(start + PAGE, length)]
            at = bisect_left(node.children, chunk, key=_tokens)
            if len(chunk) == PAGE and at < len(node.children) and node.children[at].tokens == chunk:
                node = node.children[at]
                pages.append(node)
                continue
            # In sorted order, the longest common start is with a neighbour.
            best, extra = None, 0
            for neighbour in node.children[max(at - 1, 0) : at + 1]:
                if (common := common_start(neighbour.tokens, chunk)) > extra:
                    best, extra = neighbour, common
            return Match(pages, best, extra)
        return Match(pages)

    def share(self, pages: Sequence[Page]) -> None:
        for page in pages:
            if page.users == 0:
                del self._idle[page]
            page.users += 1

    def allocate(self) -> Page:
        """A private page. With none free, the page that has been idle longest leaves the tree."""
        if self._free:
            return Page(self._free.pop())
        evicted, _ = self._idle.popitem(last=False)
        self._unlink(evicted)
        return Page(evicted.number)

    def publish(
        self, pages: Sequence[Page], tokens: list[int], length: int, root: Page | None = None
    ) -> None:
        """Lets others find tokens[:length], which `pages` hold."""
        for index in reversed(range(-(-length // PAGE))):
            page, chunk = pages[index], tokens[index * PAGE : min((index + 1) * PAGE, length)]
            if len(page.tokens) >= len(chunk):
                break
            if page.tokens:
                self._unlink(page)
            page.tokens, page.parent = chunk, pages[index - 1] if index else root or self.root
            insort(page.parent.children, page, key=_tokens)

    def release(self, pages: Sequence[Page]) -> None:
        for page in reversed(pages):  # so that a child is always evicted before its parent
            page.users -= 1
            if page.users == 0 and page.tokens:
                self._idle[page] = None
            elif page.users == 0:
                self._free.append(page.number)

    @staticmethod
    def _unlink(page: Page) -> None:
        assert page.parent is not None
        siblings = page.parent.children
        del siblings[siblings.index(page, bisect_left(siblings, page.tokens, key=_tokens))]


def common_start(a: Sequence[int], b: Sequence[int]) -> int:
    for index, (x, y) in enumerate(zip(a, b, strict=False)):
        if x != y:
            return index
    return min(len(a), len(b))
