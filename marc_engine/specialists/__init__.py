"""Models that turn one examination into a written finding. Importing this imports no torch."""

from marc_engine.specialists.interface import (
    Examination,
    Finding,
    Modality,
    Placement,
    ReadyReader,
    SpecialistModel,
    Unread,
)
from marc_engine.specialists.registry import load, modalities, picture

__all__ = [
    "Examination",
    "Finding",
    "Modality",
    "Placement",
    "ReadyReader",
    "SpecialistModel",
    "Unread",
    "load",
    "modalities",
    "picture",
]
