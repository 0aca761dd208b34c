"""The three built-in modalities. Drawing an examination imports no torch."""

from pathlib import Path

from marc_engine.specialists.inputs import ecg, xray
from marc_engine.specialists.interface import Modality, Placement, SpecialistModel


def _load(folder: Path, placement: Placement) -> SpecialistModel:
    from marc_engine.specialists.reader import Reader

    return Reader.load(folder, placement)


ECG, CXR, ECHO = Modality(_load, ecg.picture), Modality(_load, xray.picture), Modality(_load)
