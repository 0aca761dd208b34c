"""How well a model follows the panel's prompts, over `full` or `vote` runs: `prompt_health.py RUN...`."""

import sys
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median

from marc_engine.panel import Prompts, Specialist, Verdict, load_prompts
from marc_engine.runs import Run

Figures = dict[str, float | None]


def of_panels(verdicts: Sequence[Verdict]) -> Figures:
    answers = [{each.answer for each in verdict.specialists} for verdict in verdicts]
    explanations = [[each.explanation for each in verdict.specialists] for verdict in verdicts]
    return {
        "unanimous": _over(fmean, (len(given) == 1 and None not in given for given in answers)),
        "all explanations identical": _over(fmean, (len(set(texts)) == 1 for texts in explanations)),
        "any two identical": _over(fmean, (len(set(texts)) < len(texts) for texts in explanations)),
    }


def of_specialist(records: Sequence[Specialist], prompts: Prompts) -> Figures:
    checks = [check for each in records for check in each.checks]
    counted = [check.consistent for check in checks if check.consistent is not None]
    steps = sum(slot.tokens is not None for slot in prompts.diagnosis.reply)
    fields = steps * len(records) + len(checks) + 2 * len(counted)
    return {
        "fields cut": sum(len(each.cut) for each in records) / fields,
        "mass before": _mass(each.letters_before for each in records),
        "mass at answer": _mass(each.letters_at_answer for each in records),
        "usable checks": len(counted) / len(records) if checks else None,
        "consistent": _over(fmean, counted),
    }


def _mass(letters: Iterable[dict[str, float] | None]) -> float | None:
    return _over(median, (sum(each.values()) for each in letters if each))


def _over(summary: Callable[[list[float]], float], values: Iterable[float]) -> float | None:
    present = list(values)
    return summary(present) if present else None


def _show(name: str, figures: Figures) -> None:
    print(f"{name}:", ", ".join(f"{key} {value:.3f}" for key, value in figures.items() if value is not None))


def main(paths: Sequence[str]) -> None:
    verdicts: list[Verdict] = []
    layouts = set()
    for path in paths:
        with Run(path) as run:
            if run.recipe["mode"] == "fast":
                sys.exit(f"{path} was run in fast mode, which writes no replies")
            layouts.add(load_prompts(run.recipe["prompts"]))
            verdicts += [result.verdict for result in run.results() if result.verdict]
    if len(layouts) != 1 or not verdicts:
        sys.exit("name one or more runs that hold verdicts and were made with the same prompts")
    (prompts,) = layouts
    _show(f"{len(verdicts)} panels", of_panels(verdicts))
    for index, each in enumerate(verdicts[0].specialists):
        name = each.title if each.model else each.specialty
        _show(name, of_specialist([verdict.specialists[index] for verdict in verdicts], prompts))


if __name__ == "__main__":
    main(sys.argv[1:])
