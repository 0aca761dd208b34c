"""The three built-in modalities. Drawing an examination imports no torch."""

from importlib import import_module
from pathlib import Path
from typing import Any

from marc_engine.specialists.inputs import ecg, xray
from marc_engine.specialists.interface import Modality, Placement, ReadyReader, SpecialistModel


def _load(folder: Path, placement: Placement) -> SpecialistModel:
    from marc_engine.specialists.reader import Reader

    return Reader.load(folder, placement)


def _ready(name: str, **traits: bool) -> ReadyReader:
    """Its module is imported by its first reading."""

    def read(*given: Any) -> Any:
        return import_module(f"marc_engine.specialists.ready.{name}").read(*given)

    return ReadyReader(read, **traits)


ECG = Modality(_load, ecg.picture, _ready("ecg", measures=True))
CXR = Modality(_load, xray.picture, _ready("cxr", shows_model=True))
ECHO = Modality(_load, ready=_ready("echo", needs_model=True))
