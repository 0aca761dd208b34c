"""`marc questions`"""

import sys

from typer import Exit

from marc_engine.cli import options as opt
from marc_engine.cli.terminal import json_line, say


def questions(
    files: opt.Files,
    columns: opt.Columns = None,
    label_base: opt.LabelBase = None,
    kind: opt.FileKind = None,
    tolerance: opt.FileTolerance = None,
) -> None:
    """Print question files as they are read, in JSON Lines."""
    from marc_engine.questions import BrokenRow, question_to_json, read_questions

    broken = False
    for file in files:
        labelled = False
        for each in read_questions(
            file, columns=opt.column_map(columns), label_base=label_base, kind=kind, tolerance=tolerance
        ):
            if isinstance(each, BrokenRow):
                broken = True
                say(str(each))
            else:
                row = question_to_json(each)
                if each.images and sys.stdout.isatty():
                    row["images"] = [f"{len(image):,} bytes" for image in each.images]
                print(json_line(row))
                labelled |= each.gold is not None
        if not labelled:
            say(f"{file} gives no gold answers. If a column holds them, name it with --column answer=NAME.")
    sys.stdout.flush()
    if broken:
        raise Exit(1)
