"""A grid as a table for people, as CSV for programs, and as a figure."""

import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from os import PathLike
from pathlib import Path, PurePath
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from marc_engine.errors import InputError
from marc_engine.metrics import SCORES
from marc_engine.reports import plots
from marc_engine.reports.figures import Format, is_figure, render
from marc_engine.reports.grid import markup
from marc_engine.reports.grid.grid import Grid, GridCell, SeedMean
from marc_engine.reports.outputs import write_files
from marc_engine.reports.tables import (
    F1_NOTE,
    HEADLINE,
    TITLES,
    UNDEFINED,
    Cell,
    Table,
    best,
    number,
    printable,
    ranges_note,
)
from marc_engine.tables.writer import TableLayout, csv_lines

NOT_RUN = "-"
_COLUMNS = ("model", "data_set", "questions", "chance", "seeds", "failed", "model_judged", "judge")
_PARTS = ("", "_sd", "_low", "_high")


def write_grid(grid: Grid, path: str | PathLike[str], format: Format | None = None) -> Path:
    """Writes the table, and beside it the figure, whose path is returned.

    Args:
        grid: From `Grid.of`.
        path: A name that ends with `.csv`, `.md` or `.tex`.
        format: The figure's: by default PDF beside LaTeX, and otherwise SVG.
    """
    path = Path(path)
    if (suffix := path.suffix.lower()) not in (".csv", ".md", ".tex"):
        raise InputError(f"cannot tell the format of {path.name}: end it with .csv, .md or .tex")
    if suffix == ".csv":
        records = list(_records(grid))
        text = "".join(csv_lines(records, TableLayout(dict.fromkeys(records[0], "string"))))
    else:
        text = (markup.latex if suffix == ".tex" else markup.markdown)(as_table(grid))
    format = format or ("pdf" if suffix == ".tex" else "svg")
    figure, image = path.with_name(f"{path.stem}-figure.{format}"), render(partial(_draw, grid), format)
    files = {path: text.encode(errors="backslashreplace"), figure: image}
    write_files(files, lambda each: is_figure(each) if each == figure else _is_table(each), "table or figure")
    return figure


def _is_table(path: Path) -> bool:
    with path.open(errors="replace") as file:
        first = file.readline(200)
    return markup.MARK in first or first.startswith(",".join(_COLUMNS))


def _records(grid: Grid) -> Iterator[dict[str, Any]]:
    scores = grid.scores(SCORES)
    for model, cells in zip(grid.models, grid.cells, strict=True):
        for each, cell in zip(grid.sets, cells, strict=True):
            counts: tuple[Any, ...] = (0, None, None, None)
            if cell:
                counts = len(cell.runs), cell.failed, cell.judges.total(), "; ".join(cell.judges)
            record = dict(zip(_COLUMNS, (model, *each, *counts), strict=True))
            for score in scores:
                mean = cell.mean(score) if cell else SeedMean()
                values = mean.value, mean.spread, *(mean.interval or (None, None))
                record |= {score + part: value for part, value in zip(_PARTS, values, strict=True)}
            yield record


def as_table(grid: Grid) -> Table:
    filled = [cell for row in grid.cells for cell in row if cell]
    seeds = {len(cell.runs) for cell in filled}
    judges = ", ".join(dict.fromkeys(PurePath(judge).name for cell in filled for judge in cell.judges))
    rows = [
        [Cell("Questions"), Cell(""), *(Cell(f"{each.n:,}") for each in grid.sets)],
        [Cell("Chance"), Cell(""), *(Cell(number("accuracy", each.chance)) for each in grid.sets)],
    ]
    for score in grid.scores(HEADLINE):
        columns = [_column(score, cells, len(seeds) > 1) for cells in zip(*grid.cells, strict=True)]
        for at, (model, *cells) in enumerate(zip(grid.models, *columns, strict=True)):
            rows.append([Cell("" if at else TITLES[score]), Cell(model), *cells])
    over = "the seeds" if len(seeds) > 1 else f"{max(seeds)} seeds"
    notes: list[Any] = [
        f"Mean ± standard deviation over {over}." if max(seeds) > 1 else "One seed each.",
        ranges_note(grid.method, "accuracy"),
        f"They are over questions. The best mean is bold, which is no test. ECE has {grid.method.bins} bins.",
        grid.settings and f"All have {grid.settings}.",
        "f1" in grid.scores(HEADLINE) and F1_NOTE,
        any(cell.is_constant for cell in filled)
        and "In some cells every seed gave the same results, as greedy decoding does.",
        any(cell.failed for cell in filled) and "Failed questions, of all the seeds, count as wrong.",
        judges
        and f"Model-judged: each run's own model graded the texts that match no accepted one ({judges}).",
        *grid.cautions,
    ]
    head = ["", "Model", *(each.name for each in grid.sets)]
    return Table("Models by data sets", head, rows, " ".join(filter(None, notes)), labels=2)


