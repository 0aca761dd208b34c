"""A verdict in words, as every interface shows it."""

from marc_engine.panel.fusion import supports
from marc_engine.panel.signals import answer_counts, first_impressions, groups
from marc_engine.panel.verdict import Reason, Specialist, Verdict
from marc_engine.panel_settings import Mode

CALIBRATE = "`marc calibrate RUN --risk 0.1`"
SENTENCES: dict[Reason, str] = {
    "no_answer": "No specialist gave a readable answer.",
    "no_confidence": "The panel gave no score from which to draw a confidence.",
    "tie": "The panel is tied between answers, or could be but for a missing answer.",
    "unverified": "Fewer than half of the panel's checks confirm this answer.",
    "uncalibrated": f"No calibrator says how far this confidence can be trusted. {CALIBRATE} fits one "
    "on a run or a file of labelled questions; give it with --calibrator.",
    "out_of_scope": "The calibrator was fitted on other subjects, or on another number of options or kind "
    "of question. Name the question's subject, or fit one on questions like this.",
    "risk": f"No threshold keeps the calibrator's risk. With more labels or a higher risk, {CALIBRATE} "
    "may find one.",
    "threshold": "The confidence does not clear the threshold.",
}


def explain(verdict: Verdict) -> list[str]:
    """A sentence for each of `verdict.reasons`, with the command that changes it where there is one."""
    named = "threshold" if verdict.threshold is None else f"threshold of {verdict.threshold:.3g}"
    return [SENTENCES[reason].replace("the threshold", f"the {named}") for reason in verdict.reasons]


def basis(verdict: Verdict) -> str:
    """One sentence on how the answer of `verdict` follows from its specialists. Empty if it has no answer."""
    if (answer := verdict.answer) is None:
        return ""
    same, panel = groups(verdict, verdict.specialists), verdict.specialists
    if verdict.mode == "fast" and any(each.letters_before for each in panel):
        votes, by = supports(first_impressions(panel, same)), "the letter probabilities"
        mean = votes.get(answer, 0) / sum(bool(each.letters_before) for each in panel)
        how = (
            "Each specialist thought, and gave a letter"
            if any(each.thinking for each in panel)
            else "No specialist reasoned"
        )
        start = f"{how}. The mean probability of {answer} is {mean:.2f}"
    else:
        votes, by = dict(answer_counts(panel, same)), "the votes"
        start = f"{votes.get(answer, 0)} of {len(panel)} specialists answered {answer}"
        if any(each.same_as == answer != each.answer for each in panel):
            start += ", or agreed with that"
    scores = "the scores and the first impressions" if verdict.kind == "choice" else "the scores"
    leaders = [letter for letter, each in votes.items() if each == max(votes.values())]
    if answer not in leaders:
        if verdict.calibrated and panel[0].model:
            return f"{start}, but the calibrator weighs some models or signals above others."
        weigher = "the calibrator or the rule" if verdict.calibrated else "the rule"
        return f"{start}, but {weigher} weighs {scores} above {by}."
    if len(leaders) > 1 and verdict.mode != "fast":
        if verdict.calibrated and panel[0].model:
            return f"{start}, and the calibrator or the scores broke the tie."
        return f"{start}, and {scores} broke the tie."
    return f"{start}."


def first_impression(specialist: Specialist) -> str:
    """The letter probabilities of `specialist` before it reasoned, as in "B 0.71, A 0.20".

    The likeliest come first, and those that round to 0 are left out. Empty if it has none.
    """
    ranked = sorted((specialist.letters_before or {}).items(), key=lambda each: -each[1])
    shown = ranked[:1] + [each for each in ranked[1:] if each[1] >= 0.005]
    return ", ".join(f"{letter} {probability:.2f}" for letter, probability in shown)


def notice(calibrated: bool) -> str:
    """What every interface says beside a verdict, by whether its confidence is `calibrated`."""
    state = "calibrated, for questions like those that it was fitted on" if calibrated else "uncalibrated"
    return f"The confidence is {state}. This is decision support, not a medical device."


def thought_heading(specialist: Specialist, mode: Mode) -> str:
    """To stand before its thought, which in `fast` mode names the options as it was shown them."""
    notes = ["cut at its budget"] if any(name.endswith(".thinking") for name in specialist.cut) else []
    if mode == "fast" and (order := specialist.order) and list(order) != sorted(order):
        notes.append(f"its {', '.join(sorted(order))} are the question's {', '.join(order)}")
    name = specialist.title
    return f"{name} thought ({'; '.join(notes)}):" if notes else f"{name} thought:"
