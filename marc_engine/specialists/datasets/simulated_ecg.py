"""Simulated 12-lead ECGs, for pre-training on a small set. They are never scored.

A beat is a sum of bell curves. Each has a size and direction in the frontal plane, which gives the limb
leads, and a size in each chest lead. A condition changes them as the textbooks describe it, and is reported
in the words of PTB-XL's statements.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

RATE, SAMPLES = 100, 1000
_ANGLES = np.radians([0, 60, 120, -150, -30, 90])
_GAINS = np.array([1, 1, 1, 0.866, 0.866, 0.866])
Leads = NDArray[np.float64]


def _leads(size: float, degrees: float, chest: ArrayLike) -> Leads:
    return np.concatenate([size * _GAINS * np.cos(np.radians(degrees) - _ANGLES), np.asarray(chest, float)])


@dataclass
class _Heart:
    """Millivolts in each lead: the QRS complex's first, main, last and delayed forces, then ST and T."""

    first: Leads
    main: Leads
    last: Leads
    st: Leads
    t: Leads
    delayed: Leads = field(default_factory=lambda: np.zeros(12))
    delay: float = 0.045
    widening: float = 1.0
    pr: float = 0.16


def _healthy(rng: Generator) -> _Heart:
    def size(usual: float, spread: float) -> float:
        return usual * rng.lognormal(0, spread)

    transition, voltage, axis = rng.normal(0, 0.6), size(1, 0.25), np.clip(rng.normal(42, 27), -20, 100)

    def chest(*usual: float, spread: float = 0.2) -> Leads:
        shifted = np.interp(
            np.arange(6) + transition * np.array([0.3, 1, 1, 1, 0.6, 0.3]), np.arange(6), usual
        )
        return shifted * voltage * rng.lognormal(0, spread) * rng.lognormal(0, 0.15, 6)

    first = chest(0.17, 0.38, 0.25, 0.04, -0.06, -0.07, spread=0.35)
    t = chest(0.02, 0.45, 0.45, 0.38, 0.32, 0.25, spread=0.25)
    t[:2] += rng.normal(0, 0.13) * np.array([1, 0.8])
    return _Heart(
        _leads(size(0.07, 0.5), axis + rng.normal(180, 45), first),
        _leads(size(1.05, 0.27), axis, chest(-0.3, 0.1, 0.6, 1.3, 1.35, 1.1)),
        _leads(
            size(0.18, 0.6), rng.normal(-135, 55), chest(-0.7, -1.15, -0.85, -0.5, -0.25, -0.1, spread=0.35)
        ),
        _leads(abs(rng.normal(0, 0.02)), 50, chest(0.03, 0.08, 0.06, 0.025, 0.01, 0.005, spread=0.5)),
        _leads(size(0.3, 0.25), 25 + 0.35 * axis + rng.normal(0, 14), t),
        widening=rng.uniform(0.85, 1.2),
        pr=rng.uniform(0.12, 0.195),
    )


def _flat_t(heart: _Heart, rng: Generator) -> None:
    left = np.linspace(rng.uniform(-0.2, 0.9), rng.uniform(-0.25, 0.3), 4)
    heart.t = _leads(rng.uniform(0.02, 0.13), rng.normal(50, 70), heart.t[6:] * [1, *left, left[-1]])
    heart.st = heart.st - _leads(0.02, 40, [0, 0, 0.02, 0.03, 0.03, 0.02]) * rng.random()


def _depressed_st(heart: _Heart, rng: Generator) -> None:
    heart.st = heart.st - _leads(0.7, rng.normal(45, 25), [-0.3, 0.2, 0.8, 1.1, 1, 0.8]) * rng.uniform(
        0.05, 0.11
    )
    heart.t = heart.t * rng.uniform(0.45, 0.9)


def _ischemia(heart: _Heart, rng: Generator) -> None:
    _depressed_st(heart, rng)
    lateral = np.array([rng.uniform(0.2, 1), rng.uniform(0, 1.5), rng.uniform(-1, 1), -0.8, -1, -0.9])
    heart.t = _leads(rng.uniform(0.08, 0.25), rng.normal(180, 35), lateral * rng.uniform(0.1, 0.4))


def _hypertrophy(heart: _Heart, rng: Generator) -> None:
    sokolow = heart.main[10:].max() - heart.last[6] - 0.4 * heart.main[6]
    gain = max(rng.uniform(3.3, 5) / sokolow, 1.1)
    heart.main = _leads(rng.uniform(1.1, 1.9), rng.normal(15, 22), heart.main[6:] * gain)
    heart.last[6:9] *= gain
    heart.widening *= 1.08


def _inferior_infarct(heart: _Heart, rng: Generator) -> None:
    heart.first = _leads(rng.uniform(0.18, 0.6), rng.normal(-75, 15), heart.first[6:])
    heart.main = _leads(rng.uniform(0.6, 1.1), rng.normal(0, 22), heart.main[6:] * rng.uniform(0.6, 1))
    heart.last[:6] = _leads(rng.uniform(0.03, 0.2), rng.normal(140, 50), [])
    heart.t = _leads(rng.uniform(0.08, 0.3), rng.normal(-10, 35), heart.t[6:] * rng.uniform(0.5, 1))


