"""`marc ask`"""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from marc_engine.cli import groups
from marc_engine.cli import options as opt
from marc_engine.cli.terminal import plain, plain_console, say

if TYPE_CHECKING:
    from marc_engine.panel import Settings, Verdict


@groups.taking(source=groups.ModelFlags, settings=groups.panel)
def ask(
    question: Annotated[str, Argument(metavar="QUESTION", help="The question's text.")],
    options: Annotated[
        list[str] | None, Option("--option", "-o", metavar="TEXT", help="An option. Give two or more.")
    ] = None,
    subject: Annotated[
        str | None, Option(metavar="NAME", help="The question's subject, for a calibrator fitted on some.")
    ] = None,
    show_thinking: Annotated[
        bool, Option("--show-thinking", help="Print what each specialist thought before it answered.")
    ] = False,
    as_json: opt.Json = False,
    *,
    source: groups.ModelFlags,
    settings: Settings,
) -> None:
    """Put one multiple-choice question before the panel."""
    from marc_engine.panel import Panel, explain, notice, verdict_to_json
    from marc_engine.questions import Question

    checked = Question.of(question, options or [], subject)
    verdict = Panel(source.load(settings), **vars(settings)).ask(checked)
    if as_json:
        print(json.dumps(verdict_to_json(verdict)))
        for sentence in explain(verdict):
            say(f"Deferred: {sentence}")
        say(notice(verdict.calibrated))
    else:
        _show(verdict, show_thinking)


def _show(verdict: Verdict, with_thoughts: bool) -> None:
    from rich.table import Column, Table

    from marc_engine.panel import basis, explain, first_impression, notice, thought_heading

    console = plain_console()
    if verdict.answer is None:
        console.print("No answer: the panel gave none that it could score.", style="bold")
    else:
        text = verdict.options[ord(verdict.answer) - ord("A")]
        console.print(f"Answer: {verdict.answer}. {plain(text)}", style="bold")
        state = "calibrated" if verdict.calibrated else "uncalibrated"
        why = "the model gave no number" if verdict.confidence is None else state
        console.print(f"Confidence: {_number(verdict.confidence)} ({why})")
    if verdict.answer_set is not None:
        console.print(f"Not ruled out: {', '.join(verdict.answer_set)}")
    if sentence := basis(verdict):
        console.print(sentence, soft_wrap=True)
    if verdict.deferred:
        console.print("Deferred: a person should decide.", style="yellow")
        console.print(*(f"  {each}" for each in explain(verdict)), sep="\n", soft_wrap=True)
    else:
        console.print(f"Not deferred: the threshold is {verdict.threshold:.3g}.")

    panel = verdict.specialists
    columns = {
        "Specialist": [plain(each.specialty) for each in panel],
        "First impression": [first_impression(each) or "-" for each in panel],
        "Answer": [each.answer or "-" for each in panel],
    }
    if panel[0].model:
        columns = {"Model": [plain(each.model or "") for each in panel]} | columns
    if verdict.mode != "fast":
        columns["Stated"] = [_number(each.confidence) for each in panel]
        if any(each.contradicted is not None for each in panel):
            columns["Contradicted"] = [_number(each.contradicted) for each in panel]
        if verdict.mode == "full":
            columns["Checks"] = [
                f"{sum(bool(check.consistent) for check in each.checks)} of {len(each.checks)}"
                for each in panel
            ]
            columns["S-score"] = [_number(each.s_score) for each in panel]
    table = Table(*(Column(each, overflow="fold") for each in columns), box=None, pad_edge=False)
    for row in zip(*columns.values(), strict=True):
        table.add_row(*row)
    console.print("", table, "", sep="\n")
    for each in panel:
        if each.explanation:
            console.print(plain(f"{each.title}: {each.explanation}"), end="\n\n")
    if with_thoughts:
        for each in panel:
            if each.thinking:
                lines = map(plain, (thought_heading(each, verdict.mode), *each.thinking.splitlines()))
                console.print(*lines, sep="\n  ", end="\n\n", soft_wrap=True)
        if not any(each.thinking for each in panel):
            console.print(
                "No specialist has a thought to show. --thinking N gives each a budget.", end="\n\n"
            )
    if unread := [each for each in panel if each.answer is None]:
        console.print(f"{len(unread)} of {len(panel)} specialists gave no readable answer:")
        console.print(
            *(plain(f"{each.title}: {each.reply or '(no text)':.300}") for each in unread), "", sep="\n"
        )
    if cited := _citations(verdict):
        console.print("Checked against:", *cited, "", sep="\n")
    console.print(notice(verdict.calibrated), style="dim", soft_wrap=True)


def _citations(verdict: Verdict) -> list[str]:
    """Each check's best passage, once."""
    passages = (check.passages[0] for each in verdict.specialists for check in each.checks if check.passages)
    return [plain(f"[{each.source}] {each.text}") for each in dict.fromkeys(passages)]


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
