"""The report's figures as SVG, PDF or PNG."""

import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from matplotlib import style
from matplotlib.figure import Figure

from marc_engine.errors import InputError
from marc_engine.reports import plots
from marc_engine.reports.outputs import write_files
from marc_engine.reports.report import Report

Format = Literal["svg", "pdf", "png"]

_STYLE: dict[str, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
    "svg.fonttype": "none",
    "svg.hashsalt": "marc",  # with no date either, one report always gives the same bytes
    "text.parse_math": False,  # a "$" in a file's name stays text
}
_CREATOR = "marc report"
_METADATA: dict[str, dict[str, str | None]] = {
    "svg": {"Creator": _CREATOR, "Date": None},
    "pdf": {"Creator": _CREATOR, "CreationDate": None},
    "png": {"Software": _CREATOR},
}


@dataclass(frozen=True)
class Plot:
    name: str
    draw: Callable[[Report], Figure | None]
    caption: str


PLOTS = (
    Plot(
        "figure2-scores",
        plots.scores,
        "Figure 2. Accuracy, ECE and AUROC, with 95% intervals. Lower ECE is better, "
        "but a constant confidence equal to the accuracy has an ECE of 0. "
        "A best one is marked only among answers to the same questions.",
    ),
    Plot(
        "figure3-reliability",
        plots.reliability,
        "Figure 3. Accuracy against confidence in each of ECE's bins. A larger mark holds more answers.",
    ),
    Plot("figure4-roc", plots.roc, "Figure 4. ROC curves: the answers kept as the threshold falls."),
    Plot(
        "figure5-histograms",
        plots.histograms,
        "Figure 5. How many answers fall in each 5% of confidence, and below, how accurate they are.",
    ),
    Plot(
        "figure6-ablation",
        plots.ablation,
        "Figure 6. What each part changes, with paired 95% intervals. A fall in ECE is a gain.",
    ),
    Plot(
        "coverage",
        plots.coverage,
        "Accuracy on the most confident answers, against their share of those that have a confidence.",
    ),
)


def render_figures(report: Report, format: Format) -> Iterator[tuple[Plot, bytes]]:
    """Those for which the report has data."""
    for plot in PLOTS:
        if image := render(partial(plot.draw, report), format):
            yield plot, image


def render(draw: Callable[[], Figure | None], format: Format) -> bytes:
    """Empty if nothing is drawn."""
    image = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        if format == "svg":  # its text is drawn by the viewer, with the viewer's fonts
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        if (figure := draw()) is not None:
            figure.savefig(image, format=format, metadata=_METADATA[format])
    return image.getvalue()


def save_figures(report: Report, folder: str | PathLike[str], format: Format = "svg") -> list[Path]:
    if Path(folder).is_file():
        raise InputError(f"{folder} is a file, and the figures need a folder")
    files = {Path(folder, f"{plot.name}.{format}"): image for plot, image in render_figures(report, format)}
    write_files(files, is_figure, "report's figure")
    return list(files)


def is_figure(path: Path) -> bool:
    """Release 0.1 left no mark. Its figures are Matplotlib's with no date, and always include Figure 2."""

    def unmarked(image: bytes) -> bool:
        return b"Matplotlib v" in image and not any(
            date in image for date in (b"<dc:date>", b"/CreationDate")
        )

    image, first = path.read_bytes(), path.with_stem(PLOTS[0].name)
    return _CREATOR.encode() in image or (
        unmarked(image) and first.is_file() and unmarked(first.read_bytes())
    )