def _anteroseptal_infarct(heart: _Heart, rng: Generator) -> None:
    lost = np.array([1, 1, rng.uniform(0.5, 1), rng.uniform(0, 0.9), rng.uniform(0, 0.4), 0])
    heart.first[6:] += lost * (rng.uniform(-0.25, 0.04) - heart.first[6:])
    heart.main[6:] += lost * (-rng.uniform(0.4, 1.3) - heart.main[6:])
    heart.st[6:] += lost * rng.uniform(0, 0.1)
    heart.t[6:] *= 1 - lost * rng.uniform(0, 1.5)
    heart.main[:6] *= rng.uniform(0.6, 1)


def _fascicular_block(heart: _Heart, rng: Generator) -> None:
    heart.first = _leads(rng.uniform(0.1, 0.25), rng.normal(100, 20), heart.first[6:] * 0.7)
    heart.main = _leads(rng.uniform(0.6, 1.2), rng.normal(-32, 14), heart.main[6:] * rng.uniform(0.5, 0.9))
    deeper = heart.last[6:] - np.array([-0.1, 0, 0.2, 0.4, 0.45, 0.35]) * rng.uniform(0.4, 1.5)
    heart.last = _leads(rng.uniform(0.45, 1), rng.normal(-88, 14), deeper)
    heart.widening *= 1.08


def _right_block(heart: _Heart, rng: Generator, complete: bool = False) -> None:
    size = rng.uniform(0.45, 1) if complete else rng.uniform(0.15, 0.4)
    chest = np.array([1, rng.uniform(0, 1), -0.2, -0.4, -0.4, -0.3]) * size
    heart.delayed = _leads(0.4 * size, rng.normal(185, 35), chest)
    heart.delay = rng.uniform(0.058, 0.075) if complete else rng.uniform(0.038, 0.048)
    heart.last[6:8] *= rng.uniform(0.1, 0.6)
    heart.t[6:8] = -rng.uniform(0.05, 0.25), heart.t[7] * rng.uniform(-0.3, 0.8)


def _left_block(heart: _Heart, rng: Generator) -> None:
    chest = np.array([-1.3, -2, -1.7, rng.uniform(-1.2, 0.4), rng.uniform(-0.2, 1), 0.9]) * rng.lognormal(
        0, 0.3
    )
    heart.main = _leads(rng.uniform(0.6, 1.2), rng.normal(-5, 30), chest)
    heart.first, heart.last = heart.first.clip(0) * 0.3, 0.5 * heart.main
    heart.widening = rng.uniform(1.8, 2.3)
    heart.st, heart.t = -0.1 * heart.main, -rng.uniform(0.2, 0.4) * heart.main


def _av_block(heart: _Heart, rng: Generator) -> None:
    heart.pr = rng.uniform(0.215, 0.29)


_CONDITIONS: dict[str, tuple[float, Callable[[_Heart, Generator], None]]] = {
    "left anterior fascicular block": (1.0, _fascicular_block),
    "inferior myocardial infarction": (1.2, _inferior_infarct),
    "anteroseptal myocardial infarction": (1.1, _anteroseptal_infarct),
    "left ventricular hypertrophy": (1.1, _hypertrophy),
    "incomplete right bundle branch block": (0.7, _right_block),
    "complete right bundle branch block": (0.4, lambda heart, rng: _right_block(heart, rng, complete=True)),
    "complete left bundle branch block": (0.4, _left_block),
    "non-diagnostic T abnormalities": (1.3, _flat_t),
    "non-specific ST changes": (0.5, _depressed_st),
    "non-specific ischemic": (0.8, _ischemia),
    "first degree AV block": (0.4, _av_block),
}
"""How often each is drawn, and what it does. They are applied in this order."""
_RHYTHMS = {
    "sinus rhythm": (0.68, (54, 98)),
    "sinus arrhythmia": (0.09, (55, 90)),
    "sinus bradycardia": (0.06, (40, 52)),
    "sinus tachycardia": (0.06, (101, 140)),
    "atrial fibrillation": (0.11, (60, 140)),
}
_ECTOPIC = "ventricular premature complex"
STATEMENTS = (*_RHYTHMS, *_CONDITIONS, _ECTOPIC, "normal ECG")


def simulate(rng: Generator) -> tuple[NDArray[np.float32], str]:
    """Ten seconds at `RATE` in millivolts, [12, SAMPLES], and their report."""
    rhythm = list(_RHYTHMS)[rng.choice(len(_RHYTHMS), p=[share for share, _ in _RHYTHMS.values()])]
    fibrillating = rhythm == "atrial fibrillation"
    heart, conditions = _healthy(rng), _conditions(rng, fibrillating)
    for name in conditions:
        _CONDITIONS[name][1](heart, rng)
    interval = 60 / rng.uniform(*_RHYTHMS[rhythm][1])
    times = _beat_times(rng, rhythm, interval)
    signal = np.zeros((12, SAMPLES))
    if not conditions:
        conditions.append("normal ECG")
    if rng.random() < 0.06:
        early = rng.integers(2, (times < 9).sum())
        ectopic = _healthy(rng)
        _left_block(ectopic, rng)
        ectopic.main[:6] = _leads(rng.uniform(1, 2), float(rng.choice([-100, 70])), [])
        signal += _waves(rng, ectopic, times[early, None] - 0.35 * interval, interval, p_wave=False)
        times = np.delete(times, early)
        conditions.append(_ECTOPIC)
    signal += _waves(rng, heart, times, interval, p_wave=not fibrillating) + _noise(rng, fibrillating)
    return signal.astype(np.float32), ". ".join([rhythm, *sorted(conditions, key=str.lower)]) + "."


