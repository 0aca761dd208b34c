"""The three models, each defined once.

A model is calls to `Ops`. Training makes those calls in PyTorch (`eager`), and inference records them as
kernel calls (`fused`), so what flows between them is a tensor in either's own layout.

The paper gives sizes and no more. Here a layer norms its input (RMS), a text's positions are rotary and a
picture's are learned: the language model's operations, whose kernels then serve both.
"""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from marc_engine.specialists.backbones import Backbone
from marc_engine.specialists.shapes import Architecture

EPSILON = 1e-5


class ImageOps(Protocol):
    def convolve(self, image: Tensor, block: "Block") -> Tensor:
        """Convolution, batch norm and ReLU."""

    def linear(self, x: Tensor, layer: nn.Linear) -> Tensor: ...


class Ops(Protocol):
    def embed(self, table: nn.Embedding) -> Tensor:
        """A row of the table for each token that is being read."""

    def add_norm(self, stream: Tensor, delta: Tensor | None, norm: nn.RMSNorm) -> tuple[Tensor, Tensor]:
        """The stream with `delta` added, and its norm."""

    def linear(self, x: Tensor, layer: nn.Linear | nn.Embedding, relu: bool = False) -> Tensor: ...

    def attend(self, qkv: Tensor, layer: int) -> Tensor:
        """Self-attention: over a token's whole segment when encoding, and over its past when decoding."""

    def store_cross_kv(self, kv: Tensor, layer: int) -> None:
        """Keeps the encoded examination's keys and values for a layer of the decoder."""

    def cross_attend(self, query: Tensor, layer: int) -> Tensor:
        """Cross-attention, over the keys and values that were stored."""


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 2 * stride - 1, stride, padding=stride - 1, bias=False)
        self.norm = nn.BatchNorm2d(outputs)


class Cnn(nn.Module):
    """Four blocks, from 224 x 224 pixels to 7 x 7 tokens."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(map(Block, (1, *channels), channels, (4, 2, 2, 2)))
        self.project = nn.Linear(channels[-1], width)

    def forward(self, ops: ImageOps, image: Tensor) -> Tensor:
        for block in self.blocks:
            image = ops.convolve(image, block)  # type: ignore[arg-type]
        return ops.linear(image, self.project)


class Layer(nn.Module):
    def __init__(self, shape: Architecture, index: int, decodes: bool) -> None:
        super().__init__()
        self.index, self.decodes = index, decodes
        width, heads = shape.width, shape.heads * shape.head_size
        self.attention_norm = nn.RMSNorm(width, EPSILON)
        self.qkv, self.output = nn.Linear(width, 3 * heads), nn.Linear(heads, width)
        if decodes:
            self.cross_norm = nn.RMSNorm(width, EPSILON)
            self.query, self.kv = nn.Linear(width, heads), nn.Linear(width, 2 * heads)
            self.cross_output = nn.Linear(heads, width)
        self.mlp_norm = nn.RMSNorm(width, EPSILON)
        self.up, self.down = nn.Linear(width, shape.inner), nn.Linear(shape.inner, width)

    def forward(self, ops: Ops, stream: Tensor, delta: Tensor | None) -> tuple[Tensor, Tensor]:
        """Takes and gives the stream with the last change still to be added, which the next norm does."""
        stream, x = ops.add_norm(stream, delta, self.attention_norm)
        delta = ops.linear(ops.attend(ops.linear(x, self.qkv), self.index), self.output)
        if self.decodes:
            stream, x = ops.add_norm(stream, delta, self.cross_norm)
            delta = ops.linear(ops.cross_attend(ops.linear(x, self.query), self.index), self.cross_output)
        stream, x = ops.add_norm(stream, delta, self.mlp_norm)
        return stream, ops.linear(ops.linear(x, self.up, relu=True), self.down)


class Stack(nn.Module):
    """An encoder or a decoder. The table holds words, or the places of a picture's tokens."""

    def __init__(self, shape: Architecture, entries: int, decodes: bool) -> None:
        super().__init__()
        self.table = nn.Embedding(entries, shape.width)
        nn.init.normal_(self.table.weight, std=shape.width**-0.5 if decodes else 0.5)
        self.layers = nn.ModuleList(Layer(shape, index, decodes) for index in range(shape.layers))
        self.norm = nn.RMSNorm(shape.width, EPSILON)

    def forward(self, ops: Ops, delta: Tensor | None = None) -> Tensor:
        stream = ops.embed(self.table)
        for layer in self.layers:
            stream, delta = layer(ops, stream, delta)
        return ops.add_norm(stream, delta, self.norm)[1]


class Session(nn.Module):
    """ECHO's session layer. An LSTM carries context from each segment of a report to the next, and its state
    attends over the segment. It takes one step for most reports, so inference runs it as it is."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.length = shape.max_length
        self.cell = nn.LSTMCell(shape.width, shape.session)
        self.query = nn.Linear(shape.session, shape.width, bias=False)

    def forward(self, encoded: Tensor, real: Tensor) -> Tensor:
        """encoded: [reports, tokens, width]. real: [reports, tokens], false for padding."""
        state, segments = None, []
        for tokens, mask in zip(
            encoded.split(self.length, 1), real[..., None].split(self.length, 1), strict=True
        ):
            state = self.cell((tokens * mask).sum(1) / mask.sum(1).clamp(min=1), state)
            scores = tokens @ self.query(state[0])[..., None] * tokens.shape[-1] ** -0.5
            segments.append(tokens + scores.masked_fill(~mask, -1e4).softmax(1).mT @ tokens)
        return torch.cat(segments, 1)


class Network(nn.Module):
    """An image encoder for each view, then the encoder, the session layer (for text) and the decoder."""

    def __init__(self, shape: Architecture, words: int, source_words: int = 0) -> None:
        super().__init__()
        self.shape = shape
        if shape.encoder == "paper":
            views: list[nn.Module] = [Cnn(shape.channels, shape.width) for _ in range(shape.views)]
        else:
            views = [Backbone(shape.encoder, shape.width, source_words) for _ in range(shape.views or 1)]
        self.eyes = nn.ModuleList(views)  # Checkpoints store the image encoders under this name.
        self.encoder = Stack(shape, shape.visual_tokens or source_words, decodes=False)
        self.session = None if shape.visual_tokens else Session(shape)
        self.decoder = Stack(shape, words, decodes=True)

    @property
    def image_encoders(self) -> nn.ModuleList:
        return self.eyes

    def store_cross_kv(self, ops: Ops, encoded: Tensor) -> None:
        for index, layer in enumerate(self.decoder.layers):
            ops.store_cross_kv(ops.linear(encoded, layer.kv), index)  # type: ignore[arg-type]

    def logits(self, ops: Ops) -> Tensor:
        """The output projection is the table of words."""
        return ops.linear(self.decoder(ops), self.decoder.table)

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())


def rotary(shape: Architecture) -> Tensor:
    """[positions, head size]: cosines, then sines."""
    rates = 1000 ** -(torch.arange(0, shape.head_size, 2) / shape.head_size)
    angles = torch.arange(shape.max_length)[:, None] * rates
    return torch.cat([angles.cos(), angles.sin()], dim=1)
