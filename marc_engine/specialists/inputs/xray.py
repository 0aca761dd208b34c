"""A chest X-ray study as a frontal and a lateral picture (HetMedAgent, Table 13, steps 2 and 4)."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np
from PIL import Image

from marc_engine.errors import InputError
from marc_engine.specialists.inputs import images
from marc_engine.specialists.inputs.files import dicom_patients, format_of, open_dicom, reading
from marc_engine.specialists.inputs.prepared import PREPROCESSING, Prepared
from marc_engine.specialists.interface import Examination

MAX_VIEWS = 8
_RADIOGRAPHS = ("CR", "DX", "RG", "OT", "SC", "")
_CHEST = re.compile(r"^$|CHEST|THORA|TORAX|LUNG|RIB|HEART|PORT", re.IGNORECASE)
_SIDES = {
    "frontal": {"frontal", "front", "pa", "ap"},
    "lateral": {"lateral", "lat", "l", "ll", "rl"},
}


@dataclass(frozen=True)
class View:
    file: Path
    pixels: images.Pixels
    side: str | None
    """Frontal or lateral, where the table, the DICOM file or the file's name says so."""
    warnings: tuple[str, ...]
    image: Image.Image
    """At its own size."""


def prepare(examination: Examination, version: int = PREPROCESSING) -> Prepared:
    """A missing view is filled with the other, as in the paper."""
    views = open_views(examination, version)
    frontal = next((view for view in views if view.side == "frontal"), None)
    lateral = next((view for view in views if view.side == "lateral"), None)
    unknown = sorted((view for view in views if view.side is None), key=sideways)
    notes = []
    if unknown and len(views) > 1:
        notes.append("not every view is named, so frontal and lateral were told apart by their looks")
    if frontal is None and unknown:
        frontal = unknown.pop(0)
    if lateral is None and unknown:
        lateral = unknown.pop()
    pair = [view for view in (frontal, lateral) if view]
    if len(pair) == 1:
        notes.append("one view stands for both")
    left_out = tuple(view.file.name for view in views if all(view is not each for each in pair))
    notes += [f"{name} is left out" for name in left_out]
    warnings = tuple(each for view in pair for each in view.warnings)
    pixels = np.stack([pair[0].pixels, pair[-1].pixels])
    return Prepared("radiograph", pixels, tuple(notes), warnings, left_out)


def open_views(examination: Examination, version: int = PREPROCESSING) -> list[View]:
    return [_view(file, stated, version) for file, stated in _files(examination)]


def picture(examination: Examination) -> Image.Image:
    """Every view, side by side."""
    views = []
    for file, _ in _files(examination):
        with reading(file):
            views.append(_in_8_bits(_open(file, PREPROCESSING)[0], PREPROCESSING))
    for view in views:
        view.thumbnail((1024, 1024))
    sheet = Image.new("L", (sum(view.width for view in views), max(view.height for view in views)))
    for index, view in enumerate(views):
        sheet.paste(view, (sum(each.width for each in views[:index]), 0))
    return sheet


def side_of(name: str) -> str | None:
    words = set(re.findall(r"[a-z]+", unicodedata.normalize("NFKC", name).lower()))
    sides = [side for side, names in _SIDES.items() if words & names]
    return sides[0] if len(sides) == 1 else None


def _files(examination: Examination) -> list[tuple[Path, str]]:
    if not 1 <= len(examination.files) <= MAX_VIEWS or len(examination.views) > len(examination.files):
        raise InputError(
            f"{examination}: an X-ray study is 1 to {MAX_VIEWS} images, each with at most one view"
        )
    if len(examination.files) > 1 and len(dicom_patients(examination.files)) > 1:
        raise InputError(f"{examination}: the views have different DICOM Patient IDs, so are not one study")
    return list(zip_longest(examination.files, examination.views, fillvalue=""))  # type: ignore[arg-type]


def _view(file: Path, stated: str, version: int) -> View:
    warnings = []
    with reading(file):
        if stated and not side_of(stated):
            raise InputError(f"the view {stated!r} is neither frontal (PA, AP) nor lateral")
        values, position = _open(file, version)
        pixels = images.square(image := _in_8_bits(values, version))
        # The tissue's range leaves flat paper out, and may blacken a page's grid.
        is_white = version > 1 and (np.asarray(image) == 255).mean() > 0.7
        if is_white or images.paper_share(pixels) > 0.85:
            raise InputError("looks like a printed page, not a chest X-ray")
        if version > 1 and position is None and _is_negative(pixels):
            pixels = images.square(image := _in_8_bits(images.inverted(values), version))
            warnings.append(f"{file.name} looks like a negative, and was inverted")
    if version == 1 and np.ptp(images.tissue_range(pixels)) < 64:
        warnings.append(f"extreme pixels leave {file.name} no contrast for this specialist: train it again")
    named = side_of(" ".join(re.findall("frontal|lateral", file.stem.lower())))
    return View(file, pixels, side_of(stated) or side_of(position or "") or named, tuple(warnings), image)


def _in_8_bits(values: images.Brightness, version: int) -> Image.Image:
    return Image.fromarray(images.stretched(values, None if version == 1 else images.tissue_range(values)))


def _open(file: Path, version: int) -> tuple[images.Brightness, str | None]:
    """The image in grey, and the view that a DICOM file states, or "". Another file states nothing: None."""
    form, position = format_of(file), None
    if form == "wfdb":
        raise InputError("a WFDB signal, not a chest X-ray")
    if form == "dicom":
        dataset = open_dicom(file)
        if (modality := dataset.get("Modality") or "") not in _RADIOGRAPHS or "PixelData" not in dataset:
            raise InputError(f"its DICOM modality is {modality or 'a waveform'}, not a chest X-ray")
        if not _CHEST.search(part := dataset.get("BodyPartExamined") or ""):
            raise InputError(f"its DICOM body part is {part}, not the chest")
        values, position = images.dicom_image(dataset, version), str(dataset.get("ViewPosition") or "")
    else:
        values = images.open_image(file, version)
    if values.ndim == 2:
        return values, position
    if images.colourfulness(image := Image.fromarray(values)) > 0.06:
        raise InputError("a colour picture, not a chest X-ray")
    return np.asarray(image.convert("L")), position


def _upper_chest(pixels: images.Pixels) -> list[float]:
    """The mean brightness where a frontal view has one lung, the mediastinum, and the other lung."""
    return [float(pixels[45:135, start:end].mean()) for start, end in ((45, 85), (97, 127), (139, 179))]


def sideways(view: View) -> float:
    """From the front, the upper chest is a bright middle between two dark lungs. From the side it is not."""
    left, middle, right = _upper_chest(view.pixels)
    return max(left, right) - middle


def _is_negative(pixels: images.Pixels) -> bool:
    """Disease can make both lungs brighter than the middle, but not the abdomen darker than the chest too."""
    left, middle, right = _upper_chest(pixels)
    abdomen, chest = float(pixels[190:, 60:164].mean()), float(pixels[45:135, 45:179].mean())
    return min(left, right) > middle + 10 and abdomen < chest