def _conditions(rng: Generator, fibrillating: bool) -> list[str]:
    names, weights = list(_CONDITIONS), np.array([weight for weight, _ in _CONDITIONS.values()])
    count = max(rng.choice(4, p=[0.36, 0.42, 0.17, 0.05]), int(fibrillating))
    drawn = [names[index] for index in sorted(rng.choice(len(names), count, False, weights / weights.sum()))]
    if "complete left bundle branch block" in drawn:  # It hides the rest.
        return ["complete left bundle branch block"]
    if "left ventricular hypertrophy" in drawn and rng.random() < 0.4:
        drawn.append("non-specific ischemic")
    if fibrillating and "first degree AV block" in drawn:
        drawn[drawn.index("first degree AV block")] = "non-diagnostic T abnormalities"
    # One change of repolarisation and one right bundle branch block are enough.
    kinds = {re.sub(r"^non-.*|^in(?=complete)", "", name): name for name in drawn}
    return list(kinds.values())


def _beat_times(rng: Generator, rhythm: str, interval: float) -> NDArray[np.float64]:
    count = int(12 / interval) + 4
    depth = rng.uniform(0.09, 0.2) if rhythm == "sinus arrhythmia" else rng.uniform(0, 0.055)
    breathing = depth * np.sin(np.arange(count) * interval * rng.uniform(0.8, 1.9) + rng.uniform(0, 7))
    chance = rng.normal(0, rng.uniform(0.15, 0.28) if rhythm == "atrial fibrillation" else 0.01, count)
    return np.maximum(interval * np.exp(breathing + chance), 0.3).cumsum() - interval * rng.uniform(1, 2)


def _waves(rng: Generator, heart: _Heart, times: NDArray[np.float64], interval: float, p_wave: bool) -> Leads:
    wide = heart.widening
    t_peak = rng.normal(0.275, 0.018) * interval**0.45 + 0.03 * (wide - 1)
    p = _leads(rng.uniform(0.06, 0.16), rng.normal(52, 18), rng.uniform(0.02, 0.07) + rng.normal(0, 0.008, 6))
    p[6] = rng.normal(0, 0.03)
    waves = [
        (p * p_wave, 0.005 - heart.pr, rng.uniform(0.018, 0.026)),
        (heart.first, -0.024 * wide, rng.uniform(0.007, 0.01) * wide),
        (heart.main, 0, rng.uniform(0.009, 0.012) * wide),
        (heart.last, rng.uniform(0.018, 0.027) * wide, rng.uniform(0.009, 0.013) * wide),
        (heart.delayed, heart.delay, heart.delay * 0.26),
        (heart.st, 0.065 * wide, 0.025),
        (heart.st, 0.065 * wide + 0.06, 0.04),
        (0.35 * heart.t, t_peak - 0.05, rng.uniform(0.04, 0.06)),
        (0.8 * heart.t, t_peak, rng.uniform(0.028, 0.042)),
        (np.abs(heart.t) * rng.uniform(0, 0.12), t_peak + 0.17, 0.04),
    ]
    sizes, centres, widths = map(np.array, zip(*waves, strict=True))
    sizes[1:5] += rng.normal(0, 0.025, (4, 12))
    # A bell's spectrum is a bell, and a train of beats multiplies it.
    turns = -2j * np.pi * np.fft.rfftfreq(1280, 1 / RATE)
    bells = np.exp(turns * centres[:, None] + (turns * widths[:, None]) ** 2 / 2) * widths[:, None]
    train = np.exp(turns * times[times < 10.4, None]).sum(axis=0) * (RATE * np.sqrt(2 * np.pi))
    return sizes.T @ np.fft.irfft(bells * train)[:, :SAMPLES]


def _noise(rng: Generator, fibrillating: bool) -> Leads:
    seconds = np.arange(SAMPLES) / RATE
    wander = np.sin(rng.uniform(0.5, 4, (3, 1)) * seconds + rng.uniform(0, 7, (3, 1)))
    noise = rng.normal(0, rng.uniform(0, 0.08), (12, 3)) @ wander
    noise += rng.standard_normal((12, SAMPLES), np.float32) * rng.lognormal(-4.5, 0.6)
    if fibrillating:
        phase = rng.normal(rng.uniform(0.3, 0.5), 0.25, SAMPLES).cumsum()
        noise += np.outer(_leads(0.7, 80, [1, 0.7, 0.5, 0.3, 0.2, 0.2]), np.sin(phase)) * rng.uniform(
            0.01, 0.07
        )
    return noise
