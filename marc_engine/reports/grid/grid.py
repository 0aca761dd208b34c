"""The scores of each model on each data set, over its seeds."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import PurePath
from statistics import fmean, stdev
from typing import Any, NamedTuple, Self

import numpy as np

from marc_engine.digests import digest
from marc_engine.errors import InputError
from marc_engine.llm.identity import distinct_names
from marc_engine.metrics.bootstrap import Interval, differs, interval
from marc_engine.metrics.proportions import wilson
from marc_engine.questions.kinds import Accepted, AcceptedTexts
from marc_engine.reports.grid.setups import Setup, setup_of, shared, titles
from marc_engine.reports.scorecard import Method, Rows, Scorecard
from marc_engine.reports.section import ModelJudged, groups, present
from marc_engine.reports.source import open_source
from marc_engine.reports.tables import with_f1
from marc_engine.runs import is_run


class SeedMean(NamedTuple):
    """One score. It is not defined unless every seed's is."""

    value: float | None = None
    spread: float | None = None
    """The sample standard deviation; None for one seed."""
    interval: Interval | None = None
    """Of the mean, over questions. Seeds answer the same questions, and so add none."""
    values: Sequence[float] = ()

    @classmethod
    def of(cls, name: str, cards: Sequence[Scorecard]) -> Self:
        values = [value for card in cards if (value := card.scores[name].value) is not None]
        if len(values) < len(cards):
            return cls()
        mean, n = fmean(values), cards[0].n
        draws = np.mean([card.scores[name].draws for card in cards], axis=0)
        ends = wilson(round(mean * n, 9), n) if name == "accuracy" else interval(draws)
        return cls(mean, stdev(values) if values[1:] else None, ends, values)


class SeedRun(NamedTuple):
    """One run's answers to one data set."""

    path: str
    card: Scorecard
    failed: int
    judged: ModelJudged | None


@dataclass(frozen=True)
class GridCell:
    runs: dict[int, SeedRun]
    """By seed. Counts are over them all."""

    @property
    def failed(self) -> int:
        return sum(each.failed for each in self.runs.values())

    @property
    def judges(self) -> Counter[str]:
        """How many verdicts each one graded."""
        return sum((Counter(each.judged.judges) for each in self.runs.values() if each.judged), Counter())

    @property
    def is_constant(self) -> bool:
        """Whether several seeds all gave the same grades and confidences."""
        first, *rest = (each.card for each in self.runs.values())
        return bool(rest) and not any(
            (differs(first.stated, each.stated) | (first.right != each.right)).any() for each in rest
        )

    def mean(self, score: str) -> SeedMean:
        cards = [each.card for each in self.runs.values()]
        return SeedMean.of(score, cards) if score in cards[0].scores else SeedMean()


class DataSet(NamedTuple):
    name: str
    n: int
    chance: float | None


@dataclass(frozen=True)
class Grid:
    """A row for the runs that differ only in their seed, and a column for each set of labelled questions."""

    method: Method
    models: list[str]
    sets: list[DataSet]
    cells: list[list[GridCell | None]]
    """By model, and then by set."""
    settings: str
    """Those that all the runs share."""
    cautions: list[str]

    def scores(self, names: Sequence[str]) -> list[str]:
        """`names`, and F1 if any data set has it."""
        runs = (run for row in self.cells for cell in row if cell for run in cell.runs.values())
        return with_f1(names, (run.card.scores for run in runs))

    @classmethod
    def of(cls, paths: Iterable[str | PathLike[str]], method: Method | None = None, **scoring: Any) -> Self:
        """Reads one run at a time. `scoring` is as in `open_source`."""
        found = _Gathered(method or Method())
        for path in paths:
            found.add(str(path), scoring)
        if not found.columns:
            raise InputError("no run has a question with a gold answer, so there is nothing to score")
        configs, setups = zip(*found.rows.values(), strict=True)
        files = Counter(_set_name(each.file) for each in found.columns.values())
        names = [
            name if files[name := _set_name(each.file)] == 1 else f"{name} ({PurePath(each.first.path).name})"
            for each in found.columns.values()
        ]
        sets = [
            DataSet(name, each.first.card.n, each.first.card.chance)
            for name, each in zip(distinct_names(names), found.columns.values(), strict=True)
        ]
        cautions = [
            f"The runs hold {count} different sets of questions or gold answers from files named {name}. "
            "Each has a column, named for its first run."
            for name, count in files.items()
            if count > 1
        ]
        cells = [
            [
                GridCell(dict(sorted(runs.items()))) if (runs := found.cells[row, each]) else None
                for each in found.columns
            ]
            for row in found.rows
        ]
        cautions += dict.fromkeys(found.cautions)
        return cls(found.method, titles(configs, setups), sets, cells, shared(setups), cautions)


class _QuestionSet(NamedTuple):
    file: str
    first: SeedRun
    ranks: Rows
    """Where each of the first run's questions stands once they are sorted."""


class _Gathered:
    def __init__(self, method: Method) -> None:
        self.method = method
        self.rows: dict[str, tuple[dict[str, Any], Setup]] = {}
        self.columns: dict[str, _QuestionSet] = {}
        self.cells: dict[tuple[str, str], dict[int, SeedRun]] = defaultdict(dict)
        self.cautions: list[str] = []

    def add(self, path: str, scoring: dict[str, Any]) -> None:
        if not is_run(path):
            raise InputError(f"{path} is no run, and --table needs each one's model, settings and seed")
        with open_source(path, **scoring) as source:
            scores, config, name = source.scores, source.settings, PurePath(path).name
        if source.pending:
            raise InputError(
                f"{path} is not finished, with {source.pending:,} more to answer: resume it, or leave it out"
            )
        if source.fitted_on is None:
            self.cautions.append(f"The calibrator of {name} may have been fitted on its questions.")
        elif source.fitted_on:
            self.cautions.append("The questions that a calibrator was fitted on are left out.")
        setup = setup_of(config)
        self.rows.setdefault(row := digest(setup), (config, setup))
        labelled = present(scores.gold)
        for file, every in groups(scores.file).items():
            if not len(rows := every[labelled[every]]):
                self.cautions.append(f"{file} has no gold answers, and is left out.")
                continue
            questions = np.array([_labelled(scores.hash[at], scores.accepted[at]) for at in rows])
            order = np.argsort(questions, kind="stable")
            known = self.columns.get(column := digest(questions[order].tolist()))
            if known:  # In one order, every run's bootstrap draws the same questions.
                rows = rows[order][known.ranks]
            card = Scorecard.of(scores.verdict, rows, self.method, scores)
            run = SeedRun(path, card, int(present(scores.error[rows]).sum()), ModelJudged.of(scores, rows))
            self.columns.setdefault(column, _QuestionSet(file, run, np.argsort(order)))
            if (twin := self.cells[row, column].setdefault(config["seed"], run)) is not run:
                raise InputError(
                    f"{twin.path} and {path} answer {file} with the same model, settings and seed: "
                    "leave one out"
                )


def _labelled(question_hash: str, accepted: Accepted) -> str:
    """A question and its right answers, less those that this run's judge added."""
    return digest([question_hash, accepted.texts if isinstance(accepted, AcceptedTexts) else repr(accepted)])


def _set_name(file: str) -> str:
    """Without its format's endings."""
    return re.sub(r"(?i)(?<=.)\.(jsonl?|ndjson|[ct]sv|parquet|xlsx)(\.\w+)?$", "", file)
