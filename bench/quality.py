"""What quantizing costs: changed answers, and the divergence of the letter probabilities."""

import json
import sys
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import entropy

from bench.comparison import CompareOptions
from bench.conditions import Conditions
from bench.engine_process import EngineProcess
from bench.peers import PEERS, CannotRunError, Ours
from bench.results import write_json
from marc_engine.bench.workload import TraceCall

QUESTIONS = 300
FILE = "quality.json"
QUANTIZED = {
    "ours, int8": ("ours", 8),
    "llama.cpp, Q8_0": ("llamacpp", 8),
    "ours, int4": ("ours", 4),
    "llama.cpp, Q4_K_M": ("llamacpp", 4),
}


@dataclass(frozen=True)
class QuantizationLoss:
    """Against our engine's answers on the weights as they are published."""

    engine: str
    questions: int
    changed: float
    """The share of questions with another likeliest letter."""
    divergence: float
    """The mean KL divergence, in nats."""

    @classmethod
    def of(cls, engine: str, exact: list[list[float]], found: list[list[float]]) -> QuantizationLoss:
        pairs = list(zip(exact, found, strict=True))
        changed = np.mean([np.argmax(p) != np.argmax(q) for p, q in pairs])
        return cls(engine, len(pairs), float(changed), float(np.mean([entropy(p, q) for p, q in pairs])))


def losses(folder: Path) -> list[QuantizationLoss]:
    if not (folder / FILE).exists():
        return []
    record = json.loads((folder / FILE).read_bytes())
    return [QuantizationLoss.of(name, record["exact"], found) for name, found in record["quantized"].items()]


def measure(conditions: Conditions, questions: int, options: CompareOptions) -> list[str]:
    """Reads one specialist's letters for a sample of MedMCQA in each engine. Returns the failures."""
    path, file = options.out / FILE, str(options.data["MedMCQA"].resolve())
    asked = {"model": str(conditions.folder), "dtype": conditions.dtype, "questions": questions}
    record: dict[str, Any] = json.loads(path.read_bytes()) if options.resume and path.exists() else {}

    def ours(bits: int | None) -> Any:
        terms = replace(conditions, bits=bits).terms()
        with closing(EngineProcess(Ours(), conditions.folder, terms, {"speculation": False})) as us:
            return us.ask("read_letters", file, questions)[0]

    def peer(name: str, bits: int) -> Any:
        calls = [TraceCall(prompt, 1, 0.0, "letters", 0) for prompt in record["prompts"]]
        terms = replace(conditions, bits=bits).terms(*([call] for call in calls))  # one at a time
        settings = options.tuning.settings(PEERS[name])
        with closing(EngineProcess(PEERS[name], conditions.folder, terms, settings)) as process:
            return process.ask("read_letters", calls, record["spellings"])[0]

    if record.get("asked") != asked:
        exact, prompts, spellings = ours(None)
        record = {"asked": asked, "exact": exact, "prompts": prompts, "spellings": spellings, "quantized": {}}
        write_json(path, record)
    failures = []
    for title, (name, bits) in QUANTIZED.items():
        if title not in record["quantized"]:
            print(f"quality: {title}", file=sys.stderr)
            try:
                record["quantized"][title] = ours(bits)[0] if name == "ours" else peer(name, bits)
            except CannotRunError as error:
                failures.append(f"quality, {title}: {error}")
            write_json(path, record)
    return failures
