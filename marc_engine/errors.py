"""Errors that a user can act on. Each message is one line that names the cause."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class MarcError(Exception):
    """The base of every error that the command line prints without a traceback."""


class InputError(MarcError, ValueError):
    """A value, question or file that cannot be used as given."""


class PromptTooLongError(InputError):
    """A prompt and its reply's budget exceed the model's context or the KV pool."""


class ModelError(MarcError):
    """A model that is missing, unsupported or too large, or that failed while running."""


class UnsupportedModelError(ModelError):
    """A model with an architecture or a config value that the native engine does not run."""


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit in one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def check_unicode(text: str, what: str = "the text") -> str:
    """JSON can spell half of a character (a lone surrogate), which neither a tokenizer nor SQLite takes."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{what} is not valid Unicode at character {error.start}") from None
    return text


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports of an optional package: if one is missing, names the command that installs it.

    The project is on no package index, so the command never asks for it by name.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        commands = f"pip install '.[{extra}]' in a clone"
        with suppress(ModuleNotFoundError):  # a clone that was never installed has no list of packages
            commands += f", or pip install {shlex.join(_packages_of(extra))}"
        raise MarcError(f"{purpose} needs {error.name}: {commands}") from None


def _packages_of(extra: str) -> Iterator[str]:
    from importlib.metadata import requires

    from packaging.requirements import Requirement

    for each in map(Requirement, requires("marc-engine") or ()):
        if each.marker and each.marker.evaluate({"extra": extra}) and not each.marker.evaluate({"extra": ""}):
            yield f"{each.name}{each.specifier}"
