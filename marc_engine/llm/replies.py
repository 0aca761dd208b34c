"""Turning drawn tokens into a reply: a thought, then plain text up to a stop or the fields of a format."""

import math
import re
from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from marc_engine.errors import InputError
from marc_engine.llm.constraints import UNCONSTRAINED, Constraints
from marc_engine.llm.formats import Choice, Field, Format, Number, Text, labels_and_fields
from marc_engine.llm.numbers import may_go_on, read_probability
from marc_engine.llm.sampling import Sampling
from marc_engine.llm.thoughts import Marks

# Each `yield` waits for a drawn token, and for the log probabilities of the tokens being watched.
Reading = Generator[None, tuple[int, Sequence[float]], None]

SEAM = 4
"""Spare tokens for the end of a text field, which is encoded again together with the next label."""
NUMBER_TOKENS = 16


@dataclass
class Thought:
    """What a reply has thought so far."""

    text: str | None = None
    drawn: list[int] = field(default_factory=list)
    cut: bool = False


class Reply:
    """A reply in the making. It appends to `tokens`, and says how the next token must be drawn."""

    __slots__ = ("__dict__", "_ordinary", "room", "tokens")  # those that every step reads

    def __init__(self, prompt: Sequence[int]) -> None:
        self.tokens = list(prompt)
        self.limit = len(prompt)
        """The most tokens there will ever be."""
        self.constraint = UNCONSTRAINED
        self.room = 1
        """How many more tokens can be drawn under `constraint`, if nothing ends them early."""
        self._ordinary = b""
        """If any, flags the tokens that would now only be appended. The reading does not wake for them."""
        self.text = ""
        """So far; never anything that a later token could take back."""
        self.fields: dict[str, Field] = {}
        self.finish_reason: Literal["stop", "length"] | None = None
        self.thought = Thought()
        self.start = len(prompt)
        """Where the reply's own tokens begin: after the prompt, and after any thought."""

    def _start(self, reading: Reading) -> None:
        self._reading = reading
        next(reading, None)

    def accept_ordinary(self, token: int) -> bool:
        """Takes the token if it changes nothing but `tokens` and `room`."""
        if self._ordinary and self._ordinary[token] and self.room > 1:
            self.tokens.append(token)
            self.room -= 1
            return True
        return False

    def accept(self, token: int, watched: Sequence[float] = ()) -> None:
        if self.accept_ordinary(token):
            return
        try:  # noqa: SIM105 - `suppress` is slower
            self._reading.send((token, watched))
        except StopIteration:
            pass


def find_stop(text: str, stops: Sequence[str], new_from: int) -> int | None:
    """Where the earliest stop string starts, of those that reach into text[new_from:]."""
    earliest = None
    for stop in stops:  # a plain loop, since this runs for every token
        at = text.find(stop, new_from - len(stop) + 1 if new_from >= len(stop) else 0)
        if at >= 0 and (earliest is None or at < earliest):
            earliest = at
    return earliest


def partial_stop(text: str, stops: Sequence[str]) -> int:
    """The length of the longest end of `text` that could still become a stop string."""
    sizes = (n for stop in stops for n in range(1, min(len(stop), len(text) + 1)) if text.endswith(stop[:n]))
    return max(sizes, default=0)


class PlainReply(Reply):
    def __init__(
        self,
        prompt: Sequence[int],
        sampling: Sampling,
        end_tokens: Collection[int],
        decode: Callable[[int], str],
    ) -> None:
        super().__init__(prompt)
        self.limit += sampling.max_tokens
        self.room = sampling.max_tokens
        self._start(self._read(sampling.stop, end_tokens, decode))

    def _read(
        self, stops: Sequence[str], end_tokens: Collection[int], decode: Callable[[int], str]
    ) -> Reading:
        written = ""
        for left in reversed(range(self.room)):
            token, _ = yield
            self.tokens.append(token)
            self.room = left
            if token in end_tokens:
                self.text, self.finish_reason = written, "stop"
                return
            before, written = len(written), written + decode(token)
            if not stops:
                self.text = written
            elif (end := find_stop(written, stops, before)) is None:
                self.text = written[: len(written) - partial_stop(written, stops)]
            else:
                self.text, self.finish_reason = written[:end], "stop"
                return
        self.text, self.finish_reason = written, "length"


