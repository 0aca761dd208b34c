"""The ready ECG reader, on signals whose waves begin and end at known times."""

import re

import numpy as np
import pytest
from PIL import Image

from marc_engine.cases import Examination as Given
from marc_engine.specialists import Examination, Unread, load
from marc_engine.specialists.inputs.signals import LEADS
from tests.cases.standins import Model, Reader, case, codes, orchestrator
from tests.specialists.making import save_waveform, save_wfdb


def wave(starts, seconds, size, axis, chest, rate):
    """[samples, 12] in microvolts: a raised cosine from each of `starts`. Einthoven's laws give the leads."""
    phase = (np.arange(10 * rate)[:, None] / rate - np.asarray(starts, float)) / seconds
    one, two = np.cos(np.radians([axis, axis - 60]))
    leads = [one, two, two - one, -(one + two) / 2, one - two / 2, two - one / 2, *np.linspace(*chest, 6)]
    return np.outer(np.square(np.sin(np.pi * phase.clip(0, 1))).sum(1), leads) * size


def ecg(per_minute=75, pr=0.16, qrs=0.09, qt=0.38, axis=45, beats=None, p=None, p_axis=50, rate=500):
    beats = np.arange(-0.9, 10.5, 60 / per_minute) if beats is None else np.asarray(beats)
    return (
        wave(beats - pr if p is None else p, 0.11, 140, p_axis, (0.4, 0.5), rate)
        + wave(beats, qrs, 1200, axis, (-1, 1.2), rate)
        + wave(beats + qt - 0.18, 0.18, 300, 40, (0.3, 1), rate)
        + np.random.default_rng(0).normal(0, 8, (10 * rate, 12))
    )


@pytest.fixture
def read(tmp_path):
    def read(microvolts, *given):
        file = save_wfdb(tmp_path / "record", microvolts.round().astype(np.int16), *(given or [500]))
        return next(load("ecg").read([Examination.of(file)]))

    return read


def numbers(finding):
    return {name: int(value) for name, value in re.findall(r"(\w*?) ?(-?\d+)", finding.measurements)}


@pytest.mark.parametrize("seed", range(12))
def test_measurements_are_those_that_the_signal_was_made_with(read, seed):
    rng = np.random.default_rng(seed)
    per_minute, pr, qrs, qt, axis = rng.uniform([45, 0.13, 0.08, 0.38, -170], [85, 0.24, 0.15, 0.44, 170])
    rate, order = int(rng.choice([100, 257, 500, 1000])), rng.permutation(12)
    signal = ecg(per_minute, pr, qrs, qt, axis, rate=rate)[:, order]
    found = numbers(read(signal, rate, [LEADS[each].upper() for each in order], "uV"))
    assert found[""] == pytest.approx(per_minute, abs=1) and found["axis"] == pytest.approx(axis, abs=3)
    assert found["PR"] == pytest.approx(1000 * pr, abs=25)
    assert found["QRS"] == pytest.approx(1000 * qrs, abs=20)
    assert found["QTc"] == pytest.approx(1000 * qt * (per_minute / 60) ** (1 / 3), abs=15)


UNEVEN = np.random.default_rng(1).uniform(0.5, 1, 15).cumsum() - 0.5
PAIRS = np.arange(0.4, 10, 1.6)
RHYTHMS = {
    "plain": ({}, "Sinus rhythm."),
    "slow": ({"per_minute": 45}, "Sinus bradycardia."),
    "fast": ({"per_minute": 110, "qt": 0.32, "pr": 0.14}, "Sinus tachycardia."),
    "uneven, with P waves": ({"beats": UNEVEN, "qt": 0.33}, "Sinus rhythm."),
    "uneven, with none": ({"beats": UNEVEN, "p": []}, "Atrial fibrillation."),
    "junctional": ({"p": [], "per_minute": 50}, "Undetermined rhythm. Bradycardia."),
    "low atrial": ({"p_axis": -80}, "Undetermined rhythm."),
    "2:1 block": ({"per_minute": 40, "p": np.arange(-1.06, 11, 0.75)}, "Undetermined rhythm. Bradycardia."),
    "complete block": ({"per_minute": 38, "p": np.arange(0, 11, 0.71)}, "Undetermined rhythm. Bradycardia."),
    "4:1 flutter": ({"p": np.arange(-1.06, 11, 0.2)}, "Undetermined rhythm."),
    "wide and fast": ({"per_minute": 170, "qrs": 0.15, "qt": 0.33, "p": []},
                      "Undetermined rhythm. Tachycardia. Wide QRS."),
    "long PR": ({"pr": 0.26}, "Sinus rhythm. Prolonged PR."),
    "long QT": ({"qt": 0.48}, "Sinus rhythm. Prolonged QTc."),
    "wide, left": ({"qrs": 0.15, "qt": 0.48, "axis": -50}, "Sinus rhythm. Wide QRS. Left axis deviation."),
    "right": ({"axis": 120}, "Sinus rhythm. Right axis deviation."),
    "extreme": ({"axis": -130}, "Sinus rhythm. Extreme axis deviation."),
}  # fmt: skip


