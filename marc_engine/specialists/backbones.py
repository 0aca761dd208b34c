"""ResNet-50 and EfficientNet-B0 in place of the four blocks (HetMedAgent, Table 2 and appendix G)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from marc_engine.errors import ModelError, first_line
from marc_engine.specialists.vocabulary import BLANK

SIDE = 224
PRETRAINED = {"resnet-50": "microsoft/resnet-50", "efficientnet-b0": "google/efficientnet-b0"}
_MEAN, _SPREAD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
"""Of ImageNet's red, green and blue."""


class Backbone(nn.Module):
    """transformers' model, for grey pictures. With `words`, it reads a text as a picture (Seq2Image)."""

    def __init__(self, name: str, width: int, words: int) -> None:
        import transformers as library

        super().__init__()
        self.name = name
        self.table = nn.Embedding(words, SIDE) if words else None
        self.body: nn.Module
        if name == "resnet-50":
            self.body, channels = library.ResNetModel(library.ResNetConfig(num_channels=1)), 2048
        else:
            config = library.EfficientNetConfig(
                num_channels=1,
                image_size=SIDE,
                width_coefficient=1.0,
                depth_coefficient=1.0,
                hidden_dim=(channels := 1280),
                batch_norm_momentum=0.1,
            )
            self.body = library.EfficientNetModel(config)
        self.project = nn.Linear(channels, width)

    @torch.no_grad()
    def load_pretrained(self) -> None:
        """Takes the weights from ImageNet. Its colours and their scaling are folded into the first layer."""
        from transformers import AutoModelForImageClassification as Classifier
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        source = PRETRAINED[self.name]
        try:
            model = Classifier.from_pretrained(source, dtype=torch.float32).base_model
        except (OSError, ValueError) as error:
            raise ModelError(f"the encoder's weights, {source}, did not load: {first_line(error)}") from error
        first, norm = [each for each in model.modules() if hasattr(each, "weight")][:2]
        scaled = first.weight / _SPREAD[:, None, None]
        norm.running_mean += scaled.sum((2, 3)) @ _MEAN
        first.weight = nn.Parameter(scaled.sum(1, keepdim=True))
        self.body.load_state_dict(model.state_dict())

    def forward(self, given: Tensor) -> Tensor:
        """Pictures [n, 224, 224] or padded words [n, tokens], as tokens [n, 49, width]."""
        if self.table is not None:
            given = torch.cat(
                [adaptive_avg_pool2d(self.table(row[row != BLANK])[None], SIDE) for row in given]
            )
        return self.project(self.body(given[:, None]).last_hidden_state.flatten(2).mT)
