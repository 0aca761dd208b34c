"""Files as hospitals have them, turned into what a model takes. Nothing here imports torch."""

from collections.abc import Callable

from marc_engine.specialists.inputs import ecg, echo, xray
from marc_engine.specialists.inputs.beats import draw
from marc_engine.specialists.inputs.images import Pixels
from marc_engine.specialists.inputs.prepared import Prepared
from marc_engine.specialists.interface import Examination

PREPARE: dict[str, Callable[[Examination, int], Prepared]] = {
    "ecg": ecg.prepare,
    "cxr": xray.prepare,
    "echo": echo.prepare,
}
"""Each takes the version of the preprocessing, and raises an InputError that names the file."""


def pixels_of(prepared: Prepared) -> Pixels:
    return draw(prepared.data) if prepared.kind == "signal" else prepared.data
