"""Eq. 3 and 4: each examination goes to the specialist of its modality."""

import asyncio
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike, sep
from pathlib import Path

from marc_engine import specialists
from marc_engine.cases.batching import Batched
from marc_engine.cases.case import MAX_CHARACTERS, WRITTEN, Examination
from marc_engine.cases.outcome import CaseFinding
from marc_engine.coroutines import together
from marc_engine.errors import InputError, MarcError
from marc_engine.specialists.inputs.files import dicom_patients, record_files
from marc_engine.specialists.registry import CARD

SpecialistSource = specialists.SpecialistModel | str | PathLike[str]


@dataclass(frozen=True)
class Exhibit:
    """An examination's file, as a clinician looks at it."""

    media_type: str
    content: bytes


@dataclass(frozen=True)
class Examined:
    """It has both a finding and an error where a file or a report beside the finding was not read."""

    finding: CaseFinding | None = None
    exhibit: Exhibit | None = None
    error: str | None = None


class Examiners:
    """Takes specialists, or the folders of their checkpoints."""

    def __init__(self, sources: Iterable[SpecialistSource], device: str = "auto") -> None:
        self._read: dict[str, Batched[specialists.Examination, specialists.Finding | specialists.Unread]] = {}
        self.names: dict[str, str] = {}
        """What tells each modality's specialist from another."""
        for source in sources:
            if isinstance(source, str | PathLike):
                specialist = specialists.load(source, device)
                name = hashlib.sha256(Path(source, CARD).expanduser().read_bytes()).hexdigest()[:12]
            else:
                specialist, name = source, type(source).__qualname__
            if specialist.modality in self._read:
                raise InputError(f"two specialists read {specialist.modality}: give one of them")
            self._read[specialist.modality], self.names[specialist.modality] = Batched(specialist.read), name

    async def examine(self, examinations: Sequence[Examination], folder: Path) -> list[Examined]:
        """A case's examinations, in parallel. Files are found from `folder`, which no message names."""
        readings = await together(*(self._examine_in(folder, *each) for each in enumerate(examinations)))
        return await asyncio.to_thread(_of_one_patient, examinations, readings, folder)

    async def _examine_in(self, folder: Path, position: int, examination: Examination) -> Examined:
        def local(message: str) -> str:
            return message.replace(f"{folder}{sep}", "") if folder.parts else message

        study = specialists.Examination(tuple(folder / name for name in examination.files), examination.text)
        reading = await self._examine(position, examination, study)
        if finding := reading.finding:
            warnings, notes = tuple(map(local, finding.warnings)), tuple(map(local, finding.notes))
            finding = replace(finding, warnings=warnings, notes=notes)
        return Examined(finding, reading.exhibit, reading.error and local(reading.error))

    async def _examine(
        self, position: int, examination: Examination, study: specialists.Examination
    ) -> Examined:
        modality, known = examination.modality, sorted({*specialists.modalities(), *WRITTEN, *self._read})
        if modality not in known:
            return Examined(error=f"unknown modality {modality!r:.40}; the modalities are {', '.join(known)}")
        exhibit, error = None, None
        try:
            exhibit = await asyncio.to_thread(_exhibit, modality, study) if study.files else None
        except MarcError as failure:
            error = str(failure)
        except OSError as failure:
            error = f"{failure.filename}: {failure.strerror}"

        is_written = modality in WRITTEN and modality not in self._read
        if written := examination.finding or (is_written and examination.text):
            finding = CaseFinding(position, modality, written, examination.confidence)
            return Examined(finding, exhibit, error or _passed_over(examination, exhibit, written))
        if error or modality not in self._read:
            missing = f"no {modality} specialist is loaded to read {study} (see --specialist)"
            return Examined(None, exhibit, error or missing)
        (read,) = await self._read[modality]([study])
        if isinstance(read, specialists.Unread):
            return Examined(None, exhibit, read.error)
        if not read.text.strip():
            return Examined(None, exhibit, f"the {modality} specialist wrote nothing about {study}")
        from_picture = exhibit and exhibit.media_type == "image/png"
        error = _passed_over(examination, exhibit, read.text) if from_picture else None
        return Examined(_finding(position, modality, read), exhibit, error)


def _of_one_patient(
    examinations: Sequence[Examination], readings: Sequence[Examined], folder: Path
) -> list[Examined]:
    """Where the DICOM files are of several patients, none of those files gives a finding."""
    stated = [dicom_patients(folder / name for name in each.files) for each in examinations]
    if len(frozenset().union(*stated)) < 2:
        return list(readings)
    mixed = "its DICOM Patient ID differs from that of another file of this case"
    return [
        Examined(None, reading.exhibit, reading.error or f"{', '.join(each.files)}: {mixed}")
        if ids
        else reading
        for each, reading, ids in zip(examinations, readings, stated, strict=True)
    ]


def _passed_over(examination: Examination, exhibit: Exhibit | None, finding: str) -> str | None:
    """A report beside a finding that did not come from it may say anything."""
    is_report = exhibit and exhibit.media_type.startswith("text/")
    if is_report or (examination.text or finding) != finding:
        return f"the {examination.modality} report was not read: give it as an examination of its own"
    return None


def _finding(position: int, modality: str, read: specialists.Finding) -> CaseFinding:
    confidence = read.confidence if read.calibrated is None else read.calibrated
    return CaseFinding(
        position, modality, read.text, confidence, read.confidence, "specialist", read.warnings, read.notes
    )


def _exhibit(modality: str, study: specialists.Examination) -> Exhibit | None:
    if missing := [file for file in study.files if not record_files(file)]:
        raise InputError(f"{missing[0]}: there is no such file")
    if modality not in specialists.modalities():
        return None
    if png := specialists.picture(modality, study):
        return Exhibit("image/png", png)
    with study.files[0].open("rb") as report:
        return Exhibit("text/plain; charset=utf-8", report.read(MAX_CHARACTERS))
