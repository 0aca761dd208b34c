"""Tiny checkpoints, by the version of their preprocessing.

`unfinished` is the training of `echo`, stopped after three epochs.
"""

import json
from dataclasses import asdict

import pytest
from safetensors import safe_open

from marc_engine.specialists import Examination, Placement, load
from marc_engine.specialists.checkpoint import load_card, load_network, save_checkpoint
from marc_engine.specialists.inputs import PREPARE
from marc_engine.specialists.training.state import State, preprocessing_of
from marc_engine.specialists.training.trainer import TrainingOptions, train
from tests.specialists.making import chest, heartbeats, paper, save_dicom, save_image, save_wfdb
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


def pictures(scratch, *version):
    """The mean of each quarter of what a model is shown, rounded."""
    deep = chest().astype("uint16") * 16
    hot = deep.copy()
    hot[:2, :2] = 65535
    files = [
        ("cxr", save_image(scratch / "plain.png", chest())),
        ("cxr", save_image(scratch / "hot.png", hot)),
        ("cxr", save_image(scratch / "negative.png", 255 - chest())),
        ("cxr", save_dicom(scratch / "window.dcm", deep, WindowCenter=2000, WindowWidth=1000)),
        ("cxr", save_dicom(scratch / "one.dcm", 4095 - deep, "MONOCHROME1", PixelPaddingValue=4095)),
        ("ecg", save_image(scratch / "page.png", paper())),
    ]
    shown = {file.name: PREPARE[modality](Examination.of(file), *version).data[0] for modality, file in files}
    return {name: each.reshape(2, 112, 2, 112).mean((1, 3)).round(1).tolist() for name, each in shown.items()}


def tensors(file):
    with safe_open(file, "pt") as opened:
        metadata = {name: json.loads(text) for name, text in (opened.metadata() or {}).items()}
        return metadata, {name: opened.get_tensor(name).tolist() for name in opened.offset_keys()}


def train_echo(folder, say=lambda line: None):
    table = STORED / "specialists/1/unfinished/reports.csv"
    return train(
        "echo", table, folder, TrainingOptions("small", epochs=5), Placement("cpu", "float32", 1), None, say
    )


@pytest.mark.parametrize("stored", CHECKPOINTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_checkpoint_is_read_whole_and_gives_the_findings_that_it_did(stored, tmp_path):
    card = load_card(stored)
    save_checkpoint(tmp_path, card, load_network(stored, card))
    assert holds(read_json(tmp_path / "specialist.json"), read_json(stored / "specialist.json"))
    assert tensors(tmp_path / "model.safetensors") == tensors(stored / "model.safetensors")
    assert holds(findings(stored, tmp_path), read_json(stored / "expected.json"))


@pytest.mark.parametrize("version", [1, 2])
def test_an_unfinished_training_is_read_whole(tmp_path, version):
    stored, finished = STORED / f"specialists/{version}/unfinished", load_card(STORED / "specialists/1/echo")
    state = State(finished.network(), finished.training["settings"], preprocessing_of(stored))
    state.resume(stored)
    state.save(tmp_path)
    (notes, now), (old_notes, then) = (tensors(each / "resume.safetensors") for each in (tmp_path, stored))
    assert now == then
    assert notes["training"] == old_notes["training"] | {"format": 2, "preprocessing": version}


@pytest.mark.parametrize("version", [1, 2])
def test_an_unfinished_training_goes_on_as_it_would_have(copy, tiny_sizes, version):
    said, then = [], load_card(STORED / f"specialists/{version}/echo").training["history"]
    card = train_echo(copy(f"specialists/{version}/unfinished"), said.append)
    now = card.training["history"]
    assert [line[:9] for line in said if line.startswith("epoch")] == ["epoch 4/5", "epoch 5/5"]
    assert now[:3] == then[:3] and card.preprocessing == version
    assert [each["loss"] for each in now] == pytest.approx([each["loss"] for each in then], rel=0.02)


@pytest.mark.parametrize("version", [1, 2])
def test_each_preprocessing_shows_a_model_the_pixels_that_it_did(tmp_path, version):
    assert pictures(tmp_path, version) == read_json(STORED / f"specialists/{version}/pictures.json")


def test_a_released_checkpoint_says_when_extreme_pixels_blind_it(tmp_path):
    pixels = chest().astype("uint16")
    pixels[:2, :2] = 65535
    examination = Examination.of(save_image(tmp_path / "hot.png", pixels))
    for version in (1, 2):
        (finding,) = load(STORED / f"specialists/{version}/cxr").read([examination])
        assert any("extreme pixels" in each for each in finding.warnings) == (version == 1)
