"""Many questions before a panel at once, with the verdicts kept in memory."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sized
from itertools import chain, islice
from typing import Any

from marc_engine.coroutines import run_blocking, together
from marc_engine.errors import InputError
from marc_engine.panel.verdict import Verdict
from marc_engine.questions import BrokenRow, Question, read_questions
from marc_engine.tables.reader import is_path

log = logging.getLogger(__name__)


class Verdicts(list[Verdict | None]):
    """A verdict for each row, in order. A row that failed has None, and its place is in `errors`."""

    errors: dict[int, Exception]


def ask_all(
    consult: Callable[[Question], Awaitable[Verdict]], at_once: int, rows: Any, progress: bool, **reading: Any
) -> Verdicts:
    """`Panel.ask_all`. A question is taken from `rows` only when there is room for it."""
    from tqdm.auto import tqdm

    verdicts, errors = Verdicts(), dict[int, Exception]()
    waiting = enumerate(_questions(rows, reading))
    model_failure: Exception | None = None

    async def lane() -> None:
        nonlocal model_failure
        for place, question in waiting:
            verdicts.append(None)
            if isinstance(question, Exception):
                errors[place] = question
            elif model_failure:
                errors[place] = model_failure
            else:
                try:
                    verdicts[place] = await consult(question)
                except InputError as error:
                    errors[place] = error
                except Exception as error:
                    errors[place] = model_failure = error
            bar.update()

    total = len(rows) if isinstance(rows, Sized) and not is_path(rows) else None
    # Questions finish in batches, so only the mean rate tells the time left.
    with tqdm(total=total, unit=" questions", disable=not progress, smoothing=0) as bar:
        run_blocking(together(*(lane() for _ in range(at_once))))
    verdicts.errors = dict(sorted(errors.items()))
    if errors:
        cause = model_failure or errors[min(errors)]
        if len(errors) == len(verdicts):
            raise cause
        log.warning(f"{len(errors):,} of {len(verdicts):,} rows have no verdict; `errors` says why: {cause}")
    return verdicts


def _questions(rows: Any, reading: Mapping[str, Any]) -> Iterator[Question | Exception]:
    """A fault that ends the rows takes the place of one, so that it loses no earlier verdict."""
    try:
        if isinstance(rows, Mapping | Question):
            raise InputError(f"give a list of rows or one split of a data set, not a {type(rows).__name__}")
        if isinstance(rows, Iterator | list | tuple):
            rows = iter(rows)
            first = list(islice(rows, 1))
            rows = chain(first, rows)
            if all(isinstance(each, Question) for each in first):
                yield from (
                    each if isinstance(each, Question) else InputError(f"{each!r:.60} is no Question")
                    for each in rows
                )
                return
        for each in read_questions(rows, **reading):
            yield InputError(each.cause) if isinstance(each, BrokenRow) else each
    except Exception as error:
        yield error
