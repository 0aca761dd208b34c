"""An installed package, used from outside the clone. scripts/check-wheel runs this; scripts/test does not.

`TestBase` needs an environment with no extra, and `TestServe` one with the `serve` extra.
"""

import json
import re
import shlex
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from packaging.requirements import Requirement

CLONE = Path(__file__).resolve().parents[1]
INSTALLED = Path(sysconfig.get_path("platlib"))
MARC = [Path(sys.executable).with_name("marc")]
BENCH = [sys.executable, "-m", "marc_engine.bench"]
MODEL = ["--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--kv-tokens", "8192"]
FAST = [*MODEL, "--mode", "fast"]
EMBEDDER = ["--embedder", "sentence-transformers/all-MiniLM-L6-v2"]
QUESTIONS = CLONE / "examples" / "questions.jsonl"
ASK = ["ask", "Which drug reverses heparin?", "-o", "Protamine", "-o", "Vitamin K"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def printed(*command):
    return subprocess.check_output(command, text=True)


def result_of(*command):
    return json.loads(printed(*command, "--json"))


def calling(module, code):
    """A command that prints only the message of our own errors, as `marc` does."""
    program = f"from marc_engine.{module} import *\ntry: {code}\nexcept MarcError as error: exit(str(error))"
    return [sys.executable, "-c", f"from marc_engine.errors import MarcError\n{program}"]


class TestBase:
    @pytest.mark.parametrize("package", [CLONE / "marc_engine", CLONE / "kernels" / "marc_kernels"])
    def test_every_file_of_a_package_is_installed(self, package):
        files = {file.relative_to(package.parent) for file in package.rglob("*") if file.is_file()}
        assert files and not {file for file in files if not (INSTALLED / file).is_file()}

    def test_ask(self):
        verdict = result_of(*MARC, *ASK, *FAST)
        assert verdict["answer"] in ("A", "B") and 0 < verdict["confidence"] <= 1

    def test_run_export_and_report(self):
        printed(*MARC, "run", QUESTIONS, "--out", "run", "--limit", "2", *FAST)
        rows = list(map(json.loads, printed(*MARC, "export", "run").splitlines()))
        assert [(row["id"], row["error"]) for row in rows] == [("example-1", None), ("example-2", None)]
        report = result_of(*MARC, "report", "run", "--html", "report.html")
        assert report["accuracy"] == sum(row["answer"] == row["gold"] for row in rows) / 2
        assert "</html>" in Path("report.html").read_text()

    def test_workers(self):
        printed(*MARC, "run", QUESTIONS, "--out", "run", "--limit", "2", "--workers", "2", *FAST)
        rows = map(json.loads, printed(*MARC, "export", "run").splitlines())
        assert [(row["id"], row["error"]) for row in rows] == [("example-1", None), ("example-2", None)]

    def test_case(self):
        case = CLONE / "examples" / "case.json"
        outcome = result_of(*MARC, "case", case, *MODEL, *EMBEDDER, "--step-tokens", "4")
        assert len(outcome["decisions"]) == 3 and len(outcome["findings"]) == 2
        assert 0 < outcome["uncertainty"]["total"] < 1

    def test_bench(self):
        result = result_of(*BENCH, *MODEL, "--questions", "1", "--shorten", "50", "--bulk-only")
        assert result["bulk"]["questions"] == 1

    @pytest.mark.parametrize(
        ("extra", "command"),
        [
            ("serve", [*MARC, "serve", "--port", "0", *MODEL]),
            ("remote", [*MARC, *ASK, "--model", "any", "--base-url", "http://127.0.0.1:9/v1"]),
            ("ray", [*MARC, "run", QUESTIONS, "--out", "run", "--ray", "127.0.0.1:9", *FAST]),
            ("bench", [*BENCH, "--scores"]),
            ("specialists", calling("specialists.inputs.signals", "read_wfdb(Path('record.hea'))")),
        ],
    )
    def test_a_missing_extra_is_named_with_its_packages(self, extra, command):
        done = subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=300)  # if it does serve
        [message] = done.stderr.splitlines()
        _, in_a_clone, anywhere = message.split("pip install ")
        project = tomllib.loads((CLONE / "pyproject.toml").read_text())["project"]
        listed = map(Requirement, project["optional-dependencies"][extra])
        wanted = [(each.name, each.specifier) for each in listed if not each.marker or each.marker.evaluate()]
        assert done.returncode == 1 and in_a_clone.startswith(f"'.[{extra}]'")
        assert [(each.name, each.specifier) for each in map(Requirement, shlex.split(anywhere))] == wanted


class TestServe:
    def test_the_page_and_the_panel_are_served(self):
        command = [*MARC, "serve", "--port", "0", *FAST, *EMBEDDER]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                url = self.address(server)
                fetch = build_opener(ProxyHandler({})).open
                for file in (CLONE / "marc_engine" / "server" / "review" / "page").iterdir():
                    path = "/" if file.name == "index.html" else f"/page/{file.name}"
                    assert fetch(url + path).read() == file.read_bytes()
                body = json.dumps({"question": ASK[1], "options": ASK[3::2]}).encode()
                reply = fetch(Request(f"{url}/v1/panel", body, {"Content-Type": "application/json"}))
                assert json.load(reply)["verdict"]["answer"] in ("A", "B")
            finally:
                server.terminate()
        assert server.returncode == 0

    @staticmethod
    def address(server):
        for line in server.stderr:
            print(line, end="")
            if found := re.search(r"Serving on (\S+)", line):
                return found[1]
        pytest.fail("the server stopped as it started")
