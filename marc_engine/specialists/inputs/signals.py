"""A 12-lead ECG from WFDB or DICOM: the leads in one order, in millivolts."""

import re
import warnings
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from marc_engine.errors import InputError, needs_extra
from marc_engine.specialists.inputs.files import MAX_HEADER, check_size, header_of

if TYPE_CHECKING:
    from pydicom import Dataset
    from wfdb import SingleSegmentHeader

LEADS = ("I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6")
SECONDS, MIN_SECONDS = 10, 5
MIN_RATE, MAX_RATE = 100, 10_000
_MILLIVOLTS = {"v": 1e3, "mv": 1.0, "uv": 1e-3, "μv": 1e-3, "nv": 1e-6}
_FRAMES_AT_ONCE = 1 << 18
_UNSTATED = "unstated units"
_LEAD = re.compile(r"(?:(?:ecg|ekg|mdc|lead)[_-]?|\s)*(?:(?:d|ml)(?=i))?(i{1,3}|av[rlf]|[vc][1-6])(?![\w-])")


@dataclass(frozen=True)
class Signal:
    millivolts: NDArray[np.float32]  # [12, samples], at most `SECONDS` long
    rate: float
    recorded_seconds: float
    faults: tuple[str, ...] = ()
    """Names the leads that are missing, flat or have gaps. Their rows are NaN."""

    @property
    def warnings(self) -> tuple[str, ...]:
        cut = f"only the first {SECONDS} s of {self.recorded_seconds:,.0f} s are read"
        return (cut,) * (self.recorded_seconds > SECONDS + 1)


def read_wfdb(path: Path) -> Signal:
    with needs_extra("specialists", "reading WFDB"):
        import wfdb

    header_file = header_of(path)
    if not header_file.exists():
        path.stat()
        raise InputError(f"its header {header_file.name} is missing")
    check_size(header_file, MAX_HEADER)
    header_file = header_file.absolute()  # wfdb would fetch a name that starts like a URL
    with _conforming(header_file) as record:
        header = wfdb.read_header(record)
        if not isinstance(header, wfdb.SingleSegmentHeader):
            raise InputError("a WFDB record of several segments; name one segment")
        channels = _channels([each.name for each in header.signals])
        for file in _signal_files(header_file, header):
            if record != header_file:
                record.with_name(file.name).symlink_to(file)
        _check_rate(header.fs)
        end = header.n_frames and min(header.n_frames, round(SECONDS * header.fs))
        stored = wfdb.read_record(record, layout="uniform", kind="digital", stop=end)
        if header.n_frames and any(each.checksum for each in header.signals):
            is_plain = all(each.samples_per_frame in (1, None) and not each.skew for each in header.signals)
            is_whole = is_plain and end == header.n_frames
            _check_sums(header, [stored.signals.values.T] if is_whole else _blocks(record, header.n_frames))
    samples = stored.to_physical(32).signals.values
    # Where a header gives no gain, wfdb assumes 200 a millivolt.
    units = [each.units if each.adc_gain else _UNSTATED for each in header.signals]
    return _signal(samples, channels, units, header.fs, header.n_frames or len(samples))


@contextmanager
def _conforming(header_file: Path) -> Iterator[Path]:
    """The header, or a copy that wfdb takes: with no dot in the record's name, and no byte order mark.

    The 2020 Challenge's headers start `NAME.mat 12`. They also have the date before the time, in words.
    """
    warnings.filterwarnings("ignore", "The base (time|date) is not a valid")
    content = header_file.read_bytes()
    mended = re.sub(
        rb"\A((?:\s*#.*\n)*+\s*+)[^\s/{#]*\.[^\s/]*(?=[ \t/])", rb"\1record", content.removeprefix(BOM_UTF8)
    )
    if mended == content:
        yield header_file
        return
    with TemporaryDirectory() as folder:
        (copy := Path(folder, header_file.name)).write_bytes(mended)
        yield copy


def _signal_files(header_file: Path, header: "SingleSegmentHeader") -> list[Path]:
    """A record that was renamed still names its old signal file, which may now be somebody else's."""
    names = sorted({each.file_name for each in header.signals})
    own = [file.name for suffix in (".dat", ".mat") if (file := header_file.with_suffix(suffix)).is_file()]
    if own and not set(own) & set(names):
        raise InputError(f"its header names the signal file {names[0]}, not {own[0]}")
    for name in names:
        if Path(name).name != name or not header_file.with_name(name).is_file():
            raise InputError(f"the signal file {name} is not beside its header")
        check_size(header_file.with_name(name))
    return [header_file.with_name(name) for name in names]


