"""Prints each answer of a run: python examples/answers.py RUN"""

import sys

from marc_engine.runs import Run

with Run(sys.argv[1]) as run:
    for result in run.results():
        question, verdict = result.question, result.verdict
        print(f"\n{question.question}")
        if verdict is None or verdict.answer is None:
            print(f"  No answer: {result.error or 'no specialist gave one'}")
            continue
        option = question.options[ord(verdict.answer) - ord("A")]
        fate = "deferred to a clinician" if verdict.deferred else "not deferred"
        state = "calibrated" if verdict.calibrated else "uncalibrated"
        confidence = "missing" if verdict.confidence is None else f"{verdict.confidence:.2f}, {state}"
        print(f"  {verdict.answer}. {option} (confidence {confidence}; {fate})")
        votes = (f"{each.specialty} {each.answer} ({each.confidence})" for each in verdict.specialists)
        print(f"  Votes, each weighed by its confidence: {', '.join(votes)}")
        print(f"  Gold answer: {question.gold}")
