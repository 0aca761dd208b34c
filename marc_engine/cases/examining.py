"""Eq. 3 and 4: each examination goes to the specialist of its modality."""

import asyncio
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike, sep
from pathlib import Path

from marc_engine import specialists
from marc_engine.cases.batching import Batched
from marc_engine.cases.case import WRITTEN, Examination
from marc_engine.cases.exhibits import MAX_KEPT, PICTURE, TEXT, Exhibit, show
from marc_engine.cases.outcome import CaseFinding
from marc_engine.cases.placeholders import is_placeholder
from marc_engine.coroutines import together
from marc_engine.errors import InputError, MarcError
from marc_engine.llm import Generator
from marc_engine.specialists.inputs.files import dicom_patients, record_files
from marc_engine.specialists.ready import Untrained
from marc_engine.specialists.registry import CARD, ready_reader

SpecialistSource = specialists.SpecialistModel | str | PathLike[str]


@dataclass(frozen=True)
class Examined:
    """It has both a finding and an error where a file or a report beside the finding was not read."""

    finding: CaseFinding | None = None
    exhibits: tuple[Exhibit, ...] = ()
    error: str | None = None
    only_shown: str | None = None
    """Names a sound file that the finding does not rest on. That is no fault, but a clinician must look."""


class Examiners:
    """Takes specialists, or the folders of their checkpoints. Other modalities go to their ready readers."""

    def __init__(self, sources: Iterable[SpecialistSource], device: str = "auto") -> None:
        self._read: dict[str, Batched[specialists.Examination, specialists.Finding | specialists.Unread]] = {}
        self.names: dict[str, str] = {}
        """What tells each modality's specialist from another."""
        for source in sources:
            if isinstance(source, str | PathLike):
                specialist = specialists.load(Path(source), device)
                name = hashlib.sha256(Path(source, CARD).expanduser().read_bytes()).hexdigest()[:12]
            else:
                specialist, name = source, type(source).__qualname__
            if specialist.modality in self._read:
                raise InputError(f"two specialists read {specialist.modality}: give one of them")
            self._read[specialist.modality], self.names[specialist.modality] = Batched(specialist.read), name
        self._placement = specialists.Placement(device)

    @property
    def reads(self) -> list[str]:
        return list(dict.fromkeys([*self._read, *filter(ready_reader, specialists.modalities())]))

    async def examine(
        self, examinations: Sequence[Examination], folder: Path, generator: Generator
    ) -> list[Examined]:
        """A case's examinations, in parallel. Files are found from `folder`, which no message names."""
        readings = await together(
            *(self._examine_in(folder, *each, generator) for each in enumerate(examinations))
        )
        return await asyncio.to_thread(_of_one_patient, examinations, readings, folder)

    async def _examine_in(
        self, folder: Path, position: int, examination: Examination, generator: Generator
    ) -> Examined:
        def local(message: str) -> str:
            return message.replace(f"{folder}{sep}", "") if folder.parts else message

        study = specialists.Examination(tuple(folder / name for name in examination.files), examination.text)
        reading = await self._examine(position, examination, study, generator)
        if finding := reading.finding:
            warnings, notes = tuple(map(local, finding.warnings)), tuple(map(local, finding.notes))
            finding = replace(finding, warnings=warnings, notes=notes)
        return replace(reading, finding=finding, error=reading.error and local(reading.error))

    async def _examine(
        self, position: int, examination: Examination, study: specialists.Examination, generator: Generator
    ) -> Examined:
        modality, known = examination.modality, sorted({*specialists.modalities(), *WRITTEN, *self._read})
        exhibits, error = await asyncio.to_thread(_exhibits, modality, study) if study.files else ((), None)
        if modality not in known:
            unknown = f"unknown modality {modality!r:.40}; the modalities are {', '.join(known)}"
            return Examined(None, exhibits, unknown)
        is_written = modality in WRITTEN and modality not in self._read
        texts = [each for each in (examination.finding, is_written and examination.text) if each]
        if written := next((each for each in texts if not is_placeholder(each)), None):
            confidence = examination.confidence if written == examination.finding else None
            finding = CaseFinding(position, modality, written, confidence)
            error = error or _passed_over(examination, exhibits, written)
            names = ", ".join(file.name for file in study.files)
            shown = f"No model has read {names}, which came with the written {modality} finding"
            return Examined(finding, exhibits, error, shown if names and not error else None)

        if error := error or _no_result(examination, exhibits):
            return Examined(None, exhibits, error)
        read = await self._read_one(modality, study, generator)
        if isinstance(read, specialists.Unread):
            return Examined(None, exhibits, read.error)
        if is_placeholder(read.text):
            return Examined(None, exhibits, f"the {modality} specialist wrote nothing about {study}")
        from_picture = any(each.media_type == PICTURE for each in exhibits)
        error = _passed_over(examination, exhibits, read.text) if from_picture else None
        left_out = ", ".join(read.left_out)
        shown = left_out and f"The {modality} specialist did not read {left_out}"
        return Examined(_finding(position, modality, read), exhibits, error, shown or None)

    async def _read_one(
        self, modality: str, study: specialists.Examination, generator: Generator
    ) -> specialists.Finding | specialists.Unread:
        reader = ready_reader(modality)
        ready = reader and Untrained(modality, reader, self._placement, generator)
        if modality not in self._read:
            missing = f"no {modality} specialist is loaded to read {study} (see --specialist)"
            return await ready.read_one(study) if ready else specialists.Unread(missing)
        (read,) = await self._read[modality]([study])
        if (
            ready
            and ready.reader.measures
            and isinstance(read, specialists.Finding)
            and not read.measurements
        ):
            measured = await ready.read_one(study)
            if isinstance(measured, specialists.Finding):
                return replace(read, measurements=measured.measurements)
        return read


