"""The manual: its examples run, and what it names exists. docs/architecture.md says how a block is marked."""

import pkgutil
import re
from pathlib import Path

import pytest
import typer

from marc_engine.cases import read_all
from marc_engine.cli.app import app
from marc_engine.specialists import modalities, registry
from tests.manual import ROOT, Page, Terminal, furnish, save_stand_in

PAGES = [
    Page(path) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "examples/README.md")
]
TIMING_PAGES = ("speed.md", "benchmarks.md")
"""Every block on these is a benchmark, so none is run."""
COMMANDS = typer.main.get_command(app).commands

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.path.relative_to(ROOT)))


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    return save_stand_in(tmp_path_factory.mktemp("stand-in"))


@every_page
def test_the_examples_run(page, stand_in, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    furnish(page.path.name, stand_in, monkeypatch)
    with Terminal(monkeypatch) as terminal:
        for block in page.blocks:
            assert block.language in ("sh", "python", "text", "csv", "toml", "yaml"), block
            if block.mark == "file":
                Path(block.remark).write_text(block.code)
            elif block.mark == "not-run" or page.path.name in TIMING_PAGES:
                terminal.parse(block.code)
            elif block.language == "sh":
                terminal.sh(block.code)
            elif block.language == "python":
                terminal.python(block.code)


@pytest.mark.parametrize(
    ("how", "code"),
    [
        ("sh", "marc questions absent.jsonl"),
        ("sh", "false\nmarc --version"),
        ("python", "from marc_engine import Absent"),
        ("parse", "for size in 1 many; do marc curate a.jsonl --out b.jsonl --size $size; done"),
        ("parse", "pip install x\nmarc run a.jsonl --absent"),
    ],
)
def test_a_broken_example_fails(how, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with (
        Terminal(monkeypatch) as terminal,
        pytest.raises((AssertionError, ImportError, typer.TyperException)),
    ):
        getattr(terminal, how)(code)


@every_page
def test_links_and_their_anchors_exist(page):
    for link in page.links:
        file, _, anchor = link.partition("#")
        target = page.path.parent / file if file else page.path
        assert target.exists() and (not anchor or anchor in Page(target).anchors), link


def test_the_readme_leads_to_every_page():
    linked = {link.partition("#")[0] for link in PAGES[0].links}
    assert {f"docs/{path.name}" for path in ROOT.glob("docs/*")} <= linked


@every_page
def test_the_flags_in_the_text_exist(page):
    flags = {
        name: {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        for name, command in COMMANDS.items()
    }
    gpu_check = ROOT / "scripts/gpu-check"
    scripts = (path for folder in ("bench", "marc_engine/bench") for path in (ROOT / folder).rglob("*.py"))
    others = (re.findall(r'"(--[\w-]+)"', path.read_text("utf-8")) for path in [*scripts, gpu_check])
    known = {"--help"}.union(*flags.values(), *others)
    for span in page.spans:
        command = re.match(r"marc ([a-z]+)", span)
        if command or re.match(r"--|python ", span):
            assert set(re.findall(r"--[\w-]+", span)) <= (flags[command[1]] if command else known), span


@every_page
def test_the_functions_and_files_in_the_text_exist(page):
    """On the papers' page, a dotted name is within `marc_engine`."""
    for span in page.spans:
        if re.fullmatch(r"marc_(engine|kernels)(\.\w+)+", span):
            pkgutil.resolve_name(span)
        elif page.path.name == "papers.md" and re.fullmatch(r"[a-z]+(\.\w+)+", span):
            pkgutil.resolve_name(f"marc_engine.{span}")
    for code in (*page.spans, *(block.code for block in page.blocks)):
        for path in re.findall(
            r"(?<![\w/])(?:bench|csrc|examples|kernels|marc_\w+|scripts|tests)/[\w/.-]*", code
        ):
            assert (ROOT / path).exists() or (ROOT / "kernels" / path).exists(), path


def test_the_two_case_files_hold_one_case(tmp_path):
    blocks = [block for block in Page(ROOT / "docs/cases.md").blocks if block.mark == "file"]
    for block in blocks:
        (tmp_path / block.remark).write_text(block.code)
    (one, other), faults = read_all([tmp_path / block.remark for block in blocks])
    assert (one.examinations, one.labels, faults) == (other.examinations, {"admission": True}, [])


def test_the_plug_in_is_found_by_its_entry_point(marc, tmp_path, monkeypatch, request):
    code, entry = (block.code for block in Page(ROOT / "docs/specialists.md").blocks[-2:])
    assert (code + entry).count("\n") <= 30
    (tmp_path / "spirometry.py").write_text(code)
    (installed := tmp_path / "spirometry-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: spirometry\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(entry.replace("project.entry-points.", "").replace('"', ""))
    (tmp_path / "specialist.json").write_text('{"modality": "spirometry", "least_ratio": 0.7}')
    (tmp_path / "blow.json").write_text('{"fev1": 1.8, "fvc": 3.6}')
    monkeypatch.syspath_prepend(tmp_path)
    registry._entry_points.cache_clear()
    request.addfinalizer(registry._entry_points.cache_clear)
    assert modalities() == ["cxr", "ecg", "echo", "spirometry"]
    status, out, err = marc("read", tmp_path, tmp_path / "blow.json", tmp_path / "absent.json")
    assert status == 1 and "airflow obstruction" in out and "absent.json" in err and "did not beat" in out
