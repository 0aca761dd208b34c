"""Other ways to show a case's evidence, to measure what each part adds (Tables 4, 17 and 18)."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from marc_engine.cases import prompts
from marc_engine.cases.case import Case
from marc_engine.cases.outcome import CaseFinding
from marc_engine.cases.reasoning import Reasoner
from marc_engine.cases.tasks import Task
from marc_engine.coroutines import together

ALONE = "language model alone"
ONLY = "only "
UNANNOTATED = "no annotation"
INVERSE = "inverse weights"

Weigh = Callable[[Sequence[CaseFinding]], Awaitable[list[CaseFinding]]]


async def probabilities(
    case: Case,
    earlier: Sequence[prompts.Earlier],
    findings: Sequence[CaseFinding],
    tasks: Sequence[Task],
    weigh: Weigh,
    reasoner: Reasoner,
) -> dict[str, dict[str, float | None]]:
    """By variant and task. A modality that is left out is left out of the earlier cases too."""

    async def only(modality: str | None) -> list[str]:
        def kept(findings: Sequence[CaseFinding]) -> tuple[CaseFinding, ...]:
            return tuple(each for each in findings if each.modality == modality)

        context = prompts.context(case, [replace(each, findings=kept(each.findings)) for each in earlier])
        return prompts.evidence(context, await weigh(kept(findings)))

    modalities = sorted({each.modality for each in findings})
    context = prompts.context(case, earlier)
    variants = {
        ALONE: await only(None),
        **{ONLY + modality: await only(modality) for modality in modalities if len(modalities) > 1},
        UNANNOTATED: prompts.evidence(context, findings, annotated=False),
        INVERSE: prompts.evidence(context, inverted(findings)),
    }
    results = await together(*(reasoner.reason(evidence, tasks) for evidence in variants.values()))
    return {
        name: {each.task.name: each.probability for each in result.decisions}
        for name, result in zip(variants, results, strict=True)
    }


def inverted(findings: Sequence[CaseFinding]) -> list[CaseFinding]:
    """The heaviest finding gets the annotation of the lightest, and so on. A lone one gets 1 - c."""
    if len(findings) == 1 and findings[0].confidence is not None:
        return [replace(findings[0], confidence=1 - findings[0].confidence)]
    ranked = sorted(findings, key=lambda each: each.weight)
    opposite = dict(zip(ranked, reversed(ranked), strict=True))
    return [
        replace(each, confidence=opposite[each].confidence, weight=opposite[each].weight) for each in findings
    ]
