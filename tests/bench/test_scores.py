import pytest

from marc_engine.bench import scores
from marc_engine.errors import MarcError

pytestmark = pytest.mark.filterwarnings("error::FutureWarning")  # users would see it

pytest.importorskip("torchmetrics")


def test_each_score_is_raced_against_peers_that_give_its_result():
    races = scores.measure([250], 0)
    assert [race.name.split(",")[0] for race in races] == ["AUROC", "ECE", "Bootstrap", "Jaccard", "Conflict"]
    assert set(races[0].peers) == set(races[1].peers) == {"scikit-learn", "torchmetrics"}


def test_a_wrong_result_gets_no_time(monkeypatch):
    monkeypatch.setattr(scores.metrics, "auroc", lambda *_: 0.5)
    with pytest.raises(MarcError, match=r"AUROC .* differs from scikit-learn's"):
        scores.measure([250], 0)


def test_the_ratio_is_against_the_fastest_peer():
    race = scores.Race("AUROC", 1000, 0.002, {"slow": 0.1, "fast": 0.01})
    assert race.to_json()["ratio"] == 5
    assert scores.table([race]).splitlines()[1].split() == [
        "AUROC",
        "1,000",
        "2.000",
        "10.000",
        "5.0x",
        "fast",
    ]
