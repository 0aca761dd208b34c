"""A report as one HTML page, which has no script and loads nothing."""

import re
from base64 import b64encode
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from string import ascii_uppercase

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from marc_engine import panel
from marc_engine.errors import InputError
from marc_engine.metrics import SCORES
from marc_engine.reports import facts, tables
from marc_engine.reports.figures import render_figures
from marc_engine.reports.outputs import write_files
from marc_engine.reports.report import Report
from marc_engine.reports.section import present
from marc_engine.reports.source import AnswerSource

MAX_MISTAKES = 100
"""For each source. As many failed questions are named."""
MISTAKE_BYTES = 5_000_000
"""For all the sources together."""
_OPENING = re.compile(rb"default-src 'none'; img-src data:.*<title>(MARC|Cohort) report: ", re.DOTALL)
"""How every release has begun a page."""

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(facts=facts, panel=panel, tables=tables, SCORES=SCORES, LETTERS=ascii_uppercase)


@dataclass(frozen=True)
class Mistakes:
    shown: list[str]
    """As HTML, the most confident first."""
    total: int


def write_page(report: Report, path: str | PathLike[str]) -> None:
    """The report's sources must still be open."""
    room = MISTAKE_BYTES // len(report.summaries)
    write_html(
        path,
        "page.html",
        report=report,
        max_failures=MAX_MISTAKES,
        figures=[(plot.caption, b64encode(svg).decode()) for plot, svg in render_figures(report, "svg")],
        mistakes=[_mistakes(summary.source, room) for summary in report.summaries],
    )


def write_html(path: str | PathLike[str], template: str, **values: object) -> None:
    path = Path(path)
    if path.suffix.lower() not in (".html", ".htm"):  # `--html a.csv b.csv` must not overwrite a table
        raise InputError(f"the page's name must end with .html, and {path} does not")
    write_files({path: _encoded(_templates.get_template(template).render(**values))}, _is_page, "report")


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_OPENING.search(file.read(1000)))


def _mistakes(source: AnswerSource, room: int) -> Mistakes:
    scores, verdict = source.scores, source.scores.verdict
    answered = present(scores.gold) & present(verdict.answer) & ~np.isnan(verdict.confidence)
    wrong = np.flatnonzero(answered & ~verdict.correct)
    template, shown = _templates.get_template("mistake.html"), []
    rows = wrong[np.argsort(-verdict.confidence[wrong], kind="stable")[:MAX_MISTAKES]].tolist()
    for row, record in zip(rows, source.records(rows), strict=True):
        html = template.render(scores=scores, row=row, evidence=record)
        room -= len(_encoded(html))
        if room < 0:
            break
        shown.append(html)
    return Mistakes(shown, len(wrong))


def _encoded(html: str) -> bytes:
    return html.encode(errors="backslashreplace")
