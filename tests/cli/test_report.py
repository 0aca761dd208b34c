import json
import subprocess
import sys

import pytest

from marc_engine.questions import read_questions
from tests.cli.processes import marc
from tests.reports.reporting import HEADER, table
from tests.runs.standins import rows, save


@pytest.fixture
def answers(tmp_path):
    cells = [("A", "A", 0.9, "[bold]x\x1b[2J"), ("B", "A", 1.0, "y")]
    return table(tmp_path / "answers.csv", cells, (*HEADER, "subject"))


def test_a_report_with_its_page_and_figures_loads_no_torch(answers, tmp_path):
    page, figures = tmp_path / "new" / "page.html", tmp_path / "figures"
    command = ["marc_engine.cli", "report", answers, "--json", "--html", page, "--figures", figures]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", *command], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"numba", "matplotlib", "torch", "transformers"} == {"numba", "matplotlib"}
    found = json.loads(done.stdout)
    assert [found[name] for name in ("n", "accuracy", "ece", "auroc", "brier")] == pytest.approx(
        [2, 0.5, 0.45, 0, 0.505]
    )
    assert page.read_text("utf-8").count("<img") == len(list(figures.iterdir())) == 5


def test_the_terminal_shows_chance_and_keeps_a_subject_as_text(answers):
    shown = "\n".join(marc("report", answers, answers, "--options", 4).out)
    for expected in "chance 25.0%", "0.450", r"[bold]x\x1b[2J", "paired on 2":
        assert expected in shown


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["missing.csv"], "missing.csv: cannot be read"),
        (["."], "is not a run"),
        (["--bins", 0], "bins must be"),
        (["--draws", 10**9], "draws must be"),
        (["--seed", -1], "seed must be"),
        (["--format", "gif"], "gif"),
        (["--format", "png"], "--figures DIR"),
        (["--figures", __file__], "need a folder"),
    ],
)
def test_bad_input_gets_one_line(answers, flags, message):
    done = marc("report", answers, *flags)
    assert (bool(done.status), done.out, len(done.err)) == (True, [], 1)
    assert message in done.err[0]


def test_curate_run_and_report_follow_each_other(tmp_path, panel, out):
    source, subset = save(tmp_path / "all.jsonl", rows(6)), tmp_path / "subset.jsonl"
    curated = marc("curate", source, "--out", subset, *panel)
    assert curated.status == 0
    assert "candidates in 6 questions" in curated.out[0]
    assert "The subset is short" in curated.err[-1]
    assert set(read_questions(subset)) == set(read_questions(source))

    assert marc("run", subset, "--out", out, *panel, "--mode", "vote").status == 0
    found = json.loads("\n".join(marc("report", out, "--json").out))
    right = [record["answer"] == record["gold"] for record in marc("export", out).records]
    assert (found["n"], found["accuracy"], found["chance"]) == (6, sum(right) / 6, 0.25)
