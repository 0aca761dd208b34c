"""A model as transformers' own module, from safetensors, with no code from its repository."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from transformers import AutoConfig, PreTrainedConfig
from transformers.utils import logging

from marc_engine.errors import MarcError, ModelError, first_line
from marc_engine.llm.adapter import Adapter
from marc_engine.llm.checkpoints.safetensor_files import FLOATS, saved_tensors
from marc_engine.llm.source import Source

CONTEXT_KEYS = ("max_position_embeddings", "max_seq_len", "max_target_positions")
OPEN_CONTEXT = 32_768
"""For a model whose config sets no limit, as a recurrent one's does not."""


@dataclass(frozen=True)
class Blueprint:
    """What the config alone says, which is enough to refuse a model that does not fit."""

    module_class: Any
    config: Any
    parameters: int
    vocabulary: int
    context: int
    row_bytes: int
    """A generous guess at a row's activations."""
    state_bytes = 0  # its passes keep any states, and count them with the tokens

    @property
    def takes_images(self) -> bool:
        return self.module_class is transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING.get(
            type(self.config), None
        )


def read_blueprint(source: Source) -> Blueprint:
    with explained(f"cannot read the config of {source.name}"):
        saved, _ = PreTrainedConfig.get_config_dict(source.folder)
        if (kind := saved.get("model_type")) not in transformers.CONFIG_MAPPING:
            cause = (
                "needs code from its repository, which is never run"
                if "auto_map" in saved
                else f"has the model_type {kind!r}, which transformers {transformers.__version__} lacks"
            )
            raise ModelError(f"{source.name} {cause}: upgrade transformers, or serve it and pass --base-url")
        config = AutoConfig.from_pretrained(source.folder, trust_remote_code=False)
        # A config may name kernels on the hub, which are code too.
        config._attn_implementation = config._experts_implementation = None
        module_class, text = _module_class(source.name, config), config.get_text_config(decoder=True)
        with torch.device("meta"):
            module = module_class(type(config).from_dict(config.to_dict()))
        vocabulary, width = module.get_output_embeddings().weight.shape
        parameters = sum(each.numel() for each in module.parameters())
        return Blueprint(module_class, config, parameters, vocabulary, _context(text), 64 * width)


def _module_class(name: str, config: Any) -> Any:
    named = (config.architectures or [""])[0]
    saved_as = getattr(transformers, named, None)
    mappings = transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    found = [mapping[type(config)] for mapping in mappings if type(config) in mapping]
    if not found or config.is_encoder_decoder or (saved_as and not saved_as.can_generate()):
        raise ModelError(
            f"{name} has the architecture {named or config.model_type}, which is no causal language model"
        )
    return saved_as if saved_as in found else found[-1]


def _context(text: Any) -> int:
    """LongRoPE turns every key by other angles past its short context, which a cache cannot follow."""
    rope = getattr(text, "rope_parameters", None) or {}
    tables = [each for each in (rope, *rope.values()) if isinstance(each, dict)]
    limits = [getattr(text, key, None) for key in CONTEXT_KEYS] + [
        each.get("original_max_position_embeddings") for each in tables if each.get("rope_type") == "longrope"
    ]
    return min((each for each in limits if each and each > 0), default=OPEN_CONTEXT)


def load_module(source: Source, blueprint: Blueprint, device: torch.device, dtype: torch.dtype) -> Any:
    """transformers would fill a missing tensor with noise, and read integers as floats: both are refused."""
    config = blueprint.config
    own_name = getattr(config, "transformers_weights", None)
    saved = saved_tensors(source, own_name)
    if not getattr(config, "quantization_config", None):
        for name, each in saved.items():
            if name.endswith(".weight") and each.dtype not in FLOATS:
                raise ModelError(
                    f"{source.name} has quantized weights ({each.dtype}), and its config does not say how"
                )
    # It is shown only these files, or it would also load an adapter's that lie beside them.
    files = {each.file for each in saved.values()} | set(source.folder.glob("*.safetensors.index.json"))
    with TemporaryDirectory() as folder, explained(f"transformers cannot load {source.name}"):
        for path in files:
            Path(folder, path.name).symlink_to(path.absolute())
        module, report = blueprint.module_class.from_pretrained(
            folder,
            config=config,
            generation_config=transformers.GenerationConfig(),
            dtype=dtype,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
        faults = [f"{name} is missing" for name in report["missing_keys"]] + [
            f"{name} is {tuple(found)}, not {tuple(wanted)}"
            for name, found, wanted in report["mismatched_keys"]
        ]
        if faults:
            raise ModelError(f"the weights of {source.name} do not fit its config: {min(faults)}")
        if source.adapter:
            _merge(Adapter(source.adapter), module)
        return module.to(device).eval()


def random_module(blueprint: Blueprint, device: torch.device, dtype: torch.dtype) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return blueprint.module_class(blueprint.config).to(device, dtype).eval()


def _merge(adapter: Adapter, module: Any) -> None:
    """A changed tensor becomes a new one, so that a head that was tied to it stays as it was in training."""
    parameters = dict(module.named_parameters(remove_duplicate=False))
    adapter.require_fit({name: tuple(each.shape) for name, each in parameters.items()})
    for name in list(filter(adapter.changes, parameters)):
        path, _, leaf = name.rpartition(".")
        owner, weight = module.get_submodule(path), parameters.pop(name).data
        merged = adapter.merged(name, weight, transposed=isinstance(owner, transformers.Conv1D))
        setattr(owner, leaf, torch.nn.Parameter(merged.to(weight.dtype), requires_grad=False))


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Turns transformers' errors, which have many types, into ours, and keeps its reports and bars quiet."""
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except MarcError:
        raise
    except Exception as error:
        raise ModelError(f"{what}: {first_line(error)}") from error
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
