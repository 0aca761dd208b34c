import json
import shutil
from dataclasses import replace

import pytest
from filelock import FileLock

from marc_engine.errors import InputError, ModelError
from marc_engine.specialists import Examination, Placement, load, shapes
from marc_engine.specialists.datasets import synthetic_echo
from marc_engine.specialists.interface import NOT_BETTER
from marc_engine.specialists.reader import SYNTHETIC
from marc_engine.specialists.training import examples, state
from marc_engine.specialists.training.loop import best_epoch, learning_rate
from marc_engine.specialists.training.state import Epoch
from marc_engine.specialists.training.trainer import TrainingOptions, score, train
from tests import stored
from tests.specialists.making import chest, heartbeats, save_image, save_table, save_wfdb
from tests.stored import contents

pytestmark = pytest.mark.usefixtures("tiny_sizes")
CPU = Placement("cpu", "float32", 1)
STORED = stored.STORED / "specialists/1/ecg"


def trained(modality, data, out, say=lambda line: None, scorer=None, **settings):
    return train(modality, data, out, TrainingOptions("small", **settings), CPU, scorer, say)


def test_the_rate_rises_to_its_peak_and_falls_with_the_square_root():
    assert [learning_rate(step, 1e-4, 4000) for step in (1000, 4000, 16000)] == pytest.approx(
        [2.5e-5, 1e-4, 5e-5]
    )


def test_the_best_epoch_is_by_accuracy_and_never_inside_pretraining():
    history = [(True, 1.0, 0.9), (True, 1.0, 0.5), (False, 1.2, 0.7), (False, 1.1, 0.7), (False, 0.9, 0.6)]
    assert best_epoch([Epoch(pre, 1, 1.0, loss, accuracy) for pre, loss, accuracy in history]) == 3


def test_a_specialist_learns_what_its_inputs_show(ecg_table, tmp_path):
    card = trained("ecg", ecg_table, tmp_path / "out", epochs=20)
    assert card.beat_constant and card.scores.model.f1 == 1 and card.scores.constant.f1 == 0.5
    assert card.training["recipe"]["warmup"] == 11  # a tenth of 20 epochs of 42 studies, 8 at a time
    assert set(contents(tmp_path / "out")) == {"specialist.json", "model.safetensors", "loss.png"}
    new = save_wfdb(tmp_path / "new", heartbeats(500, t_wave=-0.35), 500)
    (finding,) = load(tmp_path / "out").read([Examination.of(new)])
    assert (finding.text, finding.beat_constant, finding.warnings) == ("inverted t waves.", True, ())
    assert score(tmp_path / "out", ecg_table, CPU, None)[1].studies == 12


def test_a_specialist_whose_inputs_show_nothing_stops_early_and_says_so(tmp_path, monkeypatch):
    config = replace(shapes.TRAINING_CONFIGS["cxr", "small"], patience=1)
    monkeypatch.setitem(shapes.TRAINING_CONFIGS, ("cxr", "small"), config)
    reports = ["Clear lungs.", "Clear lungs.", "Effusion."]
    rows = [[n, save_image(tmp_path / f"{n}.png", chest()).name, reports[n % 3]] for n in range(20)]
    table, said = save_table(tmp_path / "t.csv", "patient file report", rows), []
    card = trained("cxr", table, tmp_path / "out", said.append, scorer=str(tmp_path), epochs=50)
    assert len(card.training["history"]) == card.training["kept_epoch"] + 1 < 50
    assert card.scores.model.bertscore is None and any(line.startswith("no BERTScore") for line in said)
    (finding,) = load(tmp_path / "out").read([Examination.of(tmp_path / "0.png")])
    assert not finding.beat_constant and NOT_BETTER in finding.warnings and finding.calibrated is None


def test_a_synthetic_specialist_says_so_and_doubts_text_that_is_new_to_it(tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic_echo, "SIZE", 60)
    said = []
    assert trained("echo", "synthetic", tmp_path, said.append, epochs=1).platt is None
    assert "no Platt scaling: being right on synthetic reports says nothing of real ones" in said
    known, new = load(tmp_path).read(
        Examination(text=text) for text in ("Mild mitral regurgitation.", "Lorem ipsum.")
    )
    assert SYNTHETIC in known.warnings and set(new.warnings) - set(known.warnings) >= {
        "most of the report's words are new to this specialist"
    }


def test_a_resumed_training_equals_an_unbroken_one(ecg_table, tmp_path, monkeypatch):
    last = "pre-training 1/2"
    monkeypatch.setattr(examples, "ROUND_SIMULATED", 8)

    def die(line):
        if line.startswith(last):
            raise KeyboardInterrupt

    out, settings, said = tmp_path / "broken", {"epochs": 2, "pretrain": 2}, []
    with pytest.raises(KeyboardInterrupt):
        trained("ecg", ecg_table, out, die, **settings)
    before = contents(out)
    with pytest.raises(ModelError, match="again to resume"):
        load(out)
    with pytest.raises(InputError, match=r"other seed \(0, not 1\)"):
        trained("ecg", ecg_table, out, seed=1, **settings)
    assert contents(out) == before
    (out / ".resume.safetensors.1.partial").write_text("left by a kill")
    trained("ecg", ecg_table, out, said.append, **settings)
    trained("ecg", ecg_table, tmp_path / "whole", **settings)
    assert contents(out) == contents(tmp_path / "whole") and not any(line.startswith(last) for line in said)


def test_a_training_keeps_the_preprocessing_that_it_began_with(tmp_path, monkeypatch):
    rows = [[n, save_image(tmp_path / f"{n}.png", chest(n)).name, "Clear lungs."] for n in range(8)]
    table, said = save_table(tmp_path / "t.csv", "patient file report", rows), []

    def die(line):
        if line.startswith("epoch 1"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(state, "PREPROCESSING", 1)
        trained("cxr", table, tmp_path / "out", die, epochs=2)
    card = trained("cxr", table, tmp_path / "out", epochs=2)
    assert card.preprocessing == 1 and trained("cxr", table, tmp_path / "out", said.append, epochs=2) == card
    assert "already trained" in said[-1] and score(tmp_path / "out", table, CPU, None)[1].studies == 2


def test_a_folder_that_holds_something_else_is_left_alone(ecg_table, tmp_path):
    out, said = tmp_path / "out", []
    card = trained("ecg", ecg_table, out, epochs=1)
    before = contents(out)
    assert trained("ecg", ecg_table, out, said.append, epochs=1) == card and "already trained" in said[-1]
    other = ecg_table.with_name("other.csv")
    other.write_text(ecg_table.read_text().replace("Inverted", "Flat"))
    with pytest.raises(InputError, match="other data"):
        trained("ecg", other, out, epochs=1)
    with FileLock(out / ".lock"), pytest.raises(InputError, match="another process"):
        trained("ecg", ecg_table, out, epochs=1)
    assert contents(out) == before
    (out / "specialist.json").unlink()
    with pytest.raises(InputError, match="another model's"):
        trained("ecg", ecg_table, out, epochs=1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"architecture": {"layers": 1}}, "damaged"),
        ({"platt": {"slope": "steep"}}, "damaged"),
        ({"vocabulary": {"words": ["a"]}}, "model.safetensors is damaged, or not"),
        ({"modality": None}, "names no modality"),
    ],
)
def test_a_damaged_checkpoint_is_refused_untouched(tmp_path, change, cause):
    folder = shutil.copytree(STORED, tmp_path / "copy")
    card = folder / "specialist.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | change))
    before = contents(folder)
    with pytest.raises(ModelError, match=cause):
        load(folder)
    assert contents(folder) == before