def _column(score: str, cells: Sequence[GridCell | None], count_seeds: bool) -> Iterator[Cell]:
    means = [cell.mean(score) if cell else SeedMean() for cell in cells]
    winner = best(score, (each.value for each in means))
    for cell, mean in zip(cells, means, strict=True):
        if cell is None:
            yield Cell(NOT_RUN, why="A dash stands where there is no run.")
        elif mean.value is None and score == "f1":
            yield Cell("")
        elif mean.value is None:
            yield Cell(UNDEFINED, why="A score is n/a where a seed has none, as AUROC with one outcome.")
        else:
            seeds = len(cell.runs)
            remarks = [f"{seeds} seed{'s' * (seeds > 1)}"] * count_seeds
            if score == "accuracy" and cell.failed:
                remarks.append(f"{cell.failed:,} failed")
            if score == "accuracy" and cell.judges:
                remarks.append("model-judged")
            spread = "" if mean.spread is None else f" ± {number(score, mean.spread).rstrip('%')}"
            ends = " to ".join(number(score, end).rstrip("%") for end in mean.interval or ())
            yield Cell(number(score, mean.value) + spread, ends, mean.value == winner, ", ".join(remarks))


def _draw(grid: Grid) -> Figure:
    """A panel for each score and data set, with a line in it for each model."""
    scores = grid.scores(HEADLINE)
    labels = [textwrap.fill(printable(name), 32) for name in grid.models]
    line = 0.12 + 0.15 * max(1 + label.count("\n") for label in labels)  # inches
    figure = Figure((2.6 + 2.3 * len(grid.sets), 0.6 + len(scores) * (0.7 + line * len(labels))))
    panels = figure.subplots(len(scores), len(grid.sets), sharex="row", sharey=True, squeeze=False)
    for score, row in zip(scores, panels, strict=True):
        for each, axes, cells in zip(grid.sets, row, zip(*grid.cells, strict=True), strict=True):
            for y, cell in enumerate(cells):
                if cell is None or (mean := cell.mean(score)).value is None:
                    text = UNDEFINED if cell else "no run"
                    axes.text(0.5, y, text, transform=axes.get_yaxis_transform(), ha="center", va="center")
                    continue
                axes.plot(mean.interval or [], [y, y] if mean.interval else [], color=plots.RIGHT)
                axes.plot(mean.value, y, "o", color=plots.RIGHT)
                axes.plot(mean.values, [y] * len(mean.values), "|", color="black", markersize=10)
            if (chance := {"accuracy": each.chance, "auroc": 0.5}.get(score)) is not None:
                axes.axvline(chance, **plots.REFERENCE)
            judged = score == "accuracy" and any(cell and cell.judges for cell in cells)
            axes.set(
                xlabel=TITLES[score] + ", model-judged" * judged,
                title=plots.label(each.name) if score == HEADLINE[0] else "",
            )
            axes.set_yticks(range(len(labels)), labels)
            axes.set_ylim(len(labels) - 0.5, -0.5)
            axes.xaxis.set_major_locator(MaxNLocator(4))
            if score in ("accuracy", "f1"):
                axes.xaxis.set_major_formatter(PercentFormatter(1))
    keys = [
        Line2D([], [], color=plots.RIGHT, marker="o", label="Mean, 95% interval"),
        Line2D([], [], color="black", marker="|", linestyle="", markersize=10, label="One seed"),
        Line2D([], [], label="Chance", **plots.REFERENCE),
    ]
    plots.legend(figure, keys)
    return figure
