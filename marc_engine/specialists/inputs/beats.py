"""The picture that the ECG model sees of a signal.

Ten seconds of twelve leads do not fit 224 pixels: a QRS complex would be two pixels wide. So, like an
electrocardiograph's summary page, it shows each lead's median beat, then lead II, then the RR intervals.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.ndimage import maximum_filter1d

from marc_engine.errors import InputError
from marc_engine.specialists.inputs.images import SIDE, Pixels

Floats = NDArray[np.float32]

RATE = 200
BEFORE, WIDTH = 29, 74
"""A beat's columns, 10 ms each: before the middle of its QRS complex, and in all."""
BEAT_HEIGHT, STRIP_HEIGHT, INTERVAL_HEIGHT = 42, 32, 24
MAX_PAUSE = 3
"""Seconds with no beat, between two or at either end."""
_SECONDS = 10


@dataclass(frozen=True)
class Beats:
    median: Floats  # [12, WIDTH], millivolts over the PR segment
    strip: Floats  # [2, SIDE], lead II's least and greatest millivolts in each column
    intervals: Floats  # [SIDE], the RR interval at each column, in seconds; 0 where there is none


def summarize(millivolts: Floats, rate: float, max_pause: float = math.inf) -> Beats:
    """A median beat looks normal however long the heart stood still, hence `max_pause`, in seconds."""
    signal = filtered(millivolts, rate)
    peaks, heights = _qrs_centres(signal)
    whole = peaks[(peaks >= 2 * BEFORE) & (peaks + 2 * (WIDTH - BEFORE) < signal.shape[1])]
    if len(whole) < 2:
        raise InputError("fewer than two whole heartbeats were found in the signal")
    strong = peaks[heights > 0.25 * np.sort(heights)[-2]]  # Where beats are few, P waves pass for some.
    check_pauses(strong, signal.shape[1], max_pause)
    beats = signal[:, whole + 2 * np.arange(-BEFORE, WIDTH - BEFORE)[:, None]]  # [12, WIDTH, beats]
    beats -= beats.mean(axis=1, keepdims=True)
    beats.sort()
    median = (beats[..., len(whole) // 2] + beats[..., (len(whole) - 1) // 2]) / 2

    edges = np.arange(SIDE) * (_SECONDS * RATE) // SIDE
    lead = np.pad(signal[1], (0, max(_SECONDS * RATE - signal.shape[1], 0)))
    strip = np.stack([np.minimum.reduceat(lead, edges), np.maximum.reduceat(lead, edges)])
    intervals = np.concatenate([[0], np.diff(peaks) / RATE, [0]])[peaks.searchsorted(edges)]
    return Beats(median - _baseline(median), strip, intervals.astype(np.float32))


def check_pauses(peaks: NDArray[np.intp], samples: int, max_pause: float) -> None:
    if (pause := np.diff([0, *peaks, samples]).max() / RATE) > max_pause:
        raise InputError(f"no heartbeat was found for {pause:.1f} s: a pause, an arrest or loose leads")


def filtered(millivolts: Floats, rate: float) -> Floats:
    """0.5 to 40 Hz, at `RATE`. Without the line between its ends, a signal does not ring there."""
    length = millivolts.shape[1]
    ends = round(rate / 25)
    first, last = millivolts[:, :ends].mean(axis=1)[:, None], millivolts[:, -ends:].mean(axis=1)[:, None]
    level = millivolts - first - (last - first) * np.linspace(0, 1, length, dtype=np.float32)
    samples = round(length * RATE / rate)
    spectrum = fft.rfft(level, norm="forward")[:, : samples // 4 + 1]
    return fft.irfft(spectrum * _gains(spectrum.shape[1], rate / length), samples, norm="forward")


@lru_cache(16)
def _gains(count: int, step: float) -> Floats:
    hertz = np.arange(count) * step
    return (np.clip((hertz - 0.2) / 0.5, 0, 1) * np.clip((45 - hertz) / 15, 0, 1)).astype(np.float32)


def _qrs_centres(signal: Floats) -> tuple[NDArray[np.intp], NDArray[np.floating]]:
    """Where the leads move fastest together, at least a quarter of a second apart, and how fast."""
    speed = np.abs(signal[:, 2:] - signal[:, :-2]).sum(axis=0)
    activity = np.convolve(speed, np.hanning(RATE // 6), "same")
    peaks = np.flatnonzero(activity == maximum_filter1d(activity, RATE // 2 + 1))
    heights = activity[peaks]
    usual = np.sort(heights)[-min(4, len(heights))]  # not the tallest, which may be ectopic or an artefact
    if usual < max(2, 1.35 * np.median(activity)):  # Ripples, or noise. A faint ECG has 20, and 5 times.
        return peaks[:0], heights[:0]
    tall = heights > 0.5 * usual
    return peaks[tall] + 1, heights[tall]


def _baseline(median: Floats) -> Floats:
    """Each lead's level where all are flattest, shortly before the QRS complex."""
    before = median[:, BEFORE - 12 : BEFORE - 3]
    weights = (np.abs(np.diff(before)).sum(axis=0) + 0.02) ** -3
    return ((before[:, 1:] + before[:, :-1]) @ weights / (2 * weights.sum()))[:, None]


def draw(beats: Beats) -> Pixels:
    """[1, SIDE, SIDE]. A curve is filled down to its baseline, so the ink grows evenly with the voltage."""
    cells = np.zeros((4, SIDE), np.float32)
    cells[:, : 3 * WIDTH] = _compressed(beats.median).reshape(4, 3 * WIDTH)
    change = np.log2(np.where(beats.intervals > 0, beats.intervals, 0.8) / 0.8).clip(-1, 1)
    bands = [
        _filled(np.minimum(cells, 0), np.maximum(cells, 0), BEAT_HEIGHT),
        _filled(_compressed(beats.strip[:1]), _compressed(beats.strip[1:]), STRIP_HEIGHT),
        _filled(np.minimum(change, 0)[None], np.maximum(change, 0)[None], INTERVAL_HEIGHT),
    ]
    return (np.concatenate(bands) * 255 + 0.5).astype(np.uint8)[None]


def _compressed(millivolts: Floats) -> Floats:
    """4 mV reaches 1, and an ST shift of 0.05 mV still moves a whole pixel."""
    return (np.arcsinh(millivolts * 4) / math.asinh(16)).astype(np.float32)


def _filled(low: Floats, high: Floats, height: int) -> Floats:
    """Rows of curves from -1 to 1, [rows, SIDE], as how much of each pixel lies between the two."""
    top = np.arange(height / 2, -height / 2, -1, dtype=np.float32)[:, None]
    low, high = (edge[:, None] * (height / 2) for edge in (low, high))
    return np.maximum(np.minimum(high, top) - np.maximum(low, top - 1), 0).reshape(-1, SIDE)
