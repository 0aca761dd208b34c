"""The page in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from marc_engine.reports.page import write_page
from tests.reports.reporting import opened, run
from tests.runs.standins import rows

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
MARKUP = (
    "</summary><script>document.title='ran'</script><video src=x onerror=\"document.title='ran'\"> {{ 7*7 }}"
)
READER = """<script>onload = () => {
    const closed = document.body.innerText;
    document.querySelector(".mistake summary").click();
    const images = [...document.images].map(image => image.naturalWidth > 0);
    const seen = {closed, open: document.body.innerText, images, title: document.title};
    document.body.textContent = JSON.stringify({...seen, scripts: document.scripts.length});
}</script>"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    questions = [
        each
        | {
            "id": f"{MARKUP} {n}",
            "question": f"{MARKUP} is text in case {n}, which is long",
            "options": [MARKUP, "b", "c", "d"],
        }
        for n, each in enumerate(rows(12))
    ]
    questions[0]["subject"] = MARKUP
    with opened(run(folder / "<script>", {"a.jsonl": questions})) as report:
        write_page(report, folder / "page.html")
    return folder / "page.html"


def loaded(path, profile):
    """The document as the browser holds it once it has loaded."""
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [CHROMIUM, *FLAGS, *as_root, f"--user-data-dir={profile}", "--dump-dom", path.as_uri()]
    return subprocess.run(command, capture_output=True, check=True, encoding="utf-8", timeout=300).stdout


def test_markup_shows_as_text_when_a_reader_opens_a_wrong_answer(page, tmp_path):
    # With the page's policy off, so that escaping alone must hold, and so that the reader's script runs.
    text, policies = re.subn(
        r'<meta http-equiv="Content-Security-Policy".*>', READER, page.read_text("utf-8")
    )
    assert policies == 1
    (copy := tmp_path / "copy.html").write_text(text, "utf-8")
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", loaded(copy, tmp_path / "profile"))[1]))
    assert (seen["title"], seen["scripts"]) == ("MARC report: <script>", 1)
    assert seen["images"] == [True] * 6
    for shown in f"{MARKUP} is text in case", "S-score":
        assert shown not in seen["closed"]
        assert shown in seen["open"]


def test_on_a_phone_the_checks_break_no_word(page, tmp_path):
    reader = """<style>body { width: 20rem }</style><script>onload = () => {
        document.querySelector(".mistake summary").click();
        const cells = [...document.querySelector(".checks").rows[1].cells];
        for (const cell of cells) cell.innerHTML = "<span>hypercholesterolaemia</span>";
        const lines = cells.map(cell => cell.firstChild.getClientRects().length);
        document.title = JSON.stringify([lines, document.body.scrollWidth - document.body.clientWidth]);
    }</script>"""
    text = re.sub(r'<meta http-equiv="Content-Security-Policy".*>', "", page.read_text("utf-8"))
    (copy := tmp_path / "copy.html").write_text(text.replace("</head>", f"{reader}</head>"), "utf-8")
    assert "<title>[[1,1,1,1],0]</title>" in loaded(copy, tmp_path / "profile")


def test_the_pages_policy_stops_a_script_that_got_in(page, tmp_path):
    text = page.read_text("utf-8").replace("<body>", "<body><script>document.title='ran'</script>")
    (copy := tmp_path / "copy.html").write_text(text, "utf-8")
    assert "<title>MARC report: &lt;script&gt;</title>" in loaded(copy, tmp_path / "profile")
