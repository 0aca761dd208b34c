"""Scores written reports beside two baselines that read nothing: a constant report, and shuffled inputs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import cast

import numpy as np
from torch import Tensor
from torch.nn.functional import normalize

from marc_engine.metrics import auroc, ece
from marc_engine.metrics.bootstrap import interval, resample_statistic
from marc_engine.specialists.datasets.study import Study
from marc_engine.specialists.findings import Findings
from marc_engine.specialists.interface import Finding
from marc_engine.specialists.scores import Agreement, HeldOutScores
from marc_engine.specialists.text_encoder import TextEncoder
from marc_engine.specialists.vocabulary import report_tokens, text_of

SHUFFLES, CANDIDATES, MIN_PATIENTS, SHOWN_FINDINGS = 5, 200, 10, 100
Finder = Callable[[str], Findings]


def f1(written: Findings, true: Findings) -> float:
    return 2 * len(written & true) / (len(written) + len(true) or 1)


def best_constant(reports: Sequence[str], find: Finder) -> str:
    """Of the commonest reports, the one with the highest F1 when it is written for all."""
    texts = Counter(text_of(report_tokens(report)) for report in reports)
    sets = Counter(map(find, reports))
    found = {text: find(text) for text, _ in texts.most_common(CANDIDATES)}
    return max(found, key=lambda text: sum(f1(found[text], true) * count for true, count in sets.items()))


def bertscore(written: Tensor, true: Tensor) -> float:
    """F1 of greedy matching by cosine (Zhang et al. 2020), with no weights or rescaling.

    Each is [tokens, width]. The first and last tokens, the encoder's own, can be matched but need no match.
    """
    if min(len(written), len(true)) <= 2:
        return 0.0
    cosines = normalize(written) @ normalize(true).T
    precision, recall = cosines[1:-1].amax(1).mean(), cosines[:, 1:-1].amax(0).mean()
    return float(2 * precision * recall / (precision + recall))


def evaluate(
    studies: Sequence[Study],
    findings: Sequence[Finding],
    constant: str,
    find: Finder,
    scorer: TextEncoder | None,
) -> HeldOutScores:
    true, written = [each.report for each in studies], [each.text for each in findings]
    # Findings are read from a report as it was typed, with its colons and commas. The rest compares words.
    words = {text: text for text in (*written, constant)} | {
        text: text_of(report_tokens(text)) for text in true
    }
    found = {text: find(text) for text in words}
    vectors = dict(zip(words, scorer.tokens(list(words.values())), strict=True)) if scorer else {}
    support = dict(Counter(name for text in true for name in sorted(found[text])).most_common(SHOWN_FINDINGS))

    def agreement(reports: Sequence[str], rounds: int = 1) -> Agreement:
        pairs = list(zip(reports, true * rounds, strict=True))
        sets = [(found[ours], found[theirs]) for ours, theirs in pairs]
        hits = Counter(name for ours, theirs in sets for name in ours & theirs)
        uses = Counter(name for ours, theirs in sets for name in (*ours, *theirs))
        return Agreement(
            f1=fmean(f1(*pair) for pair in sets),
            exact=fmean(ours == theirs for ours, theirs in sets),
            bertscore=fmean(bertscore(vectors[ours], vectors[theirs]) for ours, theirs in pairs)
            if scorer
            else None,
            distinct=len(set(reports)),
            f1_by_finding={name: 2 * hits[name] / uses[name] for name in support},
        )

    gains = defaultdict(list)
    for study, ours, theirs in zip(studies, written, true, strict=True):
        gains[study.patient].append(f1(found[ours], found[theirs]) - f1(found[constant], found[theirs]))
    right = [found[ours] == found[theirs] for ours, theirs in zip(written, true, strict=True)]
    return HeldOutScores(
        studies=len(studies),
        patients=len(gains),
        distinct=len({words[text] for text in true}),
        support=support,
        model=agreement(written),
        constant=agreement([constant] * len(studies)),
        shuffled=agreement([written[index] for index in _shuffles(len(studies))], SHUFFLES),
        gain=_interval(list(gains.values())),
        scorer=scorer.name if scorer else None,
        confidence=_confidence(findings, right),
    )


def _shuffles(count: int) -> list[int]:
    """Each study gets another's input. A report depends on its input alone, so it gets that one's report."""
    rng = np.random.default_rng(0)
    orders = (rng.permutation(count) for _ in range(SHUFFLES))
    return [index for order in orders for index in np.roll(order, 1)[order.argsort()].tolist()]


def _interval(gains: list[list[float]]) -> tuple[float, float] | None:
    """A bootstrap over patients, since one patient's studies are not independent."""
    if len(gains) < MIN_PATIENTS:
        return None
    columns = list(map(sum, gains)), list(map(len, gains))
    draws = resample_statistic(lambda f1, n, axis: f1.sum(axis) / n.sum(axis), *columns, draws=9999, seed=0)
    return interval(draws) or (float(draws[0]), float(draws[0]))


def _confidence(findings: Sequence[Finding], right: list[bool]) -> dict[str, float | None]:
    raw = cast(list[float], [each.confidence for each in findings])
    platt = [each.calibrated for each in findings if each.calibrated is not None]
    whole = len(platt) == len(raw)
    return {
        "raw_mean": fmean(raw),
        "raw_ece": ece(raw, right),
        "auroc": auroc(raw, right),
        "platt_mean": fmean(platt) if whole else None,
        "platt_ece": ece(platt, right) if whole else None,
    }
