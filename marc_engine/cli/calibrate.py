"""`marc calibrate`"""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from marc_engine.cli import options as opt
from marc_engine.cli.terminal import plain, say
from marc_engine.errors import InputError

if TYPE_CHECKING:
    from marc_engine.runs.calibration import CalibrationResult

SHOWN = ("accuracy", "ece", "auroc", "brier_skill")


def calibrate(
    paths: Annotated[
        list[Path],
        Argument(
            metavar="RUN...",
            help="A run of labelled questions, or a case store. Or a run for each model of a panel.",
        ),
    ],
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="The file to write; calibrator.json in the run unless named."),
    ] = None,
    method: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="platt, isotonic, logistic or weights. Default: weights for several models, else platt.",
        ),
    ] = None,
    risk: Annotated[
        float | None, Option(metavar="0..1", help="Defer so that at most this share of the answers is wrong.")
    ] = None,
    coverage: Annotated[
        float | None,
        Option(metavar="0..1", help="Give answer sets that hold the right option this often; 1 - risk."),
    ] = None,
    probability: Annotated[float, Option(metavar="0..1", help="With which each of those two holds.")] = 0.9,
    seed: Annotated[int, Option(metavar="N", help="Seeds the split of the labels.")] = 0,
    formula: opt.Formula = None,
    rule: opt.Rule = None,
    as_json: opt.Json = False,
) -> None:
    """Fit a calibrator to a run, and a deferral rule that keeps a guaranteed error rate."""
    from marc_engine.cli.cohort import calibrate_cohort, refuse_options
    from marc_engine.runs import Run
    from marc_engine.runs.calibration import calibrate
    from marc_engine.stored import is_store

    path, *others = paths
    if is_store(path) and not others:
        refuse_options(method=method not in (None, "platt"), coverage=coverage, formula=formula, rule=rule)
        return calibrate_cohort(path, out, risk, probability, seed, as_json)
    if others and not out:
        raise InputError(
            "a calibrator of several runs belongs to none of them: name its file with --out FILE"
        )
    out = out or path / "calibrator.json"
    with ExitStack() as opened:
        runs = [opened.enter_context(Run(each, formula=formula, rule=rule)) for each in paths]
        found = calibrate(
            runs, method=method, risk=risk, coverage=coverage, probability=probability, seed=seed
        )
        for run in runs:
            if run.pending:
                say(f"{run.path} is not complete: its {run.pending:,} pending questions are left out.")
    found.calibrator.save(out)
    if as_json:
        data = vars(found) | {"calibrator": found.calibrator.to_json(), "file": str(out)}
        print(json.dumps(data, indent=2, default=vars))
        for sentence in _findings(found):
            say(sentence)
    else:
        _show(found)
        print(*_findings(found), plain(f"Wrote {out}; use it with --calibrator."), sep="\n")


def _show(found: CalibrationResult) -> None:
    from marc_engine.reports.tables import TITLES, number

    print(f"{'':26}", *(f"{TITLES[name]:>11}" for name in SHOWN))
    rows = {
        "Uncalibrated": found.uncalibrated,
        f"{found.calibrator.method.title()}, cross-validated": found.cross_validated,
    }
    rows |= {f"Model {at} alone, likewise": each.alone for at, each in enumerate(found.members, 1)}
    for title, scores in rows.items():
        print(f"{title:26}", *(f"{number(name, scores[name]):>11}" for name in SHOWN))
    print()
    for at, each in enumerate(found.members, 1):
        print(plain(f"Model {at}, {each.model}, has the weight {each.weight:.2f}."))
    if found.specialties:
        weights = ", ".join(f"{name} {weight:+.2f}" for name, weight in found.specialties.items())
        print(plain(f"Each specialty's vote adds, in log odds: {weights}."))


def _findings(found: CalibrationResult) -> Iterator[str]:
    fitted = found.calibrator
    apart = f", and {found.held_out:,} others set its guarantees" if found.held_out else ""
    unused = f" {found.unused:,} questions are not used." if found.unused else ""
    yield f"The calibrator is fitted on {found.fitted_on:,} labels{apart}.{unused}"
    if fitted.scope:
        counts, subjects = " or ".join(map(str, fitted.scope.option_counts)), fitted.scope.subjects
        on = f", on {', '.join(subjects)}" if subjects else ""
        yield plain(f"It holds for questions with {counts} options{on}. Others are deferred.")
    if found.forced:
        yield f"Ties and failed verifications, {found.forced:,} of these, are deferred at any threshold."
    if found.curated:
        yield "The questions are curated, so it suits only questions that were chosen as they were."
    if fitted.risk is None:
        yield "It guarantees no error rate: --risk sets a threshold that does."
    elif fitted.threshold is None:
        yield (
            f"No threshold can keep the error at or under {_percent(fitted.risk)} with probability "
            f"{_percent(fitted.probability)} on these labels, so this calibrator defers every question. "
            "More labels, a better model or a higher --risk may give one."
        )
    else:
        yield (
            f"With probability {_percent(fitted.probability)}, at most {_percent(fitted.risk)} of the "
            f"answers with a confidence of {fitted.threshold:.3f} or more are wrong. That answers about "
            f"{found.answered:.0%} of the questions, and defers the rest."
        )
    if fitted.coverage is not None:
        yield (
            f"With probability {_percent(fitted.probability)}, at least {_percent(fitted.coverage)} of the "
            f"answer sets hold the right option. They have {found.mean_set_size:.1f} options on average."
        )


def _percent(share: Any) -> str:
    return f"{100 * share:.6g}%"
