"""A specialist's held-out scores, as `marc train` and `marc read --score` print them."""

from dataclasses import asdict
from textwrap import shorten

from marc_engine.cli.terminal import json_line, plain
from marc_engine.markdown import markdown
from marc_engine.specialists.checkpoint import Card
from marc_engine.specialists.scores import HeldOutScores

SHOWN_FINDINGS = 15


def print_scores(card: Card, scores: HeldOutScores, as_json: bool) -> None:
    if as_json:
        print(
            json_line({"beat_constant": scores.beat_constant, "synthetic": card.synthetic} | asdict(scores))
        )
        return

    def shown(value: float | None) -> str:
        return "n/a" if value is None else f"{value:.3f}"

    systems = (scores.model, scores.constant, scores.shuffled)
    rows = [
        ["F1 of a study's findings", *(shown(each.f1) for each in systems)],
        ["All findings right", *(shown(each.exact) for each in systems)],
        ["BERTScore", *(shown(each.bertscore) for each in systems)],
        [f"Distinct reports (true: {scores.distinct:,})", *(f"{each.distinct:,}" for each in systems)],
        *(
            [
                f"F1: {shorten(plain(name), 70)} ({count:,})",
                *(shown(each.f1_by_finding[name]) for each in systems),
            ]
            for name, count in list(scores.support.items())[:SHOWN_FINDINGS]
        ),
    ]
    header = f"{scores.studies:,} studies of {scores.patients:,} patients"
    print(markdown([header, "Model", "Constant report", "Shuffled inputs"], rows))
    print(f"\nThe constant report: {plain(card.constant)}")
    interval = (
        "95% interval {:+.3f} to {:+.3f}".format(*scores.gain) if scores.gain else "too few patients to tell"
    )
    verdict = "beat" if scores.beat_constant else "did NOT beat"
    print(f"The model {verdict} it: F1 {scores.model.f1 - scores.constant.f1:+.3f}, {interval}.")
    figures = {name: shown(value) for name, value in scores.confidence.items()}
    print(
        "Confidence: raw mean {raw_mean}, ECE {raw_ece}, AUROC {auroc}; "
        "Platt mean {platt_mean}, ECE {platt_ece}.".format(**figures)
    )
    if card.synthetic:
        print("The model was trained on synthetic reports only.")
