"""ResNet-50 and EfficientNet-B0 in place of the four blocks (HetMedAgent, Table 2 and appendix G)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from marc_engine.specialists.vocabulary import BLANK

SIDE = 224


class Backbone(nn.Module):
    """transformers' model, from random weights. With `words`, it reads a text as a picture (Seq2Image)."""

    def __init__(self, name: str, width: int, words: int) -> None:
        import transformers as library

        super().__init__()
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
        # transformers starts EfficientNet's norms near 0, where none learns.
        for module in self.body.modules():
            if isinstance(module, nn.Conv2d | nn.BatchNorm2d):
                module.reset_parameters()
        self.project = nn.Linear(channels, width)

    def forward(self, given: Tensor) -> Tensor:
        """Pictures [n, 224, 224] or padded words [n, tokens], as tokens [n, 49, width]."""
        if self.table is not None:
            given = torch.cat(
                [adaptive_avg_pool2d(self.table(row[row != BLANK])[None], SIDE) for row in given]
            )
        return self.project(self.body(given[:, None]).last_hidden_state.flatten(2).mT)
