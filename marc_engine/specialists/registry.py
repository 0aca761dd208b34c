"""Specialists by modality: our three, and those of other packages."""

import json
from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

from marc_engine.errors import InputError, ModelError, first_line
from marc_engine.specialists.interface import Examination, Modality, Placement, SpecialistModel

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


def load(
    folder: str | PathLike[str], device: str = "auto", dtype: str = "auto", threads: int | None = None
) -> SpecialistModel:
    """A trained specialist, ready to `read`.

    Args:
        folder: The checkpoint, which `marc train` wrote.
        device: auto, cpu, cuda or cuda:N.
        dtype: auto, float32, bfloat16 or, on a GPU, float16.
        threads: The CPU threads to use. None takes torch's number.
    """
    folder = Path(folder).expanduser()
    return find(read_card(folder)["modality"]).load(folder, Placement(device, dtype, threads))


def picture(modality: str, examination: Examination) -> bytes | None:
    """`examination` as a PNG for a clinician, or None where `modality` is text. It needs no checkpoint."""
    draw = find(modality).picture
    if draw is None:
        return None
    file = BytesIO()
    draw(examination).save(file, "PNG")
    return file.getvalue()
