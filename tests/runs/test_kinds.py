"""Every kind of question through `marc run`, with a panel that is told the answers."""

import csv
import json
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass

import pytest

from marc_engine.cli import groups
from marc_engine.errors import InputError
from marc_engine.llm import Field
from marc_engine.llm.generator import Completion
from marc_engine.panel import Settings
from marc_engine.panel.meaning import SAME
from marc_engine.questions import read_questions
from marc_engine.runs import Model, Run, Selection, export, sweep
from marc_engine.runs.curate import curate
from tests.runs.standins import Dice, Heard, StandIn, Unloadable, results, save

VOTE = Settings(mode="vote")
PNG = b"\x89PNG"
OPTIONS = ["Fever", "Cough", "Rash"]
ROWS = [
    {"question": "Case 0: select all that apply.", "options": OPTIONS, "answer": "A, C"},
    {"question": "Case 1: which dose?", "kind": "number", "answer": 0, "low": -1, "high": 2, "unit": "mg"},
    {"question": "Case 2: which disease?", "kind": "text", "answer": ["Gout", "Podagra"]},
    {"question": "Case 3: which sign?", "options": OPTIONS, "answer": "B"},
]


@dataclass(frozen=True)
class Told(StandIn):
    """Gives the answer whose key is in the prompt, and takes PE for a pulmonary embolism."""

    answers: tuple[tuple[str, str], ...] = ()

    def load(self, leave_gb=0):
        return Teller(self)


class Teller(Dice):
    async def chat(self, messages, reply=None, sampling=None):
        prompt = " ".join(word for message in messages for word in message.content.split())
        if SAME in reply:
            is_same = re.search(r"\bPE\b", prompt) and "Pulmonary embolism" in prompt
            return Completion("", [], fields={SAME.name: Field("Yes" if is_same else "No")})
        done = await super().chat(messages, reply, sampling)
        images = [image.decode("latin1") for message in messages for image in message.images]
        answer = next(answer for key, answer in self.model.answers if key in prompt or key in images)
        if not hasattr(next(slot for slot in reply if getattr(slot, "name", "") == "answer"), "options"):
            done.fields["answer"] = Field(answer)
        return done


def told(*answers):
    return Told(answers=tuple((f"Case {n}:", each) for n, each in enumerate(answers)))


def french(row, off):
    right = {each.upper() for each in row["correct_answers"]}
    options = " ".join(f"{letter.upper()}. {text}" for letter, text in row["answers"].items())
    return " ".join(options.split()), ", ".join(
        right ^ {min({*"ABCDE"} - right, default="A")} if off else right
    )


def medcalc(row, off):
    try:
        answer = f"{float(row['Upper Limit']) + 1e-6 * off:.7f}"
    except ValueError:  # A date, or weeks and days.
        answer = re.sub(r"\d+", lambda number: str(int(number[0]) + off), row["Ground Truth Answer"], count=1)
    return " ".join(f"{row['Patient Note'][-300:]} {row['Question']}".split()), answer


@pytest.mark.parametrize(("off", "accuracy"), [(False, "100.0%"), (True, "0.0%")])
@pytest.mark.parametrize("name", ["frenchmedmcqa_dev.json", "medcalc_bench_test.csv"])
def test_a_panel_that_knows_scores_all_and_one_just_off_none(
    shared_data, out, monkeypatch, marc, name, off, accuracy
):
    path = shared_data / "other_kinds" / name
    with path.open(encoding="utf-8") as file:
        rows, answer = (json.load(file), french) if "french" in name else ([*csv.DictReader(file)], medcalc)
    answers = [answer(row, off) for row in rows]
    monkeypatch.setattr(
        groups.ModelFlags, "members", lambda *_: [Told(answers=tuple(answers), context=10**6)]
    )
    status, printed, _ = marc("run", path, "--out", out, "--mode", "vote", "--model", "told")
    assert not status and f"{len(rows)} of {len(rows)} questions finished, accuracy {accuracy}" in printed
    with Run(out) as run:
        assert set(run.scores().verdict.correct) == {not off}


def test_questions_and_their_scores_are_stored_whole(tmp_path, out):
    file = save(tmp_path / "set.jsonl", ROWS)
    live = sweep(out, Selection([file]), told("A", "2 mg", "podagra", "B"), VOTE)
    assert [each.question for each in results(out)] == list(read_questions(file))
    with Run(out) as run:
        scores = run.scores()
        export(run, tmp_path / "run.parquet")
        frame = run.to_pandas()
    assert list(scores.kind) == list(frame.kind) == ["several", "number", "text", "choice"]
    assert list(scores.gold) == list(frame.gold) == ["AC", "0 mg", "Gout", "B"]
    assert list(scores.chance) == [1 / 7, 0, 0, 1 / 3] and list(scores.votes[:3]) == ["AAAA"] * 3
    assert list(scores.verdict.correct[:3]) == list(frame.correct[:3]) == [False, True, True]
    assert scores.verdict.f1[0] == frame.f1[0] == live.f1_sum == 2 / 3 and not any(scores.judge)
    resumed = sweep(out, Selection([file]), Unloadable(), VOTE)
    assert (resumed.right, resumed.f1_sum) == (live.right, live.f1_sum)
    assert resumed.chance == pytest.approx(live.chance)


