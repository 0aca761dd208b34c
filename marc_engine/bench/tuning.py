"""Times every tile of a GPU's kernels on a model's own steps, and saves the fastest for that card."""

import json
import random
from dataclasses import dataclass
from typing import Any

from marc_engine.bench.subject import Subject
from marc_engine.bench.workload import INSTRUCTIONS, SPECIALISTS, TOKEN_IDS
from marc_engine.errors import InputError
from marc_engine.files import write_whole
from marc_engine.llm.device import GPU_KERNELS, resolve
from marc_engine.llm.engine import Engine
from marc_engine.markdown import markdown

QUESTION_TOKENS, OWN_TOKENS = 190, 400
"""What a usual row of the workload attends to, after the instructions."""
PROMPT_TOKENS = 128


@dataclass(frozen=True)
class TunedKernel:
    kind: str
    tile: tuple[int, ...]
    seconds: float
    default_seconds: float


@dataclass(frozen=True)
class TunedTiles:
    file: str
    kernels: tuple[TunedKernel, ...]

    def __str__(self) -> str:
        rows = (
            [each.kind, str(each.tile), f"{each.seconds * 1e6:.1f}", f"{each.default_seconds * 1e6:.1f}"]
            for each in self.kernels
        )
        header = ["Kernel", "Rows, columns, depth, warps, stages", "µs", "Default tile, µs"]
        return f"{markdown(header, rows)}\n\nSaved in {self.file}. Engines on this card now use these tiles."


def tune(subject: Subject) -> TunedTiles:
    if (
        resolve(subject.device, subject.dtype, subject.kernels)[0] == "cpu"
        and subject.kernels not in GPU_KERNELS
    ):
        raise InputError("only a GPU's kernels have tiles to tune")
    from marc_kernels.gpu.tiles import ROW_CLASSES

    engine = subject.lacking("replay").load()
    kernels: Any = engine.kernels
    tiles, timings = kernels.tiles, dict[str, Any]()
    for rows in ROW_CLASSES:
        if rows <= engine.capacity.rows:
            prompts = _step_of(engine, rows)
            tiles.timings = timings
            engine.generate(prompts, max_tokens=1)
            tiles.timings = None

    tiles.file.parent.mkdir(parents=True, exist_ok=True)
    write_whole(tiles.file, json.dumps(tiles.saved | {kind: tiles.chosen[kind] for kind in timings}).encode())
    tuned = (
        TunedKernel(
            kind, tuple(tiles.chosen[kind]), seconds[tiles.chosen[kind]], next(iter(seconds.values()))
        )
        for kind, seconds in sorted(timings.items())
    )
    return TunedTiles(str(tiles.file), tuple(tuned))


def _step_of(engine: Engine, rows: int) -> list[list[int]]:
    """Prompts whose uncached ends make one step: of decoding, or of prefill where the slots are too few."""
    rng, slots = random.Random(rows), engine.capacity.slots
    sequences = rows if rows <= slots else min(-(-rows // PROMPT_TOKENS), slots)
    shrink = min(engine.info.kv_tokens / sequences / 2 / OWN_TOKENS, engine.info.context / 2048, 1)

    def tokens(count: float) -> list[int]:
        return rng.choices(TOKEN_IDS, k=int(count))

    instructions = tokens(INSTRUCTIONS * shrink)
    stems = [instructions + tokens(QUESTION_TOKENS * shrink) for _ in range(0, sequences, SPECIALISTS)]
    cached = [stems[index // SPECIALISTS] + tokens(OWN_TOKENS * shrink + 1) for index in range(sequences)]
    engine.generate(cached, max_tokens=1)
    return [prompt + tokens(rows // sequences) for prompt in cached]
