"""A report as JSON. A value that is not defined is null."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from marc_engine.metrics.bootstrap import Difference, ScoreEstimate
from marc_engine.reports.report import Report, Summary
from marc_engine.reports.scorecard import Scorecard
from marc_engine.reports.section import Section

FORMAT = 1


def to_json(report: Report) -> dict[str, Any]:
    """The first source stands at the top level, and the rest, in the same form, under `others`."""
    first, *others = map(_summary, report.summaries)
    return {**first, "others": others, "method": asdict(report.method), "format": FORMAT}


def _summary(summary: Summary) -> dict[str, Any]:
    source, comparison = summary.source, summary.comparison
    data = {
        "name": summary.whole.name,
        **_section(summary.whole),
        "run": source.run_config,
        "chance_assumed": source.chance_assumed,
        "by_file": {section.name: _section(section) for section in summary.by_file.sections},
        "by_subject": {section.name: _section(section) for section in summary.by_subject.sections},
        "unlisted": {"files": summary.by_file.unlisted, "subjects": summary.by_subject.unlisted},
    }
    data["counts"]["pending"] = source.pending
    if comparison:
        data["against_first"] = {
            "paired": comparison.shared > 0,
            "shared": comparison.shared,
            **_estimates(comparison.changes),
        }
    return data


def _section(section: Section) -> dict[str, Any]:
    return {
        **_card(section.verdict),
        "counts": asdict(section.counts),
        "unanimous_share": section.counts.unanimous_share,
        "verdict_is": section.verdict_is,
        "configs": {name: _card(card) for name, card in section.configs.items()},
        "configs_missing": section.missing,
        "ablation": {f"{old}_to_{new}": _estimates(step) for (old, new), step in section.ablation.items()},
    }


def _card(card: Scorecard) -> dict[str, Any]:
    return {"n": card.n, "chance": card.chance, **_estimates(card.scores), "constant": card.constant}


def _estimates(estimates: Mapping[str, ScoreEstimate | Difference]) -> dict[str, Any]:
    intervals = {name: each.interval and list(each.interval) for name, each in estimates.items()}
    return {**{name: each.value for name, each in estimates.items()}, "intervals": intervals}
