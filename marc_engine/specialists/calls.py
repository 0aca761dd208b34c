"""`Ops` as calls to the language model's kernels, on flat rows in buffers that are allocated once."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from marc_engine.specialists.network import EPSILON, Block, Network
from marc_kernels.ops import Kernels, Rotary, Rows


class Workspace:
    """A network's weights as the kernels want them, and the buffers between operations."""

    def __init__(self, network: Network, kernels: Kernels[Any, Any]) -> None:
        self.kernels, self.shape = kernels, network.shape
        self.weights: dict[nn.Module, Any] = {}
        self._buffers: dict[object, Tensor] = {}
        image_encoders = network.image_encoders.modules() if self.shape.encoder == "paper" else ()
        for module in (*image_encoders, *network.encoder.modules(), *network.decoder.modules()):
            if isinstance(module, Block):
                self.weights[module] = kernels.pack(*_folded(module))
            elif isinstance(module, nn.RMSNorm):
                self.weights[module] = module.weight.detach().to(kernels.device, torch.float32, copy=True)
            elif isinstance(module, nn.Embedding):
                self.weights[module] = kernels.pack(module.weight.detach().cpu())
            elif isinstance(module, nn.Linear):
                self.weights[module] = kernels.pack(module.weight.detach().cpu(), module.bias.detach().cpu())

    def buffer(self, name: object, capacity: int, *row: int, dtype: torch.dtype | None = None) -> Tensor:
        """Operations that give one name and shape share a buffer."""
        key = name, capacity, row
        if key not in self._buffers:
            dtype = dtype or self.kernels.activation_dtype
            self._buffers[key] = torch.zeros(capacity, *row, dtype=dtype, device=self.kernels.device)
        return self._buffers[key]

    def normed(self, capacity: int) -> Tensor:
        """Where the last norm wrote."""
        return self.buffer("normed", capacity, self.shape.width)


def _folded(block: Block) -> tuple[Tensor, Tensor]:
    """The convolution with its norm folded in, as a matrix over `patches`."""
    norm: Any = block.norm
    weight, bias = fuse_conv_bn_weights(
        block.conv.weight, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )
    return weight.detach().cpu().permute(0, 2, 3, 1).flatten(1), bias.detach().cpu()


@dataclass(frozen=True)
class Attended:
    """KV pages for each layer, or one set for all, and the work list of the rows that read them."""

    pages: Tensor
    plan: Any
    rotary: Rotary | None


@dataclass(frozen=True)
class Calls:
    space: Workspace
    capacity: int
    rows: Rows
    """As many as this recording serves, up to `capacity`."""
    tokens: Tensor
    own: Attended
    cross: Attended

    def _out(self, name: object, *row: int, dtype: torch.dtype | None = None) -> Tensor:
        return self.space.buffer(name, self.capacity, *row, dtype=dtype)[: len(self.rows.slot)]

    def embed(self, table: nn.Embedding) -> Tensor:
        out = self._out("stream", table.embedding_dim, dtype=torch.float32)
        self.space.kernels.embed(self.tokens, self.rows, self.space.weights[table], out)
        return out

    def add_norm(self, stream: Tensor, delta: Tensor | None, norm: nn.RMSNorm) -> tuple[Tensor, Tensor]:
        out = self.space.normed(self.capacity)[: len(stream)]
        self.space.kernels.add_norm(delta, stream, self.space.weights[norm], EPSILON, out, self.rows.count)
        return stream, out

    def linear(self, x: Tensor, layer: nn.Linear | nn.Embedding, relu: bool = False) -> Tensor:
        k, weight = self.space.kernels, self.space.weights[layer]
        if isinstance(layer, nn.Embedding):
            out = self._out("logits", layer.num_embeddings, dtype=torch.float32)
        else:
            out = self._out(("linear", relu), layer.out_features)
        (k.rectified_linear if relu else k.linear)(x, weight, out, self.rows.count)
        return out

    def attend(self, qkv: Tensor, layer: int) -> Tensor:
        query, pages = self._out("query", *self._heads), self.own.pages[layer % len(self.own.pages)]
        self.space.kernels.rope_store(qkv, self.own.rotary, None, self.rows, query, pages)
        return self._attention(query, pages, self.own.plan)

    def store_cross_kv(self, kv: Tensor, layer: int) -> None:
        self.space.kernels.store_kv(kv, self.rows, self.cross.pages[layer])

    def cross_attend(self, query: Tensor, layer: int) -> Tensor:
        return self._attention(query.unflatten(1, self._heads), self.cross.pages[layer], self.cross.plan)

    def _attention(self, query: Tensor, pages: Tensor, plan: Any) -> Tensor:
        out = self._out("attended", *self._heads).flatten(1)
        self.space.kernels.attention(query, pages, plan, out)
        return out

    @property
    def _heads(self) -> tuple[int, int]:
        return self.space.shape.heads, self.space.shape.head_size


@dataclass(frozen=True)
class ImageCalls:
    """For a CNN. Pictures are [images, height, width, channels]."""

    space: Workspace
    capacity: int
    counts: dict[int, Tensor]
    """By a picture's side, the live images times its square. 1 gives the images."""
    out: Tensor

    def convolve(self, image: Tensor, block: Block) -> Tensor:
        k, conv = self.space.kernels, block.conv
        kernel, stride = conv.kernel_size[0], conv.stride[0]
        side = image.shape[1] // stride
        patches, out = (
            self.space.buffer(name, self.capacity, side, side, width)[: len(image)]
            for name, width in (("patches", kernel**2 * conv.in_channels), ("image", conv.out_channels))
        )
        k.patches(image, kernel, stride, patches.flatten(0, 2), self.counts[1])
        k.rectified_linear(
            patches.flatten(0, 2), self.space.weights[block], out.flatten(0, 2), self.counts[side]
        )
        return out

    def linear(self, x: Tensor, layer: nn.Linear) -> Tensor:
        self.space.kernels.linear(
            x.flatten(0, 2), self.space.weights[layer], self.out, self.counts[x.shape[1]]
        )
        return self.out
