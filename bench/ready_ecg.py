"""The ready ECG reader against PTB-XL's statements, and its heart rate against WFDB's XQRS detector.

python -m bench.ready_ecg PTBXL_FOLDER [--peers]

--peers adds NeuroKit2 and openecg, which read lead II, under the same limits. Install them first.
"""

import argparse
import ast
import csv
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.signal import resample_poly
from wfdb.processing import xqrs_detect

from marc_engine.errors import InputError
from marc_engine.metrics.proportions import wilson
from marc_engine.specialists.inputs.delineation import Measurements, measure
from marc_engine.specialists.inputs.signals import Signal, read_wfdb
from marc_engine.specialists.ready.ecg import statements

Reading = tuple[float, set[str]]
"""The heart rate, and what is named."""

SINUS = {"SR", "SARRH", "SBRAD", "STACH"}
RHYTHMS = SINUS | {"AFIB", "AFLT", "PACE", "SVTAC", "PSVT", "SVARR", "BIGU", "TRIGU"}
LABELS = {
    "Sinus": SINUS,
    "Sinus bradycardia": {"SBRAD"},
    "Sinus tachycardia": {"STACH"},
    "Atrial fibrillation": {"AFIB"},
    "Undetermined rhythm": {"AFLT", "PACE", "SVTAC", "PSVT"},
    "Ventricular ectopic or aberrant beats": {"PVC"},
    "Prolonged PR": {"1AVB", "LPR"},
    "Wide QRS": {"CLBBB", "CRBBB", "IVCD", "WPW", "PACE"},
    "Prolonged QTc": {"LNGQT"},
    "Left axis deviation": {"ALAD", "LAFB"},
    "Right axis deviation": {"RAD", "LPFB"},
    "Extreme axis deviation": {"ARAD"},
}
"""The SCP codes and `heart_axis` values that bear each out. LAD is mostly "Linkstyp", which is normal."""


def ours(signal: Signal) -> Reading:
    measured = measure(signal)
    return measured.rate, set(statements(measured))


def neurokit(signal: Signal) -> Reading:
    """It names no rhythm."""
    import neurokit2 as nk

    lead = nk.ecg_clean(_lead_two(signal), 500)
    peaks = nk.ecg_peaks(lead, 500)[1]["ECG_R_Peaks"]
    waves = {name: 2 * np.array(at, float) for name, at in nk.ecg_delineate(lead, peaks, 500)[1].items()}
    spans = [("P_Onsets", "R_Onsets"), ("R_Onsets", "R_Offsets"), ("R_Onsets", "T_Offsets")]
    return _by_limits(
        _rate(peaks, 500), *(np.nanmedian(waves[f"ECG_{b}"] - waves[f"ECG_{a}"]) for a, b in spans)
    )


def openecg(signal: Signal) -> Reading:
    from openecg import report

    read = report(_lead_two(signal), 500, model="torch")
    intervals = (read.intervals_ms.get(name) or np.nan for name in ("pr", "qrs_duration", "qt"))
    rate, named = _by_limits(60_000 / (read.heart_rate["rr_mean_ms"] or np.nan), *intervals)
    rhythms = {
        "afib": "Atrial fibrillation",
        "paced": "Undetermined rhythm",
        "ventricular": "Undetermined rhythm",
    }
    ectopic = ["Ventricular ectopic or aberrant beats"] * read.beats["vpc_count"]
    return rate, {*named, rhythms.get(read.rhythm["label"], "Sinus"), *ectopic}


def _lead_two(signal: Signal) -> Any:
    return resample_poly(signal.millivolts[1], 500, round(signal.rate))


def _by_limits(rate: float, pr: Any, qrs: Any, qt: Any) -> Reading:
    measured = Measurements(
        np.nan_to_num(rate), None, 0, (), 0, qrs, None, qt * (rate / 60) ** (1 / 3), pr, True
    )
    return rate, set(statements(measured)) & {"Prolonged PR", "Wide QRS", "Prolonged QTc"}


def _rate(peaks: Any, samples_a_second: float) -> float:
    return 60 * samples_a_second / np.diff(peaks).mean() if len(peaks) > 1 else np.nan


def counted(signal: Signal) -> float:
    """The median of XQRS's rates in leads II, V2 and V5."""
    leads = signal.millivolts[[1, 7, 10]].astype(float)
    return float(
        np.nanmedian([_rate(xqrs_detect(x, signal.rate, verbose=False), signal.rate) for x in leads])
    )


def share(holds: Any) -> str:
    low, high = wilson(int(holds.sum()), len(holds)) or (np.nan, np.nan)
    return f"{holds.sum()}/{len(holds)} ({100 * low:.0f} to {100 * high:.0f}%)"


def print_scores(readings: list[Reading], counts: Any, codes: list[set[str]]) -> None:
    rates = np.array([rate for rate, _ in readings])
    errors = np.abs(rates - counts)
    print(f"Rate within 2/min of the count: {share(errors <= 2)}; within 5: {share(errors <= 5)}")
    print("| Finding | Sensitivity | Specificity |\n|---|---|---|")
    rows = {"Under 60/min": (rates.round() < 60, counts.round() < 60)}
    rows["Over 100/min"] = rates.round() > 100, counts.round() > 100
    for name, labels in LABELS.items():
        # A record that states no rhythm says nothing of it.
        scored = np.array([bool(each & RHYTHMS) or not labels <= RHYTHMS for each in codes])
        said = np.array([any(each.startswith(name) for each in named) for _, named in readings])
        rows[name] = said[scored], np.array([bool(each & labels) for each in codes])[scored]
    for name, (said, truth) in rows.items():
        if said.any():
            print(f"| {name} | {share(said[truth])} | {share(~said[~truth])} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with open(args.folder / "ptbxl_database.csv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    signals = [read_wfdb(args.folder / row["filename_lr"]) for row in rows]
    codes = [{*ast.literal_eval(row["scp_codes"]), row["heart_axis"]} for row in rows]
    counts = np.array(list(map(counted, signals)))
    test = [at for at, row in enumerate(rows) if int(row["strat_fold"]) > 8]
    readers: list[Callable[[Signal], Reading]] = [ours, neurokit, openecg] if args.peers else [ours]
    for reader in readers:
        reader(signals[0])
        start, readings = time.process_time(), list[Reading]()
        for signal in signals:
            try:
                readings.append(reader(signal))
            except InputError, ValueError, IndexError, ZeroDivisionError:  # It counts as naming nothing.
                readings.append((np.nan, set()))
        cost, unread = (time.process_time() - start) / len(rows), sum(np.isnan(rate) for rate, _ in readings)
        print(f"\n{reader.__name__}: {1000 * cost:.0f} ms of CPU a record, {unread} unread. All folds:")
        print_scores(readings, counts, codes)
        print("Folds 9 and 10:")
        print_scores([readings[at] for at in test], counts[test], [codes[at] for at in test])


if __name__ == "__main__":
    main()
