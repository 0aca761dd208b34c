"""The models in plain PyTorch: for training, and as the reference that fused inference is held to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from marc_engine.specialists.network import Block, Cnn, Network, rotary
from marc_engine.specialists.vocabulary import BLANK, END, START

Input = Any
"""An examination's uint8 pixels, [views, 224, 224], or its list of word numbers."""
Pair = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Written:
    tokens: tuple[int, ...]
    """With the end token, unless the limit came first."""
    confidence: float

    @classmethod
    def of(cls, tokens: Sequence[int], log_probabilities: Sequence[float]) -> "Written":
        """The confidence is the geometric mean of the tokens' probabilities (appendix F)."""
        return cls(tuple(tokens), min(float(np.exp(np.mean(log_probabilities))), 1.0))


def batch_of(inputs: Sequence[Input], device: torch.device) -> Tensor:
    if isinstance(inputs[0], np.ndarray):
        return torch.from_numpy(np.stack(inputs)).to(device) / 255
    return nn.utils.rnn.pad_sequence(list(map(torch.tensor, inputs)), True, BLANK).to(device)


@dataclass(frozen=True)
class CrossKv:
    """Cross-attention keys and values of a batch of examinations."""

    layers: list[Pair]  # keys and values, [batch, heads, tokens, head size]
    mask: Tensor | None = None


@dataclass(frozen=True)
class Pass:
    """`Ops` on tensors of [batch, tokens, width]."""

    model: "Eager"
    tokens: Tensor
    cross: CrossKv
    positions: Tensor | None = None
    mask: Tensor | None = None
    cache: list[Pair] | None = None

    def embed(self, table: nn.Embedding) -> Tensor:
        return table(self.tokens)

    def convolve(self, image: Tensor, block: Block) -> Tensor:
        """Pictures are [batch, height, width, channels]."""
        return block.norm(block.conv(image.permute(0, 3, 1, 2))).relu_().permute(0, 2, 3, 1)

    def add_norm(self, stream: Tensor, delta: Tensor | None, norm: nn.RMSNorm) -> Pair:
        if delta is not None:
            stream = stream + functional.dropout(delta, self.model.dropout, self.model.training)
        return stream, norm(stream)

    def linear(self, x: Tensor, layer: nn.Linear | nn.Embedding, relu: bool = False) -> Tensor:
        out = functional.linear(x, layer.weight, getattr(layer, "bias", None))
        return out.relu() if relu else out

    def attend(self, qkv: Tensor, layer: int) -> Tensor:
        query, key, value = self._heads(qkv)
        if self.positions is not None:
            query, key = (_rotated(each, self.model.rotary[self.positions]) for each in (query, key))
        if self.cache is not None and self.positions is not None:
            keys, values = self.cache[layer]
            key = keys.index_copy_(2, self.positions, key)
            value = values.index_copy_(2, self.positions, value)
        return _attention(query, key, value, self.mask)

    def store_cross_kv(self, kv: Tensor, layer: int) -> None:
        key, value = self._heads(kv)
        self.cross.layers.append((key.contiguous(), value.contiguous()))

    def cross_attend(self, query: Tensor, layer: int) -> Tensor:
        return _attention(self._heads(query)[0], *self.cross.layers[layer], self.cross.mask)

    def _heads(self, x: Tensor) -> tuple[Tensor, ...]:
        shape = self.model.network.shape
        return x.unflatten(-1, (-1, shape.heads, shape.head_size)).permute(2, 0, 3, 1, 4).unbind()


def _rotated(x: Tensor, angles: Tensor) -> Tensor:
    (low, high), (cos, sin) = x.chunk(2, -1), angles.to(x.dtype).chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    if query.requires_grad and query.is_cpu:  # The gradient takes ten times as long in bfloat16.
        with torch.autocast("cpu", enabled=False):
            out = functional.scaled_dot_product_attention(query.float(), key.float(), value.float(), mask)
    else:
        out = functional.scaled_dot_product_attention(query, key, value, mask)
    return out.transpose(1, 2).flatten(2)


class Eager(nn.Module):
    rotary: Tensor

    def __init__(self, network: Network, dropout: float = 0.0) -> None:
        super().__init__()
        self.network, self.dropout = network, dropout
        self.register_buffer("rotary", rotary(network.shape), persistent=False)

    def encode(self, batch: Tensor) -> Tensor:
        network, shape = self.network, self.network.shape
        if network.session is None:
            ops = Pass(self, torch.arange(shape.visual_tokens, device=batch.device), CrossKv([]))
            views = batch.to(network.encoder.norm.weight.dtype).unbind(1) if shape.views else [batch]
            features = [
                cnn(ops, view[..., None]).flatten(1, 2) if isinstance(cnn, Cnn) else cnn(view)
                for cnn, view in zip(network.image_encoders, views, strict=True)
            ]
            return network.encoder(ops, torch.cat(features, 1))
        real, places = batch != BLANK, torch.arange(batch.shape[1], device=batch.device)
        segment = places // shape.max_length
        mask = real[:, None, None] & (segment[:, None] == segment)
        return network.session(
            network.encoder(Pass(self, batch, CrossKv([]), places % shape.max_length, mask)), real
        )

    def cross_kv(self, batch: Tensor, encoded: Tensor) -> CrossKv:
        cross = CrossKv([], None if self.network.session is None else (batch != BLANK)[:, None, None])
        self.network.store_cross_kv(Pass(self, batch, cross), encoded)
        return cross

    def read(self, batch: Tensor) -> CrossKv:
        return self.cross_kv(batch, self.encode(batch))

    def forward(self, cross: CrossKv, tokens: Tensor) -> Tensor:
        """The logits after each of `tokens`, all at once."""
        places = torch.arange(tokens.shape[1], device=tokens.device)
        return self.network.logits(Pass(self, tokens, cross, places, places[:, None] >= places))

    def step(self, cross: CrossKv, cache: list[Pair], tokens: Tensor, position: Tensor) -> Pair:
        """The likeliest next tokens' log probabilities, and the tokens."""
        mask = position[:, None] >= torch.arange(cache[0][0].shape[2], device=tokens.device)
        logits = self.network.logits(Pass(self, tokens[:, None], cross, position, mask, cache))
        return tuple(logits[:, 0].float().log_softmax(-1).max(-1))  # type: ignore[return-value]


@torch.no_grad()
def generate(
    model: Eager,
    inputs: Sequence[Input],
    limits: Sequence[int] | None = None,
    compiled: tuple[Callable[..., CrossKv], Callable[..., Pair]] | None = None,
) -> list[Written]:
    """Greedy decoding with a KV cache. `compiled` stands in for `read` and `step`."""
    shape, like = model.network.shape, model.network.encoder.norm.weight
    read, step = compiled or (model.read, model.step)
    ends = torch.tensor(limits or [shape.max_length] * len(inputs), device=like.device)
    cross = read(batch_of(inputs, like.device))
    size = (len(inputs), shape.heads, int(ends.max()), shape.head_size)
    cache = [(like.new_zeros(size), like.new_zeros(size)) for _ in range(shape.layers)]
    tokens, steps = torch.full_like(ends, START), list[Pair]()
    while len(steps) < ends.max():
        steps.append(step(cross, cache, tokens, torch.tensor([len(steps)], device=like.device)))
        tokens = steps[-1][1]
        ends = torch.where(tokens == END, ends.clamp(max=len(steps)), ends)
    scores, drawn = (torch.stack(each, 1).tolist() for each in zip(*steps, strict=True))
    return [Written.of(drawn[row][:end], scores[row][:end]) for row, end in enumerate(ends.tolist())]
