"""`Panel.ask_all`"""

import asyncio
import re

import numpy as np
import pandas as pd
import pytest

from marc_engine.errors import InputError, ModelError, PromptTooLongError
from marc_engine.llm.formats import Field
from marc_engine.llm.generator import Completion
from marc_engine.panel import Panel
from marc_engine.questions import Question, read_questions

OPTIONS = ["Fever", "Cough", "Rash", "Pain"]
ROWS = [{"Question": f"What fits case {n}?", "choices": OPTIONS, "answer": "ABCD"[n % 4]} for n in range(9)]
RIGHT = list("ABCDABCDA")


class Knowing:
    """Answers case N with letter N mod 4, and the later cases sooner."""

    concurrency = 12

    def __init__(self, faults=()):
        self.faults, self.calls, self.peak, self.asked = dict(faults), 0, 0, set()

    async def chat(self, messages, reply=None, sampling=None):
        case = int(re.search(r"case (\d+)", messages[-1].content)[1])
        self.asked.add(case)
        self.calls += 1
        self.peak = max(self.peak, self.calls)
        for _ in range(30 - 3 * case):
            await asyncio.sleep(0)
        self.calls -= 1
        if case in self.faults:
            raise self.faults[case]
        slot, letter = reply[-1], "ABCD"[case % 4]
        odds = {each: 0.97 if each == letter else 0.01 for each in slot.options}
        return Completion(letter, [], fields={slot.name: Field(letter, probabilities=odds)})


def ask_all(rows, model=None, **keywords):
    return Panel(model or Knowing(), mode="fast", rotate=False).ask_all(rows, **keywords)


def answers(verdicts):
    return [each and each.answer for each in verdicts]


@pytest.mark.parametrize(
    "form",
    [
        list,
        iter,
        lambda rows: pd.DataFrame(rows, index=range(9, 0, -1)).assign(features=1, with_format=2),
        lambda rows: pd.DataFrame([row | {"choices": np.array(OPTIONS)} for row in rows]),
        lambda rows: [row | {"choices": tuple(OPTIONS), "id": np.int64(7)} for row in rows],
        lambda rows: pd.DataFrame(rows).assign(subject=None, answer=None).convert_dtypes(),
        lambda rows: (Question.of(row["Question"], OPTIONS) for row in rows),
    ],
)
def test_verdicts_come_in_the_order_of_the_rows_with_the_model_kept_full(form):
    verdicts = ask_all(form(ROWS), model := Knowing())
    assert answers(verdicts) == RIGHT
    assert {each.options for each in verdicts} == {tuple(OPTIONS)}
    assert (verdicts.errors, model.peak) == ({}, model.concurrency)


def test_a_dataset_is_read_in_its_own_order_with_its_class_labels():
    datasets = pytest.importorskip("datasets")
    numbered = datasets.Dataset.from_list([row | {"answer": 3 - n % 4} for n, row in enumerate(ROWS)])
    rows = numbered.cast_column("answer", datasets.ClassLabel(names=list("DCBA"))).select([5, 0, 3])
    for each in (rows, rows.with_format("numpy"), rows.to_iterable_dataset()):
        assert [question.gold for question in read_questions(each)] == answers(ask_all(each)) == list("BAD")


def test_a_bad_row_or_a_failed_question_keeps_its_place_and_loses_no_other(caplog):
    rows = [ROWS[0], ROWS[1] | {"Question": float("nan")}, None, *ROWS[3:]]
    verdicts = ask_all(rows, Knowing({4: PromptTooLongError("too long")}))
    assert answers(verdicts) == ["A", None, None, "D", None, *RIGHT[5:]]
    causes = {1: "the question is empty", 2: "a NoneType, and not a dict", 4: "too long"}
    assert {place: str(error) for place, error in verdicts.errors.items()} == causes
    assert "3 of 9 rows have no verdict" in caplog.text


def test_a_model_that_fails_is_asked_no_more_and_the_finished_verdicts_stay():
    verdicts = ask_all(ROWS, model := Knowing({2: ModelError("gone")}))
    assert answers(verdicts) == ["A", "B", *[None] * 7]
    assert model.asked == {0, 1, 2}
    assert list(verdicts.errors) == list(range(2, 9))


def test_questions_are_taken_as_there_is_room_and_a_fault_that_ends_them_loses_nothing():
    def questions():
        for number, row in enumerate(ROWS):
            assert number <= len(model.asked) + 3
            yield Question.of(row["Question"], OPTIONS)
        yield Question.of("", OPTIONS)

    assert answers(ask_all(questions(), model := Knowing())) == [*RIGHT, None]


@pytest.mark.parametrize(
    ("rows", "cause"), [([{"stuff": "x"}], "no question among the columns"), ({"test": ROWS}, "one split")]
)
def test_rows_with_no_verdict_at_all_are_refused(rows, cause):
    with pytest.raises(InputError, match=cause):
        ask_all(rows)


def test_it_shows_progress_and_works_where_a_loop_is_running(capsys):
    async def cell():
        rows = [{"stuff": row["Question"], "choices": OPTIONS} for row in ROWS]
        return ask_all(rows, columns={"question": "stuff"})

    assert answers(asyncio.run(cell())) == RIGHT
    assert "9/9" in capsys.readouterr().err
    assert ask_all([], progress=False) == []
    assert not capsys.readouterr().err
