"""Writing to a terminal. Text from a user, a file or a model is shown, and never obeyed."""

import json
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_SPELLED = {code: ascii(chr(code))[1:-1] for code in _CONTROLS if not chr(code).isspace()}


def plain(text: str) -> str:
    """One line, with control characters spelled out. For Rich, wrap it in `Text` so it is not markup."""
    return " ".join(text.translate(_SPELLED).split())


def plain_console() -> Console:
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)


def json_line(data: object) -> str:
    """JSON that reads in any language on a terminal, and is plain ASCII in a pipe."""
    readable = json.dumps(data, ensure_ascii=not sys.stdout.isatty())
    return readable if readable.isprintable() else json.dumps(data)


def say(message: str) -> None:
    """One line on standard error."""
    print(plain(message), file=sys.stderr, flush=True)
