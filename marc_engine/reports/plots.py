"""The paper's Figures 2 to 6, and accuracy against coverage. Each function draws one, or nothing."""

import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from marc_engine import metrics
from marc_engine.metrics.bootstrap import Difference, ScoreEstimate
from marc_engine.reports.report import Report
from marc_engine.reports.scorecard import Scorecard
from marc_engine.reports.section import STEPS
from marc_engine.reports.tables import CONFIG_TITLES, HEADLINE, TITLES, best, printable, with_f1

# The first seven are Okabe and Ito's, which stay apart under colour blindness.
COLOURS = (
    *("#E69F00", "#56B4E9", "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#F0E442"),
    *("#555555", "#882255", "#999933", "#332288", "#BBBBBB"),
)
MARKERS = "o^Dsv<>PX*ph"
RIGHT, WRONG, BEST = "#0072B2", "#D55E00", "#00A000"
REFERENCE: dict[str, Any] = {"color": "#444444", "linestyle": "--", "linewidth": 1}
MAJORITY: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1.5}
COLUMNS = 4
CURVE_POINTS = 400
HISTOGRAM_BINS = 20


@dataclass(frozen=True)
class Series:
    label: str
    card: Scorecard
    style: int
    comparable: bool = True
    """Whether it is scored on the same questions as the other comparable series of its group."""


@dataclass(frozen=True)
class SeriesGroup:
    name: str
    series: list[Series]


def datasets(report: Report) -> list[SeriesGroup]:
    """Each with its configurations. Where none has any, the verdicts are the series of a single one."""
    sections = [section for section in report.datasets if section.verdict.n]
    if not any(section.configs for section in sections):
        series = [
            Series(label(each.name), each.verdict, style, report.same_questions)
            for style, each in enumerate(sections)
        ]
        return [SeriesGroup("", series)] if series else []
    found = []
    for section in sections:
        series = [
            Series(title, section.configs[config], style)
            for style, (config, title) in enumerate(CONFIG_TITLES.items())
            if config in section.configs
        ]
        if section.verdict_is not in section.configs:
            comparable = section.verdict is section.shared_verdict
            series.append(Series("Verdict", section.verdict, len(CONFIG_TITLES), comparable))
        found.append(SeriesGroup(label(section.name), series))
    return found


def scores(report: Report) -> Figure | None:
    if not (sets := datasets(report)):
        return None
    names = with_f1(HEADLINE, (each.card.scores for dataset in sets for each in dataset.series))
    figure = Figure((max(8, 1 + 0.55 * sum(len(each.series) + 1 for each in sets)), 1 + 2 * len(names)))
    has_best = False
    for axes, name in zip(figure.subplots(len(names), sharex=True), names, strict=True):
        percent = name in ("accuracy", "f1")
        for x, dataset in enumerate(sets):
            rivals = (each.card.scores.get(name) for each in dataset.series if each.comparable)
            winner = best(name, (each.value for each in rivals if each))
            has_best |= winner is not None
            for (centre, width), each in zip(_slots(x, len(dataset.series)), dataset.series, strict=True):
                if (estimate := each.card.scores.get(name)) is None:
                    continue
                text = "{:.1%}" if percent else "{:.3f}"
                _bar(
                    axes,
                    centre,
                    width,
                    estimate,
                    each.style,
                    text,
                    each.comparable and estimate.value == winner,
                )
                if name == "accuracy" and each.card.majority:
                    axes.hlines(
                        each.card.majority.accuracy, centre - width / 2, centre + width / 2, **MAJORITY
                    )
                if (chance := {"accuracy": each.card.chance, "auroc": 0.5}.get(name)) is not None:
                    axes.hlines(chance, centre - width / 2, centre + width / 2, **REFERENCE)
        title = "ECE (a constant can score 0)" if name == "ece" else TITLES[name]
        if name == "accuracy" and any(each.judged for each in report.datasets):
            title += ", model-judged"
        _finish_bars(axes, [each.name for each in sets], title, percent)
    keys = {each.label: each.style for dataset in sets for each in dataset.series}
    extra: list[Artist] = [
        Line2D([], [], label="Chance", **REFERENCE),
        Line2D([], [], label="Majority class", **MAJORITY),
    ]
    if has_best:
        extra.append(Patch(fc="none", ec=BEST, lw=2, label="Best"))
    legend(figure, [*_patches(keys), *extra])
    return figure


