"""scripts/gpu-check, and that what it imports is there on a GPU image."""

import json
import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OURS = {"bench", "marc_engine", "marc_kernels", "tests"}
ON_THE_IMAGE = {
    *("accelerate", "filelock", "fsspec", "huggingface_hub", "jinja2", "joblib", "matplotlib", "numba"),
    *("numpy", "packaging", "peft", "PIL", "psutil", "pyarrow", "pynvml", "pytest", "rich", "safetensors"),
    *("scipy", "sklearn", "tokenizers", "torch", "torchmetrics", "torchvision", "transformers", "triton"),
    *("typer", "yaml"),
}
"""Those of our dependencies that it holds."""

AS_ON_THE_IMAGE = f"""
import builtins, json, sys

allowed, plain_import = {OURS | ON_THE_IMAGE} | sys.stdlib_module_names, builtins.__import__

def guarded(name, globals=None, locals=None, fromlist=(), level=0):
    importer, package = (globals or {{}}).get("__name__", ""), name.partition(".")[0]
    if importer.partition(".")[0] in {OURS} and package not in allowed | {{"_pytest"}}:
        raise ModuleNotFoundError(f"{{importer}} imports {{name}}, which the image lacks", name=package)
    return plain_import(name, globals, locals, fromlist, level)

builtins.__import__, sys.modules["marc_kernels._cpu"] = guarded, None

import pytest
from marc_engine.bench import __main__, standard, timeline
from marc_engine.bench.subject import Subject

engine = Subject(sys.argv[1], "cpu", kernels="triton", kv_tokens=64, random_weights=True).load()
engine.generate([[1]], max_tokens=1)
status = pytest.main(["-m", "gpu or gpu_or_interpreter", "--collect-only", "-qq", "-p", "no:cacheprovider"])
ours = [module for name, module in sys.modules.items() if name.partition(".")[0] in {OURS}]
print(json.dumps([vars(module)["__file__"] for module in ours if module and vars(module).get("__file__")]))
sys.exit(status)
"""


@pytest.fixture
def script(monkeypatch):
    """Its globals."""
    monkeypatch.setattr("os.environ", dict(os.environ))
    return runpy.run_path(str(ROOT / "scripts" / "gpu-check"))["main"].__globals__


@pytest.mark.triton
def test_it_imports_only_what_a_gpu_image_has_and_what_is_held_to_python_3_12(script, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(script["SMALL_MODEL"]))
    done = subprocess.run(
        [sys.executable, "-c", AS_ON_THE_IMAGE, tmp_path],
        cwd=ROOT,
        env=os.environ | {"TRITON_INTERPRET": "1", "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for tested in "test_ops", "test_parity", "test_fused", "test_scores":
        assert re.search(rf"/{tested}\.py: [1-9]", done.stdout)

    globs = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]["per-file-target-version"]
    held = "|".join(globs).translate(str.maketrans("{,}", "(|)")).replace("**", ".*")
    files = [Path(file).relative_to(ROOT).as_posix() for file in json.loads(done.stdout.splitlines()[-1])]
    assert "marc_engine/llm/engine.py" in files
    assert [file for file in files if not re.fullmatch(held, file)] == []


def test_it_goes_on_past_a_failure_and_past_a_part_that_hangs(script, tmp_path, monkeypatch):
    parts = {
        "tests": ["-c", "print('a' * 1000); exit('broken')"],
        "whole-card": ["-c", "import time; time.sleep(600)"],
        "benchmark": ["-c", "print(*range(1000), sep='\\n')"],
        "tune": ["-c", "pass"],
    }
    script |= {"PROBE": """print('["A card", 1]')""", "commands": lambda *_: parts}
    script["SECONDS"] = {"tests": 2, "whole-card": 0, "benchmark": 60}
    monkeypatch.setattr(sys, "argv", ["gpu-check", str(tmp_path / "new")])
    with pytest.raises(SystemExit, match="True"):
        script["main"]()
    report = (tmp_path / "new" / "report.md").read_text()
    outcomes = [("tests", "failed"), ("whole-card", "ran out of time"), ("benchmark", "passed")]
    assert re.findall(r"^- (.+): (.+) \(", report, re.MULTILINE) == outcomes
    assert "A card" in report and "broken" in report and "999" in report and len(report) < 2000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("report --quantize fp8", "say with --only"),
        ("--only tests -k attention report", "give FOLDER before -k"),
        ("file", "cannot make the folder file"),
    ],
)
def test_bad_arguments_are_refused_at_once(script, tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    monkeypatch.setattr(sys, "argv", ["gpu-check", *arguments.split()])
    with pytest.raises(SystemExit, match="2"):
        script["main"]()
    assert cause in capsys.readouterr().err and os.listdir() == ["file"]
