"""What a report says in sentences about one source, for the terminal and for the page."""

from marc_engine.reports.deferral import Guarantee, Proportion
from marc_engine.reports.report import Summary


def facts(summary: Summary) -> str:
    """What was scored, what was not, and under which settings."""
    counts, source = summary.whole.counts, summary.source
    parts = [
        f"{counts.questions:,} questions: {summary.whole.verdict.n:,} scored",
        f"{counts.unlabelled:,} unlabelled",
        f"{counts.unanswered:,} unanswered",
        f"{counts.failed:,} failed",
    ]
    optional = {"with no confidence": counts.no_confidence, "deferred": counts.deferred}
    sentences = [", ".join(parts + [f"{count:,} {what}" for what, count in optional.items() if count])]
    if summary.whole.kinds.keys() - {"choice"}:
        sentences.append(f"By kind: {', '.join(f'{name} {n:,}' for name, n in summary.whole.kinds.items())}")
    if judged := summary.whole.judged:
        by = " and ".join(f"{n:,} by {name:.200}" for name, n in judged.judges.items())
        sentences.append(
            f"Model-judged, since they match no accepted text: {by}. The judge accepted "
            f"{judged.right:,}, without which accuracy is {judged.accuracy_without:.1%}"
        )
    if in_the_input := str(source.input_counts):
        sentences.append(f"In the input: {in_the_input}")
    if source.fitted_on is None:
        sentences.append(
            "It cannot be known whether the calibrator was fitted on some of these questions, which would "
            "flatter it: release 0.1 did not list them, and `marc calibrate` now does"
        )
    elif source.fitted_on:
        sentences.append(f"Left out: {source.fitted_on:,} more, which the calibrator was fitted on")
    if outside := summary.deferrals and summary.deferrals.reasons.get("out_of_scope"):
        sentences.append(
            f"The scores include {outside:,} uncalibrated answers, from outside the calibrator's scope"
        )
    if source.pending:
        sentences.append(f"The run is not finished: {source.pending:,} more to answer")
    if counts.panels:
        sentences.append(f"{counts.unanimous_share:.1%} of the panels are unanimous")
    if source.run_config:
        sentences.append(", ".join(f"{name} {value}" for name, value in source.run_config.items()))
    return " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences)


def deferrals(summary: Summary) -> list[str]:
    """The threshold, what passed it, and each guarantee. Empty for a table with no `deferred` column."""
    found, scoring = summary.deferrals, summary.source.scoring
    if found is None:
        return []
    lines = []
    if scoring and scoring.threshold is not None:
        lines.append(f"The threshold is {scoring.threshold:.3f}.")
    elif scoring and scoring.calibrator:
        lines.append("No threshold keeps the calibrator's risk, so every question is deferred.")
    elif scoring:
        lines.append(
            "There is no threshold, so every question is deferred. `marc calibrate RUN --risk 0.1` fits one."
        )
    if found.passed.n:
        lines.append(f"Passed without review: {found.passed.count:,} of {found.passed.n:,} scored questions.")
    if found.error.n:
        lines.append(f"Wrong among those that passed: {_share(found.error)}.")
    if found.reasons:
        counted = ", ".join(f"{name} {count:,}" for name, count in found.reasons.items())
        lines.append(f"Deferred, by reason: {counted}.")
    if found.risk:
        lines.append(f"The calibrator's risk of at most {_outcome(found.risk)}.")
    if found.coverage:
        lines.append(f"Its answer sets' coverage of at least {_outcome(found.coverage)}.")
    return lines


def failures(summary: Summary, limit: int) -> list[str]:
    """A line for each of the first failed questions."""
    failed, several_files = summary.failures, bool(summary.by_file.sections)
    lines = [
        f"Question {each.id:.200}{f' of {each.file:.200}' if several_files else ''} failed: {each.error:.500}"
        for each in failed[:limit]
    ]
    return lines + [f"{len(failed) - limit:,} more failed, and --json lists them all."] * (
        len(failed) > limit
    )


def _share(share: Proportion) -> str:
    assert share.interval
    low, high = share.interval
    return f"{share.count:,} of {share.n:,}, {share.value:.1%} ({low:.1%} to {high:.1%})"


def _outcome(guarantee: Guarantee) -> str:
    target = f"{100 * guarantee.target:.6g}%"
    if guarantee.held is None:
        return f"{target} is not tested, since no scored question falls under it"
    doubt = "" if guarantee.conclusive else ", though the range includes the target"
    return (
        f"{target} {'held' if guarantee.held else 'did not hold'} here{doubt}: {_share(guarantee.observed)}"
    )
