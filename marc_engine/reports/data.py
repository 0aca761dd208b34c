"""A report as JSON. A value that is not defined is null."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from marc_engine.metrics.bootstrap import Difference, ScoreEstimate
from marc_engine.metrics.proportions import McNemar
from marc_engine.reports.report import Report, Summary
from marc_engine.reports.scorecard import Scorecard
from marc_engine.reports.section import Section

FORMAT = 1


def to_json(report: Report) -> dict[str, Any]:
    """The first source stands at the top level, and the rest, in the same form, under `others`."""
    first, *others = map(_summary, report.summaries)
    return {**first, "others": others, "method": asdict(report.method), "format": FORMAT}


def _summary(summary: Summary) -> dict[str, Any]:
    source, deferrals, comparison = summary.source, summary.deferrals, summary.comparison
    data = {
        "name": summary.whole.name,
        **_section(summary.whole),
        "run": _run(summary),
        "chance_assumed": source.chance_assumed,
        "passed": deferrals and asdict(deferrals.passed),
        "wrong_among_passed": deferrals and asdict(deferrals.error),
        "failures": list(map(asdict, summary.failures)),
        "by_file": {section.name: _section(section) for section in summary.by_file.sections},
        "by_subject": {section.name: _section(section) for section in summary.by_subject.sections},
        "by_kind": {section.name: _section(section) for section in summary.by_kind.sections},
        "unlisted": {"files": summary.by_file.unlisted, "subjects": summary.by_subject.unlisted},
    }
    data["counts"] |= {
        "pending": source.pending,
        "fitted_on": source.fitted_on,
        **asdict(source.input_counts),
    }
    if comparison:
        data["against_first"] = {
            "paired": comparison.shared > 0,
            "shared": comparison.shared,
            **_estimates(comparison.changes),
        }
    return data


def _run(summary: Summary) -> dict[str, Any] | None:
    source, deferrals = summary.source, summary.deferrals
    if not (source.run_config and source.scoring and deferrals):
        return None
    return source.run_config | {
        "threshold": source.scoring.threshold,
        "reasons": deferrals.reasons,
        "risk": deferrals.risk and asdict(deferrals.risk),
        "coverage": deferrals.coverage and asdict(deferrals.coverage),
    }


def _section(section: Section) -> dict[str, Any]:
    return {
        **_card(section.verdict),
        "counts": asdict(section.counts),
        "kinds": section.kinds,
        "model_judged": section.judged and asdict(section.judged),
        "unanimous_share": section.counts.unanimous_share,
        "verdict_is": section.verdict_is,
        "configs": {name: _card(card) for name, card in section.configs.items()},
        "configs_missing": section.missing,
        "ablation": {f"{old}_to_{new}": _estimates(step) for (old, new), step in section.ablation.items()},
    }


def _card(card: Scorecard) -> dict[str, Any]:
    baselines = {"chance": card.chance, "majority": card.majority and card.majority.accuracy}
    if "f1" in card.scores:
        baselines["f1_of_every_option"] = card.f1_of_every_option
    return {"n": card.n, **baselines, **_estimates(card.scores), "constant": card.constant}


def _estimates(estimates: Mapping[str, ScoreEstimate | Difference]) -> dict[str, Any]:
    named = estimates.items()
    data: dict[str, Any] = {name: each.value for name, each in named}
    data["intervals"] = {name: each.interval and list(each.interval) for name, each in named}
    data["undefined"] = {name: each.why for name, each in named if each.why}
    data["undefined_draws"] = {name: each.undefined_draws for name, each in named if each.undefined_draws}
    if isinstance(change := estimates["accuracy"], McNemar):
        data["mcnemar"] = {"gained": change.gained, "lost": change.lost, "p": change.p}
    return data