def reliability(report: Report) -> Figure | None:
    def draw(card: Scorecard) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
        bins = metrics.reliability(card.confidence, card.correct, report.method.bins)
        used = bins.count > 0
        return bins.confidence[used], bins.accuracy[used], 12 + 130 * bins.count[used] / bins.count.sum()

    return _curves(report, draw, "Confidence", "Accuracy", "Perfect calibration", lambda card: (0, 1))


def roc(report: Report) -> Figure | None:
    def draw(card: Scorecard) -> Sequence[NDArray[np.float64]] | None:
        return metrics.roc(card.confidence, card.correct)

    return _curves(report, draw, "Wrong answers kept", "Right answers kept", "Chance", lambda card: (0, 1))


def coverage(report: Report) -> Figure | None:
    def draw(card: Scorecard) -> Sequence[NDArray[np.float64]]:
        kept, risk = metrics.risk_coverage(card.confidence, card.correct)
        # Inside a tie the order is random, so the wrong answers grow evenly, as they do in `aurc`.
        grid = np.linspace(0, 1, CURVE_POINTS + 1)[1:]
        return grid, 1 - np.interp(grid, np.r_[0, kept], np.r_[0, kept * risk]) / grid

    return _curves(report, draw, "Coverage", "Accuracy", "Chance", lambda card: (card.chance, card.chance))


