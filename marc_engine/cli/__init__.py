"""The `marc` command. Each subcommand imports the library as it runs, so that help comes at once."""

from marc_engine.cli.app import main

__all__ = ["main"]
