"""A model's tensors by name, one at a time, so that loading needs little more than the packed weights."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import torch

from marc_engine.errors import ModelError
from marc_engine.llm.adapter import Adapter
from marc_engine.llm.checkpoints.fused_experts import take_fused_experts
from marc_engine.llm.checkpoints.packed import UNUSED, PackedMatrix
from marc_engine.llm.checkpoints.safetensor_files import FLOATS, SavedTensor, saved_tensors
from marc_engine.llm.checkpoints.saved import SavedWeight, in_eight_bits
from marc_engine.llm.config import EMBEDDING, HEAD, ModelConfig
from marc_engine.llm.families.spec import Shapes
from marc_engine.llm.source import Source
from marc_kernels.quantized import GROUP, Coding, HostMatrix, Quantized, as_floats, common_coding

Weights = Callable[[str], HostMatrix]

_STACKED = re.compile(r"\b(?:(?:[qkv]|gate|up)_proj|in_proj_(?:qkv|z))\b|(?<=experts\.)\d+")
"""Where the names of matrices that are packed as one differ."""


def saved_weights(source: Source, config: ModelConfig) -> tuple[ModelConfig, Weights]:
    """With the config that fits them: as in transformers, a head unlike the embedding is not tied."""
    shapes = replace(config, tied_head=False).shapes()
    if source.gguf:
        from marc_engine.llm.checkpoints.gguf_weights import gguf_weights

        saved = gguf_weights(source.gguf, config, shapes)
    else:
        saved = _from_safetensors(source, config, shapes)
    if config.tied_head and HEAD in saved:
        saved.setdefault(EMBEDDING, saved[HEAD])
    tied = config.tied_head and HEAD not in saved
    if tied and EMBEDDING in saved:
        saved[HEAD] = saved[EMBEDDING]
    for name, shape in shapes.items():
        if (found := saved[name].shape if name in saved else "missing") != shape:
            raise ModelError(f"{_misfit(source)}: {name} is {found}, not {shape}")
    tied = config.tied_head and _are_equal(saved[HEAD], saved[EMBEDDING])

    if source.adapter:
        adapter = Adapter(source.adapter)
        adapter.require_fit(shapes, unused=tuple(saved.keys() - shapes.keys()))
        saved |= {name: _merged(adapter, name, saved[name]) for name in shapes if adapter.changes(name)}
        tied = tied and not any(map(adapter.changes, (HEAD, EMBEDDING)))
    codings = _packed_codings({name: saved[name].coding for name in shapes})
    return replace(config, tied_head=tied, codings=codings), lambda name: saved[name].read()


def _packed_codings(saved: dict[str, Coding | None]) -> dict[str, Coding]:
    """Matrices that are packed as one take the widest coding among them, and its memory."""
    wholes = {name: _STACKED.sub("", name) for name in saved}
    mixed: defaultdict[str, set[Coding | None]] = defaultdict(set)
    for name, whole in wholes.items():
        mixed[whole].add(saved[name])
    return {name: coding for name, whole in wholes.items() if (coding := common_coding(mixed[whole]))}


def _misfit(source: Source) -> str:
    return f"the weights of {source.name} do not fit its config"


def _are_equal(first: SavedWeight, second: SavedWeight) -> bool:
    if first is second or first.coding or second.coding:
        return first is second
    return torch.equal(as_floats(first.read()), as_floats(second.read()))


def _merged(adapter: Adapter, name: str, saved: SavedWeight) -> SavedWeight:
    """A quantized matrix comes out in 8 bits, since 4 would round most of the adapter away."""

    def read() -> HostMatrix:
        weight = adapter.merged(name, as_floats(saved.read()))
        return in_eight_bits(weight) if saved.coding else weight

    return SavedWeight(saved.shape, saved.coding and "int8", read)


def _from_safetensors(source: Source, config: ModelConfig, shapes: Shapes) -> dict[str, SavedWeight]:
    """Every tensor. Those that hold one of `shapes` quantized also come together under its name."""
    tensors = saved_tensors(source)
    saved = take_fused_experts(_misfit(source), tensors, config)
    saved |= {name: SavedWeight(each.shape, None, each.read) for name, each in tensors.items()}
    modules: defaultdict[str, dict[str, SavedTensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        module, _, part = name.rpartition(".")
        modules[module][part] = tensor
    for name, shape in shapes.items():
        module, _, part = name.rpartition(".")
        parts, is_matrix = modules[module], part == "weight" and len(shape) == 2
        if is_matrix and config.scheme and parts.keys() - UNUSED - {"weight"}:
            saved[name] = PackedMatrix(f"{_misfit(source)}: {module}", parts, shape, config.scheme).saved()
        elif (
            codes := parts.get(part) or parts.get("qweight") or parts.get("weight_packed")
        ) and codes.dtype not in FLOATS:
            raise ModelError(
                f"{source.name} has quantized weights ({codes.dtype}), and its config does not say how"
            )
    return saved


def seeded_weights(config: ModelConfig) -> Weights:
    """Random weights for benchmarks, cut from one block of noise: drawing billions would take minutes."""
    shapes, generator = config.shapes(), torch.Generator().manual_seed(0)
    noise = (torch.randn(4_194_301, generator=generator) * 0.02).bfloat16()  # a prime, so no row repeats

    twice = {coding: _seeded_codes(noise, coding).repeat(2) for coding in set(config.codings.values())}
    floats = noise.repeat(2)

    def make(name: str) -> HostMatrix:
        if len(shapes[name]) == 1 and not name.endswith("bias"):
            return torch.ones(shapes[name])
        count, coding = torch.Size(shapes[name]).numel(), config.codings.get(name)
        start = int(torch.randint(len(noise), (), generator=generator))
        shifted = (twice[coding] if coding else floats)[start : start + min(count, len(noise))]
        values = shifted.repeat(-(-count // len(noise)))[:count].view(shapes[name])
        if name == EMBEDDING and config.mixtures and not (coding or config.tied_head):
            # Or what all rows share soon outweighs their own tokens, and they choose the same experts.
            values *= 1024
        if coding is None:
            return values
        scales = torch.full((len(values), 1 if coding == "fp8" else values.shape[1] // GROUP), 0.01)
        return Quantized(coding, values, scales, -8 * scales if coding == "int4" else None)

    return make


def _seeded_codes(noise: torch.Tensor, coding: Coding) -> torch.Tensor:
    steps = (100 * noise).round().clamp(-7, 7)
    if coding == "int4":
        return (steps + 8).to(torch.uint8)
    if coding == "mxfp4":
        return (steps.abs() + 8 * (steps < 0)).to(torch.uint8)
    return steps.to(torch.int8 if coding == "int8" else torch.float8_e4m3fn)
