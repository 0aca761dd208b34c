"""A report replaces only an earlier report, and never leaves half of one."""

import errno
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from marc_engine.errors import InputError
from marc_engine.reports import figures, page
from tests.reports.reporting import opened, table

RELEASED_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" \
content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Cohort report: cases</title>
"""


@pytest.fixture
def report(csv, monkeypatch):
    """With two figures that are quick to draw."""
    blank = [figures.Plot(figures.PLOTS[n].name, lambda _: Figure((1, 1)), "") for n in (0, -1)]
    monkeypatch.setattr(figures, "PLOTS", blank)
    with opened(table(csv, [("A", "A", 0.9), ("A", "B", 0.5)])) as report:
        yield report


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_page_replaces_a_report_of_any_release_and_nothing_else(report, tmp_path):
    (path := tmp_path / "index.html").write_text("<!DOCTYPE html><title>MARC report: my notes</title>")
    with pytest.raises(InputError, match="no earlier report"):
        page.write_page(report, path)
    assert "my notes" in path.read_text()
    path.write_text(RELEASED_PAGE)
    for _ in range(2):
        page.write_page(report, path)
    assert "<title>MARC report: answers.csv" in path.read_text("utf-8")


@pytest.mark.parametrize("format", ["svg", "pdf", "png"])
def test_figures_replace_those_of_any_release_and_nothing_else(report, tmp_path, format, monkeypatch):
    (folder := tmp_path / "figures").mkdir()
    Figure((1, 1)).savefig(own := folder / f"coverage.{format}")
    before = contents(folder)
    with pytest.raises(InputError, match=f"coverage.{format} exists"):
        figures.save_figures(report, folder, format)
    assert contents(folder) == before

    own.unlink()
    with monkeypatch.context() as released:
        released.setattr(
            figures, "_METADATA", {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
        )
        figures.save_figures(report, folder, format)
    for _ in range(2):
        assert all(
            b"marc report" in path.read_bytes() for path in figures.save_figures(report, folder, format)
        )

    Figure((1, 1)).savefig(own)
    with pytest.raises(InputError, match="exists"):
        figures.save_figures(report, folder, format)


@pytest.mark.parametrize(("write", "name"), [(page.write_page, "page.html"), (figures.save_figures, "")])
def test_a_full_disk_leaves_the_earlier_report_whole(report, tmp_path, monkeypatch, write, name):
    write(report, (folder := tmp_path / "out") / name)
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes() + b"<!-- earlier -->")
    before, write_bytes = contents(folder), Path.write_bytes
    room = sum(map(len, before.values())) * 3 // 4

    def filling(path, content):
        nonlocal room
        write_bytes(path, content[:room])
        if (room := room - len(content)) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", filling)
    with pytest.raises(OSError, match="No space"):
        write(report, folder / name)
    assert contents(folder) == before
