import pytest

from marc_engine.bench import scores
from marc_engine.errors import MarcError

pytestmark = pytest.mark.filterwarnings("error::FutureWarning")  # users would see it

pytest.importorskip("torchmetrics")


def test_each_score_is_compared_with_peers_that_give_its_result():
    comparisons = scores.measure([250], 0)
    assert [comparison.name.split(",")[0] for comparison in comparisons] == [
        "AUROC",
        "ECE",
        "Bootstrap",
        "Jaccard",
        "Conflict",
    ]
    assert set(comparisons[0].peers) == set(comparisons[1].peers) == {"scikit-learn", "torchmetrics"}


def test_a_wrong_result_gets_no_time(monkeypatch):
    monkeypatch.setattr(scores.metrics, "auroc", lambda *_: 0.5)
    with pytest.raises(MarcError, match=r"AUROC .* differs from scikit-learn's"):
        scores.measure([250], 0)


def test_the_ratio_is_against_the_fastest_peer():
    comparison = scores.ScoreComparison("AUROC", 1000, 0.002, {"slow": 0.1, "fast": 0.01})
    assert comparison.to_json()["ratio"] == 5
    assert scores.table([comparison]).splitlines()[1].split() == [
        "AUROC",
        "1,000",
        "2.000",
        "10.000",
        "5.0x",
        "fast",
    ]
