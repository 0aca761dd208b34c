"""`marc ask`"""

import json
from pathlib import Path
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
        list[str] | None,
        Option("--option", "-o", metavar="TEXT", help="An option. Give two or more."),
    ] = None,
    kind: Annotated[
        str | None,
        Option(metavar="choice|several|number|text", help="Default: by its options, unit and wording."),
    ] = None,
    unit: Annotated[str | None, Option(metavar="TEXT", help="The unit in which a number is wanted.")] = None,
    tolerance: Annotated[
        float | None, Option(metavar="X", help="Within which two numbers agree: 0.05 is 5%.")
    ] = None,
    images: Annotated[
        list[Path] | None, Option("--image", metavar="FILE", help="For a model that can see. Repeatable.")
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
    """Put one question before the panel."""
    from marc_engine.llm.images import read_image
    from marc_engine.panel import Panel, explain, notice, verdict_to_json
    from marc_engine.questions.pasted import read_typed

    files = [each.read_bytes() for each in images or ()]
    checked = read_typed(
        question, options or (), kind=kind, subject=subject, unit=unit, tolerance=tolerance, images=files
    )
    settings.require_kind(checked.kind)  # What is wrong is named before the model takes minutes to load.
    for each in files:
        read_image(each)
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
    from marc_engine.questions.kinds import with_options

    console = plain_console()
    if verdict.answer is None:
        console.print("No answer: the panel gave none that it could score.", style="bold")
    else:
        console.print(f"Answer: {plain(with_options(verdict.answer, verdict.options))}", style="bold")
        state = "calibrated" if verdict.calibrated else "uncalibrated"
        why = "the model gave no number" if verdict.confidence is None else state
        console.print(f"Confidence: {_number(verdict.confidence)} ({why})")
    if verdict.answer_set is not None:
        console.print(f"Not ruled out: {', '.join(verdict.answer_set)}")
    if sentence := basis(verdict):
        console.print(plain(sentence), soft_wrap=True)
    if verdict.deferred:
        console.print("Deferred: a person should decide.", style="yellow")
        console.print(*(f"  {each}" for each in explain(verdict)), sep="\n", soft_wrap=True)
    else:
        console.print(f"Not deferred: the threshold is {verdict.threshold:.3g}.")

    panel = verdict.specialists
    columns = {
        "Specialist": [plain(each.specialty) for each in panel],
        "First impression": [first_impression(each) or "-" for each in panel],
        "Answer": [plain(each.answer or "-") for each in panel],
    }
    if verdict.kind != "choice":
        del columns["First impression"]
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
