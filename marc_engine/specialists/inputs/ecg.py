"""An ECG: a signal in WFDB or DICOM, or the image of a printout."""

import numpy as np
from PIL import Image, ImageChops

from marc_engine.errors import InputError
from marc_engine.specialists.inputs import images, signals
from marc_engine.specialists.inputs.beats import MAX_PAUSE, summarize
from marc_engine.specialists.inputs.files import WFDB_SUFFIXES, format_of, header_of, open_dicom, reading
from marc_engine.specialists.inputs.prepared import PREPROCESSING, Prepared
from marc_engine.specialists.inputs.printout import print_signal
from marc_engine.specialists.inputs.signals import Signal
from marc_engine.specialists.interface import Examination


def prepare(examination: Examination, version: int = PREPROCESSING) -> Prepared:
    with reading(examination):
        ecg = open_ecg(examination, version)
        if not isinstance(ecg, Signal):
            return Prepared("printout", _ink(ecg, version)[None])
        if ecg.faults:
            raise InputError(ecg.faults[0])
        beats = summarize(ecg.millivolts, ecg.rate, MAX_PAUSE)
        return Prepared("signal", beats, warnings=ecg.warnings)


def picture(examination: Examination) -> Image.Image:
    with reading(examination):
        ecg = open_ecg(examination)
    if isinstance(ecg, Signal):
        return print_signal(ecg)
    ecg.thumbnail((2200, 2200))
    return ecg


def open_ecg(examination: Examination, version: int = PREPROCESSING) -> Signal | Image.Image:
    records = {
        header_of(file) if file.suffix.lower() in WFDB_SUFFIXES else file for file in examination.files
    }
    if len(records) != 1:
        raise InputError("an ECG is one file, or the files of one WFDB record")
    file = examination.files[0]
    form = format_of(file)
    if form == "wfdb":
        return signals.read_wfdb(file)
    if form == "other":
        return _page(images.open_image(file, version), version)
    dataset = open_dicom(file)
    if (modality := dataset.get("Modality") or "") not in ("ECG", "OT", "SC", "DOC", ""):
        raise InputError(f"its DICOM modality is {modality}, not ECG")
    if "WaveformSequence" in dataset:
        return signals.read_dicom(dataset)
    return _page(images.dicom_image(dataset, version), version)


def _page(values: images.Brightness, version: int) -> Image.Image:
    return Image.fromarray(values if version == 1 else images.stretched(values, images.page_range(values)))


def _ink(page: Image.Image, version: int) -> images.Pixels:
    """The trace, bright on black. A red or green grid vanishes in the brightest of the colours."""
    bands = page.split()
    grey = ImageChops.lighter(ImageChops.lighter(bands[0], bands[len(bands) // 2]), bands[-1])
    pixels = images.square(grey)
    if images.paper_share(pixels) < 0.85:
        raise InputError("not a dark trace on light paper, so not an ECG printout")
    ink = np.maximum(np.median(pixels) - pixels, 0)
    return images.stretched(
        ink, None if version == 1 else (0, float(np.quantile(ink, 1 - images.OUTLIERS / 5)))
    )
