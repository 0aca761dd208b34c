import json
import random
import string
import unicodedata

import pytest

from marc_kernels.jaccard import consistent, similarity
from marc_kernels.jaccard_words import STOP_WORDS, word_ids


def words(text):
    kept = (c for c in text.lower() if c not in string.punctuation and unicodedata.category(c)[0] != "P")
    return set("".join(kept).split()) - STOP_WORDS


def jaccard(a, b):
    return len(a & b) / len(a | b) if a | b else 0.0


def reference(first, second):
    a, b = words(first), words(second)
    if not a and not b:
        return "".join(first.lower().split()) == "".join(second.lower().split()) != ""
    return jaccard(a, b) >= 0.4 or jaccard(*({w for w in each if len(w) > 4} for each in (a, b))) >= 0.6


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("k1 k2 k3", "k1 k2 k4 k5", True),  # 2 of 5
        ("k1 k2 k3 k6", "k1 k2 k4 k5", False),  # 2 of 6
        ("renal tubule injury k1 k2 k3", "renal tubule injury acute severe k4", True),  # 3 of 5 long words
        ("renal tubule k1 k2 k3", "renal tubule acute severe k4", False),
        ("lung k1 k2", "lung k3 k4", False),  # Four letters make no content word.
        ("βββββ k1 k2", "βββββ k3 k4", True),
        ("ββββ k1 k2", "ββββ k3 k4", False),  # Length is in characters, not bytes.
        ("Beta-blockers.", "BETABLOCKERS", True),
        ("Crohn\N{RIGHT SINGLE QUOTATION MARK}s", "Crohn's", True),
        ("It is in the liver", "It is in the spleen of adults", False),
        ("was.", "Was.", True),
        ("was.", "is.", False),
        ("+", "-", False),
        ("", "", False),
        (" \n", " \n", False),
        ("", "liver", False),
        ("Aspirin is indicated", "Aspirin is not indicated", True),
    ],
)
def test_known_pairs(first, second, expected):
    assert consistent([first], [second]).tolist() == [expected]


def test_random_text_matches_python_sets():
    rng = random.Random(0)
    pieces = ["the", "a", "is", "Liver", "liver", "renal", "acute", "β", "肺炎", "İ", "ΟΔΟΣ", "😀", "\ud800"]
    pieces += ["\0", "x", "-", ".", "“", "µg", *[" "] * 40, "\n", "\N{NO-BREAK SPACE}"]
    first, second = (["".join(rng.choices(pieces, k=rng.randrange(20))) for _ in range(5000)] for _ in "ab")
    expected = list(map(reference, first, second))
    assert 50 < sum(expected) < 4950
    assert consistent(first, second).tolist() == expected


def test_real_explanations_have_the_similarity_of_python_sets(shared_data):
    lines = (shared_data / "medmcqa/dev.json").read_text(encoding="utf-8").splitlines()[:1500]
    rows = [row for row in map(json.loads, lines) if words(row["exp"] or "")]
    first, second = [row["exp"] for row in rows], [row["question"] for row in rows]
    expected = [jaccard(words(a), words(b)) for a, b in zip(first, second, strict=True)]
    assert similarity(word_ids(first), word_ids(second))[:, 0].tolist() == expected


def test_long_texts_with_many_distinct_words():
    first, second = (" ".join(f"word{n}" for n in span) for span in (range(60_000), range(20_000, 100_000)))
    assert similarity(word_ids([first, "x"]), word_ids([second, "x"])).tolist() == [[0.4, 0.4], [1.0, 0.0]]


def test_batches_must_pair_up():
    assert consistent([], []).shape == (0,)
    with pytest.raises(ValueError, match="paired"):
        consistent(["a"], [])
    with pytest.raises(ValueError, match="paired"):
        similarity(word_ids(["a"]), word_ids([]))
