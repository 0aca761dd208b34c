"""A tiny checkpoint of each modality. `unfinished` is the training of `echo`, stopped after three epochs."""

from dataclasses import asdict

import pytest
from safetensors import safe_open

from marc_engine.specialists import Examination, Placement, load
from marc_engine.specialists.checkpoint import load_card, load_network, save_checkpoint
from marc_engine.specialists.training.state import State
from marc_engine.specialists.training.trainer import TrainingOptions, train
from tests.specialists.making import chest, heartbeats, save_image, save_wfdb
from tests.stored import STORED, holds, read_json

CHECKPOINTS = sorted(card.parent for card in STORED.glob("specialists/*/*/specialist.json"))


def findings(checkpoint, scratch):
    signals = [save_wfdb(scratch / f"r{n}", heartbeats(t_wave=wave)) for n, wave in enumerate((0.4, -0.4))]
    views = [save_image(scratch / f"{side}.png", chest(99, side)) for side in (False, True)]
    examinations = {
        "ecg": map(Examination.of, signals),
        "cxr": map(Examination.of, views),
        "echo": [Examination(text=f"The ejection fraction is {share}%.") for share in (61, 23)],
    }
    return list(map(asdict, load(checkpoint, "cpu", "float32", 1).read(examinations[checkpoint.name])))


def tensors(file):
    with safe_open(file, "pt") as opened:
        return opened.metadata(), {name: opened.get_tensor(name).tolist() for name in opened.offset_keys()}


def train_echo(folder, say=lambda line: None):
    table = STORED / "specialists/1/unfinished/reports.csv"
    return train(
        "echo", table, folder, TrainingOptions("small", epochs=5), Placement("cpu", "float32", 1), None, say
    )


@pytest.mark.parametrize("stored", CHECKPOINTS, ids=lambda path: path.name)
def test_a_checkpoint_is_read_whole_and_gives_the_findings_that_it_did(stored, tmp_path):
    card = load_card(stored)
    save_checkpoint(tmp_path, card, load_network(stored, card))
    assert holds(read_json(tmp_path / "specialist.json"), read_json(stored / "specialist.json"))
    assert tensors(tmp_path / "model.safetensors") == tensors(stored / "model.safetensors")
    assert holds(findings(stored, tmp_path), read_json(stored / "expected.json"))


def test_an_unfinished_training_is_read_whole(tmp_path):
    stored, finished = STORED / "specialists/1/unfinished", load_card(STORED / "specialists/1/echo")
    state = State(finished.network(), finished.training["settings"])
    state.resume(stored)
    state.save(tmp_path)
    assert tensors(tmp_path / "resume.safetensors") == tensors(stored / "resume.safetensors")


def test_an_unfinished_training_goes_on_as_it_would_have(copy, tiny_sizes):
    said, then = [], load_card(STORED / "specialists/1/echo").training["history"]
    now = train_echo(copy("specialists/1/unfinished"), said.append).training["history"]
    assert [line[:9] for line in said if line.startswith("epoch")] == ["epoch 4/5", "epoch 5/5"]
    assert now[:3] == then[:3]
    assert [each["loss"] for each in now] == pytest.approx([each["loss"] for each in then], rel=0.02)