def texts(path, *golds):
    return Selection(
        [save(path, [{"question": f"Case {n}: why?", "answer": a} for n, a in enumerate(golds)])]
    )


def test_a_judge_grades_only_what_matches_no_text_and_is_named(tmp_path, out):
    selection = texts(tmp_path / "set.jsonl", *["Pulmonary embolism"] * 3, "")
    tally = sweep(out, selection, told("PE", "Gout", "pulmonary embolism", "PE"), VOTE)
    expected = [(True, "stand-in"), (False, "stand-in"), (True, None), (None, None)]
    for scoring in ({}, {"rule": "paper"}):
        assert [(each.correct, each.judge) for each in results(out, **scoring)] == expected
        with Run(out, **scoring) as run:
            scores = run.scores()
        assert list(scores.verdict.correct) == [True, False, True, False]
        assert list(scores.judge) == [judge for _, judge in expected]
    for each in (tally, sweep(out, selection, Unloadable(), VOTE)):
        assert (each.right, each.judged) == (2, 2)


def test_new_accepted_texts_are_judged_anew(tmp_path, out):
    model, heard = told("PE", "PE", "Gout"), Heard()
    sweep(out, texts(tmp_path / "set.jsonl", "Pulmonary embolism", "Asthma", "Gout"), model, VOTE)
    changed = texts(tmp_path / "set.jsonl", "Asthma", "Pulmonary embolism", "Gout")
    assert sweep(out, changed, model, VOTE, watcher=heard).finished_now == 2
    assert [each.correct for each in results(out)] == [False, True, True]
    assert "judged again" in heard.messages[0]


def test_a_mode_that_cannot_serve_a_kind_is_refused_before_the_model_loads(tmp_path, out):
    with pytest.raises(InputError, match="--mode vote"):
        sweep(out, Selection([save(tmp_path / "set.jsonl", ROWS)]), Unloadable(), Settings(mode="fast"))
    assert not out.exists()


def test_a_run_holds_the_images_of_its_own_questions_and_takes_those_that_come_later(tmp_path, out):
    rows = [{"question": "Which organ?", "answer": "Liver", "image": f"{n}.png"} for n in range(4)]
    selection = Selection([save(tmp_path / "set.jsonl", rows)], limit=3)
    model = Told(answers=tuple((f"\x89PNG{n}", "Liver" if n else "Lung") for n in range(4)))
    for n in (0, 1):
        (tmp_path / f"{n}.png").write_bytes(PNG + b"%d" % n)
    assert str(sweep(out, selection, model, VOTE).input_counts) == "2 broken rows skipped (2 with an image)"
    for n in (2, 3):
        (tmp_path / f"{n}.png").write_bytes(PNG + b"%d" % n)
    assert sweep(out, selection, model, VOTE).finished_now == 1
    found = [(*each.question.images, each.correct) for each in results(out)]
    assert found == [(PNG + b"0", False), (PNG + b"1", True), (PNG + b"2", True)]
    with closing(sqlite3.connect(out / "run.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM images").fetchone() == (3,)


def test_a_model_that_cannot_see_fails_only_the_question_with_an_image(tmp_path, out, tiny_model):
    (tmp_path / "1.png").write_bytes(PNG)
    file = save(tmp_path / "set.jsonl", [ROWS[3] | {"image": "1.png"}, ROWS[3]])
    sweep(out, Selection([file]), Model(str(tiny_model), device="cpu", kv_tokens=4096), Settings(mode="fast"))
    blind, answered = results(out)
    assert "image" in blind.error and answered.verdict


def test_workers_in_other_processes_store_the_same(tmp_path, out):
    selection, model = texts(tmp_path / "set.jsonl", "Pulmonary embolism", "Gout"), told("PE", "PE")
    sweep(out, selection, model, VOTE)
    sweep(tmp_path / "two", selection, model, VOTE, workers=2)
    assert results(tmp_path / "two") == results(out)


def test_a_curated_subset_keeps_its_kind(tmp_path):
    selection = texts(tmp_path / "set.jsonl", *["Gout", "Asthma", "Sepsis"])
    curate(tmp_path / "subset.jsonl", selection, StandIn(), size=3, mode="vote")
    subset = set(read_questions(tmp_path / "subset.jsonl"))
    assert subset and subset <= set(selection.read(selection.files[0]))
