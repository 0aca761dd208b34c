"""The ready ECG reader: what the textbooks' limits say of a signal's measurements."""

import asyncio
from collections.abc import Iterator

import numpy as np

from marc_engine.errors import InputError
from marc_engine.specialists.inputs.delineation import IRREGULAR, P_LIKENESS, Measurements, measure
from marc_engine.specialists.inputs.ecg import open_ecg
from marc_engine.specialists.inputs.files import reading
from marc_engine.specialists.inputs.signals import LEADS, Signal
from marc_engine.specialists.interface import Examination, Finding

UNSEEN = "ST-T changes, infarction, hypertrophy, flutter, pacing"


async def read(examination: Examination, *_: object) -> Finding:
    return await asyncio.to_thread(_read, examination)


def _read(examination: Examination) -> Finding:
    with reading(examination):
        signal = open_ecg(examination)
        if not isinstance(signal, Signal):
            raise InputError(
                "the ready reader takes a signal, not a printout; `marc train` makes one that can"
            )
        measured = measure(signal)
    absent = [f"lead {lead}" for lead, row in zip(LEADS, signal.millivolts, strict=True) if np.isnan(row[0])]
    noisy = [f"lead {lead} is left out for its noise" for lead in measured.noisy]
    spikes = [f"spikes, as of a pacemaker, were taken out: {measured.spikes}"] * bool(measured.spikes)
    lacking = {"PR": measured.pr, "QRS": measured.qrs, "QTc": measured.qtc, "axis": measured.axis}
    return Finding(
        " ".join(f"{each}." for each in statements(measured)),
        confidence=None,
        beat_constant=True,
        warnings=signal.warnings,
        notes=(*signal.faults, *noisy, *spikes),
        left_out=tuple(absent),
        measurements=str(measured),
        unseen=", ".join([UNSEEN, *(name for name, value in lacking.items() if value is None), *absent]),
        ready=True,
    )


def statements(measured: Measurements) -> Iterator[str]:
    """The rhythm, and then whatever is outside an adult's limits."""
    rate, qrs, axis = round(measured.rate), measured.qrs, measured.axis
    pace = "bradycardia" if rate < 60 else "tachycardia" if rate > 100 else ""
    # From 140 a minute, flutter with 2:1 conduction passes for sinus tachycardia.
    is_paced = measured.spikes > 2
    if measured.p_upright and rate < 140 and not is_paced:
        yield f"Sinus {pace or 'rhythm'}"
    else:
        lacks_p = measured.p_likeness is not None and measured.p_likeness <= P_LIKENESS
        is_irregular = (measured.irregularity or 0) >= IRREGULAR
        yield "Atrial fibrillation" if lacks_p and is_irregular else "Undetermined rhythm"
        if pace:
            yield pace.capitalize()
    holds = {
        "Ventricular ectopic or aberrant beats": measured.ectopic,
        "Prolonged PR": measured.p_upright and (measured.pr or 0) > 200,
        "Wide QRS": qrs and qrs >= 120,
        "Prolonged QTc": qrs
        and qrs < 120
        and (measured.qtc or 0) >= 460,  # A wide QRS lengthens it by itself.
        "Left axis deviation": axis and -90 <= axis < -30,
        "Right axis deviation": axis and axis > 90,
        "Extreme axis deviation": axis and axis < -90,
    }
    yield from filter(holds.get, holds)
