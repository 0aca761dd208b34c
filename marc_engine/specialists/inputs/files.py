"""What every examination's files go through: limits, their format, and errors that name them."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from marc_engine.errors import InputError, MarcError, first_line, needs_extra
from marc_engine.specialists.patients import real_id

if TYPE_CHECKING:
    from pydicom import Dataset

MAX_BYTES, MAX_HEADER = 256 << 20, 1 << 20
WFDB_SUFFIXES = (".hea", ".dat", ".mat")


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Whatever goes wrong inside becomes one line that starts with `name`."""
    try:
        yield
    except MarcError as error:
        raise InputError(f"{name}: {error}") from error
    except OSError as error:
        raise InputError(
            f"{name}: {error.strerror or f'damaged or cut short ({first_line(error)})'}"
        ) from error
    except Exception as error:  # Each decoder has errors of its own, with no common base.
        raise InputError(f"{name}: damaged or cut short ({first_line(error):.200})") from error


def check_size(path: Path, limit: int = MAX_BYTES) -> None:
    size = path.stat().st_size
    if not path.is_file():
        raise InputError("a folder or a pipe; name a file")
    if not size:
        raise InputError("the file is empty")
    if size > limit:
        raise InputError(f"the file has {size:,} bytes, over the limit of {limit:,}")


def header_of(path: Path) -> Path:
    """A WFDB record goes by any of its files, or by its name alone."""
    return path.with_name(f"{path.stem if path.suffix.lower() in WFDB_SUFFIXES else path.name}.hea")


def record_files(file: Path) -> list[Path]:
    """The files that a name stands for. A WFDB header names its signal files, each at the start of a line."""
    stem = str(file).removesuffix(file.suffix) if file.suffix in WFDB_SUFFIXES else str(file)
    names = {str(file), *(stem + each for each in WFDB_SUFFIXES)}
    if os.path.isfile(header := f"{stem}.hea"):
        with suppress(OSError), open(header, "rb") as lines:
            named = re.findall(rb"(?m)^[^\s/]+(?!\S)", lines.read(MAX_HEADER))
            names |= {str(file.parent / os.fsdecode(name)) for name in named}
    return [Path(name) for name in sorted(names) if os.path.isfile(name)]


def format_of(path: Path) -> Literal["wfdb", "dicom", "other"]:
    if path.suffix.lower() in WFDB_SUFFIXES or (not path.exists() and header_of(path).is_file()):
        return "wfdb"
    check_size(path)
    with path.open("rb") as file:
        marked = file.read(132)[128:] == b"DICM"
    return "dicom" if marked or path.suffix.lower() == ".dcm" else "other"


def dicom_patients(files: Iterable[Path]) -> frozenset[str]:
    """The Patient IDs that the files state. One that cannot be opened is named by whoever reads it."""
    found = set()
    for file in files:
        with suppress(InputError), reading(file):
            if format_of(file) == "dicom":
                found.add(real_id(str(_dataset(file, ["PatientID"]).get("PatientID") or "")))
    return frozenset(filter(None, found))


def _dataset(path: Path, tags: list[str] | None = None) -> "Dataset":
    with needs_extra("specialists", "reading DICOM"):
        import pydicom

    warnings.filterwarnings("ignore", module="pydicom")  # Many files break the standard in some attribute.
    return pydicom.dcmread(path, force=True, specific_tags=tags)


def open_dicom(path: Path) -> "Dataset":
    dataset = _dataset(path)
    if "PixelData" not in dataset and "WaveformSequence" not in dataset:
        raise InputError("a DICOM file with neither an image nor a waveform; it may be cut short")
    return dataset
