from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.patches import StepPatch

from marc_engine.reports import plots
from marc_engine.reports.figures import PLOTS, render_figures, save_figures
from tests.reports.reporting import opened, table

ROWS = [("A", "A", 0.9), ("B", "A", 0.9), ("A", "A", 0.5), ("B", "B", 0.5), ("B", "A", 0.1)]


@pytest.fixture
def small(csv):
    with opened(table(csv, ROWS)) as report:
        yield report


def curve(figure):
    return figure.axes[0].lines[-1].get_xydata()


def test_the_curves_pass_through_the_right_points(small):
    np.testing.assert_allclose(curve(plots.reliability(small)), [[0.1, 0], [0.5, 1], [0.9, 0.5]])
    np.testing.assert_allclose(curve(plots.roc(small)), [[0, 0], [0.5, 1 / 3], [0.5, 1], [1, 1]])
    accuracy = np.interp([0.2, 0.4, 0.6, 0.8, 1], *curve(plots.coverage(small)).T)
    np.testing.assert_allclose(accuracy, [1 / 2, 1 / 2, 2 / 3, 3 / 4, 3 / 5])


def test_the_histograms_count_right_and_wrong_answers(small):
    top, bottom = plots.histograms(small).axes
    steps = [each.get_data().values for each in top.patches + bottom.patches if isinstance(each, StepPatch)]
    assert [each[[2, 10, 18]].tolist() for each in steps] == [[1, 2, 2], [0, 2, 1], [0, 1, 0.5]]


def test_histograms_side_by_side_have_one_scale_that_fits_them_all(csv):
    header = ("gold", "c1_answer", "c1_confidence", "c2_answer", "c2_confidence")
    rows = [("A", "A", 0.1, "A", 0.9), ("A", "A", 0.5, "A", 0.9), ("B", "A", 0.9, "A", 0.9)]
    with opened(table(csv, rows, header)) as report:
        spread, heaped = (axes.get_ylim() for axes in plots.histograms(report).axes[::2])
    assert spread == heaped and heaped[1] >= 3


def test_the_bars_are_the_reports_scores(full_run):
    with opened(full_run) as report:
        bars = [[bar.get_height() for bar in axes.patches] for axes in plots.scores(report).axes]
        steps = [[bar.get_height() for bar in axes.patches] for axes in plots.ablation(report).axes]
    cards = [card for each in report.datasets for card in (*each.configs.values(), each.verdict)]
    changes = [step for each in report.datasets for step in each.ablation.values()]
    assert (len(cards), len(changes)) == (15, 12)
    assert bars == [[card.scores[name].value for card in cards] for name in ("accuracy", "ece", "auroc")]
    assert steps == [[step[name].value for step in changes] for name in ("ece_relative", "auroc")]


def test_a_long_curve_is_thinned_and_keeps_its_area(csv):
    random = np.random.default_rng(0)
    rows = [("A", "AB"[int(random.random() > value)], value) for value in random.random(20_000)]
    with opened(table(csv, rows)) as report:
        x, y = curve(plots.roc(report)).T
    assert len(x) < 2000
    assert np.trapezoid(y, x) == pytest.approx(report.datasets[0].verdict.scores["auroc"].value, abs=1e-4)


@pytest.mark.parametrize(("format", "start"), [("svg", b"<?xml"), ("pdf", b"%PDF"), ("png", b"\x89PNG")])
def test_figures_save_in_each_format(small, tmp_path, format, start):
    paths = save_figures(small, tmp_path / "new" / "folder", format)
    assert [path.name for path in paths] == [
        f"{each.name}.{format}" for each in PLOTS if each.draw != plots.ablation
    ]
    assert all(path.read_bytes().startswith(start) for path in paths)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_name_stays_text_and_a_figure_repeats_exactly(tmp_path):
    name = "_$\\x$ <b>肺\x1b.csv"
    with opened(table(tmp_path / name, ROWS)) as report:
        (_, svg), (_, again) = (next(render_figures(report, "svg")) for _ in range(2))
    assert name.replace("\x1b", " ") in ElementTree.fromstring(svg).itertext()
    assert svg == again


@pytest.mark.parametrize(
    ("rows", "drawn"),
    [
        ([("", "A", 0.5)], []),
        ([("A", "A", "")], [plots.scores]),
        ([("A", "A", 1)], [plots.scores, plots.reliability, plots.histograms, plots.coverage]),
    ],
)
def test_a_figure_with_no_data_is_left_out(csv, rows, drawn):
    with opened(table(csv, rows)) as report:
        assert [plot.draw for plot, _ in render_figures(report, "svg")] == drawn
