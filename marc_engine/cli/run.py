"""`marc run`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from marc_engine.cli import groups
from marc_engine.cli import options as opt
from marc_engine.cli.terminal import plain, say
from marc_engine.errors import InputError

if TYPE_CHECKING:
    from marc_engine.panel import Settings

RESUME = "Finished verdicts are kept; run the same command again to resume."


@groups.taking(source=groups.ModelFlags, settings=groups.panel)
def run(
    files: opt.Files,
    out: Annotated[Path | None, Option(metavar="RUN", help="The run's folder; made if it is new.")] = None,
    limit: opt.Limit = None,
    subjects: opt.Subjects = None,
    sample: opt.Sample = None,
    per_file: opt.PerFile = False,
    sample_seed: opt.SampleSeed = 0,
    columns: opt.Columns = None,
    label_base: opt.LabelBase = None,
    kind: opt.FileKind = None,
    tolerance: opt.FileTolerance = None,
    *,
    source: groups.ModelFlags,
    settings: Settings,
    workers: opt.Workers = None,
    ray: opt.RayAddress = None,
    max_hours: opt.MaxHours = None,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Try the failed questions again.")] = False,
    estimate: Annotated[
        bool, Option("--estimate", help="Predict time and disk from a sample, and store nothing.")
    ] = False,
) -> None:
    """Answer question files into a run; run again to resume."""
    from rich.filesize import decimal

    from marc_engine import runs
    from marc_engine.cli.progress import Display, deferrals, duration, rate, summary
    from marc_engine.panel.explanations import notice

    models = source.members(settings)
    selection = runs.Selection(
        files,
        opt.column_map(columns),
        label_base,
        subjects or (),
        sample,
        sample_seed,
        limit,
        per_file,
        kind,
        tolerance,
    )
    if estimate:
        with Display() as display:
            found = runs.estimate(selection, models, settings, workers=workers, ray=ray, watcher=display)
        print(
            f"{found.questions:,} questions would take about {duration(found.seconds)} "
            f"and {decimal(found.bytes)} of disk, from a sample of {found.sampled:,} "
            f"at {rate(found.questions / found.seconds)} questions/s."
        )
        return
    if out is None:
        raise InputError("name the run's folder with --out RUN")
    try:
        with Display() as display:
            tally = runs.sweep(
                out,
                selection,
                models,
                settings,
                workers=workers,
                ray=ray,
                max_hours=max_hours,
                retry_failed=retry_failed,
                watcher=display,
            )
    except KeyboardInterrupt:
        say(f"Interrupted. {RESUME}")
        raise
    is_calibrated = settings.calibrator is not None and tally.reasons["out_of_scope"] < max(tally.finished, 1)
    print(plain(f"{out}: {summary(tally)}."), notice(is_calibrated), sep="\n", flush=True)
    for line in deferrals(tally) if tally.finished_now else ():
        say(line)
    if tally.pending:
        say(f"Stopped at --max-hours. {RESUME}")
    if tally.failed_now or (tally.finished_now and tally.broken_rows):
        raise Exit(1)