class FormattedReply(Reply):
    def __init__(self, prompt: Sequence[int], parts: Format, constraints: Constraints) -> None:
        super().__init__(prompt)
        self._constraints = constraints
        labels, fields = labels_and_fields(parts)
        if not all(labels[1:-1]):
            raise InputError("a reply format needs a label between each two fields")
        self.limit += sum(len(constraints.label(label)) for label in labels)
        self.limit += sum(map(self._most_tokens, fields))
        self._start(self._read(labels, fields))

    def _most_tokens(self, part: Text | Choice | Number) -> int:
        if isinstance(part, Choice):
            return self._constraints.spellings(part.options)[1]
        return (part.max_tokens if isinstance(part, Text) else NUMBER_TOKENS) + SEAM

    def _read(self, labels: Sequence[str], fields: Sequence[Text | Choice | Number]) -> Reading:
        self.tokens += self._constraints.label(labels[0])
        self.text = labels[0]
        for part, label in zip(fields, labels[1:], strict=True):
            if isinstance(part, Text):
                yield from self._read_text(part, label)
            elif isinstance(part, Choice):
                yield from self._read_choice(part, label)
            else:
                yield from self._read_number(part, label)
        self.finish_reason = "stop"

    def _read_text(self, part: Text, label: str) -> Reading:
        constraints, decode = self._constraints, self._constraints.tokenizer.stream()
        kept, value, cut = "", None, False  # `kept` is the text of the tokens appended so far
        self.constraint, self.room = constraints.opening, 1
        limit, longest = len(self.tokens) + part.max_tokens, max(map(len, part.stop), default=1)
        initials = frozenset(stop[0] for stop in part.stop)
        ordinary, pieces = constraints.ordinary(initials), constraints.tokenizer.pieces
        while (read := len(self.tokens)) < limit:
            token, _ = yield
            kept += "".join(map(pieces.__getitem__, self.tokens[read:]))
            self._ordinary = b""
            if token in constraints.end_tokens:
                break
            written = kept + decode(token)
            if (end := find_stop(written, part.stop, len(kept))) is not None:
                value = written[:end]
                break
            self.tokens.append(token)
            kept = written
            if not kept.isspace() and kept:
                self.constraint, self.room = constraints.text, limit - len(self.tokens)
                if ordinary[token] and initials.isdisjoint(kept[-longest:]):  # no stop string has begun
                    self._ordinary = ordinary
        else:
            cut = True
        value, self._ordinary = kept if value is None else value, b""
        self.fields[part.name] = Field(value.strip(), cut=cut)
        self._close(kept, value, label)

    def _read_number(self, part: Number, label: str) -> Reading:
        """The model finishes what it began. A number that is unclear is left out of `fields`."""
        constraints, decode = self._constraints, self._constraints.tokenizer.stream()
        space, self.constraint, rest = constraints.number
        self.tokens += space
        kept = written = "".join(map(decode, space))
        self.room = 1
        for _ in range(NUMBER_TOKENS):
            token = (yield)[0]
            if token in constraints.end_tokens:
                break
            written = kept + decode(token)
            if not may_go_on(written):
                break
            self.tokens.append(token)
            kept, self.constraint = written, rest
        else:  # Only further decimals change nothing.
            written = kept if re.fullmatch(r" ?0\.\d+", kept) else ""
        if number := read_probability(written):
            self.fields[part.name] = Field(number)
        self._close(kept, kept + "%" * written.startswith(f"{kept}%"), label)

    def _close(self, kept: str, value: str, label: str) -> None:
        """The token that ended the field is dropped. Its share of the value goes in with the label, and a
        start of the label that the model has already written is not written again.
        """
        self.text += value + label
        owed = (value + label).removeprefix(kept) if (value + label).startswith(kept) else label
        seam, plain = self._constraints.label(owed), self._constraints.label(label)
        self.tokens += seam if 0 < len(seam) <= len(plain) + SEAM else plain

    def _read_choice(self, part: Choice, label: str) -> Reading:
        root = node = self._constraints.spellings(part.options)[0]
        probabilities = None
        while node.following:
            watch = node is root and all(len(first.leads_to) == 1 for first in root.following.values())
            if len(node.following) == 1 and node.value is None and not watch:
                (token,) = node.following
            else:
                self.constraint, self.room = self._constraints.after(node, watch), 1
                token, logprobs = yield
            if watch:
                probabilities = dict.fromkeys(part.options, 0.0)
                for first, logprob in zip(root.following.values(), logprobs, strict=True):
                    probabilities[next(iter(first.leads_to))] += math.exp(logprob)
            if token not in node.following:
                break
            self.tokens.append(token)
            node = node.following[token]
        assert node.value is not None
        self.fields[part.name] = Field(node.value, probabilities=probabilities)
        self.text += f" {node.value}{label}"
        self.tokens += self._constraints.label(label)


