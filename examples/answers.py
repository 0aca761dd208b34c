"""Prints each answer of a run: python examples/answers.py RUN"""

import sys

from marc_engine.panel import basis, explain, first_impression
from marc_engine.runs import Run


def number(value: float | None) -> str:
    return "missing" if value is None else f"{value:.2f}"


with Run(sys.argv[1]) as run:
    for result in run.results():
        question, verdict = result.question, result.verdict
        print(f"\n{question.question}")
        if verdict is None or verdict.answer is None:
            print(f"  No answer: {result.error or 'no specialist gave one'}")
            continue
        option = question.options[question.letters.index(verdict.answer)]
        state = "calibrated" if verdict.calibrated else "uncalibrated"
        print(f"  {verdict.answer}. {option} (confidence {number(verdict.confidence)}, {state})")
        print(f"  {basis(verdict)}")
        for each in verdict.specialists:
            line = f"    {each.specialty}: first impression {first_impression(each) or 'missing'}"
            if verdict.mode != "fast":
                line += f"; reasoned to {each.answer or 'no answer'}, stated {number(each.confidence)}"
            print(f"{line}, S-score {number(each.s_score)}" if verdict.mode == "full" else line)
        if verdict.answer_set is not None:
            print(f"  Not ruled out: {', '.join(verdict.answer_set)}")
        if verdict.deferred:
            print("  Deferred to a clinician.", *explain(verdict))
        else:
            print(f"  Not deferred: the threshold is {verdict.threshold:.3g}.")
        print(f"  Gold answer: {question.gold}")
