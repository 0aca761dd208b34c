"""Small tables and runs, and their reports."""

import csv
import json
from contextlib import ExitStack, contextmanager

from marc_engine.panel import Settings
from marc_engine.reports import Method, Report, open_source, to_json
from marc_engine.runs import Selection, sweep
from tests.runs.standins import StandIn, save

HEADER = ("gold", "answer", "confidence")


def table(path, rows, header=HEADER):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def run(folder, files, mode="full", seed=0, model=None):
    """`files` holds each file's questions, by its name."""
    paths = [save(folder.with_suffix(".in") / name, questions) for name, questions in files.items()]
    sweep(folder, Selection(paths), model or StandIn(), Settings(mode=mode, seed=seed))
    return folder


@contextmanager
def opened(*paths, **options):
    with ExitStack() as stack:
        yield Report.of(
            [stack.enter_context(open_source(path, **options)) for path in paths], Method(draws=200)
        )


def reported(*paths, **options):
    """The report after a trip through strict JSON."""
    with opened(*paths, **options) as report:
        return json.loads(json.dumps(to_json(report), allow_nan=False))


def printed(marc, *arguments):
    """What `marc report` shows on the terminal, as one line."""
    status, out, error = marc("report", *arguments)
    assert status == 0, error
    return " ".join(out.split())
