"""A model's description, read from its config by its family. What that does not cover is refused."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from transformers import AutoConfig, PreTrainedConfig

from marc_engine.errors import ModelError, UnsupportedModelError, first_line
from marc_engine.llm.checkpoints.schemes import Scheme, read_scheme
from marc_engine.llm.families import FAMILIES, MULTIMODAL
from marc_engine.llm.families.delta_rule import DeltaRuleSpec
from marc_engine.llm.families.experts import ExpertsSpec, MlpAndExpertsSpec
from marc_engine.llm.families.spec import AttentionSpec, Family, LayerSpec, MlpSpec, ModelScaling
from marc_engine.llm.families.values import ConfigValues
from marc_engine.llm.source import Source
from marc_kernels.mixture import Mixture
from marc_kernels.ops import HEAD_SIZES, DeltaHeads
from marc_kernels.quantized import Coding

EMBEDDING, FINAL_NORM, HEAD = "model.embed_tokens.weight", "model.norm.weight", "lm_head.weight"


@dataclass(frozen=True)
class ModelConfig:
    layers: tuple[LayerSpec, ...]
    scaling: ModelScaling
    width: int
    vocabulary: int
    context: int
    norm_eps: float
    tied_head: bool
    saved_dtype: torch.dtype | None
    scheme: Scheme | None = None
    codings: Mapping[str, Coding] = field(default_factory=dict, hash=False)
    """Of the tensors that the checkpoint holds quantized. Until its files are read, this is an estimate."""

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor that a checkpoint must hold, under transformers' names for a text model."""
        shapes = {
            f"model.layers.{index}.{name}": shape
            for index, layer in enumerate(self.layers)
            for name, shape in layer.shapes(self.width).items()
        }
        shapes |= {EMBEDDING: (self.vocabulary, self.width), FINAL_NORM: (self.width,)}
        return shapes if self.tied_head else shapes | {HEAD: shapes[EMBEDDING]}

    def sensitive(self, index: int) -> tuple[str, ...]:
        """A layer's matrices that lose the most in 4 bits, named as in its description.

        Early attention passes its errors on to all later layers. The MLPs at either end make and remove the
        residual stream's few huge values.
        """
        (mixer, mlp), count = self.layers[index].parts, len(self.layers)
        early, at_an_end = index < count // 3, min(index, count - 1 - index) < round(count / 8)
        qkv = mixer.qkv if early and isinstance(mixer, AttentionSpec) else ()
        return (*qkv, mlp.down) if at_an_end and isinstance(mlp, MlpSpec) else qkv

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes().values()))

    @property
    def attention_layers(self) -> dict[int, AttentionSpec]:
        """The mixers that are attention, by their layer's number."""
        mixers = enumerate(layer.mixer for layer in self.layers)
        return {index: mixer for index, mixer in mixers if isinstance(mixer, AttentionSpec)}

    @property
    def recurrent_layers(self) -> dict[int, DeltaHeads]:
        mixers = enumerate(layer.mixer for layer in self.layers)
        return {index: mixer.heads for index, mixer in mixers if isinstance(mixer, DeltaRuleSpec)}

    @property
    def state_bytes(self) -> int:
        """One sequence's recurrent state."""
        return sum(4 * heads.state_size for heads in self.recurrent_layers.values())

    @property
    def expert_layers(self) -> dict[int, ExpertsSpec]:
        parts = (layer.feed_forward for layer in self.layers)
        routed = enumerate(part.routed if isinstance(part, MlpAndExpertsSpec) else part for part in parts)
        return {index: part for index, part in routed if isinstance(part, ExpertsSpec)}

    @property
    def mixtures(self) -> set[Mixture]:
        return {spec.mixture for spec in self.expert_layers.values()}

    def buffers(self) -> dict[str, int]:
        """The most activations that any part needs for a row, in each buffer."""
        widest: dict[str, int] = {}
        for part in (part for layer in self.layers for part in layer.parts):
            widest |= {
                name: max(size, widest.get(name, 0)) for name, size in part.buffers(self.width).items()
            }
        return widest

    def kv_bytes_per_token(self, dtype: torch.dtype) -> int:
        """A windowed layer keeps its old pages too, since another sequence may branch off at any of them."""
        heads = [attention.heads for attention in self.attention_layers.values()]
        return sum(2 * each.kv * each.size * dtype.itemsize for each in heads)

    @property
    def row_bytes(self) -> int:
        """A row's 16-bit activations on a GPU, with four partial results for each kind of attention."""
        kinds = {(each.heads, each.window) for each in self.attention_layers.values()}
        partial = sum(4 * heads.query * heads.size for heads, _ in kinds)
        routes = sum(mixture.row_bytes(self.width) for mixture in self.mixtures)
        return 2 * (4 * self.width + sum(self.buffers().values()) + partial) + routes


