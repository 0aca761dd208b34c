"""Which tokens a reply format allows next, worked out once for each field."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from marc_engine.llm.thoughts import Marks
from marc_engine.llm.tokenizer import Tokenizer


@dataclass(frozen=True, eq=False)
class Constraint:
    """What the sampler must do for a sequence's next token."""

    mask: NDArray[np.int32] | None = None
    penalized: bool = True
    """Off within a choice or a number, where a penalty would favour what is not yet mentioned."""
    watched: tuple[int, ...] = ()
    """Tokens whose log probabilities are wanted."""


UNCONSTRAINED = Constraint()


@dataclass
class Spelling:
    """A node in the trie of the token sequences that spell a field's values."""

    following: dict[int, "Spelling"] = field(default_factory=dict)
    value: str | None = None
    """Set where a value ends."""
    leads_to: set[str] = field(default_factory=set)
    constraint: Constraint | None = None


class Constraints:
    def __init__(self, tokenizer: Tokenizer, vocabulary: int, end_tokens: Collection[int]) -> None:
        self.tokenizer, self.end_tokens = tokenizer, end_tokens
        self._vocabulary = vocabulary
        self.label = lru_cache(maxsize=1024)(tokenizer.encode_continuation)
        self.marks = lru_cache(maxsize=64)(tokenizer.encode_marks)
        self.closers = lru_cache(maxsize=16)(self._closers)
        self.spellings = lru_cache(maxsize=256)(self._spellings)
        self.ordinary = lru_cache(maxsize=16)(self._ordinary)

    @cached_property
    def opening(self) -> Constraint:
        """Free text that is still blank: it may not end, nor leave its label's line."""
        return Constraint(self._mask(self._where(lambda piece: "\n" not in piece and "\r" not in piece)))

    @cached_property
    def text(self) -> Constraint:
        return Constraint(self._mask([*self._where(bool), *self.end_tokens]))

    @cached_property
    def number(self) -> tuple[list[int], Constraint, Constraint]:
        """The space before a number if that is a token of its own, and the constraints on its start and rest.

        Only the start is masked. A mask on the rest would turn "1 in 4" into 1.0.
        """
        space = self.label(" 0")[:-1]
        starts = re.compile(r"[0-9]|\.$" if space else r" [0-9]| \.$").match
        first = self._mask(self._where(lambda piece: bool(starts(piece))))
        return space, Constraint(first, penalized=False), Constraint(self.text.mask, penalized=False)

    @cached_property
    def _word_ends(self) -> NDArray[np.int32]:
        return self._mask([*self._where(lambda piece: not piece[0].isalnum()), *self.end_tokens])

    def after(self, node: Spelling, watch: bool) -> Constraint:
        """Where one value is the start of another, as A is of AB, the model may also stop."""
        if node.constraint is None:
            mask = self._mask(list(node.following))
            if node.value is not None:
                mask |= self._word_ends
            node.constraint = Constraint(
                mask, penalized=False, watched=tuple(node.following) if watch else ()
            )
        return node.constraint

    def _spellings(self, options: tuple[str, ...]) -> tuple[Spelling, int]:
        """The trie, and its depth."""
        root, depth = Spelling(), 0
        for lead in (" ", ""):
            for value in options:
                node, tokens = root, self.tokenizer.encode_continuation(lead + value)
                for token in tokens:
                    node = node.following.setdefault(token, Spelling())
                    node.leads_to.add(value)
                node.value, depth = value, max(depth, len(tokens))
        return root, depth

    def _ordinary(self, initials: frozenset[str]) -> bytes:
        """1 for each token that is whole, ends nothing, and has none of these characters."""
        flags, is_whole = bytearray(self._vocabulary), self.tokenizer.is_whole
        for token in self._where(initials.isdisjoint):
            if token < len(flags) and token not in self.end_tokens:
                flags[token] = is_whole[token]
        return bytes(flags)

    def _closers(self, marks: Marks) -> set[int]:
        """The control tokens that end a thought."""
        return set(self.marks(marks.closing)) & set(self.tokenizer.controls.values())

    def _where(self, wanted: Callable[[str], bool]) -> list[int]:
        return [token for token, piece in enumerate(self.tokenizer.pieces) if piece and wanted(piece)]

    def _mask(self, tokens: Sequence[int]) -> NDArray[np.int32]:
        bits, ids = np.zeros(-(-self._vocabulary // 32) * 32, bool), np.array(tokens, np.int64)
        bits[ids[ids < self._vocabulary]] = True
        return np.packbits(bits, bitorder="little").view(np.int32)
