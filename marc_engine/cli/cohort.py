"""What `marc report` and `marc calibrate` do with a case store."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from marc_engine.cli.terminal import plain, plain_console, say
from marc_engine.errors import InputError

if TYPE_CHECKING:
    from marc_engine.reports import Method


def refuse_options(**given: object) -> None:
    for name, value in given.items():
        if value:
            raise InputError(f"--{name} is for runs of questions, and not for a case store")


def report_cohort(
    paths: list[str], method: Method, threshold: float | None, html: Path | None, as_json: bool
) -> None:
    from marc_engine.cli.tables import show_table
    from marc_engine.reports.cohort import Cohort, evaluate, tables, to_json

    if len(paths) > 1:
        raise InputError("a case store has a report of its own: name it alone")
    evaluation = evaluate(Cohort.load(paths[0]), method, threshold)
    if html:
        tables.write_page(evaluation, Path(paths[0]).name, html)
        say(f"Wrote {html}")
    if as_json:
        print(json.dumps(to_json(evaluation), indent=2, allow_nan=False))
        return
    console = plain_console()
    console.print(plain(tables.facts(evaluation)), end="\n\n")
    for table in tables.tables(evaluation):
        show_table(console, table)
    console.print(tables.note(evaluation), style="dim")


def calibrate_cohort(
    store: Path, out: Path | None, risk: float | None, probability: float, seed: int, as_json: bool
) -> None:
    from marc_engine.reports.cohort import Cohort, fit
    from marc_engine.reports.cohort.fitting import DEFAULT_RISK

    out = out or store / "calibration.json"
    found = fit(Cohort.load(store), DEFAULT_RISK if risk is None else risk, probability, seed)
    found.save(out)
    guarantee = f"at most {100 * found.risk:g}% of the cases that are not escalated have a wrong decision"
    if found.threshold is None:
        result = f"No threshold shows that {guarantee}, so every case still goes to a clinician."
    else:
        result = (
            f"With a threshold of {found.threshold:.4f}, {guarantee}, with probability {found.probability:g}."
        )
    if as_json:
        print(json.dumps(asdict(found) | {"file": str(out)}))
    tasks = len(found.curves.tasks) if found.curves else 0
    fitted = (
        f"Tasks with a calibrated probability: {tasks} of {len(found.questions)}. Alpha is {found.alpha:g}."
    )
    (say if as_json else print)(plain(f"{result} {fitted} Wrote {out}; use it with --calibration."))
