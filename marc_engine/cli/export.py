"""`marc export`"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from marc_engine.cli import options as opt
from marc_engine.cli.terminal import say
from marc_engine.errors import InputError


def export(
    path: Annotated[Path, Argument(metavar="RUN|STORE", help="A run's folder, or a case store.")],
    to: Annotated[
        Path | None,
        Option(metavar="FILE", help="A .jsonl, .csv or .parquet file, in place of standard output."),
    ] = None,
    no_replies: Annotated[bool, Option("--no-replies", help="Leave out the specialists' text.")] = False,
    formula: opt.Formula = None,
    threshold: opt.Threshold = None,
    rule: opt.Rule = None,
    calibrator: opt.Calibrator = None,
) -> None:
    """Write a run's results, or a case store's reviews, as JSON Lines, CSV or Parquet."""
    from marc_engine.stored import is_store

    if is_store(path):
        if no_replies or any(each is not None for each in (formula, threshold, rule, calibrator)):
            raise InputError(f"{path} is a case store, whose export takes only --to")
        return _export_reviews(path, to)
    from marc_engine.runs import Run, exports

    with Run(path, formula=formula, threshold=threshold, rule=rule, calibrator=calibrator) as run:
        if to is None:
            exports.write_lines(run.results(replies=not no_replies), sys.stdout)
            sys.stdout.flush()
        else:
            exports.export(run, to, replies=not no_replies)
        if run.pending:
            say(f"{path} is not complete: {len(run):,} questions are finished, and {run.pending:,} are not.")


def _export_reviews(path: Path, to: Path | None) -> None:
    from marc_engine.cases import Store, audit
    from marc_engine.files import replacing
    from marc_engine.runs.outputs import check_output
    from marc_engine.tables.writer import json_lines, suffix_of, write_table

    with Store(path) as store:
        if to is None:
            sys.stdout.writelines(json_lines(audit.records(store)))
            sys.stdout.flush()
            return
        suffix = suffix_of(to)
        check_output(to, ("event", "reviewer", "evidence"), "export of reviews")
        with replacing(to) as draft:
            draft.chmod(0o600)  # It holds patients' data, as the store does.
            write_table(audit.records(store), audit.LAYOUT, suffix, draft)
