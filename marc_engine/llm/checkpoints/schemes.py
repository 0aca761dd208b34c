"""A config's `quantization_config`: how a safetensors checkpoint has quantized its matrices."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from marc_engine.llm.families.values import ConfigValues
from marc_kernels.quantized import GROUP, Coding

Settings = Mapping[str, Any]
Require = Callable[..., None]


@dataclass(frozen=True)
class Scheme:
    """Which matrices it covers shows in the files. Its rules for activations and KV caches are not followed:
    those are kept as the back end keeps them.
    """

    layout: Literal["awq", "gptq", "gptq_v2", "scaled"]
    codings: frozenset[Coding]
    blocks: frozenset[tuple[int, int]]
    """The (outputs, inputs) that may share a scale, besides a whole row or a whole matrix."""

    @property
    def widest(self) -> Coding:
        return next(iter(self.codings)) if len(self.codings) == 1 else "int8"


def read_scheme(config: ConfigValues) -> Scheme | None:
    """Raises `UnsupportedModelError`, with the value named, for weights that no reader knows."""
    if not (settings := config.get("quantization_config")):
        return None

    def require(key: str, value: Any, *allowed: Any) -> None:
        """With nothing allowed, the value must be off."""
        if value not in allowed if allowed else value:
            config.refuse(key, value, "quantized weights")

    require("quant_method", method := settings.get("quant_method"), *METHODS)
    scheme = METHODS[method](settings, require)
    for _, inputs in scheme.blocks:
        if inputs % GROUP:
            config.refuse("group_size", inputs, "quantized weights")
    return scheme


def _integers(bits: int) -> Coding:
    return "int4" if bits == 4 else "int8"


def _groups(size: int | None) -> frozenset[tuple[int, int]]:
    return frozenset([(1, size)] if size and size > 0 else [])


def _awq(settings: Settings, require: Require) -> Scheme:
    require("bits", settings.get("bits", 4), 4)
    require("version", str(settings.get("version") or settings.get("format", "gemm")).lower(), "gemm")
    require("zero_point", settings.get("zero_point", True), True)
    require("backend", settings.get("backend") == "llm-awq" and "llm-awq")
    return Scheme("awq", frozenset(["int4"]), _groups(settings.get("group_size", 128)))


def _gptq(settings: Settings, require: Require) -> Scheme:
    layout = settings.get("checkpoint_format") or settings.get("format", "gptq")
    require("checkpoint_format", layout, "gptq", "gptq_v2")
    require("bits", settings.get("bits"), 4, 8)
    require("pack_dtype", settings.get("pack_dtype", "int32"), "int32")
    for key in ("is_marlin_format", "adapter"):
        require(key, settings.get(key))
    # A pattern that starts with "-:" only leaves matrices in floats.
    require("dynamic", [pattern for pattern in settings.get("dynamic") or () if not pattern.startswith("-:")])
    return Scheme(layout, frozenset([_integers(settings["bits"])]), _groups(settings.get("group_size", 128)))


def _fp8(settings: Settings, require: Require) -> Scheme:
    require("fmt", settings.get("fmt", "e4m3"), "e4m3")
    require("expert_dtype", settings.get("expert_dtype", "fp8"), "fp8")
    outputs, inputs = settings.get("weight_block_size") or (128, 128)
    return Scheme("scaled", frozenset(["fp8"]), frozenset([(outputs, inputs)]))


def _compressed_tensors(settings: Settings, require: Require) -> Scheme:
    formats = ("pack-quantized", "int-quantized", "float-quantized", "naive-quantized")
    require("format", settings.get("format"), *formats, "mixed-precision")
    require("sparsity_config", (settings.get("sparsity_config") or {}).get("format", "dense"), "dense")
    for key in ("transform_config", "moe_sparsity_config"):
        require(key, settings.get(key))
    codings: set[Coding] = set()
    blocks: set[tuple[int, int]] = set()
    for group in settings["config_groups"].values():
        if weights := group.get("weights"):
            require("format", group.get("format"), None, *formats)
            require("type", weights["type"], "int", "float")
            require("num_bits", weights["num_bits"], 8, *[4] * (weights["type"] == "int"))
            require("strategy", weights["strategy"], "tensor", "channel", "group", "block")
            require("sub_block_structure", weights.get("sub_block_structure"))
            codings.add("fp8" if weights["type"] == "float" else _integers(weights["num_bits"]))
            blocks |= _groups(weights.get("group_size"))
            if block := weights.get("block_structure"):
                blocks.add((block[0], block[1]))
    return Scheme("scaled", frozenset(codings), frozenset(blocks))


METHODS: dict[str, Callable[[Settings, Require], Scheme]] = {
    "awq": _awq,
    "gptq": _gptq,
    "fp8": _fp8,
    "compressed-tensors": _compressed_tensors,
    "mxfp4": lambda *_: Scheme("scaled", frozenset(["mxfp4"]), frozenset()),  # of fused experts alone
}
