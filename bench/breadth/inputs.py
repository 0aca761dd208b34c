"""Seeded inputs of any size: text in a made-up language, and simulated examinations."""

import json
import random
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cached_property
from itertools import accumulate, count, cycle
from pathlib import Path
from typing import Any

import numpy as np
import wfdb
from PIL import Image

from bench.breadth import models
from bench.breadth.stored_run import store_run
from bench.case_cohorts import synthetic
from marc_engine import Engine
from marc_engine.bench.subject import SMALL
from marc_engine.cases import Orchestrator, read_all
from marc_engine.specialists.inputs.signals import LEADS
from marc_engine.specialists.training import trainer

SYLLABLES = [consonant + vowel for consonant in "bcdfglmnprstv" for vowel in ("a", "e", "i", "o", "u", "ia")]
WORDS = 30_000


class Inputs:
    """Files are made once and kept in `folder`. Other inputs are new each time, so no cache holds them."""

    def __init__(self, folder: Path, seed: int, medmcqa: Path | None, stack: ExitStack) -> None:
        self.folder = folder = folder.resolve() / f"seed-{seed}{'-medmcqa' if medmcqa else ''}"
        self.seed, self.stack = seed, stack
        self._real = list(map(json.loads, medmcqa.read_bytes().splitlines())) if medmcqa else []
        self.dice = dice = random.Random(seed)
        self._words = [
            "".join(dice.choices(SYLLABLES, k=min(1 + n // 60, dice.randint(2, 4)))) for n in range(WORDS)
        ]
        self._shares = list(accumulate(1 / rank for rank in range(1, WORDS + 1)))  # Zipf's law
        self._outputs = count()
        shutil.rmtree(folder / "out", ignore_errors=True)
        (folder / "out").mkdir(parents=True)
        self.log = stack.enter_context((folder / "commands.log").open("ab"))

    def text(self, words: int) -> str:
        drawn = self.dice.choices(self._words, cum_weights=self._shares, k=words)
        return " ".join(" ".join(drawn[at : at + 12]).capitalize() + "." for at in range(0, words, 12))

    def question(self, words: int = 100, options: int = 4) -> dict[str, Any]:
        return {"question": self.text(words), "options": [self.text(4) for _ in range(options)]}

    def answers(self, rows: int) -> tuple[list[float], list[bool]]:
        confidence = [self.dice.random() ** 0.3 for _ in range(rows)]
        return confidence, [self.dice.random() < each for each in confidence]

    def output(self, suffix: str = "") -> Path:
        return self.folder / "out" / f"{next(self._outputs)}{suffix}"

    def questions(self, rows: int) -> Path:
        """Real rows repeat, each behind its own number, so that no two share a prefix."""

        def row(number: int) -> dict[str, Any]:
            if real := next(repeated, None):
                return real | {"id": f"q{number}", "question": f"{number}. {real['question']}"}
            subject = f"subject {self.dice.randrange(20)}"
            return self.question() | {"answer": self.dice.choice("ABCD"), "subject": subject}

        repeated = cycle(self._real)
        return self._kept(f"questions-{rows}.jsonl", lambda path: _save(path, map(row, range(rows))))

    def run(self, verdicts: int) -> Path:
        def make(path: Path) -> None:
            prose = [row["exp"] for row in self._real if row["exp"]] or [self.text(20) for _ in range(2000)]
            store_run(path, self.questions(verdicts), self.model, self.prompts, prose)

        return self._kept(f"run-{verdicts}", make)

    def corpus(self, kilobytes: int) -> Path:
        def make(path: Path) -> None:
            path.write_text("\n\n".join(self.text(170) for _ in range(kilobytes)))

        return self._kept(f"corpus-{kilobytes}.txt", make)

    def cases(self, rows: int) -> Path:
        """Labelled, with two written findings each."""

        def make(path: Path) -> None:
            cohort = synthetic(rows, self.seed)
            _save(path, (case | {"patient": case["id"], "history": self.text(30)} for case in cohort))

        return self._kept(f"cases-{rows}.jsonl", make)

    def orchestrator(self, store: Path) -> Orchestrator:
        encoder, tokens = self.encoder, models.FIELD_TOKENS
        return Orchestrator(
            self.engine, store=store, embedder=encoder, entailment=encoder, step_tokens=tokens
        )

    def store(self, cases: int) -> Path:
        def make(path: Path) -> None:
            with self.orchestrator(path) as orchestrator:
                orchestrator.store.rows("PRAGMA synchronous = OFF")
                orchestrator.assess_all(read_all([self.cases(cases)])[0])

        return self._kept(f"store-{cases}", make)

    def examination(self, modality: str, number: int) -> Path:
        def make(path: Path) -> None:
            if modality == "ecg":
                _save_ecg(path, interval=self.dice.uniform(0.6, 1.1), t_wave=0.4 - number % 2)
            elif modality == "cxr":
                _save_x_ray(path, number)
            else:
                path.write_text(self.text(150))

        suffix = {"ecg": "hea", "cxr": "png", "echo": "txt"}[modality]
        return self._kept(f"{modality}{number}.{suffix}", make)

    def studies(self, modality: str, count: int) -> Path:
        reports = ("Normal study.", "Enlarged heart.")
        rows = (f"p{n},{self.examination(modality, n).name},{reports[n % 2]}\n" for n in range(count))
        return self._kept(
            f"{modality}-{count}.csv", lambda path: path.write_text("patient,file,report\n" + "".join(rows))
        )

    def specialist(self, modality: str) -> Path:
        def make(path: Path) -> None:
            settings = trainer.TrainingOptions("small", epochs=25, pretrain=0)
            trainer.train(modality, self.studies(modality, 20), path, settings, scorer=None)

        return self._kept(f"{modality}-specialist", make)

    @property
    def model(self) -> Path:
        columns = ("question", "opa", "opb", "opc", "opd")
        real = (" ".join(row[name] for name in columns) for row in self._real)
        return self._kept(
            "model", lambda path: models.save_language_model(path, [*real] or [self.text(50_000)])
        )

    @property
    def prompts(self) -> Path:
        return self._kept("prompts.toml", models.save_prompts)

    @property
    def encoder(self) -> Path:
        return self._kept("encoder", lambda path: models.save_encoder(path, self.model))

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.model)

    @cached_property
    def real_engine(self) -> Engine:
        return Engine(SMALL)

    def _kept(self, name: str, make: Callable[[Path], object]) -> Path:
        """A file depends on the seed and its name, and not on which rows ran before."""
        path, done = self.folder / name, self.folder / f".{name}.done"
        if not done.exists():
            shutil.rmtree(path, ignore_errors=True)
            outer, self.dice = self.dice, random.Random(f"{self.seed} {name}")
            make(path)
            self.dice = outer
            done.touch()
        return path


def _save(path: Path, rows: Iterable[object]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def _save_ecg(header: Path, interval: float, t_wave: float) -> None:
    """Ten seconds at 500 Hz. Each beat is a narrow bell curve, and a wide one of this relative height."""
    since_beat = np.arange(5000)[:, None] / 500 - np.arange(0.5, 10, interval)
    qrs, t = np.exp(-((since_beat / 0.03) ** 2)), np.exp(-(((since_beat - 0.28) / 0.07) ** 2))
    millivolts = np.outer((qrs + t_wave * t).sum(1), np.linspace(0.1, 1.2, len(LEADS)))
    units, formats = ["mV"] * len(LEADS), ["16"] * len(LEADS)
    wfdb.wrsamp(
        header.stem, 500, units, list(LEADS), p_signal=millivolts, fmt=formats, write_dir=header.parent
    )


def _save_x_ray(path: Path, seed: int) -> None:
    """Two dark patches on a bright ground, in 400 by 480 pixels."""
    y, x = np.mgrid[-1:1:120j, -1:1:100j]
    lungs = np.exp(-(((abs(x) - 0.45) / 0.3) ** 2) - (y / 0.7) ** 2)
    pixels = np.random.default_rng(seed).normal(210 - 150 * lungs - 70 * y**2, 6)
    Image.fromarray(pixels.astype(np.uint8).repeat(4, 0).repeat(4, 1)).save(path)
