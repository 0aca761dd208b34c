"""A sweep's progress on standard error: a live bar on a terminal, and a line now and then in a log."""

import time
from datetime import timedelta
from typing import Any, Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from marc_engine.cli.terminal import plain
from marc_engine.panel.explanations import SENTENCES
from marc_engine.runs import Tally, Watcher
from marc_engine.runs.progress import commonest_answer

LOG_SECONDS = 30


class Display(Watcher):
    """`with Display() as display: sweep(..., watcher=display)`"""

    def __init__(self) -> None:
        self.tally: Tally | None = None
        self._console = Console(stderr=True)
        self._live = Live(console=self._console, get_renderable=self._bar, transient=True)
        self._next_line = 0.0

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def notify(self, message: str) -> None:
        self._console.print(Text(plain(message)), soft_wrap=True)

    def update(self, tally: Tally) -> None:
        self.tally = tally
        if tally.finished_now and not self._live.is_started and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + LOG_SECONDS
            self.notify(status(tally))

    def _bar(self) -> Table | Text:
        if self.tally is None:
            return Text("Reading the questions")
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(self.tally.total, self.tally.finished, width=12), Text(status(self.tally)))
        return row


def status(tally: Tally) -> str:
    parts = [f"{tally.finished:,}/{tally.total:,}"]
    if tally.rate and tally.seconds_left is not None:
        parts += [f"{rate(tally.rate)} questions/s", f"{duration(tally.seconds_left)} left"]
    return ", ".join(parts + _accuracy(tally))


def summary(tally: Tally) -> str:
    parts = [f"{tally.finished:,} of {tally.total:,} questions finished", *_accuracy(tally)]
    if tally.labelled:
        answer, right = commonest_answer(tally.by_accepted)
        parts.append(f"always answering {answer} gives {right / tally.labelled:.1%}")
    if tally.several:
        parts.append(f"F1 over options {tally.f1_sum / tally.several:.1%}")
    counts = {
        "model-judged": tally.judged,
        "deferred": tally.deferred,
        "with no readable answer": tally.unanswered,
        "failed": tally.failed,
    }
    parts += [f"{count:,} {what}" for what, count in counts.items() if count]
    return ", ".join(filter(None, [*parts, str(tally.input_counts)]))


def deferrals(tally: Tally) -> list[str]:
    """Why questions were deferred, the commonest reason first."""
    counts = tally.reasons.copy()
    counts["uncalibrated"] -= counts["out_of_scope"]  # Those have a calibrator, and a sentence of their own.
    sentences: dict[Any, str] = SENTENCES
    return [f"{count:,} deferred: {sentences[reason]}" for reason, count in (+counts).most_common()]


def rate(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 100 else f"{per_second:.3g}"


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _accuracy(tally: Tally) -> list[str]:
    return [f"accuracy {tally.accuracy:.1%} (chance {tally.chance:.1%})"] if tally.labelled else []