def _of_one_patient(
    examinations: Sequence[Examination], readings: Sequence[Examined], folder: Path
) -> list[Examined]:
    """Where the DICOM files are of several patients, none of those files gives a finding."""
    stated = [dicom_patients(folder / name for name in each.files) for each in examinations]
    if len(frozenset().union(*stated)) < 2:
        return list(readings)
    mixed = "its DICOM Patient ID differs from that of another file of this case"
    return [
        Examined(None, reading.exhibits, reading.error or f"{', '.join(each.files)}: {mixed}")
        if ids
        else reading
        for each, reading, ids in zip(examinations, readings, stated, strict=True)
    ]


def _no_result(examination: Examination, exhibits: Sequence[Exhibit]) -> str | None:
    """Where all that there is to read is such as "pending". A specialist refuses a report with no words."""
    files = [each.content.decode("utf-8-sig") for each in exhibits if each.media_type == TEXT]
    reports = [*files, *filter(None, [examination.text])]
    if len(files) < len(examination.files) or not all(map(is_placeholder, reports)):
        return None
    said = (
        [each for each in reports if any(map(str.isalpha, each))] if reports else [examination.finding or ""]
    )
    return f"the {examination.modality} examination has no result: {said[0].strip()!r:.60}" if said else None


def _passed_over(examination: Examination, exhibits: Sequence[Exhibit], finding: str) -> str | None:
    """A report beside a finding that did not come from it may say anything."""
    text = examination.text or finding
    if any(each.media_type == TEXT for each in exhibits) or (text != finding and not is_placeholder(text)):
        return f"the {examination.modality} report was not read: give it as an examination of its own"
    return None


def _finding(position: int, modality: str, read: specialists.Finding) -> CaseFinding:
    confidence = read.confidence if read.calibrated is None else read.calibrated
    return CaseFinding(
        position,
        modality,
        read.text,
        confidence,
        read.confidence,
        "ready" if read.ready else "specialist",
        read.warnings,
        read.notes,
        measurements=read.measurements,
        unseen=read.unseen,
    )


def _exhibits(modality: str, study: specialists.Examination) -> tuple[tuple[Exhibit, ...], str | None]:
    """The modality's own picture of the study, or else each file by itself; and what is wrong with them."""
    error = next((f"{file}: there is no such file" for file in study.files if not record_files(file)), None)
    is_drawn = modality in specialists.modalities()
    try:
        if not error and is_drawn and (png := specialists.picture(modality, study)):
            return (Exhibit(PICTURE, png),), None
    except MarcError as failure:
        error = str(failure)
    except OSError as failure:
        error = f"{failure.filename}: {failure.strerror}"
    exhibits = [show(file) for file in study.files]
    for file, exhibit in zip(study.files, exhibits, strict=True):
        if not exhibit:
            error = error or f"{file} cannot be shown: it is unreadable, or over {MAX_KEPT >> 20} MiB"
        elif modality == "echo" and exhibit.media_type == PICTURE:
            error = error or f"{file} is a picture, and of an echo only the report is read"
    return tuple(filter(None, exhibits)), error
