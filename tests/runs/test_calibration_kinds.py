"""Calibrators for several right answers, numbers, short texts and images."""

import random
import re
from dataclasses import dataclass

import numpy as np
import pytest

from marc_engine.errors import InputError
from marc_engine.llm import Completion, Field
from marc_engine.panel import Panel, Settings, load_calibrator
from marc_engine.panel.meaning import SAME
from marc_engine.runs import Run, Selection, sweep
from marc_engine.runs.calibration import calibrate
from tests.runs.standins import Dice, StandIn, results, rows, save
from tests.runs.test_calibration import fit

KINDS = {  # the row's fields, the right answer as the panel words it, and wrong ones
    "several": ({"options": list("wxyz"), "answer": "A, C"}, "C and A", ["A", "B, D", "D"]),
    "number": ({"answer": 200}, "201", ["20", "400", "7"]),
    "text": ({"answer": "Pulmonary embolism"}, "PE", ["Gout", "Sepsis", "Asthma"]),
}


@dataclass(frozen=True)
class HalfKnowing(StandIn):
    """All know half of the questions, and guess the rest."""

    def load(self, leave_gb=0):
        class Generator(Dice):
            async def chat(self, messages, reply=None, sampling=None):
                prompt = messages[-1].content
                if SAME in reply:
                    is_same = '"PE"' in prompt and "Pulmonary embolism" in prompt
                    return Completion("", [], fields={SAME.name: Field("Yes" if is_same else "No")})
                kind, case = re.search(r"(\w+) case (\d+)", prompt).groups()
                _, right, wrong = KINDS.get(kind, (None, "A", list("BCD")))
                knows = random.Random(case).random() < 0.5
                answer = right if knows else random.Random(sampling.seed).choice([right, *wrong])
                return Completion("", [], fields={"answer": Field(answer), "confidence": Field("0.9")})

        return Generator(self)


def of_kind(kind, cases):
    return [{"question": f"A {kind} case {n}?", "kind": kind, **KINDS[kind][0]} for n in cases]


def answered(folder, questions, models=None):
    file = save(folder.with_suffix(".jsonl"), questions)
    sweep(folder, Selection([file]), models or HalfKnowing(), Settings(mode="vote"))
    return folder


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_keeps_its_risk_on_new_questions_and_defers_the_other_kinds(tmp_path, kind):
    found = fit(answered(tmp_path / "labelled", of_kind(kind, range(140))), risk=0.2)
    found.calibrator.save(tmp_path / "c.json")
    assert load_calibrator(tmp_path / "c.json") == found.calibrator
    assert found.calibrator.coverage is None and found.cross_validated["auroc"] > 0.85
    assert found.judged == (140 if kind == "text" else 0)
    others = [row for each in KINDS.keys() - {kind} for row in of_kind(each, range(2))]
    new = results(
        answered(tmp_path / "new", of_kind(kind, range(140, 200)) + others), calibrator=found.calibrator
    )
    passed = [each.correct for each in new if not each.verdict.deferred]
    assert len(passed) > 20 and np.mean(passed) >= 0.8
    assert all(("out_of_scope" in each.verdict.reasons) == (each.question.kind != kind) for each in new)
    assert all(each.verdict.answer_set is None for each in new)


def test_what_needs_options_says_so_and_a_mixed_run_has_sets_for_its_choices(tmp_path):
    numbers = answered(tmp_path / "numbers", of_kind("number", range(60)))
    for choices in ({"method": "logistic"}, {"coverage": 0.8}):
        with pytest.raises(InputError, match=r"one right option, and .* has the kind number"):
            fit(numbers, **choices)
    other = answered(tmp_path / "other", of_kind("number", range(2)), HalfKnowing("other"))
    with Run(numbers) as one, Run(other) as two, pytest.raises(InputError, match="make one run"):
        calibrate([one, two])
    questions = of_kind("number", range(30)) + [row | {"answer": "A"} for row in rows(40)]
    mixed = answered(tmp_path / "mixed", questions, [HalfKnowing(), HalfKnowing("other")])
    calibrator = fit(mixed, risk=0.3).calibrator
    assert (calibrator.method, calibrator.scope.kinds) == ("logodds", ("choice", "number"))
    for each in results(mixed, calibrator=calibrator):
        assert each.verdict.calibrated and bool(each.verdict.answer_set) == (each.question.kind == "choice")


def test_a_calibrator_of_questions_with_images_holds_only_for_those(tmp_path):
    (tmp_path / "scan.png").write_bytes(b"\x89PNG")
    questions = [row | {"image": "scan.png"} for row in of_kind("number", range(60))]
    calibrator = fit(answered(tmp_path / "seen", questions)).calibrator
    panel = Panel(HalfKnowing().load(), mode="vote", calibrator=calibrator)
    assert panel.ask("A number case 1?", kind="number", images=[b"\x89PNG"]).calibrated
    assert "out_of_scope" in panel.ask("A number case 1?", kind="number").reasons