@pytest.mark.parametrize(("made", "text"), RHYTHMS.values(), ids=RHYTHMS)
def test_it_names_only_what_the_signal_shows(read, made, text):
    finding = read(ecg(**made))
    assert finding.text == text and "infarction" in finding.unseen and finding.confidence is None


def test_in_bigeminy_every_beat_counts_and_the_sinus_beats_are_measured(read):
    finding = read(ecg(beats=PAIRS) + wave(PAIRS + 0.55, 0.16, 1800, -100, (1, -1), 500))
    assert finding.text == "Sinus rhythm. Ventricular ectopic or aberrant beats."
    assert numbers(finding)[""] == pytest.approx(77, abs=3) and numbers(finding)["QRS"] < 110


def test_spikes_are_neither_beats_nor_sinus_rhythm(read):
    signal = ecg()
    signal[260::400] += 6000
    finding = read(signal)
    assert finding.text == "Undetermined rhythm." and numbers(finding)[""] == 75
    assert finding.notes == ("spikes, as of a pacemaker, were taken out: 12",)


def test_leads_that_are_missing_flat_or_noisy_are_named_and_the_rest_are_measured(read):
    signal = ecg()[:, 5:]
    signal[:, 1], signal[:, 2] = 0, np.random.default_rng(0).normal(0, 2000, 5000)
    finding = read(signal, 500, LEADS[5:])
    assert finding.text == "Sinus rhythm." and "axis" not in numbers(finding)
    assert finding.unseen.endswith("axis, lead I, lead II, lead III, lead aVR, lead aVL, lead V1")
    assert finding.notes[1:] == ("lead V1 is flat", "lead V2 is left out for its noise")


def test_noise_a_pause_and_a_printout_get_no_finding(read, tmp_path):
    rng = np.random.default_rng(0)
    assert isinstance(read(rng.normal(0, 300, (5000, 12))), Unread)
    assert isinstance(read(rng.normal(0, 20, (5000, 12)).cumsum(0)), Unread)
    assert "no heartbeat was found for 4.0 s" in read(ecg(beats=[0.5, 1.3, 2.1, 6.1, 6.9, 7.7, 8.5])).error
    Image.linear_gradient("L").save(tmp_path / "page.png")
    assert "not a printout" in next(load("ecg").read([Examination.of(tmp_path / "page.png")])).error


@pytest.mark.parametrize("trained", [False, True])
def test_in_a_case_the_measurements_stand_beside_the_finding_and_a_flat_lead_escalates(tmp_path, trained):
    class Trained(Reader):
        def read(self, examinations):
            return super().read([Examination(text="normal ecg.") for _ in examinations])

    signal = ecg().astype(np.int16)
    signal[:, 11] *= trained
    given = Given("ecg", files=[str(save_waveform(tmp_path / "ecg.dcm", signal, 500))])
    with orchestrator(
        tmp_path / "store", model := Model(), 1, specialists=[Trained("ecg")] * trained
    ) as each:
        outcome = each.assess(case(examinations=[given]))
    assert f"{'normal ecg' if trained else 'Sinus rhythm'}. Measured: 75/min" in outcome.findings[0].full_text
    assert ("Measured: 75/min, PR " in model.prompts[0]) != trained
    assert ("Not assessed: ST-T" in model.prompts[0]) != trained
    assert codes(outcome) == ([] if trained else ["unread"])
