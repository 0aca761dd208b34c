"""Seeded inputs of any size, in a made-up language, and models too small to hide the code around them."""

import json
import random
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cached_property
from itertools import accumulate, count
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoTokenizer, BertConfig, BertForSequenceClassification

from bench.case_cohorts import synthetic
from bench.sweep_scale import FIELD_TOKENS, store_run
from marc_engine import Engine
from marc_engine.cases import read_all
from marc_engine.specialists.training import trainer
from tests.cases.standins import orchestrator
from tests.runs import tiny
from tests.specialists import making
from tests.tiny_models import SMOL

SYLLABLES = [consonant + vowel for consonant in "bcdfglmnprstv" for vowel in ("a", "e", "i", "o", "u", "ia")]
WORDS = 30_000


class Inputs:
    """Files are made once and kept in `folder`. Other inputs are new each time, so no cache holds them."""

    def __init__(self, folder: Path, seed: int, stack: ExitStack) -> None:
        self.folder, self.seed, self.stack = folder, seed, stack
        self.dice = dice = random.Random(seed)
        self._words = [
            "".join(dice.choices(SYLLABLES, k=min(1 + n // 60, dice.randint(2, 4)))) for n in range(WORDS)
        ]
        self._shares = list(accumulate(1 / rank for rank in range(1, WORDS + 1)))  # Zipf's law
        self._outputs = count()
        shutil.rmtree(folder / "out", ignore_errors=True)
        (folder / "out").mkdir(parents=True)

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
        def row() -> dict[str, Any]:
            subject = f"subject {self.dice.randrange(20)}"
            return self.question() | {"answer": self.dice.choice("ABCD"), "subject": subject}

        return self._kept(f"questions-{rows}.jsonl", lambda path: _save(path, (row() for _ in range(rows))))

    def run(self, verdicts: int) -> Path:
        def make(path: Path) -> None:
            prose = [self.text(20) for _ in range(2000)]
            store_run(path, self.questions(verdicts), self.model, self.prompts, prose)

        return self._kept(f"run-{verdicts}", make)

    def corpus(self, kilobytes: int) -> Path:
        def make(path: Path) -> None:
            path.write_text("\n\n".join(self.text(170) for _ in range(kilobytes)))

        return self._kept(f"corpus-{kilobytes}.txt", make)

    def cases(self, rows: int) -> Path:
        """Labelled, with two written findings each, and the probability that the scripted model gives."""

        def make(path: Path) -> None:
            histories = (f"{self.text(30)} chance={self.dice.random():.3f}" for _ in count())
            cohort = synthetic(rows, self.seed)
            _save(path, (case | {"patient": case["id"], "history": next(histories)} for case in cohort))

        return self._kept(f"cases-{rows}.jsonl", make)

    def store(self, cases: int) -> Path:
        def make(path: Path) -> None:
            with orchestrator(path, embedder=self.encoder) as scripted:
                scripted.store.rows("PRAGMA synchronous = OFF")
                scripted.assess_all(read_all([self.cases(cases)])[0])

        return self._kept(f"store-{cases}", make)

    def examination(self, modality: str, number: int) -> Path:
        def make(path: Path) -> None:
            if modality == "ecg":
                beats = making.heartbeats(500, interval=self.dice.uniform(0.6, 1.1), t_wave=0.4 - number % 2)
                making.save_wfdb(path.with_suffix(""), beats, 500)
            elif modality == "cxr":
                making.save_image(path, np.kron(making.chest(number), np.ones((4, 4), np.uint8)))
            else:
                path.write_text(self.text(150))

        suffix = {"ecg": "hea", "cxr": "png", "echo": "txt"}[modality]
        return self._kept(f"{modality}{number}.{suffix}", make)

    def studies(self, modality: str, count: int) -> Path:
        reports = ("Normal study.", "Enlarged heart.")
        rows = ([f"p{n}", self.examination(modality, n).name, reports[n % 2]] for n in range(count))
        return self._kept(
            f"{modality}-{count}.csv", lambda path: making.save_table(path, "patient file report", rows)
        )

    def specialist(self, modality: str) -> Path:
        def make(path: Path) -> None:
            settings = trainer.Settings("small", epochs=25, pretrain=0)
            trainer.train(modality, self.studies(modality, 20), path, settings, scorer=None)

        return self._kept(f"{modality}-specialist", make)

    @property
    def model(self) -> Path:
        return self._kept(
            "model", lambda path: tiny.save_model(path, [self.text(50_000)], max_position_embeddings=32_768)
        )

    @property
    def prompts(self) -> Path:
        return self._kept("prompts.toml", lambda path: tiny.save_prompts(path, FIELD_TOKENS))

    @property
    def encoder(self) -> Path:
        """It serves as the embedder and as the entailment model."""

        def make(path: Path) -> None:
            tokenizer = AutoTokenizer.from_pretrained(self.model, pad_token="</s>")
            tokenizer.save_pretrained(path)
            shape = {
                "hidden_size": 16,
                "intermediate_size": 16,
                "num_hidden_layers": 1,
                "num_attention_heads": 1,
            }
            labels = dict(enumerate(("contradiction", "entailment", "neutral")))
            config = BertConfig.from_dict(shape | {"vocab_size": len(tokenizer), "id2label": labels})
            BertForSequenceClassification(config).save_pretrained(path)

        return self._kept("encoder", make)

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.model)

    @cached_property
    def real_engine(self) -> Engine:
        return Engine(SMOL)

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
