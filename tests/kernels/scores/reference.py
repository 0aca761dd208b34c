"""Plain definitions that both forms of each scoring kernel are held to."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import binned_statistic, mannwhitneyu


def bin_totals(confidence, correct, edges):
    bins = np.digitize(confidence, edges)
    columns = [np.ones(len(bins)), confidence, correct]
    return binned_statistic(bins, columns, "sum", np.arange(len(edges) + 2)).statistic.T


def pairs(confidence, correct):
    if correct.all() or not correct.any():
        return 0
    return mannwhitneyu(confidence[correct], confidence[~correct], method="asymptotic").statistic


def splitmix64(state):
    while True:
        state = z = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def resamples(rows, draws, seed):
    stream = splitmix64(seed)
    return [np.array([(next(stream) >> 32) * rows >> 32 for _ in range(rows)]) for _ in range(draws)]


def summed_risk(confidence, correct):
    """In a random order of tied rows, each is wrong as often as its group is."""
    ranked = sorted(confidence, reverse=True)
    expected = np.array([1 - correct[confidence == value].mean() for value in ranked])
    return (expected.cumsum() / np.arange(1, len(ranked) + 1)).sum()


def bootstrap(confidence, correct, edges, draws, seed):
    sums = []
    for rows in resamples(len(confidence), draws, seed):
        stated = rows[~np.isnan(confidence[rows])]
        c, y = confidence[stated], correct[stated]
        gaps = [np.abs(np.bincount(np.digitize(c, each), c - y)).sum() for each in edges]
        counts = [correct[rows].sum(), y.sum(), (~y).sum()]
        sums.append([*counts, c.sum(), ((c - y) ** 2).sum(), pairs(c, y), summed_risk(c, y), *gaps])
    return np.array(sums)


def conflict(embeddings):
    return np.stack([cdist(case, case, "cosine") / 2 for case in embeddings])


def jaccard(first, second):
    def index(a, b):
        return len(a & b) / len(a | b) if a | b else 0

    pairs = [(set(a.split()), set(b.split())) for a, b in zip(first, second, strict=True)]
    return [[index(a, b), index(*({word for word in s if len(word) > 4} for s in (a, b)))] for a, b in pairs]