def _blocks(record: Path, frames: int) -> Iterator[Sequence[NDArray[Any]]]:
    """Each channel's samples as they are stored, a stretch at a time."""
    import wfdb

    for start in range(0, frames, _FRAMES_AT_ONCE):
        stop = min(start + _FRAMES_AT_ONCE, frames)
        yield wfdb.read_record(
            record, layout="expanded", kind="digital", signal_alignment="raw", start=start, stop=stop
        ).signals.values


def _check_sums(header: "SingleSegmentHeader", blocks: Iterable[Sequence[NDArray[Any]]]) -> None:
    """A checksum is the sum of a channel's samples, missing ones too, in 16 bits. 0 is written for none."""
    sums = np.sum(
        [[np.asarray(channel).sum(dtype=np.int64) for channel in block] for block in blocks], axis=0
    )
    for signal, total in zip(header.signals, sums.tolist(), strict=True):
        if signal.checksum and (total - signal.checksum) % 2**16:
            raise InputError(
                f"{signal.file_name} fails its header's checksum for {signal.name}: "
                "it is damaged, edited, or another record's"
            )


def read_dicom(dataset: "Dataset") -> Signal:
    """Of the waveform groups, the longest is the rhythm; the others are median beats."""
    groups = dataset.WaveformSequence
    index = max(range(len(groups)), key=lambda index: groups[index].get("NumberOfWaveformSamples") or 0)
    group = groups[index]
    definitions = group.ChannelDefinitionSequence
    channels = _channels([each.ChannelSourceSequence[0].CodeMeaning for each in definitions])
    units = [
        each.ChannelSensitivityUnitsSequence[0].CodeValue if "ChannelSensitivity" in each else _UNSTATED
        for each in definitions
    ]
    _check_rate(rate := float(group.SamplingFrequency))
    return _signal(_waveform(dataset, index), channels, units, rate, group.NumberOfWaveformSamples)


def _waveform(dataset: "Dataset", index: int) -> NDArray[Any]:
    """pydicom takes every waveform for little-endian, and the mark of a missing sample for a voltage."""
    from pydicom.waveforms import multiplex_array

    if dataset.original_encoding[1] is False:
        raise InputError("a big-endian DICOM waveform; convert it to little-endian")
    samples, padding = (
        dataset.waveform_array(index),
        dataset.WaveformSequence[index].get("WaveformPaddingValue"),
    )
    if padding and any(padding):  # A padding of 0 is also every lead's baseline.
        stored = multiplex_array(dataset, index, as_raw=True)
        samples[stored == np.frombuffer(padding, stored.dtype)[0]] = np.nan
    return samples


def _check_rate(rate: float) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise InputError(f"sampled at {rate:g} Hz, outside {MIN_RATE} to {MAX_RATE:,} Hz")


def _channels(names: Sequence[str | None]) -> dict[str, int]:
    """Where each of `LEADS` is, if it is there."""
    matches = [_LEAD.match((name or "").casefold()) for name in names]
    found = [match[1].replace("c", "v") if match else "" for match in matches]
    if twice := [lead for lead in LEADS if found.count(lead.lower()) > 1]:
        raise InputError(f"two channels are lead {twice[0]}")
    return {lead: found.index(lead.lower()) for lead in LEADS if lead.lower() in found}


def _signal(
    samples: NDArray[Any], channels: dict[str, int], units: list[str], rate: float, length: int
) -> Signal:
    if length < MIN_SECONDS * rate:
        raise InputError(f"the signal lasts {length / rate:.1f} s, and {MIN_SECONDS} s is the least")
    missing = [lead for lead in LEADS if lead not in channels]
    faults = [f"missing lead{'s' * (len(missing) > 1)} {', '.join(missing)}"] * bool(missing)
    samples, spans = samples[: round(SECONDS * rate)], []
    millivolts = np.full((len(LEADS), len(samples)), np.nan, np.float32)
    for lead, channel in channels.items():
        if units[channel].casefold() not in _MILLIVOLTS:
            raise InputError(f"lead {lead} is in {units[channel]}, not in V, mV or µV")
        row = samples[:, channel] * np.float64(_MILLIVOLTS[units[channel].casefold()])
        if (span := np.ptp(row)) > 0:
            millivolts[LEADS.index(lead)] = row
            spans.append(span)
        else:
            faults.append(f"lead {lead} {'is flat' if span == 0 else 'has missing samples'}")
    if not spans:
        raise InputError(faults[0])
    if not 0.05 < (usual := sorted(spans)[len(spans) // 2]) < 50:
        raise InputError(f"the leads span {usual:.3g} mV, which no ECG does: its units or gain must be wrong")
    return Signal(millivolts, rate, length / rate, tuple(faults))
