"""The report's figures as SVG, PDF or PNG."""

import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from matplotlib import style
from matplotlib.figure import Figure

from marc_engine.errors import InputError
from marc_engine.reports import plots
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
_NO_DATE: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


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
        "but a constant confidence equal to the accuracy has an ECE of 0.",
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
        image = io.BytesIO()
        with style.context(["default", _STYLE]), warnings.catch_warnings():
            if format == "svg":  # its text is drawn by the viewer, with the viewer's fonts
                warnings.filterwarnings("ignore", "Glyph .* missing from")
            if (figure := plot.draw(report)) is None:
                continue
            figure.savefig(image, format=format, metadata=_NO_DATE[format])
        yield plot, image.getvalue()


def save_figures(report: Report, folder: str | PathLike[str], format: Format = "svg") -> list[Path]:
    if Path(folder).is_file():
        raise InputError(f"{folder} is a file, and the figures need a folder")
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = []
    for plot, image in render_figures(report, format):
        paths.append(Path(folder, f"{plot.name}.{format}"))
        paths[-1].write_bytes(image)
    return paths
