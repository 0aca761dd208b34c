"""Against Tables 1 and 2 of the paper, from the answers that its author recorded."""

import csv

import pytest

from marc_engine.panel import fuse
from marc_engine.reports import tables
from tests.reports.reporting import opened, reported

# Accuracy, ECE, AUROC and mean confidence of C1 to C4.
TABLE_1 = {
    "medqa": [
        ("54.4%", "0.355", "0.574", "0.899"),
        ("54.4%", "0.178", "0.556", "0.424"),
        ("57.2%", "0.336", "0.587", "0.905"),
        ("59.2%", "0.091", "0.630", "0.569"),
    ],
    "medmcqa": [
        ("42.8%", "0.469", "0.536", "0.897"),
        ("42.8%", "0.271", "0.503", "0.460"),
        ("46.8%", "0.433", "0.562", "0.900"),
        ("44.0%", "0.176", "0.594", "0.548"),
    ],
}
SPECIALTIES = ("respiratory", "cardiology", "neurology", "gastroenterology")


@pytest.fixture
def recorded(shared_data):
    return {name: shared_data / "marc_paper" / f"{name}_250_recorded.csv" for name in TABLE_1}


def test_table_1_is_the_papers_to_the_printed_digit(recorded):
    with opened(*recorded.values()) as report:
        printed = [tuple(cell.text for cell in row[2::2]) for row in tables.main_results(report).rows]
    assert printed == TABLE_1["medqa"] + TABLE_1["medmcqa"]


def test_table_2_is_the_papers_but_for_its_subtracting_rounded_values(recorded):
    found = reported(recorded["medqa"])
    paper = {
        "c1_to_c2": (0, -0.177, -0.499, -0.018),
        "c1_to_c3": (0.028, -0.019, -0.054, 0.013),
        "c3_to_c4": (0.02, -0.245, -0.729, 0.043),
        "c1_to_c4": (0.048, -0.264, -0.744, 0.056),
    }
    for step, expected in paper.items():
        changes = [found["ablation"][step][name] for name in ("accuracy", "ece", "ece_relative", "auroc")]
        assert changes == pytest.approx(expected, abs=0.0015)
    assert found["counts"]["unanimous"] == 134


@pytest.mark.parametrize(("name", "complete", "different"), [("medqa", 248, []), ("medmcqa", 242, ["72"])])
def test_fusion_gives_the_recorded_c3_unless_a_blank_won_the_vote(recorded, name, complete, different):
    with recorded[name].open() as file:
        rows = list(csv.DictReader(file))
    differing = []
    for row in rows:
        answers = [row[f"{each}_answer"] or None for each in SPECIALTIES]
        fused = fuse(answers, [float(row[f"{each}_confidence"]) for each in SPECIALTIES], rule="paper")
        complete -= all(answers)
        if (fused.answer, fused.confidence) != (row["c3_answer"], pytest.approx(float(row["c3_confidence"]))):
            assert not all(answers)
            assert row["c3_answer"] == ""
            differing.append(row["row"])
    assert (complete, differing) == (0, different)
