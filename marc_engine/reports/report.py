"""A report's figures for each source, before they are written in any form."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Self

import numpy as np

from marc_engine.errors import InputError
from marc_engine.reports.comparison import Comparison, compare
from marc_engine.reports.deferral import Deferrals
from marc_engine.reports.scorecard import Method, Rows
from marc_engine.reports.section import Section, Sections, groups, present
from marc_engine.reports.source import AnswerSource

MAX_SOURCES = 12
MAX_GROUPS = 100
"""Of files, and of subjects. Where there are more, the largest are listed and the others counted."""


@dataclass(frozen=True)
class Breakdown:
    sections: list[Section]
    unlisted: int = 0


@dataclass(frozen=True)
class Failure:
    id: str
    file: str
    error: str


@dataclass(frozen=True)
class Summary:
    source: AnswerSource
    whole: Section
    by_file: Breakdown
    by_subject: Breakdown
    by_kind: Breakdown
    deferrals: Deferrals | None
    """None for a table that does not say what was deferred."""
    comparison: Comparison | None
    """With the report's first source."""

    @property
    def breakdowns(self) -> dict[str, Breakdown]:
        """Those that have sections."""
        every = {"kind": self.by_kind, "file": self.by_file, "subject": self.by_subject}
        return {name: each for name, each in every.items() if each.sections}

    @property
    def failures(self) -> list[Failure]:
        scores = self.source.scores
        failed = present(scores.error)
        return list(map(Failure, scores.id[failed], scores.file[failed], scores.error[failed], strict=True))


@dataclass(frozen=True)
class Report:
    method: Method
    summaries: list[Summary]

    @classmethod
    def of(cls, sources: Sequence[AnswerSource], method: Method | None = None) -> Self:
        """Scores `sources`, from `open_source`, by `method`, and compares each with the first."""
        if not 1 <= len(sources) <= MAX_SOURCES:
            raise InputError(f"a report takes 1 to {MAX_SOURCES} runs or tables, not {len(sources)}")
        method = method or Method()
        names = [PurePath(source.path).name for source in sources]
        summaries = []
        for position, (source, name) in enumerate(zip(sources, names, strict=True)):
            name = name if name and names.count(name) == 1 else source.path
            sections = Sections(source.scores, method)
            whole = sections.of(name, np.arange(len(source.scores)))
            by_file = _breakdown(sections, groups(source.scores.file))
            by_subject = _breakdown(sections, dict(sorted(groups(source.scores.subject).items())))
            by_kind = _breakdown(sections, {} if source.scores.kind is None else groups(source.scores.kind))
            comparison = compare(sources[0], source, method) if position else None
            deferrals = Deferrals.of(source) if source.has_deferrals else None
            summaries.append(Summary(source, whole, by_file, by_subject, by_kind, deferrals, comparison))
        return cls(method, summaries)

    @property
    def same_questions(self) -> bool:
        """Whether all the `datasets` are scored on one set of questions, so that one of them can be best."""
        sizes = {each.verdict.n for each in self.datasets}
        shared = {each.comparison.shared for each in self.summaries if each.comparison}
        return len(sizes) == 1 and sizes == shared

    @property
    def datasets(self) -> list[Section]:
        """What the paper's tables and figures set side by side: the sources, or one source and its files."""
        wholes = [summary.whole for summary in self.summaries]
        files = self.summaries[0].by_file.sections
        return wholes + files if len(wholes) == 1 and len(files) < MAX_SOURCES else wholes


def _breakdown(sections: Sections, rows: dict[str, Rows]) -> Breakdown:
    """Empty for a single group, which would repeat the whole."""
    if len(rows) < 2:
        return Breakdown([])
    listed = set(sorted(rows, key=lambda name: -len(rows[name]))[:MAX_GROUPS])
    return Breakdown(
        [sections.of(name, rows[name]) for name in rows if name in listed], len(rows) - len(listed)
    )
