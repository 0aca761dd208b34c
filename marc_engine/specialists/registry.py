"""Specialists by modality: our three, and those of other packages."""

import json
import os
from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marc_engine.errors import InputError, ModelError, first_line
from marc_engine.specialists.interface import Examination, Modality, Placement, ReadyReader, SpecialistModel
from marc_engine.specialists.ready import Untrained

if TYPE_CHECKING:
    from marc_engine.llm import Generator

GROUP = "marc_engine.specialists"
CARD = "specialist.json"
RESUME = "resume.safetensors"
BUILT_IN = ("cxr", "ecg", "echo")


@cache
def _entry_points() -> dict[str, EntryPoint]:
    ours = [EntryPoint(name, f"{GROUP}.built_in:{name.upper()}", GROUP) for name in BUILT_IN]
    return {each.name.lower(): each for each in (*entry_points(group=GROUP), *ours)}


def modalities() -> list[str]:
    """The names of the built-in modalities, and of those that installed packages add."""
    return sorted(_entry_points())


def find(modality: str) -> Modality:
    entry = _entry_points().get(modality.lower())
    if entry is None:
        raise InputError(f"unknown modality {modality!r}; the modalities are {', '.join(modalities())}")
    try:
        return entry.load()
    except Exception as error:  # Another package's code may raise anything.
        raise ModelError(f"the specialist {entry.value} did not load: {first_line(error)}") from error


def read_card(folder: Path) -> dict[str, Any]:
    """A checkpoint's description. Every specialist's has "modality"."""
    path = folder / CARD
    if not path.is_file():
        if (folder / RESUME).is_file():
            raise ModelError(
                f"the training in {folder} has not finished: run its `marc train` again to resume it"
            )
        raise ModelError(f"{folder} holds no trained specialist: it has no {CARD}. `marc train` makes one.")
    try:
        card = json.loads(path.read_bytes())
    except ValueError as error:
        raise ModelError(f"{path} is damaged: {first_line(error)}") from None
    if not isinstance(card, dict) or not isinstance(card.get("modality"), str):
        raise ModelError(f"{path} is damaged: it names no modality")
    return card


def check_checkpoints(folders: Iterable[str]) -> None:
    """Names a wrong folder at once, where `load` would come only after a language model's download."""
    for folder in folders:
        read_card(Path(folder).expanduser())


def ready_reader(modality: str) -> ReadyReader | None:
    return find(modality).ready if modality in _entry_points() else None


def named_reader(name: str | PathLike[str]) -> ReadyReader | None:
    """The ready reader that `name` stands for, unless it is the folder of a checkpoint or of a training."""
    if not isinstance(name, str) or any(os.path.isfile(Path(name, each)) for each in (CARD, RESUME)):
        return None
    return ready_reader(name)


def load(
    folder: str | PathLike[str],
    device: str = "auto",
    dtype: str = "auto",
    threads: int | None = None,
    generator: "Generator | None" = None,
) -> SpecialistModel:
    """A trained specialist or a ready reader, to `read` with.

    Args:
        folder: The checkpoint, which `marc train` wrote; or a modality's name, for its ready reader.
        device: auto, cpu, cuda or cuda:N.
        dtype: auto, float32, bfloat16 or, on a GPU, float16.
        threads: The CPU threads to use. None takes torch's number.
        generator: The language model, for a ready reader that uses one.
    """
    placement = Placement(device, dtype, threads)
    if ready := named_reader(folder):
        if ready.needs_model and generator is None:
            raise InputError(f"the ready {folder} reader needs a language model: give load a generator")
        return Untrained(str(folder), ready, placement, generator)
    folder = Path(folder).expanduser()
    return find(read_card(folder)["modality"]).load(folder, placement)


def picture(modality: str, examination: Examination) -> bytes | None:
    """`examination` as a PNG for a clinician, or None where `modality` is text. It needs no checkpoint."""
    draw = find(modality).picture
    if draw is None:
        return None
    file = BytesIO()
    draw(examination).save(file, "PNG")
    return file.getvalue()
