"""The ready X-ray reader. The classifier has random weights, saved in the real ones' place."""

import json
import re
import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from marc_engine.llm import Completion, Field
from marc_engine.specialists import Examination, load, picture
from marc_engine.specialists.interface import UNSCORED
from marc_engine.specialists.ready import cxr
from tests.specialists.making import chest, save_dicom


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    cxr._classifier.cache_clear()
    pixels = np.asarray(Image.fromarray(chest()).resize((400, 300)))
    for name in ("frontal.png", "lateral.png"):
        Image.fromarray(pixels).save(name)
    save_dicom(tmp_path / "inverted.dcm", 255 - pixels, "MONOCHROME1")
    Path("shown.png").write_bytes(picture("cxr", Examination.of("frontal.png")))
    yield np.asarray(Image.open("shown.png"))
    cxr._classifier.cache_clear()


def test_the_classifier_names_what_its_library_scores_over_the_operating_point(files, marc):
    xrv = pytest.importorskip("torchxrayvision")
    code, _, errors = marc("read", "cxr", "frontal.png")
    assert code == 1 and "did not download (no network): save https://github.com/mlmed/" in errors

    torch.manual_seed(0)
    model = xrv.models.DenseNet()
    model.classifier.bias.data -= 3
    model.features.conv0.weight.data /= 100  # so that no score is 0 or 1, whatever the picture
    torch.save(model, Path(errors.partition(" as ")[2].splitlines()[0]))
    image = xrv.datasets.XRayResizer(224)(xrv.datasets.XRayCenterCrop()(xrv.utils.load_image("shown.png")))
    model = xrv.models.DenseNet(weights=cxr.WEIGHTS)
    scores = dict(zip(model.pathologies, model(torch.from_numpy(image)[None])[0].tolist(), strict=True))
    wanted = {name.lower().replace("_", " "): x for name, x in scores.items() if x > 0.5}

    code, out, _ = marc("read", "cxr", "lateral.png+frontal.png", "inverted.dcm", "lateral.png", "--json")
    pair, dicom, lateral = map(json.loads, out.splitlines())
    for each in (pair, dicom):
        named = re.findall(r"Possible ([\w ]+) \(score ([\d.]+)", each["text"])
        assert {name: float(x) for name, x in named} == pytest.approx(wanted, abs=0.011)
    assert 0 < len(wanted) < 18 and np.ptp(list(wanted.values())) > 0.1
    assert pair["left_out"] == ["lateral.png"] and UNSCORED in pair["notes"] and "tubes" in pair["unseen"]
    assert code == 1 and "reads a frontal view" in lateral["error"]


def test_without_the_extra_it_says_what_to_install(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchxrayvision", None)
    assert "pip install '.[xray]'" in next(load("cxr").read([Examination.of("frontal.png")])).error


@pytest.mark.parametrize("cut", [False, True])
def test_a_model_that_can_see_is_shown_every_view(files, cut):
    class Seeing:
        takes_images = True

        async def chat(self, messages, reply, sampling):
            assert [np.allclose(Image.open(BytesIO(x)), files, atol=1) for x in messages[0].images] == [
                True
            ] * 2
            return Completion("", [], fields={"finding": Field("Clear lungs.", cut=cut)})

    [finding] = load("cxr", generator=Seeing()).read([Examination.of("inverted.dcm", "lateral.png")])
    assert finding.text == "Clear lungs." and UNSCORED in finding.notes and bool(finding.warnings) == cut
