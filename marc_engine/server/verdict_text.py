"""A verdict as Markdown, for a chat window."""

import re

from marc_engine.panel import Specialist, Stage, Verdict, notice
from marc_engine.questions.question import letters_for

_MARKUP = re.compile(r"[\\`*_\[\]<>|~$&#]")


def describe(verdict: Verdict, *, only_last_message: bool) -> str:
    """What matters most comes first, since `max_tokens` cuts from the end."""
    options = dict(zip(letters_for(len(verdict.options)), verdict.options, strict=True))
    paragraphs = ["**Deferred: a clinician should decide.**"] if verdict.deferred else []
    if verdict.answer is None:
        paragraphs.append("The panel gave no answer.")
    else:
        lead = "The panel leans to" if verdict.deferred else "Answer:"
        confidence = (
            "no confidence figure" if verdict.confidence is None else f"confidence {verdict.confidence:.2f}"
        )
        paragraphs.append(f"{lead} **{verdict.answer}. {_plain(options[verdict.answer])}** ({confidence})")
    if verdict.answer_set and len(verdict.answer_set) > 1:
        paragraphs.append(f"It cannot rule out any of {', '.join(verdict.answer_set)}.")
    scope = " The panel read only your last message." if only_last_message else ""
    paragraphs.append(f"*{notice(verdict.calibrated)}{scope}*")
    paragraphs.append("\n".join(f"- {_opinion(each)}" for each in verdict.specialists))
    return "\n\n".join(paragraphs)


def progress(stage: Stage) -> str:
    specialist = stage.specialist
    news = _checks(specialist) or "no checks" if stage.name == "checks" else specialist.answer or "no answer"
    step = {"letters": "first impression", "checks": "verification"}.get(stage.name, stage.name)
    return f"- {_name(specialist)}, {step}: {news}\n"


def _opinion(specialist: Specialist) -> str:
    stated = None if specialist.confidence is None else f"stated confidence {specialist.confidence:.2f}"
    details = "; ".join(filter(None, [stated, _checks(specialist)]))
    head = f"**{_name(specialist)}:** {specialist.answer or 'no answer'}" + (
        f" ({details})" if details else ""
    )
    return f"{head}. {_plain(specialist.explanation or '')}".rstrip()


def _checks(specialist: Specialist) -> str | None:
    counted = [check.consistent for check in specialist.checks if check.consistent is not None]
    return f"{sum(counted)} of {len(counted)} checks consistent" if counted else None


def _name(specialist: Specialist) -> str:
    return _plain(specialist.specialty[:1].upper() + specialist.specialty[1:])


def _plain(text: str) -> str:
    """A user's or a model's text on one line, with nothing that Markdown would obey."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
