"""Sweeps at the size of all of MedMCQA: `python -m bench.sweep_scale DEV_JSON FOLDER [PART...]`.

Each part prints one line of JSON. docs/runs.md has the figures.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import IO, Any
from unittest.mock import patch

import psutil

from marc_engine.panel import Check, Scoring, Settings, Specialist, judge
from marc_engine.runs import Model, Selection, sweep
from marc_engine.runs.rows import Outcome, pack, to_json
from marc_engine.runs.writer import Writer, open_writer
from tests.cli.processes import Marc, count, finished, kill_repeatedly, marc, ray_workers
from tests.runs import tiny
from tests.tiny_models import SMOL

ALL = 194_000
FIELD_TOKENS = 6
Figures = dict[str, Any]


@dataclass
class Bench:
    """Inputs are made once and kept in `folder`, with the runs."""

    source: Path
    folder: Path

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.source.read_bytes().splitlines()]

    def questions(self, size: int) -> Path:
        """The source's rows over and over. Each starts with its own number, so no two share a prefix."""
        path = self.folder / f"questions-{size}.jsonl"
        if not path.exists():
            with path.open("w") as file:
                for n, row in zip(range(size), cycle(self.rows)):
                    changed = {"id": f"q{n}", "question": f"{n}. {row['question']}"}
                    print(json.dumps(row | changed), file=file)
        return path

    @cached_property
    def model(self) -> Path:
        folder = self.folder / "model"
        if not folder.exists():
            columns = ("question", "opa", "opb", "opc", "opd")
            tiny.save_model(folder, [" ".join(row[name] for name in columns) for row in self.rows])
        return folder

    @cached_property
    def prompts(self) -> Path:
        return tiny.save_prompts(self.folder / "prompts.toml", FIELD_TOKENS)

    def command(self, size: int) -> list[object]:
        return ["run", self.questions(size), "--model", self.model, "--prompts", self.prompts, "--threads", 1]

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return self.folder / name

    def sweep(self, size: int, mode: str) -> Figures:
        out = self.fresh(f"{mode}-{size}")
        figures = measure(*self.command(size), "--mode", mode, "--no-rotate", "--out", out)
        return {"finished": count(out), **figures, "disk_mb": megabytes(out)}

    @cached_property
    def generated(self) -> Path:
        """A complete run, stored by the real writer, whose verdicts have replies of real size."""
        out = self.folder / "generated"
        if count(out) < ALL:
            prose = [row["exp"] for row in self.rows if row["exp"]]
            store_run(out, self.questions(ALL), self.model, self.prompts, prose)
        return out


def store_run(out: Path, questions: Path, model: Path, prompts: Path, prose: list[str]) -> None:
    outcomes = [real_sized(prose, random.Random(seed)) for seed in range(500)]
    recipe = Model(str(model)).identity() | Settings(prompts=prompts).to_json()
    with open_writer(out) as writer:
        writer.begin(Selection([questions]), lambda: recipe, print)
        writer.admit({"revision": recipe["revision"], "dtype": "float32"})
        for job, outcome in zip(writer.jobs(), cycle(outcomes)):
            writer.add(job, outcome)


def measure(*args: object, stderr: IO[bytes] | None = None) -> Figures:
    """One `marc` command, from the interpreter's start to its exit."""
    started, peak = time.monotonic(), 0
    command = [sys.executable, "-m", "marc_engine.cli", *map(str, args)]
    before = psutil.Process().cpu_times()
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr) as process:
        # Sampled, since the kernel's own peak starts from this process's size.
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    after = psutil.Process().cpu_times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return {"seconds": time.monotonic() - started, "cpu_seconds": cpu, "peak_mb": peak / 1e6}


def megabytes(run: Path) -> float:
    return sum(file.stat().st_size for file in run.iterdir()) / 1e6


def real_sized(prose: list[str], dice: random.Random) -> Outcome:
    """A verdict with 25,000 characters of medical text, 6,250 for each specialist."""

    def text(length: int) -> str:
        return " ".join(dice.sample(prose, 60))[:length]

    def specialist(name: str) -> Specialist:
        letters = {letter: dice.random() / 4 for letter in "ABCD"}
        checks = tuple(Check(text(125), text(250), text(250)) for _ in range(4))
        explanation = text(650)
        reply = text(2450) + explanation
        return Specialist(name, dice.choice("ABCD"), 0.8, reply, explanation, letters, letters, checks=checks)

    panel = [specialist(role.specialty) for role in Settings().prompts.specialists]
    assert len(to_json(panel)) > 25_000
    return pack(judge(panel, tuple("abcd"), "full", Scoring()))


def tenth(bench: Bench) -> Figures:
    return bench.sweep(ALL // 10, "fast")


def whole(bench: Bench) -> Figures:
    return bench.sweep(ALL, "fast")


def full(bench: Bench) -> Figures:
    return bench.sweep(2000, "full")


def store(bench: Bench) -> Figures:
    """The share of a real model's run that goes to packing and committing verdicts."""
    spent: list[float] = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            started = time.perf_counter()
            result = function(*args)
            spent.append(time.perf_counter() - started)
            return result

        return call

    figures = {}
    with patch("marc_engine.runs.worker.pack", timed(pack)), patch.object(Writer, "add", timed(Writer.add)):
        for mode, size in (("fast", 32), ("full", 4)):
            spent.clear()
            selection = Selection([bench.source], limit=size)
            seconds = sweep(bench.fresh("real"), selection, Model(SMOL), Settings(mode=mode)).seconds
            figures[mode] = {"questions": size, "seconds": seconds, "storing_share": sum(spent) / seconds}
    return figures


def export(bench: Bench) -> Figures:
    run, table = bench.generated, bench.folder / "export.parquet"
    figures = {"jsonl": measure("export", run), "parquet": measure("export", run, "--to", table)}
    table.unlink()
    return {"verdicts": count(run), "disk_mb": megabytes(run), **figures}


def report(bench: Bench) -> Figures:
    page = bench.folder / "report.html"
    return measure("report", bench.generated, "--html", page) | {"page_mb": page.stat().st_size / 1e6}


def resume(bench: Bench) -> Figures:
    """All that resuming does before it loads a model."""
    return measure(*bench.command(ALL), "--out", bench.generated)


def kills(bench: Bench) -> Figures:
    command, unbroken, killed = bench.command(500), bench.fresh("unbroken"), bench.fresh("killed")
    marc(*command, "--out", unbroken)
    held = kill_repeatedly(command, killed, 20, random.Random(0))
    marc(*command, "--out", killed)

    on_ray = bench.fresh("on-ray")
    process = Marc(*command, "--out", on_ray, "--workers", 2, "--batch-size", 16)
    process.until(lambda: count(on_ray) >= 100)
    ray_workers(process.pid)[0].kill()
    process.wait()

    expected = finished(unbroken)
    return {
        "unbroken": len(expected),
        "finished_at_each_kill": [len(each) for each in held],
        "same_after_kills": finished(killed) == expected,
        "workers_lost": sum("worker was lost" in line for line in process.err),
        "same_after_a_lost_worker": finished(on_ray) == expected,
    }


PARTS = {part.__name__: part for part in (tenth, whole, full, store, export, report, resume, kills)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="MedMCQA's dev.json")
    parser.add_argument("folder", type=Path, help="a scratch folder with room for 5 GB")
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"some of: {', '.join(PARTS)}")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    args.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(args.source, args.folder)
    for name in args.parts:
        print(json.dumps({name: PARTS[name](bench)}), flush=True)


if __name__ == "__main__":
    main()
