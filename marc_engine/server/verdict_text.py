"""A verdict as Markdown, for a chat window."""

import re

from marc_engine.panel import (
    Mode,
    Specialist,
    Stage,
    Verdict,
    basis,
    explain,
    first_impression,
    notice,
    thought_heading,
)
from marc_engine.questions.kinds import with_options

_MARKUP = re.compile(r"[\\`*_\[\]<>|~$&#]")


def describe(verdict: Verdict, *, only_last_message: bool) -> str:
    """What matters most comes first, since `max_tokens` cuts from the end."""
    paragraphs = ["**Deferred: a clinician should decide.**"] if verdict.deferred else []
    if verdict.answer is None:
        paragraphs.append("The panel gave no answer.")
    else:
        lead = "The panel leans to" if verdict.deferred else "Answer:"
        confidence = (
            "no confidence figure" if verdict.confidence is None else f"confidence {verdict.confidence:.3f}"
        )
        paragraphs.append(
            f"{lead} **{_plain(with_options(verdict.answer, verdict.options))}** ({confidence})"
        )
    if verdict.reasons:
        paragraphs.append(f"Why it is deferred: {' '.join(explain(verdict))}")
    scope = " The panel read only your last message." if only_last_message else ""
    paragraphs.append(f"*{notice(verdict.calibrated)}{scope}*")
    paragraphs.append(
        " ".join(filter(None, [_plain(basis(verdict)), _answer_set(verdict), _threshold(verdict)]))
    )
    paragraphs.append("\n".join(f"- {_opinion(each, verdict.mode)}" for each in verdict.specialists))
    return "\n\n".join(filter(None, paragraphs))


def progress(stage: Stage) -> str:
    specialist = stage.specialist
    news = _checks(specialist) or "no checks" if stage.name == "checks" else _answer(specialist)
    step = {"letters": "first impression", "checks": "verification"}.get(stage.name, stage.name)
    return f"- {_name(specialist)}, {step}: {news}\n"


def thoughts(verdict: Verdict) -> str:
    return "".join(
        f"\n**{_plain(thought_heading(each, verdict.mode))}** {_plain(each.thinking)}\n"
        for each in verdict.specialists
        if each.thinking
    )


def _answer_set(verdict: Verdict) -> str | None:
    if not verdict.answer_set:
        return None
    return f"The calibrator cannot rule out {', '.join(verdict.answer_set)}."


def _threshold(verdict: Verdict) -> str | None:
    if verdict.threshold is None or "threshold" in verdict.reasons:  # That reason has given it.
        return None
    return f"The threshold is {verdict.threshold:.3g}."


def _opinion(specialist: Specialist, mode: Mode) -> str:
    letters = first_impression(specialist)
    stated, s_score = specialist.confidence, specialist.s_score
    when = "after thinking" if specialist.thinking and mode == "fast" else "before reasoning"
    evidence = (
        letters and f"letter probabilities {when}: {letters}",
        None if stated is None else f"stated confidence {stated:.2f}",
        _checks(specialist),
        None if s_score is None else f"S-score {s_score:.2f}",
    )
    details = "; ".join(filter(None, evidence))
    head = f"**{_name(specialist)}:** {_answer(specialist)}" + (f" ({details})" if details else "")
    return f"{head}. {_plain(specialist.explanation or '')}".rstrip()


def _answer(specialist: Specialist) -> str:
    return _plain(specialist.answer or "no answer")


def _checks(specialist: Specialist) -> str | None:
    counted = [check.consistent for check in specialist.checks if check.consistent is not None]
    return f"{sum(counted)} of {len(counted)} checks consistent" if counted else None


def _name(specialist: Specialist) -> str:
    return _plain(specialist.title)


def _plain(text: str) -> str:
    """A user's or a model's text on one line, with nothing that Markdown would obey."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
