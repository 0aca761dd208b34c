"""`marc curate`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from marc_engine.cli import groups
from marc_engine.cli import options as opt
from marc_engine.cli.run import RESUME
from marc_engine.cli.terminal import plain, say


@groups.taking(source=groups.ModelFlags)
def curate(
    files: opt.Files,
    out: Annotated[Path, Option(metavar="FILE.jsonl", help="The question file to write.")],
    size: Annotated[
        int, Option(min=1, metavar="N", help="Questions in it; a fifth are agreeing ones.")
    ] = 250,
    seed: Annotated[int, Option(metavar="N", help="Seeds the choice of agreeing ones, and the order.")] = 0,
    run: Annotated[
        Path | None, Option("--run", metavar="RUN", help="Keeps the answers; FILE.run unless named.")
    ] = None,
    disagreeing: Annotated[int, Option(min=0, metavar="N", help="Disagreeing candidates to find.")] = 220,
    agreeing: Annotated[int, Option(min=0, metavar="N", help="Agreeing candidates to find.")] = 60,
    limit: opt.Limit = None,
    subjects: opt.Subjects = None,
    columns: opt.Columns = None,
    label_base: opt.LabelBase = None,
    kind: opt.FileKind = None,
    tolerance: opt.FileTolerance = None,
    mode: Annotated[Literal["fast", "vote"], Option(help="Other kinds than choice need vote.")] = "fast",
    *,
    source: groups.ModelFlags,
    prompts: opt.Prompts = None,
    workers: opt.Workers = None,
    ray: opt.RayAddress = None,
    max_hours: opt.MaxHours = None,
) -> None:
    """Build a subset of questions on which the specialists disagree; run again to resume."""
    from marc_engine.cli.progress import Display
    from marc_engine.panel.curation import Mix
    from marc_engine.runs import Selection
    from marc_engine.runs.curate import curate

    def both(mix: Mix) -> str:
        return f"{mix.disagreeing:,} disagreeing and {mix.agreeing:,} agreeing"

    with Display() as display:
        done = curate(
            out,
            Selection(
                files,
                opt.column_map(columns),
                label_base,
                subjects or (),
                limit=limit,
                kind=kind,
                tolerance=tolerance,
            ),
            source.one(),
            size=size,
            seed=seed,
            pool=Mix(disagreeing, agreeing),
            run=run,
            prompts=prompts,
            mode=mode,
            workers=workers,
            ray=ray,
            max_hours=max_hours,
            watcher=display,
        )
    print(plain(f"{done.run}: {both(done.found)} candidates in {done.read:,} questions."), flush=True)
    if done.written is None:
        say(f"Stopped at --max-hours, so {out} is not written. {RESUME}")
        return
    print(plain(f"{out}: {both(done.written)} questions."), flush=True)
    if done.written != done.wanted:
        say(f"The subset is short: --size {size} needs {both(done.wanted)}, and the questions ran out.")
