"""`marc report --table`"""

import csv
import shutil
import sqlite3
import subprocess
from html import unescape
from itertools import product
from re import findall

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from marc_engine.panel import Settings
from marc_engine.reports import Method
from marc_engine.reports.grid import Grid, markup
from marc_engine.reports.tables import Cell, Table
from marc_engine.runs import Selection, sweep
from marc_engine.runs.database import fact, set_fact
from tests.reports.reporting import reported, run
from tests.runs.standins import StandIn, results, rows, save

SETS = {"medqa.jsonl": rows(60)[:30], "med_mc&qa.jsonl": rows(60)[30:50], "=100%.jsonl": rows(60)[50:]}
ONE = {"a.jsonl": rows(8)}
HOSTILE = r"""[x] *a* _b_ `c` <i>d</i> &amp; ~~e~~ $f$ #1 50% {g} \input{h} ^^41 | "i" --j"""
needs_tex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX"
)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two models by three sets by two seeds. The stand-in's answers follow from the seed alone."""
    folder, seeds = tmp_path_factory.mktemp("grid"), {"org/big_7B": (0, 1), "org/small": (2, 3)}
    return [
        run(folder / f"run{seed}", SETS, "fast", seed, StandIn(name))
        for name in seeds
        for seed in seeds[name]
    ]


def tabulated(marc, to, *paths):
    status, _, error = marc("report", *paths, "--table", to, "--draws", 200)
    assert status == 0, error
    return to.read_text()


def compiled(tex):
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", tex.name]
    done = subprocess.run(command, cwd=tex.parent, stdin=subprocess.DEVNULL, capture_output=True)
    log = done.stdout.decode(errors="replace")
    assert not done.returncode and "Overfull" not in log and "too large" not in log, log
    return subprocess.check_output(["pdftotext", "-layout", tex.with_suffix(".pdf"), "-"], text=True)


def test_each_cell_has_the_mean_and_spread_of_its_seeds(marc, runs, tmp_path):
    found = list(csv.DictReader(tabulated(marc, tmp_path / "t.csv", *runs).splitlines()))
    names = product(["big_7B", "small"], ["medqa", "med_mc&qa", "'=100%"])
    assert [(each["model"], each["data_set"]) for each in found] == list(names)
    for row, (paths, file) in zip(found, product([runs[:2], runs[2:]], SETS), strict=True):
        seeds = [[each for each in results(path) if each.file == file] for path in paths]
        right = np.array([[each.correct for each in seed] for seed in seeds])
        ranked = [
            roc_auc_score(hits, [each.verdict.confidence for each in seed])
            for hits, seed in zip(right, seeds, strict=True)
        ]
        for name, values in ("accuracy", right.mean(1)), ("auroc", ranked):
            assert [float(row[name]), float(row[f"{name}_sd"])] == pytest.approx(
                [np.mean(values), np.std(values, ddof=1)]
            )
        assert (row["seeds"], row["questions"]) == ("2", str(len(SETS[file])))
    assert "big_7B" in (tmp_path / "t-figure.svg").read_text()


def test_seeds_that_agree_narrow_no_interval_whatever_the_order_of_their_rows(tmp_path):
    first = run(tmp_path / "a", {"a.jsonl": rows(40)}, "fast")
    second = run(tmp_path / "b", {"renamed.jsonl": rows(40)[7:] + rows(7)}, "fast")
    with sqlite3.connect(second / "run.sqlite") as db:
        set_fact(db, "recipe", fact(db, "recipe") | {"seed": 1})
    db.close()
    ((cell,),), alone = Grid.of([first, second], Method(draws=200)).cells, reported(first)
    assert cell.is_constant
    for name in ("accuracy", "ece", "auroc"):
        mean = cell.mean(name)
        assert [mean.value, mean.spread, *mean.interval] == pytest.approx(
            [alone[name], 0, *alone["intervals"][name]]
        )
    assert cell.mean("accuracy").interval == pytest.approx(
        binomtest(round(40 * alone["accuracy"]), 40).proportion_ci(method="wilson")
    )


