"""An examination's files, as a clinician looks at them."""

from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from marc_engine import specialists
from marc_engine.cases.case import MAX_CHARACTERS
from marc_engine.errors import MarcError
from marc_engine.specialists.inputs.files import format_of, open_dicom, reading, record_files
from marc_engine.specialists.inputs.prepared import PREPROCESSING

PICTURE, TEXT, OTHER = "image/png", "text/plain; charset=utf-8", "application/octet-stream"
MAX_KEPT = 64 << 20
"""The bytes of a file that is kept as it is."""
MAX_SIDE = 2200


@dataclass(frozen=True)
class Exhibit:
    media_type: str
    content: bytes


def show(file: Path) -> Exhibit | None:
    """Any file: as a picture, as text, or else as it is. None for one that is missing or too large."""
    with suppress(MarcError), reading(file):
        return Exhibit(PICTURE, _picture(file))
    with suppress(OSError):
        if file in record_files(file) and file.stat().st_size <= MAX_KEPT:
            content = file.read_bytes()
            return Exhibit(TEXT if _is_text(content) else OTHER, content)
    return None


def _picture(file: Path) -> bytes:
    from PIL import Image

    from marc_engine.specialists.inputs import images

    form = format_of(file)
    dataset = open_dicom(file) if form == "dicom" else None
    if form == "wfdb" or (dataset is not None and "WaveformSequence" in dataset):
        return specialists.picture("ecg", specialists.Examination.of(file)) or b""
    values = (
        images.open_image(file, PREPROCESSING)
        if dataset is None
        else images.dicom_image(dataset, PREPROCESSING)
    )
    image, png = Image.fromarray(values if values.dtype == "uint8" else images.stretched(values)), BytesIO()
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    image.save(png, "PNG")
    return png.getvalue()


def _is_text(content: bytes) -> bool:
    if len(content) > 4 * MAX_CHARACTERS or b"\0" in content or content.startswith((b"%PDF", b"{\\rtf")):
        return False
    with suppress(UnicodeDecodeError):
        content.decode()
        return True
    return False
