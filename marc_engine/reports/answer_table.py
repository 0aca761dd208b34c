"""A table with the columns `gold`, `answer` and `confidence`, read as a run's scores are.

Pairs such as `c1_answer` and `c1_confidence` give the configurations; pairs under any other name give the
specialists. The nested forms that `marc export` writes give the same.
"""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePath
from typing import Any

import numpy as np

from marc_engine.errors import InputError
from marc_engine.panel.verdict import Specialist
from marc_engine.questions import Question
from marc_engine.questions.kinds import KINDS, MAX_OPTIONS, Accepted, accepted_answers, first_letters
from marc_engine.reports import other_kinds
from marc_engine.reports.exported import EXPORT_COLUMNS
from marc_engine.runs.counts import InputCounts, likeness
from marc_engine.runs.exports import CONFIGS
from marc_engine.runs.grades import Grades, judge_of, with_grades
from marc_engine.runs.rows import NO_VOTE
from marc_engine.runs.scores import Decisions, Scores
from marc_engine.tables import BrokenRow, cells, read_table

_KNOWN = {
    "id",
    "file",
    "subject",
    "error",
    "deferred",
    "question",
    "n_options",
    "n_images",
    *other_kinds.COLUMNS,
}
_PAIR = ("answer", "confidence")
_GROUP = "same_as"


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
    gold, others = columns.labels("gold"), columns.others
    letters = set(gold)
    options = columns.read("options", cells.texts)
    same = list(map(_equal_options, options))
    accepted: list[Accepted] = [
        accepted_answers(listed, label) if label in equal else (label,) if label else ()
        for label, listed, equal in zip(gold, options, same, strict=True)
    ]
    for row, question in others.items():
        gold[row], accepted[row] = question.gold_answer, with_grades(question.accepted, columns.grades[row])

    def decisions(prefix: str) -> Decisions:
        confidence = columns.read(f"{prefix}confidence", cells.confidence)
        return Decisions.of(columns.answers(f"{prefix}answer"), confidence, accepted)

    panel = {name: decisions(f"{name}_") for name in columns.pairs()}
    configs = {name: panel.pop(name) for name in CONFIGS if name in panel}
    if (
        columns.is_export and "answer" in columns.cells
    ):  # It has columns for those that its mode does not compute too.
        configs = {name: each for name, each in configs.items() if any(each.answer)}
    verdict = decisions("") if "answer" in columns.cells else configs[max(configs)]
    is_choice = np.array([row not in others for row in range(len(gold))])
    _check_alike(path, letters, set(verdict.answer[is_choice]))

    stated = zip(columns.read("n_options", cells.count), options, strict=True)
    counts = np.array([count or len(listed) or n_options or 0 for count, listed in stated])
    labels, labelled = len(letters - {None}), np.array([each is not None for each in gold])
    assumed = not counts[labelled & is_choice].all()
    choices = np.where(counts > 0, counts, labels if labels > 1 else np.nan)
    chance = [
        np.nan if not right else others[row].chance if row in others else len([*right]) / choices[row]
        for row, right in enumerate(accepted)
    ]
    questions = columns.read("question", cells.text)
    ids = [id or str(row) for row, id in enumerate(columns.read("id", _name), 1)]
    # Only its id tells a question from one with the same text and other images.
    texts = [
        text and (f"{text} {id}" if cells.label(images) not in (None, "0") else text)
        for text, id, images in zip(questions, ids, columns.read("n_images", cells.text), strict=True)
    ]
    ballots = [
        [
            group or answer
            for group, answer in zip(columns.read(f"{name}_{_GROUP}", cells.text), each.answer, strict=True)
        ]
        for name, each in panel.items()
    ]
    errors = columns.read("error", lambda cell: cells.failure(cell) and cells.text(cell))
    deferred = columns.read("deferred", cells.truth)
    scores = Scores(
        id=_objects(ids),
        file=_objects(file or PurePath(path).name for file in columns.read("file", _name)),
        hash=_objects(text and (text, *listed) for text, listed in zip(texts, options, strict=True)),
        subject=_objects(columns.read("subject", _name)),
        gold=_objects(gold),
        accepted=_objects(accepted),
        chance=np.array(chance, float),
        n_options=counts,
        error=_objects(
            None if answer else error for answer, error in zip(verdict.answer, errors, strict=True)
        ),
        deferred=np.array(deferred, bool),
        votes=_objects(map(_votes, same, *ballots, strict=False)),
        verdict=verdict,
        configs=configs,
        kind=_objects(others[row].kind if row in others else "choice" for row in range(len(gold))),
        judge=_objects(
            judge_of(answer, columns.grades.get(row)) for row, answer in enumerate(verdict.answer)
        ),
    )
    repeats = _repeats(scores, texts, options)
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
                if name in _KNOWN or name.rpartition("_")[2] in _PAIR or name.endswith(_GROUP):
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
        self.others: dict[int, Question] = {}
        """By row, those of any kind but `choice`."""
        self.grades: dict[int, Grades | None] = {}
        self._read_others()
        self.lettered = self._is_lettered()

    def _read_others(self) -> None:
        kinds = self.read("kind", lambda cell: cell if isinstance(cell, str) else None)
        if not KINDS.keys() >= set(kinds):  # The column has another meaning.
            return
        columns = [self.read(name, lambda cell: cell) for name in other_kinds.COLUMNS]
        for row, values in enumerate(zip(*columns, strict=True)):
            if kinds[row] != "choice":
                fields = dict(zip(other_kinds.COLUMNS, values, strict=True))
                try:
                    self.others[row] = other_kinds.question_of(fields)
                    self.grades[row] = other_kinds.grades_of(fields, self.others[row])
                except ValueError as error:
                    raise InputError(f"{self.path}, line {self.lines[row]}: {error}") from None

    def _is_lettered(self) -> bool:
        """Only bare letters, in some column, tell "B. Aspirin" from "E. coli"."""

        def mostly(name: str, test: Callable[[str], object]) -> bool:
            labels = Counter(filter(None, self.read(name, cells.label, self.others)))
            return 2 * sum(count for label, count in labels.items() if test(label)) > labels.total()

        names = (name for name in self.cells if name == "gold" or name.endswith("answer"))
        if mostly("gold", cells.letter) and any(mostly(n, lambda s: cells.letter(s) == s) for n in names):
            return True
        if not mostly("gold", str.isdecimal):
            self.read("gold", cells.not_none, self.others)
        return False

    def pairs(self) -> list[str]:
        prefixes = [name.removesuffix("_answer") for name in self.cells if name.endswith("_answer")]
        return [prefix for prefix in prefixes if f"{prefix}_confidence" in self.cells]

    def read(self, name: str, meaning: Callable[[Any], Any], skipped: Container[int] = ()) -> list[Any]:
        """The `skipped` rows read as empty."""
        column = self.cells.get(name, [])
        values = []
        for row, (line, cell) in enumerate(zip(self.lines, column, strict=False)):
            try:
                values.append(meaning(None if row in skipped else cell))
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

        return self.read(name, letter if self.lettered else cells.label, self.others)

    def answers(self, name: str) -> list[str | None]:
        """As `labels`, with those of the other kinds in canonical form."""
        answers = self.labels(name)
        for row, text in enumerate(self.read(name, other_kinds.written) if self.others else ()):
            if text and row in self.others:
                answers[row] = self.others[row].canonical(text)
        return answers


def _flat(fields: dict[str, Any]) -> dict[str, Any]:
    configs, specialists = cells.nested(fields.get("configs")), cells.nested(fields.get("specialists"))
    nested = dict(configs) if isinstance(configs, dict) else {}
    if isinstance(specialists, list):
        nested |= _by_name([each for each in specialists if isinstance(each, dict)])
    pairs = ((name, each) for name, each in nested.items() if name and isinstance(each, dict))
    return fields | {f"{name}_{part}": each.get(part) for name, each in pairs for part in (*_PAIR, _GROUP)}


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
