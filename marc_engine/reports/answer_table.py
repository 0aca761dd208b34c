"""A table with the columns `gold`, `answer` and `confidence`, read as a run's scores are.

Pairs such as `c1_answer` and `c1_confidence` give the configurations; pairs under any other name give the
specialists. The nested forms that `marc export` writes give the same.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePath
from typing import Any

import numpy as np

from marc_engine.errors import InputError
from marc_engine.panel.verdict import Specialist
from marc_engine.questions.question import MAX_OPTIONS, accepted_answers, first_letters, is_right
from marc_engine.reports.exported import EXPORT_COLUMNS
from marc_engine.runs.counts import InputCounts, likeness
from marc_engine.runs.exports import CONFIGS
from marc_engine.runs.rows import NO_VOTE
from marc_engine.runs.scores import Decisions, Scores
from marc_engine.tables import BrokenRow, cells, read_table

_KNOWN = {"gold", "id", "file", "subject", "error", "deferred", "question", "options", "n_options"}
_PAIR = ("answer", "confidence")


@dataclass(frozen=True)
class AnswerTable:
    scores: Scores
    questions: Sequence[str | None]
    options: Sequence[tuple[str, ...]]
    panel: dict[str, Decisions]
    chance_assumed: bool
    input_counts: InputCounts
    has_deferrals: bool
    is_export: bool

    def specialists(self, row: int) -> tuple[Specialist, ...]:
        return tuple(
            Specialist(name, each.answer[row], None if math.isnan(c := each.confidence[row]) else c)
            for name, each in self.panel.items()
        )


def read_answers(path: str, n_options: int | None = None) -> AnswerTable:
    """Scores on part of a table would pass for those of the whole, so any row that is unusable stops this."""
    columns = _Columns(path)
    gold = columns.labels("gold")
    options = columns.read("options", cells.texts)
    same = list(map(_equal_options, options))
    accepted = [
        accepted_answers(listed, label) if label in equal else (label,) if label else ()
        for label, listed, equal in zip(gold, options, same, strict=True)
    ]

    def decisions(prefix: str) -> Decisions:
        answers = columns.labels(f"{prefix}answer")
        confidence = columns.read(f"{prefix}confidence", cells.confidence)
        correct = list(map(is_right, answers, accepted, strict=True))
        return Decisions(_objects(answers), np.array(confidence, float), np.array(correct, bool))

    panel = {name: decisions(f"{name}_") for name in columns.pairs()}
    configs = {name: panel.pop(name) for name in CONFIGS if name in panel}
    verdict = decisions("") if "answer" in columns.cells else configs[max(configs)]
    _check_alike(path, set(gold), set(verdict.answer))

    stated = zip(columns.read("n_options", cells.count), options, strict=True)
    counts = np.array([count or len(listed) or n_options or 0 for count, listed in stated])
    labels, labelled = len(set(gold) - {None}), np.array([each is not None for each in gold])
    assumed = not counts[labelled].all()
    choices = np.where(counts > 0, counts, labels if labels > 1 else np.nan)
    questions = columns.read("question", cells.text)
    errors = columns.read("error", lambda cell: cells.failure(cell) and cells.text(cell))
    deferred = columns.read("deferred", cells.truth)
    scores = Scores(
        id=_objects(id or str(row) for row, id in enumerate(columns.read("id", _name), 1)),
        file=_objects(file or PurePath(path).name for file in columns.read("file", _name)),
        hash=_objects(text and (text, *listed) for text, listed in zip(questions, options, strict=True)),
        subject=_objects(columns.read("subject", _name)),
        gold=_objects(gold),
        accepted=_objects(accepted),
        chance=np.array([len(right) or np.nan for right in accepted]) / choices,
        n_options=counts,
        error=_objects(
            None if answer else error for answer, error in zip(verdict.answer, errors, strict=True)
        ),
        deferred=np.array(deferred, bool),
        votes=_objects(map(_votes, same, *(each.answer for each in panel.values()), strict=False)),
        verdict=verdict,
        configs=configs,
    )
    repeats = _repeats(scores, questions, options)
    has_deferrals = any(each is not None for each in deferred)
    return AnswerTable(scores, questions, options, panel, assumed, repeats, has_deferrals, columns.is_export)


def _repeats(
    scores: Scores, questions: Sequence[str | None], options: Sequence[tuple[str, ...]]
) -> InputCounts:
    """No row is ever skipped. A question with no text is known by its file and its id."""
    seen, repeated_options = set(), 0
    for question, listed, *name in zip(questions, options, scores.file, scores.id, strict=True):
        text, distinct = likeness(question or "", listed)
        seen.add(hash((text, distinct) if question else tuple(name)))
        repeated_options += len(distinct) < len(listed)
    return InputCounts(0, 0, repeated_options if any(options) else None, len(scores) - len(seen))


class _Columns:
    """The cells of the columns that a report uses."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.lines: list[int] = []
        self.cells: dict[str, list[Any]] = {}
        names: dict[str, None] = {}
        for row in read_table(path, ["gold", *_PAIR, *(f"{c}_{part}" for c in CONFIGS for part in _PAIR)]):
            if isinstance(row, BrokenRow):
                raise InputError(str(row))
            names = names or dict.fromkeys(row.fields)
            for name, cell in _flat(row.fields).items():
                if name in _KNOWN or name.rpartition("_")[2] in _PAIR:
                    column = self.cells.setdefault(name, [])
                    column += [None] * (len(self.lines) - len(column))
                    column.append(cell)
            self.lines.append(row.line)
        if not self.lines:
            raise InputError(f"{path} has no rows")
        configs_only = set(self.pairs()) & set(CONFIGS) and not set(_PAIR) & set(self.cells)
        for name in ("gold",) if configs_only else ("gold", *_PAIR):
            if name not in self.cells:
                raise InputError(
                    f"{path} has no column {name}. A table needs gold, answer and confidence, "
                    f"and this one has: {', '.join(list(names)[:20])}"
                )
        self.is_export = names.keys() >= EXPORT_COLUMNS
        self.lettered = self._is_lettered()

    def _is_lettered(self) -> bool:
        """Only bare letters, in some column, tell "B. Aspirin" from "E. coli"."""

        def mostly(name: str, test: Callable[[str], object]) -> bool:
            labels = Counter(filter(None, self.read(name, cells.label)))
            return 2 * sum(count for label, count in labels.items() if test(label)) > labels.total()

        names = (name for name in self.cells if name == "gold" or name.endswith("answer"))
        if mostly("gold", cells.letter) and any(mostly(n, lambda s: cells.letter(s) == s) for n in names):
            return True
        if not mostly("gold", str.isdecimal):
            self.read("gold", cells.not_none)
        return False

    def pairs(self) -> list[str]:
        prefixes = [name.removesuffix("_answer") for name in self.cells if name.endswith("_answer")]
        return [prefix for prefix in prefixes if f"{prefix}_confidence" in self.cells]

    def read(self, name: str, meaning: Callable[[Any], Any]) -> list[Any]:
        column = self.cells.get(name, [])
        values = []
        for line, cell in zip(self.lines, column, strict=False):
            try:
                values.append(meaning(cell))
            except ValueError as error:
                cause = error if error is cell else f"{name} {error}, not {cell!r:.60}"
                raise InputError(f"{self.path}, line {line}: {cause}") from None
        return values + [meaning(None)] * (len(self.lines) - len(column))

    def labels(self, name: str) -> list[str | None]:
        def letter(cell: object) -> str | None:
            spelled = cells.label(cell)
            if spelled and not (spelled := cells.letter(spelled)):
                raise ValueError("must be one letter or empty, as the gold labels are letters")
            return spelled

        return self.read(name, letter if self.lettered else cells.label)


