"""An ECG's rate, intervals and axis, taken as an electrocardiograph takes them: on the median beat of all the
leads at once. A wave starts when the first lead moves, and ends when the last one is still.

What cannot be measured is None.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d, maximum_filter1d, median_filter, uniform_filter1d
from scipy.signal import find_peaks

from marc_engine.errors import InputError
from marc_engine.specialists.inputs.beats import MAX_PAUSE, RATE, Floats, check_pauses, filtered
from marc_engine.specialists.inputs.signals import LEADS, Signal

Array = NDArray[np.floating]
Samples = NDArray[np.intp]

STEP = 1000 // RATE
"""Milliseconds between two samples of the filtered signal. The median beat has one each millisecond."""
BEFORE, AFTER = 500, 900
"""The median beat's milliseconds, before and after the middle of its QRS complex."""
IRREGULAR, P_LIKENESS = 0.08, 0.4
"""The `Measurements.irregularity` and `p_likeness` that part fibrillation from sinus rhythm."""
_NOISY, _UNREADABLE = 0.018, 0.05
"""The millivolts of noise that can hide P waves, and those that pass for heartbeats."""
_ANGLES = np.radians([0, 60, 120, -150, -30, 90])
_FRONTAL = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1) * np.repeat([1, 3**0.5 / 2], 3)[:, None]
"""What each limb lead shows of a vector in the frontal plane."""


@dataclass(frozen=True)
class Measurements:
    """Intervals are in milliseconds, and axes in degrees."""

    rate: float
    irregularity: float | None
    """The median change from one RR interval to the next, as a share of the median interval."""
    ectopic: int
    """How many beats come early, and in another shape."""
    noisy: tuple[str, ...]
    """The leads that were left out for their noise."""
    spikes: int
    """How many spikes were taken out, such as a pacemaker's."""
    qrs: int | None = None
    axis: int | None = None
    qtc: int | None = None
    """By Fridericia's formula, which needs a steady rhythm."""
    pr: int | None = None
    """None unless each QRS complex has one P wave before it."""
    p_upright: bool = False
    """Whether those P waves point from the sinus node: between -30° and 120°."""
    p_likeness: float | None = None
    """How the stretches before the QRS complexes correlate: near 1 with P waves, and 0 in fibrillation.
    None where noise could have made it low."""

    def __str__(self) -> str:
        values = {"PR {} ms": self.pr, "QRS {} ms": self.qrs, "QTc {} ms": self.qtc, "axis {}°": self.axis}
        known = (name.format(value) for name, value in values.items() if value is not None)
        return ", ".join([f"{self.rate:.0f}/min", *known])


