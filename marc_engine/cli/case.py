"""`marc case`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from marc_engine.cli import groups
from marc_engine.cli import options as opt
from marc_engine.cli.terminal import json_line, plain, say
from marc_engine.defaults import (
    DEFAULT_EMBEDDER,
    DEFAULT_ENTAILMENT,
    DEFAULT_MARGIN,
    DEFAULT_STEP_TOKENS,
    DEFAULT_STORE,
    room_for_cases,
)
from marc_engine.errors import InputError

if TYPE_CHECKING:
    from marc_engine.cases import Outcome

NOTICE = "This is decision support for research, not a medical device."


@groups.taking(source=groups.ModelFlags)
def case(
    files: Annotated[list[str], Argument(metavar="FILE...", help="Cases as JSON, YAML or a table.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON Lines.")] = False,
    store: opt.Store = Path(DEFAULT_STORE),
    specialists: opt.Specialists = None,
    tasks: Annotated[
        list[str] | None,
        Option("--task", metavar="NAME|FILE", help="For the cases that name no tasks. Repeatable."),
    ] = None,
    ignore: Annotated[
        list[str] | None, Option("--ignore", metavar="FIELD", help="Leave this field out. Repeatable.")
    ] = None,
    ablate: Annotated[bool, Option("--ablate", help="Also run the ablations, for `marc report`.")] = False,
    calibration: opt.Calibration = None,
    threshold: Annotated[float | None, Option("--threshold", metavar="0..1", help=opt.CASE_THRESHOLD)] = None,
    ceiling: opt.Ceiling = None,
    momentum: opt.Momentum = 0.0,
    severity: opt.Severity = 0.0,
    margin: opt.Margin = DEFAULT_MARGIN,
    step_tokens: opt.StepTokens = DEFAULT_STEP_TOKENS,
    embedder: opt.Embedder = DEFAULT_EMBEDDER,
    entailment: Annotated[
        str, Option("--entailment-model", metavar="NAME|DIR", help="Finds contradictions between findings.")
    ] = DEFAULT_ENTAILMENT,
    *,
    source: groups.ModelFlags,
) -> None:
    """Take patient cases to a recommendation, or to a clinician."""
    from marc_engine import cases
    from marc_engine.cases.evidence import load_embedder
    from marc_engine.specialists.registry import check_checkpoints

    check_checkpoints(specialists or ())
    routing = cases.Routing.of(threshold, calibration, ceiling, momentum, severity, margin)
    read, refused = cases.read_all(files, tasks=cases.read_tasks(tasks or ()), ignore=ignore or ())
    for error in refused:
        say(f"error: {error}")
    if not read:
        raise Exit(1)
    encoder = load_embedder(embedder, source.device)
    encoder.embed(["A wrong name fails here, before the language model is downloaded."])

    def show(outcome: Outcome) -> None:
        print(json_line(cases.outcome_to_json(outcome)) if as_json else _text(outcome), flush=True)
        for error in outcome.errors:
            say(f"error: {outcome.id}: {error}")

    with cases.Orchestrator(
        source.one().load(room_for_cases(len(specialists or ()))),
        store=store,
        embedder=encoder,
        entailment=entailment,
        specialists=specialists or (),
        routing=routing,
        step_tokens=step_tokens,
        ablate=ablate,
        device=source.device,
    ) as orchestrator:
        outcomes = orchestrator.assess_all(read, show)
    waiting = sum(each.escalated and not (each.reviews or each.withdrawn) for each in outcomes)
    say(
        f"{len(outcomes):,} assessed, {len(refused):,} refused, "
        f"{waiting:,} for review in `marc serve --store {store}`. {NOTICE}"
    )
    if refused or any(each.errors for each in outcomes):
        raise Exit(1)


def withdraw(
    name: Annotated[str, Argument(metavar="ID", help="The case's id.")],
    reason: Annotated[str, Option("--reason", metavar="TEXT", help="Why it is withdrawn.")],
    reviewer: Annotated[str, Option("--reviewer", metavar="NAME", help="Who withdraws it.")],
    key: Annotated[
        int | None, Option("--entry", metavar="KEY", help="Its entry, where several cases have the id.")
    ] = None,
    store: opt.Store = Path(DEFAULT_STORE),
) -> None:
    """Take a case out of the queue, its patient's history and the reports."""
    from marc_engine.cases import Store, is_store, reviewing

    if not is_store(store):
        raise InputError(f"{store} is not a case store: name one with --store")
    with Store(store) as opened:
        key = reviewing.key_of(opened, name, key)
        done = reviewing.withdraw(opened, key, reviewer, reason)
    print(plain(f"{name} (entry {key}) was withdrawn by {done.reviewer} at {done.at}: {done.reason}"))


def _text(outcome: Outcome) -> str:
    def numbers(**values: float | None) -> str:
        return ", ".join(f"{name} {value:.2f}" for name, value in values.items() if value is not None)

    if outcome.withdrawn:
        said = next(each.text for each in outcome.reasons if each.code == "withdrawn")
        return f"{plain(outcome.id)}\n  Not assessed: {plain(said)}\n"
    lines = []
    for finding in outcome.findings:
        confidence = {f"{finding.confidence_kind} confidence": finding.confidence}
        marks = numbers(**confidence, conflict=finding.conflict, weight=finding.weight)
        lines.append(f"{finding.modality.upper()} ({marks}): {finding.full_text}")
    for name, step in outcome.reasoning.items():
        lines.append(f"{name.capitalize()}: {step}{' [cut]' if name in outcome.cut else ''}")
    for each in outcome.decisions:
        kind = "probability" if each.raw_probability is None else "calibrated probability"
        chance = (
            "" if each.probability is None else f" ({kind} of {each.task.positive}: {each.probability:.2f})"
        )
        lines.append(f"Decision on {each.task.name}: {each.decision or 'none'}{chance}")
    lines.append(f"Uncertainty: {numbers(**vars(outcome.uncertainty)) or 'not measured'}")
    if outcome.error_chance is not None:
        lines.append(f"Chance of an error: {outcome.error_chance:.2f}")
    lines += [f"Escalated: {reason.text}" for reason in outcome.reasons] or ["Not escalated."]
    for review in outcome.reviews:
        decided = ", ".join(f"{task}: {decision}" for task, decision in review.decisions.items())
        lines.append(f"Reviewed by {review.reviewer} at {review.at}: {decided}")
    return "\n  ".join(map(plain, [outcome.id, *lines, f"Entry {outcome.key} in the store."])) + "\n"
