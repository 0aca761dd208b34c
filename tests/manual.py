"""Reading the manual's pages, and typing their examples."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

import marc_engine.server
from marc_engine.cli import main
from marc_engine.cli.app import app
from marc_engine.llm import DEFAULT_MODEL
from marc_engine.server.listening import server
from marc_engine.specialists.datasets import synthetic_echo
from marc_engine.specialists.shapes import TRAINING_CONFIGS
from tests import tiny_models
from tests.runs import tiny
from tests.runs.standins import rows, save
from tests.specialists.making import ecg_table, heartbeats, save_table, save_wfdb

ROOT = Path(__file__).parents[1]
MODELS = (DEFAULT_MODEL, tiny_models.SMOL, "HuggingFaceTB/SmolLM2-360M-Instruct")

# Bash expands each `marc` line, and hands the words to this process, which has torch imported already.
MARC = 'marc() { { printf "%s\\0" "$@"; echo; } >&$CALLS; read -r status; return "$status"; }'


@dataclass(frozen=True)
class Block:
    language: str
    mark: str | None
    remark: str | None
    code: str


class Page:
    def __init__(self, path):
        tokens = MarkdownIt().enable("table").parse(path.read_text("utf-8"))
        inline = [child for token in tokens for child in token.children or ()]
        targets = (each.attrs.get("href") or each.attrs.get("src") for each in inline)
        titles = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
        self.path = path
        self.blocks = [
            Block(*re.fullmatch(r"(\w*)(?: (file|not-run): (.+))?", token.info).groups(), token.content)
            for token in tokens
            if token.type == "fence"
        ]
        self.spans = [each.content for each in inline if each.type == "code_inline"]
        self.links = [each for each in targets if each and "://" not in each]
        self.anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


class Terminal:
    """One page's examples share variables, names and a server. That gets a free port in place of 8000."""

    def __init__(self, monkeypatch):
        self._variables, self._names = [], {}
        self._thread, self._web, self._port = ThreadPoolExecutor(1), None, Future()
        monkeypatch.setattr(marc_engine.server, "run", self._serve)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._web:
            self._web.should_exit = True
        self._thread.shutdown()

    def python(self, code):
        exec(self._addressed(code), self._names)

    def sh(self, code):
        script = "\n".join(["set -euo pipefail", *self._variables, self._addressed(code)])
        self._variables += re.findall(r"^\w+=.*", code, re.MULTILINE)
        assert _bash(script, self._marc, f"{Path(sys.executable).parent}:{os.environ['PATH']}") == 0, code

    def parse(self, code):
        """Bash finds no program, so it only expands the `marc` lines."""

        def parsed(words):
            typer.main.get_command(app).commands[words[0]].make_context(words[0], words[1:])
            return 0

        _bash(code, parsed, os.devnull)

    def _marc(self, words):
        if words[0] != "serve":
            return _status(words)
        ended = self._thread.submit(_status, [*words, "--port", "0"])
        wait([ended, self._port], return_when=FIRST_COMPLETED)
        return 0 if self._port.done() else ended.result()

    def _serve(self, app, listener):
        self._web = server(app)
        self._port.set_result(listener.getsockname()[1])
        self._web.run([listener])

    def _addressed(self, code):
        return re.sub(r":8000\b", lambda _: f":{self._port.result(timeout=0)}", code)


def _status(words):
    print("$ marc", shlex.join(words))
    with pytest.raises(SystemExit) as stopped:
        main(words)
    return stopped.value.code


def _bash(script, marc, path):
    """Gives its exit status. `marc` takes a command's words, and gives that command's."""
    reading, writing = os.pipe()
    command = ["bash", "-c", f"CALLS={writing} PATH={shlex.quote(path)}\n{MARC}\n{script}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[writing], text=True) as bash:
        os.close(writing)
        with open(reading, encoding="utf-8") as calls:
            for call in calls:
                print(marc(call.split("\0")[:-1]), file=bash.stdin, flush=True)
    return bash.returncode


def save_stand_in(folder):
    texts = [path.read_text("utf-8") for path in sorted(ROOT.glob("examples/*.json*"))]
    choices = [" A B C D E Yes No"] * 100  # A choice has a probability only if it starts with its own token.
    return tiny.save_model(folder, texts + choices, max_position_embeddings=8192)


def furnish(page, model, monkeypatch):
    """Fills the working folder with the clone's examples, and the files that `page` calls the reader's own.

    A folder comes before a hub name, so a link under a model's name puts `model` in its place.
    """
    Path("examples").symlink_to(ROOT / "examples")
    for name in map(Path, MODELS):
        name.parent.mkdir(exist_ok=True)
        name.symlink_to(model)
    if page == "reports.md":
        save(Path("medqa.jsonl"), rows(20))
    elif page == "confidence.md":
        save(Path("labelled.jsonl"), rows(220))
    elif page == "members.md":  # Its two models must differ.
        save(Path("labelled.jsonl"), rows(100))
        Path(MODELS[1]).unlink()
        with (shutil.copytree(model, Path(MODELS[1])) / "config.json").open("a") as config:
            config.write("\n")
    elif page == "cases.md":
        cases = [[f"c{n}", 20 + n, "Sinus rhythm.", (20 + n) / 100, "admission", n % 2] for n in range(80)]
        save_table(Path("cohort.csv"), "id age ecg_finding ecg_confidence tasks label", cases)
    elif page == "specialists.md":
        ecg_table(Path(), patients=20)
        Path("new").mkdir()
        save_wfdb(Path("new/1"), heartbeats())
        monkeypatch.setattr(synthetic_echo, "SIZE", 60)
        for key, config in TRAINING_CONFIGS.items():
            monkeypatch.setitem(TRAINING_CONFIGS, key, replace(config, epochs=2, pretraining=0))