def measure(signal: Signal) -> Measurements:
    places = np.flatnonzero(np.isfinite(signal.millivolts[:, 0]))
    millivolts, spikes = _without_spikes(signal.millivolts[places], signal.rate)
    leads = filtered(millivolts, signal.rate)
    peaks, clean = _find_beats(leads)
    leads, places, noisy = leads[clean], places[clean], tuple(LEADS[each] for each in places[~clean])
    if (noise := np.median(np.abs(leads - gaussian_filter1d(leads, 8 / STEP)))) > _UNREADABLE:
        raise InputError("the signal is too noisy, or too chaotic, to be measured")
    check_pauses(peaks, leads.shape[1], MAX_PAUSE)
    peaks, usual = _usual_beats(leads, peaks)
    intervals = np.diff(peaks) * STEP
    rate, interval = 60_000 / float(intervals.mean()), int(np.median(intervals))
    changes = np.abs(np.diff(intervals))[usual[2:] & usual[1:-1] & usual[:-2]]
    irregularity = float(np.median(changes) / interval) if len(changes) > 1 else None
    ectopic = int((~usual[1:] & (intervals < 0.9 * np.quantile(intervals, 0.75))).sum())
    found = Measurements(rate, irregularity, ectopic, noisy, spikes)

    beats, median = _median_beat(leads, peaks[usual])
    if not (qrs := _qrs(median)):
        return found
    onset, offset = qrs
    median -= median[:, onset - 10 : onset].mean(1, keepdims=True)
    t_end = _t_end(median, offset, onset + interval)
    is_steady = irregularity is not None and irregularity < IRREGULAR
    qtc = round((t_end - onset) * (rate / 60) ** (1 / 3)) if t_end and is_steady else None
    start = min(max((t_end or onset + 400) + 20 - interval, onset - 420, 0), onset - 180)
    likeness = _likeness(beats[..., start // STEP : (onset - 15) // STEP])
    pr = p_axis = None
    if likeness > P_LIKENESS and (p := _p_onset(median[:, : onset - 15], start)):
        wave = _above_ends(median[:, p : min(p + 130, onset - 15)])
        if not _repeats(median, p, interval, (t_end or offset + 200) - 60):
            pr, p_axis = onset - p, _axis(wave, places)
    upright = p_axis is not None and -30 <= p_axis <= 120
    axis = _axis(median[:, onset:offset], places) if (places < len(_FRONTAL)).sum() > 1 else None
    told = likeness if likeness > P_LIKENESS or noise < _NOISY else None
    return replace(found, qrs=offset - onset, axis=axis, qtc=qtc, pr=pr, p_upright=upright, p_likeness=told)


def _without_spikes(millivolts: Floats, rate: float) -> tuple[Floats, int]:
    """A pacemaker's spike is over in 2 ms. Filtered, it would pass for a beat, or for the start of one."""
    if rate < 250:  # A QRS complex is then as sharp.
        return millivolts, 0
    level = np.array([median_filter(lead, round(rate / 110) | 1) for lead in millivolts])
    sharp = (np.abs(millivolts - level) > 0.5).sum(0) > len(millivolts) // 4
    sharp = maximum_filter1d(sharp, round(rate / 110) | 1)
    return np.where(sharp, level, millivolts), int((sharp[1:] > sharp[:-1]).sum())


def _find_beats(leads: Array) -> tuple[Samples, NDArray[np.bool_]]:
    """Where most leads move fast at once, and which leads keep time with that."""
    speed = gaussian_filter1d(np.abs(np.gradient(leads, axis=1)), 35 / STEP)
    speed /= np.quantile(speed, 0.97, axis=1, keepdims=True) + 1e-9
    activity = np.median(speed, axis=0)
    clean = np.corrcoef(activity, speed)[0, 1:] > 0.6
    peaks, _ = find_peaks(activity, prominence=0.25, distance=200 // STEP)
    # A P or a T wave is near a QRS complex, and much slower than it.
    peaks = peaks[activity[peaks] > 0.55 * maximum_filter1d(activity, 900 // STEP)[peaks]]
    if len(peaks) < 3 or not clean.any():
        raise InputError("fewer than three heartbeats were found in the signal")
    return peaks, clean


def _usual_beats(leads: Array, peaks: Samples) -> tuple[Samples, NDArray[np.bool_]]:
    """The beats, aligned with their commonest shape, and which of them have it."""
    half, slack = 80 // STEP, 40 // STEP
    peaks = peaks[(peaks >= half) & (peaks < leads.shape[1] - half)]
    shifts = np.arange(-slack, slack + 1)
    at = peaks[:, None, None] + shifts[:, None] + np.arange(-half, half + 1)
    shapes = leads.T[at.clip(0, leads.shape[1] - 1)]  # [beats, shifts, samples, leads]
    shapes = (shapes - shapes.mean(2, keepdims=True)).reshape(len(peaks), len(shifts), -1)
    shapes /= np.linalg.norm(shapes, axis=2, keepdims=True) + 1e-9
    likeness = shapes @ shapes[:, slack].T  # [beats, shifts, beats]
    best = likeness.max(1)
    # A beat's vote is the wait before it, so in bigeminy the shape that comes early loses.
    model = int((np.diff(peaks, prepend=peaks[0]) @ (best * (best > 0.8))).argmax())
    usual = best[:, model] > 0.8
    if usual.sum() < max(3, len(peaks) / 3):
        raise InputError("too few heartbeats are alike: noise, or a chaotic rhythm")
    return peaks + usual * shifts[likeness[..., model].argmax(1)], usual


def _median_beat(leads: Array, peaks: Samples) -> tuple[Array, Array]:
    """The beats, [leads, beats, samples], and their median, [leads, milliseconds]."""
    padded = np.pad(leads, ((0, 0), (BEFORE // STEP, AFTER // STEP)), "edge")
    beats = padded[:, peaks[:, None] + np.arange((BEFORE + AFTER) // STEP)]
    beats -= beats[..., (BEFORE - 200) // STEP : (BEFORE + 300) // STEP].mean(2, keepdims=True)
    times = np.arange(0, BEFORE + AFTER, STEP)
    return beats, CubicSpline(times, np.median(beats, 1), axis=1)(np.arange(times[-1]))


def _qrs(median: Array) -> tuple[int, int] | None:
    """Its onset and its end: on either side of its fastest point, the first 17 ms in which little moves."""
    speed = uniform_filter1d(np.linalg.norm(np.gradient(median, axis=1), axis=0), 13)
    noise = np.quantile(speed[BEFORE - 150 : BEFORE + 200], 0.25)
    fastest = BEFORE - 60 + int(speed[BEFORE - 60 : BEFORE + 60].argmax())
    still = maximum_filter1d(speed, 17) < noise + 0.06 * (speed[fastest] - noise)
    before, after = np.flatnonzero(still[:fastest]), np.flatnonzero(still[fastest:])
    if not (len(before) and len(after)):
        return None
    onset, offset = int(before[-1]) + 8, fastest + int(after[0]) - 8
    return (onset, offset) if 40 <= offset - onset <= 250 else None


def _t_end(median: Array, offset: int, next_onset: int) -> int | None:
    """Where the T wave's descent has slowed to a quarter. One under 0.1 mV has no end that can be told."""
    stop = min(next_onset - 60, median.shape[1])
    start, last = offset + 50, min(offset + int(0.6 * (next_onset - offset)), offset + 500, stop - 40)
    if last <= start:
        return None
    smooth = gaussian_filter1d(median[:, :stop], 10)
    peak = start + int(np.linalg.norm(smooth[:, start:last], axis=0).argmax())
    fall = -np.gradient(smooth[:, peak] @ smooth)[peak:]
    steepest = int(fall[:120].argmax())
    slow = np.flatnonzero(fall[steepest:] < fall[steepest] / 4)
    if np.abs(smooth[:, peak]).max() < 0.1 or peak in (start, last - 1) or not len(slow):
        return None
    return peak + steepest + int(slow[0])


def _likeness(stretches: Array) -> float:
    """The median correlation of a beat's stretch with the sum of the others'. Quiet leads count for more."""
    each = gaussian_filter1d(_detrended(stretches), 8 / STEP)
    each /= each.std(1).mean(1)[:, None, None] + 1e-3
    each = each.transpose(1, 0, 2).reshape(stretches.shape[1], -1)
    others = each.sum(0) - each
    norms = np.linalg.norm(each, axis=1) * np.linalg.norm(others, axis=1)
    return float(np.median((each * others).sum(1) / (norms + 1e-9)))


def _p_onset(median: Array, start: int) -> int | None:
    """Where the largest bump after `start` leaves the baseline. `median` stops short of the QRS complex."""
    smooth = gaussian_filter1d(median, 6)
    wave = _above_ends(smooth[:, start:])
    bump = wave - uniform_filter1d(wave, 141, mode="nearest")  # A U wave is too broad to stand out so.
    peak = start + 30 + int(np.linalg.norm(bump[:, 30:-15], axis=0).argmax())
    first = max(peak - 120, start)
    wave = _above_ends(smooth[:, first:])[:, : peak - first + 1]
    size = np.linalg.norm(wave, axis=0)
    # The corner of its rise is the point furthest below the line to where it is half grown.
    half = int((size > size.max() / 2).argmax())
    corner = int(_above_ends(size[: half + 1]).argmin())
    return first + corner if np.abs(wave).max() > 0.03 else None


def _repeats(median: Array, p: int, interval: int, earliest: int) -> bool:
    """Whether the P wave comes again after the T wave's peak, in step, as in 2:1 block or in flutter."""
    wave = _detrended(median[:, p : p + 100])
    for at in (p + interval * (count - 1) // count for count in (2, 3, 4)):
        at -= interval * (at + 140 > median.shape[1])
        if at >= earliest or 40 <= at < p:
            near = _detrended(sliding_window_view(median[:, at - 40 : at + 140], 100, axis=1)[:, ::STEP])
            if (((near - wave[:, None]) ** 2).sum((0, 2)) < 0.25 * (wave**2).sum()).any():
                return True
    return False


def _detrended(waves: Array) -> Array:
    ramp = np.linspace(-1, 1, waves.shape[-1])
    return waves - waves.mean(-1, keepdims=True) - (waves @ ramp / (ramp @ ramp))[..., None] * ramp


def _above_ends(wave: Array) -> Array:
    return wave - np.linspace(wave[..., 0], wave[..., -1], wave.shape[-1], axis=-1)


def _axis(wave: Array, places: Samples) -> int | None:
    """The direction that best fits the wave's net area in the limb leads, unless its areas cancel."""
    limb = places < len(_FRONTAL)
    vectors = np.linalg.pinv(_FRONTAL[places[limb]]) @ wave[limb]
    x, y = vectors.sum(1)
    is_indeterminate = np.hypot(x, y) <= 0.1 * np.linalg.norm(vectors, axis=0).sum()
    return None if is_indeterminate else round(np.degrees(np.arctan2(y, x)))