def read_config(source: Source) -> ModelConfig:
    """Raises `UnsupportedModelError`, with the value named, for a model that cannot run natively."""
    try:
        if source.gguf:
            from marc_engine.llm.checkpoints.gguf_config import gguf_config

            values = ConfigValues(source.name, gguf_config(source.name, source.gguf))
            return _describe(FAMILIES[values.model_type], values, values)
        saved, _ = PreTrainedConfig.get_config_dict(source.folder)
        _check_architecture(source.name, saved)
        whole = AutoConfig.from_pretrained(source.folder, trust_remote_code=False)
        multimodal = saved["model_type"] in MULTIMODAL
        text = ConfigValues(source.name, whole.text_config if multimodal else whole)
        if (model_type := text.model_type if multimodal else saved["model_type"]) not in FAMILIES:
            text.refuse("model_type", model_type, "a text model")
        return _describe(FAMILIES[model_type], ConfigValues(source.name, whole), text)
    except ModelError:
        raise
    except Exception as error:  # transformers' checks raise many types
        raise ModelError(f"cannot read the config of {source.name}: {first_line(error)}") from error


def _describe(family: Family, whole: ConfigValues, text: ConfigValues) -> ModelConfig:
    for values in whole, text:
        values.refuse_any("transformers_weights", "weights under a name of their own")
        if values.get("is_causal") is False:
            values.refuse("is_causal", False, "attention to later tokens")
    layers = tuple(map(family.layer, text.layers()))
    ropes = [layer.mixer.rope for layer in layers if isinstance(layer.mixer, AttentionSpec)]
    reaches = [rope.reach for rope in ropes if rope and rope.reach]
    config = ModelConfig(
        layers=layers,
        scaling=family.scaling(text),
        width=text.hidden_size,
        vocabulary=text.vocab_size,
        context=min([text.max_position_embeddings, *reaches]),
        norm_eps=text.rms_norm_eps,
        tied_head=whole.tie_word_embeddings,
        saved_dtype=whole.dtype or text.dtype,
    )
    text.refuse_unread(family.ignored)
    _check_sizes(config, text)
    if scheme := read_scheme(whole) or read_scheme(text):
        if scheme.widest == "mxfp4" and not config.expert_layers:
            whole.refuse("quant_method", "mxfp4", "quantized weights")
        place = ".experts." if scheme.widest == "mxfp4" else ".layers."
        matrices = (name for name, shape in config.shapes().items() if len(shape) == 2 and place in name)
        return replace(config, scheme=scheme, codings=dict.fromkeys(matrices, scheme.widest))
    return config


def _check_sizes(config: ModelConfig, text: ConfigValues) -> None:
    if not config.layers:
        text.refuse("num_hidden_layers", text.num_hidden_layers)
    for attention in config.attention_layers.values():
        heads = attention.heads
        if heads.size not in HEAD_SIZES:
            text.refuse("head_dim", heads.size, f"heads of size {heads.size}")
        if heads.kv < 1 or heads.query % heads.kv:
            text.refuse("num_key_value_heads", heads.kv)
        if attention.window is not None and attention.window < 1:
            text.refuse("sliding_window", attention.window)
        if attention.rope and not 0 < 2 * len(attention.rope.frequencies) <= heads.size:
            text.refuse("rope_parameters", text.rope_parameters)


def _check_architecture(name: str, saved: dict[str, Any]) -> None:
    known = {model_type: family.architecture for model_type, family in FAMILIES.items()} | MULTIMODAL
    expected = known.get(saved.get("model_type", ""))
    found = (saved.get("architectures") or [expected or saved.get("model_type")])[0]
    if expected is None or found != expected:
        raise UnsupportedModelError(f"{name} has the architecture {found}, with no native support")