def test_runs_that_differ_in_more_than_the_seed_have_rows_of_their_own(tmp_path):
    file = save(tmp_path / "a.jsonl", rows(2))
    setups = {
        "m (dtype float32, mode fast)": (StandIn("m"), {}),
        "m (dtype float32, mode vote)": (StandIn("m"), {"mode": "vote"}),
        "m (dtype bfloat16, mode fast)": (StandIn("m", dtype="bfloat16"), {}),
        "m (dtype float32, quantize int4, mode fast)": (StandIn("m", quantize="int4"), {}),
        "m (dtype float32, mode fast, prompts role-first)": (StandIn("m"), {"prompts": "role-first"}),
        "m (dtype float32, mode fast, rotate False)": (StandIn("m"), {"rotate": False}),
        "m + n (dtype float32 + float32, mode fast)": ([StandIn("m"), StandIn("n")], {}),
        "x/n (revision 1, dtype float32, mode fast)": (StandIn("x/n", revision="1"), {}),
        "x/n (revision 2, dtype float32, mode fast)": (StandIn("x/n", revision="2"), {}),
        "y/n (dtype float32, mode fast)": (StandIn("y/n"), {}),
    }
    for seed, (model, settings) in enumerate(setups.values()):
        sweep(
            tmp_path / str(seed), Selection([file]), model, Settings(**{"mode": "fast"} | settings, seed=seed)
        )
    moved = run(tmp_path / "moved", {"a.jsonl": rows(2)}, "fast", 99, StandIn("elsewhere", revision="r-m"))
    grid = Grid.of([*(tmp_path / str(seed) for seed in range(len(setups))), moved], Method(draws=10))
    assert grid.models == list(setups)
    assert [list(cell.runs) for (cell,) in grid.cells] == [[0, 99], *([n] for n in range(1, len(setups)))]


def test_other_questions_get_another_column_and_a_missing_cell_stays_missing(marc, tmp_path):
    relabelled = [rows(1)[0] | {"answer": "B"}, *rows(8)[1:]]
    files = (
        ONE | {"open.jsonl": [rows(9)[8] | {"answer": None}]},
        {"a.jsonl": rows(7)},
        {"a.jsonl": relabelled},
    )
    paths = [run(tmp_path / f"r{n}", each, "fast", model=StandIn(f"m{n}")) for n, each in enumerate(files)]
    text = tabulated(marc, tmp_path / "t.md", *paths)
    assert "| Model | a (r0) | a (r1) | a (r2) |" in text and "**" not in text
    assert len(findall(r"\| m1 \| - \| [\dn][^|]+ \| - \|", text)) == 3
    assert "3 different sets of questions" in text and "open.jsonl has no gold answers" in text
    found = list(csv.DictReader(tabulated(marc, tmp_path / "t.csv", *paths).splitlines()))
    assert [(each["seeds"], bool(each["accuracy"])) for each in found[:2]] == [("1", True), ("0", False)]


def test_what_cannot_be_compared_is_refused_and_no_file_is_lost(marc, runs, tmp_path):
    unfinished, mine = tmp_path / "unfinished", tmp_path / "mine.tex"
    sweep(unfinished, Selection([save(tmp_path / "a.jsonl", rows(40))]), StandIn(), until=lambda _: True)
    mine.write_text("my paper")
    for *paths, to, cause in [
        (runs[0], unfinished, "t.md", "is not finished"),
        (runs[0], runs[0], "t.md", "same model, settings and seed"),
        (runs[0], tmp_path / "a.jsonl", "t.md", "is no run"),
        (runs[0], "--json", "t.md", "report of its own"),
        (runs[0], "t.txt", ".csv, .md or .tex"),
        (runs[0], mine.name, "no earlier table"),
    ]:
        status, _, error = marc("report", *paths, "--table", tmp_path / to, "--draws", 10)
        assert status == 1 and cause in error
    assert sorted(each.name for each in tmp_path.iterdir()) == ["a.jsonl", "mine.tex", "unfinished"]
    assert mine.read_text() == "my paper"


@needs_tex
def test_two_models_by_three_sets_by_two_seeds_compile(marc, runs, tmp_path):
    tabulated(marc, tex := tmp_path / "t.tex", runs[0])
    tabulated(marc, tex, *runs)
    text = compiled(tex)
    assert text.count("±") == 2 * 3 * 3 + 1 and "over 2 seeds" in text and "greedy" not in text
    assert (tmp_path / "t-figure.pdf").read_bytes().startswith(b"%PDF")


@needs_tex
def test_latex_shows_any_name_as_text_and_fits_the_page(tmp_path):
    every = "".join(map(chr, range(0x250))) + "β中😀"
    names = [HOSTILE, "*", *(every[at : at + 10] for at in range(0, len(every), 10))]
    table = Table(
        "A", ["[a]", "b"], [[Cell(name), Cell(name[:3], name[:3], True)] for name in names], HOSTILE
    )
    (tex := tmp_path / "t.tex").write_text(markup.latex(table))
    text = compiled(tex)
    for kept in "<i>d</i> &amp;", "$f$ #1 50% {g} \\input{h}", '| "i" --j', "[U+4E2D]":
        assert kept.replace(" ", "") in text.replace(" ", "")


def test_markdown_shows_any_name_as_text():
    text = markup.markdown(Table("A", [HOSTILE, "b\nc"], [[Cell(HOSTILE), Cell("d\\", best=True)]]))
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    cells = findall(r"<t[hd] [^>]*>(?:<strong>)?([^<]*)</", html)
    assert list(map(unescape, cells)) == [HOSTILE, "b c", HOSTILE, "d\\"]
