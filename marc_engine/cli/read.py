"""`marc read`"""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from marc_engine.cli import groups
from marc_engine.cli import options as opt
from marc_engine.cli.terminal import json_line, plain, say
from marc_engine.errors import InputError
from marc_engine.specialists import Examination, Placement, Unread, load
from marc_engine.specialists.interface import in_full
from marc_engine.specialists.registry import named_reader
from marc_engine.specialists.scores import SCORER


@groups.taking(source=groups.ModelFlags)
def read(
    folder: Annotated[
        str, Argument(metavar="DIR", help="A trained specialist; or ecg, echo or cxr, for a ready reader.")
    ],
    files: Annotated[
        list[str],
        Argument(metavar="FILE...", help="Examinations. Join an X-ray's views: front.png+side.png."),
    ],
    score: Annotated[
        bool, Option("--score", help="FILE is labelled data, as for `marc train`: print the scores on it.")
    ] = False,
    scorer: opt.Scorer = SCORER,
    as_json: opt.Json = False,
    *,
    source: groups.ModelFlags,
) -> None:
    """Have a specialist read examinations."""
    ready, place = named_reader(folder), (source.device, source.dtype, source.threads)
    if source.model and not (ready and (ready.needs_model or ready.shows_model)):
        raise InputError(f"{folder} uses no language model: leave out --model")
    if score:
        if len(files) > 1:
            raise InputError("--score takes one table or folder")
        from marc_engine.cli.scores import print_scores
        from marc_engine.specialists.training import trainer

        placement, encoder = Placement(*place), None if scorer == "none" else scorer
        print_scores(*trainer.score(Path(folder), files[0], placement, encoder, say), as_json)
        return

    generator = source.one().load() if ready and (ready.needs_model or source.model) else None
    examinations = (Examination.of(*([name] if os.path.exists(name) else name.split("+"))) for name in files)
    failed, warnings = False, dict[str, None]()
    for name, result in zip(files, load(folder, *place, generator).read(examinations), strict=True):
        if isinstance(result, Unread):
            failed = True
            say(f"error: {result.error}")
        else:
            warnings |= dict.fromkeys(result.warnings)
        if as_json:
            print(json_line({"file": name, "text": None, "confidence": None, "error": None} | vars(result)))
        elif not isinstance(result, Unread):
            chance = "uncalibrated" if result.calibrated is None else f"calibrated {result.calibrated:.2f}"
            marks = "" if result.confidence is None else f" (confidence {result.confidence:.2f}, {chance})"
            remarks = "".join(f" [{each}]" for each in (*result.warnings, *result.notes))
            print(
                plain(f"{name}: {in_full(result.text + marks, result.measurements, result.unseen)}{remarks}")
            )
    sys.stdout.flush()
    for warning in warnings:
        say(f"warning: {warning}")
    say("This is decision support, not a medical device.")
    if failed:
        raise Exit(1)
