"""`marc questions`"""

import sys

from typer import Exit

from marc_engine.cli import options as opt
from marc_engine.cli.terminal import json_line, say

FIELDS = ("id", "question", "options", "gold", "subject")


def questions(files: opt.Files, columns: opt.Columns = None, label_base: opt.LabelBase = None) -> None:
    """Print question files as they are read, in JSON Lines."""
    from marc_engine.questions import BrokenRow, read_questions

    broken = False
    for file in files:
        labelled = False
        for each in read_questions(file, columns=opt.column_map(columns), label_base=label_base):
            if isinstance(each, BrokenRow):
                broken = True
                say(str(each))
            else:
                print(json_line({name: getattr(each, name) for name in FIELDS}))
                labelled |= each.gold is not None
        if not labelled:
            say(f"{file} gives no gold answers. If a column holds them, name it with --column answer=NAME.")
    sys.stdout.flush()
    if broken:
        raise Exit(1)