class ThinkingReply(Reply):
    """A thought of up to `budget` tokens, and then `reply`, which sees none of it."""

    def __init__(self, prompt: Sequence[int], budget: int, reply: Reply, constraints: Constraints) -> None:
        super().__init__(prompt)
        self._reply, self._constraints, tokenizer = reply, constraints, constraints.tokenizer
        marks = tokenizer.template.open_thought(tokenizer.decode(prompt[-32:], special=True))
        if marks is None:
            marks = tokenizer.template.marks
            self.tokens += constraints.marks(marks.opens + marks.heading)
        self.limit = len(self.tokens) + budget + len(constraints.marks(marks.closing)) + SEAM
        self.limit += reply.limit - len(prompt)
        self.room = budget
        self._start(self._read(marks))

    def _read(self, marks: Marks) -> Reading:
        reply, closing = self._reply, self._constraints.marks(marks.closing)
        seam = yield from self._think(marks)
        self.tokens += seam if 0 < len(seam) <= len(closing) + SEAM else closing
        self.start, self.fields = len(self.tokens), reply.fields
        while True:  # `reply` counts positions in its own tokens, so it keeps them
            self.tokens += reply.tokens[reply.start + len(self.tokens) - self.start :]
            self.constraint, self.room = reply.constraint, reply.room
            self.text, self.finish_reason = reply.text, reply.finish_reason
            reply.accept(*(yield))

    def _think(self, marks: Marks) -> Generator[None, tuple[int, Sequence[float]], list[int]]:
        """Gives the tokens that finish a closing mark which the model began, or none if it began none."""
        constraints, thought, stops = self._constraints, self.thought, (marks.closes,)
        decode, closers = constraints.tokenizer.stream(), constraints.closers(marks)
        thought.text = kept = ""
        for left in reversed(range(self.room)):
            token, _ = yield
            thought.drawn.append(token)
            if token in closers or token in constraints.end_tokens:
                thought.text = kept.strip()
                return constraints.marks(marks.closing.lstrip()) if token in closers else []
            written = kept + decode(token)
            if (end := find_stop(written, stops, len(kept))) is not None:
                thought.text = written[:end].strip()
                closed = written[:end] + marks.closes + marks.gap
                return constraints.tokenizer.encode_continuation(closed[len(kept) :])
            self.tokens.append(token)
            self.room, kept = left, written
            thought.text = kept[: len(kept) - partial_stop(kept, stops)].strip()
        thought.text, thought.cut = kept.strip(), True
        return []
