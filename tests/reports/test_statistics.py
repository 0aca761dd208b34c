"""Baselines, small samples, undefined scores, and what may be called best."""

import pytest
from matplotlib.colors import to_hex
from scipy import stats
from sklearn.dummy import DummyClassifier

from marc_engine.cli.progress import summary
from marc_engine.panel import Settings
from marc_engine.reports import plots, tables
from marc_engine.runs import Selection, sweep
from tests.kernels.scores.reference import resamples
from tests.reports.reporting import HEADER, opened, printed, reported, table
from tests.runs.standins import StandIn, rows, save

CONFIGS = ("gold", "c1_answer", "c1_confidence", "c3_answer", "c3_confidence")


def test_always_giving_the_commonest_answer_is_a_baseline(csv, marc):
    gold = ["yes"] * 58 + ["no"] * 30 + ["maybe"] * 12
    table(csv, [(each, "yes", 0.9, "xy"[n >= 50]) for n, each in enumerate(gold)], (*HEADER, "subject"))
    found, dummy = reported(csv), DummyClassifier(strategy="most_frequent").fit(gold, gold)
    assert found["majority"] == dummy.score(gold, gold)
    assert found["by_subject"]["y"]["majority"] == 0.6
    assert "always YES 58.0%" in printed(marc, csv)


def test_an_option_equal_to_the_gold_one_counts_for_the_baseline(out):
    questions = rows(4)
    questions[1]["options"] = ["Rash", "Rash", "Fever", "Pain"]
    tally = sweep(
        out, Selection([save(out.with_suffix(".jsonl"), questions)]), StandIn(), Settings(mode="fast")
    )
    assert reported(out)["majority"] == 0.5
    assert "always answering A gives 50.0%" in summary(tally)


@pytest.mark.parametrize(("right", "n"), [(5, 5), (0, 3), (7, 10)])
def test_accuracy_has_wilsons_interval(csv, right, n):
    found = reported(table(csv, [("A", "AB"[row >= right], 0.9) for row in range(n)]))
    expected = stats.binomtest(right, n).proportion_ci(method="wilson")
    assert found["intervals"]["accuracy"] == pytest.approx(list(expected))


@pytest.mark.parametrize(("gained", "clear"), [(4, False), (5, False), (6, True)])
def test_a_few_discordant_pairs_are_no_clear_difference_in_any_score(tmp_path, csv, gained, clear):
    cells = [("A", "AB"[row < gained or row > 30], 0.9, "AB"[row > 30], 0.9) for row in range(40)]
    before = table(tmp_path / "before.csv", [row[:3] for row in cells])
    after = table(tmp_path / "after.csv", [(row[0], *row[3:]) for row in cells])
    for change in (
        reported(table(csv, cells, CONFIGS))["ablation"]["c1_to_c3"],
        reported(before, after)["others"][0]["against_first"],
    ):
        assert change["mcnemar"] == {"gained": gained, "lost": 0, "p": pytest.approx(2 / 2**gained)}
        excluding = {name for name, ends in change["intervals"].items() if ends and ends[0] * ends[1] > 0}
        assert {"accuracy", "brier"} <= excluding if clear else not excluding


@pytest.mark.parametrize(
    ("cells", "why"),
    [
        ([("A", "A", 0.9), ("B", "B", 0.5)], "every answer with a confidence is right"),
        ([("A", "B", 0.9), ("B", "B", "")], "every answer with a confidence is wrong"),
        ([("A", "A", ""), ("B", "A", "")], "no answer has a confidence"),
        ([("", "A", 0.9)], "no question has a gold answer"),
    ],
)
def test_an_undefined_score_says_why(csv, marc, cells, why):
    found = reported(table(csv, cells))
    assert set(found["undefined"]) == {name for name in found["intervals"] if found[name] is None}
    assert why in found["undefined"]["auroc"]
    assert why in printed(marc, csv)


def test_the_draws_that_lack_a_score_are_counted(csv, marc):
    table(csv, [("A", "AB"[row == 0], row / 10) for row in range(10)])
    lacking = sum(0 not in drawn for drawn in resamples(10, 200, 0))
    assert reported(csv)["undefined_draws"] == {"auroc": lacking, "brier_skill": lacking}
    assert f"{lacking} draws n/a" in printed(marc, csv, "--draws", 200)


def test_each_score_that_needs_it_is_explained(csv, marc):
    shown = printed(marc, table(csv, [("A", "A", 0.9)]))
    assert all(f"{name}: the " in shown for name in ("ECE", "AUROC", "Brier skill"))


def outlined(*paths):
    """Whether each bar of accuracy is marked as the best. The legend must agree."""
    with opened(*paths) as report:
        figure = plots.scores(report)
    bars = [[bar.get_linewidth() > 0 for bar in axes.patches] for axes in figure.axes]
    assert to_hex(figure.axes[0].patches[0].get_edgecolor()) == plots.BEST.lower()
    assert any(map(any, bars)) == ("Best" in [text.get_text() for text in figure.legends[0].texts])
    return bars[0]


def test_a_best_is_marked_only_among_answers_to_the_same_questions(tmp_path):
    def answers(name, questions, right):
        cells = [("A", "AB"[n >= right], 0.9, f"Case {each}?", each % 2) for n, each in enumerate(questions)]
        return table(tmp_path / f"{name}.csv", cells, (*HEADER, "question", "file"))

    first = answers("first", range(10), 5)
    assert outlined(first, answers("same", range(10), 7)) == [False, True]
    for others in range(10, 20), range(1, 11), range(8):
        assert outlined(first, answers("other", others, 7)) == [False, False]
    assert outlined(first) == [False] * 3  # The whole, and its two files.


def main_results(path):
    with opened(path) as report:
        return tables.main_results(report).rows


def test_table_1_holds_the_verdict_on_the_shared_questions_and_on_all(csv):
    cells = [
        ("A", "B", 0.9, "B", 0.8, "A", 0.7),
        ("A", "A", 0.9, "A", 0.8, "A", 0.6),
        ("A", "", "", "", "", "B", 0.5),
    ]
    found = main_results(table(csv, cells, (*CONFIGS, "answer", "confidence")))
    assert [(row[1][:2], row[2].text, row[2].best, row[3].text) for row in found] == [
        (("C1 single", ""), "50.0%", False, ""),
        (("C3 panel", ""), "50.0%", False, "+0.0 pp"),
        (("Verdict", ""), "100.0%", True, "+50.0 pp"),
        (("Verdict", "on all 3"), "66.7%", False, ""),
    ]
    assert outlined(csv) == [False] * 3


def test_table_1_names_the_verdict_where_it_is_a_configuration_or_stands_alone(csv):
    found = main_results(table(csv, [("A", "B", 0.9, "A", 0.8)], CONFIGS))
    assert [row[1][:2] for row in found] == [("C1 single", ""), ("C3 panel", "Verdict")]
    ((_, label, accuracy, *_),) = main_results(table(csv, [("A", "A", 0.9)]))
    assert (label.text, accuracy.text) == ("Verdict", "100.0%")
