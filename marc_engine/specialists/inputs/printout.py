"""A signal on ECG paper, for a clinician: 25 mm/s and 10 mm/mV, in four columns over a strip of lead II."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from marc_engine.specialists.inputs.signals import LEADS, SECONDS, Signal

_MM = 12  # pixels, before the page is halved to smooth its lines
_ROW, _LEFT = 35, 15  # millimetres
_WIDTH, _HEIGHT = (_LEFT + 25 * SECONDS + 5) * _MM, (4 * _ROW + 10) * _MM
_PAPER = ((255, 255, 255), (251, 227, 227), (238, 170, 170))  # blank, a fine line, and a bold one
_INK = 15  # the darkest shade


def print_signal(signal: Signal) -> Image.Image:
    page = Image.new("L", (_WIDTH, _HEIGHT))
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(4 * _MM)

    def trace(row: int, x: np.ndarray, millivolts: np.ndarray) -> None:
        points = np.stack([x, _ROW * row + 25 - 10 * millivolts], axis=1) * _MM
        pen.line(points.clip(0, _WIDTH).ravel().tolist(), _INK, 3)

    samples = np.arange(signal.millivolts.shape[1])
    cells = [(lead, lead % 3, np.array_split(samples, 4)[lead // 3]) for lead in range(len(LEADS))]
    for lead, row, shown in [*cells, (1, 3, samples)]:
        x, millivolts = _LEFT + 25 * shown / signal.rate, signal.millivolts[lead, shown]
        if is_sound := np.isfinite(millivolts).all():
            trace(row, x, millivolts - np.median(millivolts))
        name = LEADS[lead] if is_sound else f"{LEADS[lead]}: no usable signal"
        pen.text(((x[0] + 1) * _MM, (_ROW * row + 10) * _MM), name, _INK, font)
    for row in range(4):
        trace(row, np.array([3, 5, 5, 10, 10, 12]), np.array([0, 0, 1, 1, 0, 0]))
    pen.text((3 * _MM, _HEIGHT - 6 * _MM), "25 mm/s   10 mm/mV", _INK, font)
    return _on_paper(np.asarray(page.reduce(2)))


def _on_paper(ink: NDArray[np.uint8]) -> Image.Image:
    """With a palette, which is several times quicker to draw and to save than three channels."""
    paper = np.zeros_like(ink)
    for colour, step in enumerate((_MM // 2, 5 * _MM // 2), 1):
        paper[::step] = paper[:, ::step] = colour * (_INK + 1)
    page = Image.fromarray(paper + ink)
    shades = np.linspace(1, 0, _INK + 1)[:, None] * np.array(_PAPER)[:, None]
    page.putpalette(shades.astype(np.uint8).tobytes())
    return page
