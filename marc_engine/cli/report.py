"""`marc report`"""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from marc_engine.cli.options import Calibrator, Formula, Json, Rule
from marc_engine.cli.terminal import plain, plain_console, say
from marc_engine.errors import InputError

if TYPE_CHECKING:
    from marc_engine.reports import Method, Report
    from marc_engine.reports.figures import Format

SHOWN_FAILURES = 10


def report(
    paths: Annotated[
        list[str],
        Argument(
            metavar="RUN|TABLE...", help="Runs, tables of gold, answer and confidence, or a case store."
        ),
    ],
    as_json: Json = False,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write one page with the figures and the wrong answers.")
    ] = None,
    figures: Annotated[Path | None, Option(metavar="DIR", help="Save each figure in this folder.")] = None,
    table: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write models by data sets, over seeds, as .csv, .md or .tex."),
    ] = None,
    format: Annotated[
        Literal["svg", "pdf", "png"] | None, Option(help="The format of the figures; by default svg.")
    ] = None,
    bins: Annotated[int, Option(metavar="N", help="Bins for ECE.")] = 5,
    draws: Annotated[int, Option(metavar="N", help="Bootstrap draws.")] = 1000,
    seed: Annotated[int, Option(metavar="N", help="Seeds the bootstrap.")] = 0,
    formula: Formula = None,
    rule: Rule = None,
    calibrator: Calibrator = None,
    options: Annotated[
        int | None, Option(min=2, max=10**6, metavar="N", help="A table's number of options, for chance.")
    ] = None,
    threshold: Annotated[
        float | None,
        Option(
            metavar="0..1",
            help="The threshold to evaluate: a run's confidence, or a case store's uncertainty.",
        ),
    ] = None,
) -> None:
    """Score runs, tables or cases: accuracy, calibration and ranking, with intervals and figures."""
    from marc_engine.cli.cohort import refuse_options, report_cohort
    from marc_engine.reports import Method, Report, open_source, to_json
    from marc_engine.stored import is_store

    if table:
        if as_json or html or figures or options:
            raise InputError("--table is a report of its own, with no --json, --html, --figures or --options")
        scoring = {"formula": formula, "rule": rule, "calibrator": calibrator, "threshold": threshold}
        return _tabulate(paths, table, format, Method(bins, draws, seed), scoring)
    if format and not figures:
        raise InputError("--format is for the figures: name their folder with --figures DIR")
    if any(map(is_store, paths)):
        refuse_options(figures=figures, formula=formula, rule=rule, calibrator=calibrator, options=options)
        return report_cohort(paths, Method(bins, draws, seed), threshold, html, as_json)
    with ExitStack() as stack:
        sources = [
            stack.enter_context(
                open_source(
                    p,
                    formula=formula,
                    rule=rule,
                    calibrator=calibrator,
                    threshold=threshold,
                    n_options=options,
                )
            )
            for p in paths
        ]
        result = Report.of(sources, Method(bins, draws, seed))
        if html:
            from marc_engine.reports.page import write_page

            write_page(result, html)
            say(f"Wrote {html}")
    if figures:
        from marc_engine.reports.figures import save_figures

        say(f"Wrote {len(save_figures(result, figures, format or 'svg'))} figures in {figures}")
    if as_json:
        print(json.dumps(to_json(result), indent=2, allow_nan=False))
    else:
        _show(result)


def _tabulate(
    paths: list[str], to: Path, format: Format | None, method: Method, scoring: dict[str, Any]
) -> None:
    from marc_engine.cli.tables import show_table
    from marc_engine.reports.grid import Grid, as_table, write_grid

    grid = Grid.of(paths, method, **scoring)
    say(f"Wrote {to} and {write_grid(grid, to, format)}")
    show_table(plain_console(), as_table(grid))


def _show(result: Report) -> None:
    from marc_engine.cli.tables import show_table
    from marc_engine.reports import facts, tables

    console = plain_console()
    for summary in result.summaries:
        console.print(plain(summary.whole.name), style="bold underline")
        for lines in (
            [facts.facts(summary)],
            facts.failures(summary, SHOWN_FAILURES),
            facts.deferrals(summary),
        ):
            if lines:
                console.print("\n".join(map(plain, lines)), end="\n\n")
        for table in (
            tables.verdict(summary),
            tables.configurations(summary.whole),
            tables.ablation(summary.whole),
            *(tables.breakdown(name, each, tables.HEADLINE) for name, each in summary.breakdowns.items()),
        ):
            show_table(console, table)
    show_table(console, tables.comparisons(result, tables.HEADLINE))
    console.print(*tables.GLOSSARY, tables.method_note(result.method), sep="\n", style="dim")
