"""The list of commands, and the one place where errors become messages."""

import io
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer

from marc_engine.cli.ask import ask
from marc_engine.cli.calibrate import calibrate
from marc_engine.cli.case import case, withdraw
from marc_engine.cli.collector import spare_imports
from marc_engine.cli.curate import curate
from marc_engine.cli.export import export
from marc_engine.cli.questions import questions
from marc_engine.cli.read import read
from marc_engine.cli.report import report
from marc_engine.cli.run import run
from marc_engine.cli.serve import serve
from marc_engine.cli.terminal import say
from marc_engine.cli.train import train
from marc_engine.errors import MarcError

# Help is plain text: Rich would double the time that it takes to appear.
app = typer.Typer(
    add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
)
for command in (ask, run, questions, export, report, calibrate, curate, case, withdraw, serve, train, read):
    app.command()(command)


@app.callback(invoke_without_command=True)
def marc(
    context: typer.Context,
    show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Medical questions, answered by a verified panel. Decision support, not a medical device."""
    if context.invoked_subcommand is None:
        print(version("marc-engine") if show_version else context.get_help())


def main(args: Sequence[str] | None = None) -> NoReturn:
    if args is None:  # The process is ours.
        spare_imports()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(typer.main.get_command(app).main(args, "marc", standalone_mode=False) or 0)
    except typer.TyperException as error:
        _fail(error.format_message(), error.exit_code)
    except MarcError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        _fail("out of memory")


def _fail(message: str, status: int = 1) -> NoReturn:
    say(f"error: {message}")
    sys.exit(status)
