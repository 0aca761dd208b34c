"""Where a checkpoint's time goes when it reads files."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from marc_engine.errors import InputError
from marc_engine.specialists import Examination, Placement, Unread
from marc_engine.specialists.reader import BATCH, Reader, input_of, prepare_all


@dataclass(frozen=True)
class ReadingTimes:
    files: int
    tokens: int
    checkpoint_seconds: float
    input_seconds: float
    """Opening and drawing the files."""
    model_seconds: float

    def __str__(self) -> str:
        return (
            f"{self.files:,} files, {self.tokens:,} tokens: {self.input_seconds:.2f} s to load and draw, "
            f"{self.model_seconds:.2f} s in the model, and {self.checkpoint_seconds:.2f} s to start."
        )


def time_reading(folder: str, files: Sequence[str], placement: Placement) -> ReadingTimes:
    """The steps of `marc read`, each timed. Starting includes a first file, which imports its decoder."""
    start, examinations = time.perf_counter(), [Examination.of(file) for file in files]
    reader = Reader.load(Path(folder), placement)
    list(reader.read(examinations[:1]))
    starting, opening, writing, tokens = time.perf_counter() - start, 0.0, 0.0, 0
    for at in range(0, len(files), BATCH):
        start, inputs = time.perf_counter(), []
        batch = examinations[at : at + BATCH]
        for prepared in prepare_all(reader.modality, batch, reader.threads, reader.card.preprocessing):
            if isinstance(prepared, Unread):
                raise InputError(prepared.error)
            inputs.append(input_of(reader.card, prepared))
        opened = time.perf_counter()
        tokens += sum(len(each.tokens) for each in reader.write(inputs))
        opening, writing = opening + opened - start, writing + time.perf_counter() - opened
    return ReadingTimes(len(files), tokens, starting, opening, writing)