def histograms(report: Report) -> Figure | None:
    rows = [
        (dataset.name, dataset.series[start : start + COLUMNS])
        for dataset in _with_confidence(report)
        for start in range(0, len(dataset.series), COLUMNS)
    ]
    if not rows:
        return None
    columns = max(len(series) for _, series in rows)
    figure = Figure((max(5.5, 2.7 * columns), 0.4 + 3.7 * len(rows)))
    grid = figure.add_gridspec(2 * len(rows), columns)
    for row, (name, series) in enumerate(rows):
        top = None
        for column, each in enumerate(series):
            top = figure.add_subplot(grid[2 * row, column], sharey=top)
            bottom = figure.add_subplot(grid[2 * row + 1, column])
            bins = metrics.reliability(each.card.confidence, each.card.correct, HISTOGRAM_BINS)
            accuracy = np.nan_to_num(bins.accuracy)
            top.stairs(bins.count, bins.edges, fill=True, color=WRONG)
            top.stairs(bins.count * accuracy, bins.edges, fill=True, color=RIGHT)
            top.set(title=f"{name}\n{each.label}".strip(), xlim=(0, 1), xticks=[])
            top.yaxis.set_major_locator(MaxNLocator(4, integer=True))
            bottom.stairs(accuracy, bins.edges, fill=True, color="#9DB4C4")
            # The dots tell a bin with no right answer from an empty one.
            bottom.plot(
                (bins.edges[1:] + bins.edges[:-1]) / 2, bins.accuracy, ".", color="#33485A", clip_on=False
            )
            bottom.plot([0, 1], [0, 1], **REFERENCE)
            bottom.set(xlabel="Confidence", xlim=(0, 1), ylim=(0, 1), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
            if not column:
                top.set_ylabel("Answers")
                bottom.set_ylabel("Accuracy")
    diagonal = Line2D([], [], label="Perfect calibration", **REFERENCE)
    legend(figure, [Patch(color=RIGHT, label="Right"), Patch(color=WRONG, label="Wrong"), diagonal])
    return figure


def ablation(report: Report) -> Figure | None:
    if not (sections := [section for section in report.datasets if section.ablation]):
        return None
    styles = {step: style for style, step in enumerate(STEPS)}
    figure = Figure((max(8, 1 + 0.55 * sum(len(each.ablation) + 1 for each in sections)), 5.5))
    panels = ("ece_relative", "Change in ECE", "{:+z.0%}"), ("auroc", "Change in AUROC", "{:+z.3f}")
    for axes, (name, title, text) in zip(figure.subplots(2, sharex=True), panels, strict=True):
        for x, section in enumerate(sections):
            for slot, step in zip(_slots(x, len(section.ablation)), section.ablation, strict=True):
                _bar(axes, *slot, section.ablation[step][name], styles[step], text)
        axes.axhline(0, color="black", linewidth=0.8)
        axes.use_sticky_edges = False
        _finish_bars(axes, [label(each.name) for each in sections], title, percent=name == "ece_relative")
    steps = {step for section in sections for step in section.ablation}
    keys = {
        f"{'→'.join(step).upper()} {STEPS[step].lower()}": styles[step] for step in STEPS if step in steps
    }
    legend(figure, _patches(keys))
    return figure


def _curves(
    report: Report,
    draw: Callable[[Scorecard], Sequence[NDArray[np.float64]] | None],
    x_label: str,
    y_label: str,
    reference: str,
    reference_ends: Callable[[Scorecard], tuple[float | None, float | None]],
) -> Figure | None:
    """One square for each dataset. `draw` gives x and y, and for a curve with markers, their areas."""
    drawn = [
        (dataset.name, curves)
        for dataset in _with_confidence(report)
        if (curves := [(each, curve) for each in dataset.series if (curve := draw(each.card)) is not None])
    ]
    if not drawn:
        return None
    columns, rows = min(len(drawn), COLUMNS), math.ceil(len(drawn) / COLUMNS)
    figure = Figure((max(5.5, 3.6 * columns), 5.5 if len(drawn) == 1 else 0.6 + 3.7 * rows))
    keys = {}
    for position, (name, curves) in enumerate(drawn, 1):
        axes = figure.add_subplot(rows, columns, position)
        for ends in {reference_ends(each.card) for each, _ in curves} - {(None, None)}:
            axes.plot([0, 1], np.array(ends), **REFERENCE)
        for each, (x, y, *areas) in curves:
            colour, marker = COLOURS[each.style], MARKERS[each.style] if areas else ""
            axes.plot(*_thinned(x, y), color=colour)
            if areas:
                axes.scatter(x, y, areas[0], colour, marker=marker, clip_on=False, zorder=3)
            keys[each.style] = Line2D([], [], color=colour, marker=marker, label=each.label)
        axes.set(title=name, xlabel=x_label, ylabel=y_label, xlim=(0, 1), ylim=(-0.01, 1.01), aspect="equal")
    legend(figure, [*(keys[style] for style in sorted(keys)), Line2D([], [], label=reference, **REFERENCE)])
    return figure


def _thinned(x: NDArray[np.float64], y: NDArray[np.float64]) -> tuple[NDArray[np.float64], ...]:
    """Drops the points that fall in one cell of a fine grid with both their neighbours."""
    moves = np.diff(np.floor(np.stack([x, y]) * CURVE_POINTS)).any(axis=0)
    keep = np.r_[True, moves] | np.r_[moves, True]
    return x[keep], y[keep]


def _with_confidence(report: Report) -> Iterator[SeriesGroup]:
    for dataset in datasets(report):
        if series := [each for each in dataset.series if len(each.card.confidence)]:
            yield SeriesGroup(dataset.name, series)


def _slots(x: int, bars: int) -> list[tuple[float, float]]:
    """The centre and the width of each bar in the group at `x`."""
    width = 0.84 / max(bars, 3)
    return [(x + (position - (bars - 1) / 2) * width, width) for position in range(bars)]


def _bar(
    axes: Axes,
    x: float,
    width: float,
    estimate: ScoreEstimate | Difference,
    style: int,
    text: str,
    outlined: bool = False,
) -> None:
    value = estimate.value
    low, high = estimate.interval or (value or 0, value or 0)
    if value is not None:
        axes.bar(x, value, 0.9 * width, color=COLOURS[style], edgecolor=BEST, linewidth=2.5 * outlined)
        axes.vlines(x, low, high, color="black", linewidth=1)
    below = value is not None and value < 0
    axes.annotate(
        "n/a" if value is None else text.format(value),
        (x, min(low, value or 0) if below else max(high, value or 0)),
        (0, -2 if below else 2),
        textcoords="offset points",
        ha="center",
        va="top" if below else "bottom",
        fontsize=8,
    )


def _finish_bars(axes: Axes, names: Sequence[str], title: str, percent: bool) -> None:
    axes.set_xticks(range(len(names)), names)
    axes.tick_params(bottom=False)
    axes.set(ylabel=title, xlim=(-0.5, len(names) - 0.5), ymargin=0.14)
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _patches(styles: Mapping[str, int]) -> list[Patch]:
    return [
        Patch(color=COLOURS[styles[label]], label=label) for label in sorted(styles, key=styles.__getitem__)
    ]


def legend(figure: Figure, handles: Sequence[Artist]) -> None:
    labels = [str(handle.get_label()) for handle in handles]
    entry = 0.6 + 0.075 * max(len(line) for label in labels for line in label.splitlines() or [""])  # inches
    rows = math.ceil(len(handles) / max(1, figure.get_figwidth() // entry))
    figure.legend(handles, labels, loc="outside lower center", ncols=math.ceil(len(handles) / rows))


def label(name: str) -> str:
    """At most two short lines. A path's end tells it from the others, so a long name loses its start."""
    shown = printable(name[-50:])
    return "\n".join(textwrap.wrap(shown if len(name) <= 50 else f"…{shown}", 28))
