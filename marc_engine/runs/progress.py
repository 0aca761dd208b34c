"""How far a sweep has come."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from marc_engine.questions.kinds import Accepted, f1_over_options, is_right
from marc_engine.runs.counts import InputCounts
from marc_engine.runs.grades import judge_of
from marc_engine.runs.rows import Grading


def commonest_answer(questions: Mapping[Accepted, int]) -> tuple[str, int]:
    """The commonest gold answer, and how often it is right, from the questions' count by accepted answers."""
    right: Counter[str] = Counter()
    for accepted, count in questions.items():
        right.update(dict.fromkeys(accepted, count))
    answer = min(right, key=lambda each: (-right[each], each))
    return answer, sum(count for accepted, count in questions.items() if answer in accepted)


@dataclass
class Tally:
    """Counts over the whole run, and then over this invocation."""

    total: int = 0
    finished: int = 0
    failed: int = 0
    deferred: int = 0
    labelled: int = 0
    right: int = 0
    right_by_chance: float = 0.0
    by_accepted: Counter[Accepted] = field(default_factory=Counter)
    input_counts: InputCounts = field(default_factory=InputCounts)
    unanswered: int = 0
    """Questions that did not fail, but got no answer that could be read."""
    reasons: Counter[str] = field(default_factory=Counter)
    """How many questions each reason deferred. Release 0.1 recorded none."""
    judged: int = 0
    """Verdicts whose grade is model-judged."""
    several: int = 0
    """Labelled questions of that kind."""
    f1_sum: float = 0.0

    finished_now: int = 0
    failed_now: int = 0
    seconds: float = 0.0
    """From the first engine being ready to the latest verdict."""
    at_once: int = 0
    """How many questions the engines work on together."""

    def add(
        self,
        grading: Grading,
        answer: str | None,
        failed: bool,
        deferred: bool,
        reasons: str | None = None,
        count: int = 1,
    ) -> None:
        """Counts finished questions that are alike in these."""
        self.finished += count
        self.failed += count * failed
        self.unanswered += count * (not failed and answer is None)
        self.deferred += count * deferred
        self.reasons.update(dict.fromkeys((reasons or "").split(), count))
        if (right := is_right(answer, grading.accepted)) is not None:
            self.labelled += count
            self.right += count * right
            self.by_accepted[grading.accepted] += count
            self.right_by_chance += count * grading.chance
            self.judged += count * bool(judge_of(answer, grading.grades))
        if (f1 := f1_over_options(answer, grading.accepted)) is not None:
            self.several += count
            self.f1_sum += count * f1

    @property
    def broken_rows(self) -> int | None:
        return self.input_counts.skipped_rows

    @property
    def pending(self) -> int:
        return self.total - self.finished

    @property
    def accuracy(self) -> float | None:
        """Among the finished questions that have a gold answer. A failed one is a wrong one."""
        return self.right / self.labelled if self.labelled else None

    @property
    def chance(self) -> float | None:
        return self.right_by_chance / self.labelled if self.labelled else None

    @property
    def rate(self) -> float | None:
        """Questions a second."""
        return self.finished_now / self.seconds if self.seconds else None

    @property
    def seconds_left(self) -> float | None:
        """Unknown during the first batch, since the time so far went into its unfinished questions too."""
        return self.pending / self.rate if self.rate and self.finished_now >= self.at_once else None


class Watcher:
    """Hears what a sweep does. This one ignores it."""

    def notify(self, message: str) -> None:
        """A broken row, a failed question or a lost worker, in one line."""

    def update(self, tally: Tally) -> None:
        """Before the model loads, and after each verdict is stored."""
