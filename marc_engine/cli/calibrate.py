"""`marc calibrate`"""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from marc_engine.cli import groups
from marc_engine.cli import options as opt
from marc_engine.cli.terminal import plain, say
from marc_engine.errors import InputError

if TYPE_CHECKING:
    from marc_engine.runs.calibration import CalibrationResult

SHOWN = ("accuracy", "ece", "auroc", "brier_skill")
RUN = "calibration.run"


@groups.taking(source=groups.ModelFlags, flags=groups.given_flags)
def calibrate(
    paths: Annotated[
        list[str],
        Argument(
            metavar="FILE...|RUN...",
            help="Labelled question files to answer first. Or a run of such, a run for each model of a "
            "panel, or a case store.",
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
            help="logodds (the default), platt, isotonic or logistic; weights for several models.",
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
    seed: Annotated[
        int, Option(metavar="N", help="Seeds the split of the labels, and the answers to files.")
    ] = 0,
    as_json: opt.Json = False,
    into: Annotated[
        Path | None, Option("--run", metavar="RUN", show_default=RUN, help="Keeps the answers to files.")
    ] = None,
    sample: Annotated[
        int | None, Option(min=1, metavar="N", help="How many to answer; by default, what the risk needs.")
    ] = None,
    subjects: opt.Subjects = None,
    columns: opt.Columns = None,
    label_base: opt.LabelBase = None,
    kind: opt.FileKind = None,
    tolerance: opt.FileTolerance = None,
    *,
    source: groups.ModelFlags,
    flags: dict[str, Any],
    workers: opt.Workers = None,
    max_hours: opt.MaxHours = None,
) -> None:
    """Fit a calibrator, and a deferral rule that keeps a guaranteed error rate."""
    from marc_engine.cli.cohort import calibrate_cohort, refuse_options
    from marc_engine.cli.progress import Display, summary
    from marc_engine.cli.run import RESUME
    from marc_engine.panel import Settings
    from marc_engine.runs import Run, Selection, sweep
    from marc_engine.runs.calibration import calibrate
    from marc_engine.runs.calibration_sample import calibration_sample
    from marc_engine.runs.database import DATABASE
    from marc_engine.stored import is_store

    choices: dict[str, Any] = {
        "method": method,
        "risk": risk,
        "coverage": coverage,
        "probability": probability,
    }
    path, *others = folders = list(map(Path, paths))
    scoring = {name: flags.get(name) for name in ("formula", "rule")}
    if any(is_store(each) or (each / DATABASE).exists() for each in folders):
        for_files = (into, sample, subjects, columns, label_base, kind, tolerance, workers, max_hours)
        if (
            flags.keys() - scoring
            or source != groups.ModelFlags()
            or any(each is not None for each in for_files)
        ):
            raise InputError(
                f"{path} has its answers already: the flags that choose a model, a panel and questions are "
                "for question files"
            )
    else:
        path, others, settings = into or Path(RUN), [], Settings(seed=seed, **flags)
        folders, models = [path], source.members(settings)
        chosen = Selection(
            paths, opt.column_map(columns), label_base, subjects or (), sample, kind=kind, tolerance=tolerance
        )
        chosen = calibration_sample(chosen, settings, len(models), **choices)
        say(f"Answering up to {chosen.sample:,} random questions into {path}.")
        try:
            with Display() as display:
                tally = sweep(
                    path, chosen, models, settings, workers=workers, max_hours=max_hours, watcher=display
                )
        except InputError as error:
            raise InputError(str(error).replace("another --out", "another --run")) from error
        except KeyboardInterrupt:
            say(f"Interrupted. {RESUME}")
            raise
        say(f"{path}: {summary(tally)}.")
        if tally.pending:  # The first questions of a file are no random sample.
            say(f"Stopped at --max-hours, with no calibrator yet. {RESUME}")
            raise Exit(1)
    if is_store(path) and not others:
        refuse_options(method=method not in (None, "platt"), coverage=coverage, **scoring)
        return calibrate_cohort(path, out, risk, probability, seed, as_json)
    if others and not out:
        raise InputError(
            "a calibrator of several runs belongs to none of them: name its file with --out FILE"
        )
    out = out or path / "calibrator.json"
    with ExitStack() as opened:
        runs = [opened.enter_context(Run(each, **scoring)) for each in folders]
        found = calibrate(runs, seed=seed, **choices)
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
    if found.outlook:
        _show_outlook(found)


def _show_outlook(found: CalibrationResult) -> None:
    labels = found.fitted_on + found.held_out
    more = (f"{size - labels:,} more" for size in found.outlook[0].expected)
    rows = [["Share that passes", f"{labels:,} labels", *more]]
    for each in found.outlook:
        estimates = (f"about {share:.0%}" for share in each.expected.values())
        rows.append([f"At a risk of {_percent(each.risk)}", f"{each.answered:.0%}", *estimates])
    for title, *cells in rows:
        print(f"{title:24}", *(f"{cell:>13}" for cell in cells))
    print("Each row holds alone: choose the risk that you can bear, not the row that looks best.\n")


def _findings(found: CalibrationResult) -> Iterator[str]:
    fitted = found.calibrator
    apart = f", and {found.held_out:,} others set its guarantees" if found.held_out else ""
    unused = f" {found.unused:,} questions are not used." if found.unused else ""
    yield f"The calibrator is fitted on {found.fitted_on:,} labels{apart}.{unused}"
    if fitted.scope:
        kinds, subjects = " or ".join(fitted.scope.kinds), fitted.scope.subjects
        counts = " or ".join(str(each or "no") for each in fitted.scope.option_counts)
        on = f", on {', '.join(subjects)}" if subjects else ""
        yield plain(
            f"It holds for questions of the kind {kinds}, with {counts} options{on}. Others are deferred."
        )
    if found.forced:
        yield f"Ties and failed verifications, {found.forced:,} of these, are deferred at any threshold."
    if found.judged:
        yield f"{found.judged:,} labels are model-judged: there, right is what the model accepts."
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