def _flat(fields: dict[str, Any]) -> dict[str, Any]:
    configs, specialists = cells.nested(fields.get("configs")), cells.nested(fields.get("specialists"))
    nested = dict(configs) if isinstance(configs, dict) else {}
    if isinstance(specialists, list):
        nested |= _by_name([each for each in specialists if isinstance(each, dict)])
    pairs = ((name, each) for name, each in nested.items() if name and isinstance(each, dict))
    return fields | {f"{name}_{part}": each.get(part) for name, each in pairs for part in _PAIR}


def _by_name(specialists: list[dict[str, Any]]) -> dict[Any, dict[str, Any]]:
    """Several models are told apart by number, since one whose folder moves changes its name within a run."""
    models = [list(group) for _, group in groupby(specialists, lambda each: each.get("model"))]
    return {
        f"{each.get('specialty')} (model {number})" if len(models) > 1 else each.get("specialty"): each
        for number, group in enumerate(models, 1)
        for each in group
    }


def _equal_options(options: tuple[str, ...]) -> dict[str, str]:
    """Each letter's first letter with the same text. Empty where no two options are equal."""
    same = first_letters(options) if 2 <= len(options) <= MAX_OPTIONS else {}
    return same if len(set(same.values())) < len(same) else {}


def _votes(same: dict[str, str], *answers: str | None) -> str | None:
    """As a run stores them: one character a specialist, the same for the same answer."""
    ballot = [answer and same.get(answer, answer) for answer in answers]
    return "".join(NO_VOTE if vote is None else chr(ord("A") + ballot.index(vote)) for vote in ballot) or None


def _check_alike(path: str, gold: set[str | None], answers: set[str | None]) -> None:
    """Refuses answers that are written in another way than the gold labels: they would all score as wrong."""
    ours, theirs = (sorted(filter(None, labels)) for labels in (gold, answers))
    if not ours or not theirs:
        return
    kinds = [{(each.isdecimal(), cells.letter(each) == each) for each in side} for side in (ours, theirs)]
    from_0, from_1 = (sorted(map(str, range(base, base + len(ours)))) for base in (0, 1))
    shifted = (ours, theirs) in ((from_0, from_1), (from_1, from_0))
    if kinds[0].isdisjoint(kinds[1]) or (shifted and len(ours) > 1):
        raise InputError(
            f"{path}: gold holds {', '.join(ours[:5]):.60} but answer holds {', '.join(theirs[:5]):.60}; "
            "write both columns in one way"
        )


def _name(cell: object) -> str | None:
    return cells.text(cells.unhidden(cell))


def _objects(values: Iterable[object]) -> Any:
    return np.fromiter(values, object)
