import pytest
import torch
import transformers

from marc_engine.specialists import backbones

CONFIGS = {
    "resnet-50": transformers.ResNetConfig(),
    "efficientnet-b0": transformers.EfficientNetConfig(
        width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280
    ),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_backbone_takes_a_grey_picture_as_the_pretrained_model_takes_it_in_colour(
    name, tmp_path, monkeypatch
):
    torch.manual_seed(0)
    theirs = transformers.AutoModel.from_config(CONFIGS[name]).eval()
    next(each for each in theirs.modules() if isinstance(each, torch.nn.BatchNorm2d)).reset_parameters()
    theirs.save_pretrained(tmp_path)
    monkeypatch.setitem(backbones.PRETRAINED, name, str(tmp_path))
    backbone = backbones.Backbone(name, 8, 0).eval()
    backbone.load_pretrained()

    grey = torch.rand(1, 1, 64, 64)
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    ours, wanted = next(backbone.body.children())(grey), next(theirs.children())((grey - mean) / spread)
    inside = (..., slice(3, -3), slice(3, -3))  # Our pictures are padded with black, and theirs with grey.
    torch.testing.assert_close(ours[inside], wanted[inside], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(backbone.body.encoder.state_dict(), theirs.encoder.state_dict())
