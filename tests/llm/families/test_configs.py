"""Published configs are described as transformers builds them, and what is not covered is refused by name."""

import json

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from marc_engine.errors import UnsupportedModelError
from marc_engine.llm.checkpoints.fused_experts import take_fused_experts
from marc_engine.llm.checkpoints.safetensor_files import SavedTensor
from marc_engine.llm.config import read_config
from marc_engine.llm.source import locate
from tests.llm.families.published import PUBLISHED


def described(folder, saved):
    (folder / "config.json").write_text(json.dumps(saved))
    return read_config(locate(folder))


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_config_has_the_tensors_and_the_layers_that_transformers_builds(tmp_path, name):
    config, text = (
        described(tmp_path, PUBLISHED[name]),
        AutoConfig.from_pretrained(tmp_path).get_text_config(),
    )
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(text)
    tensors = {key: tuple(tensor.shape) for key, tensor in model.state_dict().items()}
    if model.lm_head.weight is model.model.embed_tokens.weight:
        del tensors["lm_head.weight"]
    fused = {key: SavedTensor(tmp_path, shape, "F32", None) for key, shape in tensors.items()}
    experts = take_fused_experts(name, fused, config)
    assert config.shapes() == {key: each.shape for key, each in (fused | experts).items()}

    rotary = type(model.model.rotary_emb)(text)
    for index, (ours, layer) in enumerate(zip(config.layers, model.model.layers, strict=True)):
        if not (theirs := getattr(layer, "self_attn", None)):
            continue
        assert ours.mixer.scale == theirs.scaling
        assert ours.mixer.window == getattr(theirs, "sliding_window", getattr(text, "sliding_window", None))
        assert bool(ours.mixer.rope) == bool(getattr(theirs, "use_rope", True))
        if rope := ours.mixer.rope:
            prefix = "" if hasattr(rotary, "inv_freq") else f"{text.layer_types[index]}_"
            assert list(rope.frequencies) == getattr(rotary, f"{prefix}inv_freq").tolist()
            assert rope.gain == getattr(rotary, f"{prefix}attention_scaling")


def test_values_that_change_nothing_are_accepted(tmp_path):
    plain = {"model_type": "llama", "num_hidden_layers": 2}
    idle = {
        "layer_types": ["full_attention"] * 2,
        "sliding_window": None,
        "mlp_bias": False,
        "pretraining_tp": 2,
    }
    assert described(tmp_path, plain | idle | {"saved_by": "a tool"}) == described(tmp_path, plain)
    with pytest.raises(UnsupportedModelError, match="layer_types = 'sliding_attention'"):
        described(tmp_path, plain | {"layer_types": ["full_attention", "sliding_attention"]})


DYNAMIC = {"rope_type": "dynamic", "factor": 2.0}


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("SmolLM3-3B", {"mlp_bias": True}, "mlp_bias = True"),
        ("SmolLM3-3B", {"hidden_act": "gelu"}, "hidden_act = 'gelu'"),
        ("SmolLM3-3B", {"layer_types": ["chunked_attention"] * 36}, "layer_types = 'chunked_attention'"),
        ("SmolLM3-3B", {"layer_types": ["sliding_attention"] * 36}, "sliding_window = None"),
        ("SmolLM3-3B", {"rope_scaling": DYNAMIC}, "rope_type = 'dynamic'"),
        ("SmolLM3-3B", {"partial_rotary_factor": 0.5}, "partial_rotary_factor = 0.5"),
        ("SmolLM3-3B", {"final_logit_softcapping": 30.0}, "final_logit_softcapping = 30.0"),
        ("Mistral-7B-Instruct-v0.3", {"layer_types": ["full_attention"] * 32}, "layer_types = ['full"),
        ("Mistral-7B-Instruct-v0.3", {"head_dim": 72}, "head_dim = 72"),
        ("Mistral-7B-Instruct-v0.3", {"head_dim": 1024}, "head_dim = 1024"),
        ("Mistral-7B-Instruct-v0.3", {"num_key_value_heads": 5}, "num_key_value_heads = 5"),
        ("Mistral-7B-Instruct-v0.3", {"sliding_window": 0}, "sliding_window = 0"),
        ("Devstral-Small-2-24B-Instruct", {"model_type": "mistral"}, "llama_4_scaling_beta = 0.1"),
        ("Devstral-Small-2-24B-Instruct", {"model_type": "mixtral"}, "model_type = 'mixtral'"),
        ("Devstral-Small-2-24B-Instruct", {"is_causal": False}, "is_causal = False"),
        ("Qwen3.5-4B", {"linear_value_head_dim": 256}, "linear_value_head_dim = 256"),
        ("Qwen3.5-4B", {"linear_key_head_dim": 96}, "linear_key_head_dim = 96"),
        ("Qwen3.5-4B", {"linear_num_key_heads": 12}, "linear_num_key_heads = 12"),
        ("Qwen3.5-4B", {"layer_types": ["linear_attention"] * 32}, "layer_types = ['linear"),
        ("Qwen3.5-4B", {"attn_output_gate": False}, "attn_output_gate = False"),
        ("Qwen3.5-4B", {"output_gate_type": "sigmoid"}, "output_gate_type = 'sigmoid'"),
        ("Qwen3.5-35B-A3B", {"hidden_act": "gelu_pytorch_tanh"}, "hidden_act = 'gelu_pytorch_tanh'"),
        ("phi-4", {"attention_bias": True}, "attention_bias = True"),
        ("Olmo-3.1-32B-Instruct", {"clip_qkv": 8.0}, "clip_qkv = 8.0"),
        ("gemma-3-12b-it", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping = 50.0"),
        ("gemma-3-12b-it", {"use_bidirectional_attention": True}, "use_bidirectional_attention = True"),
        ("gemma-3-12b-it", {"hidden_activation": "relu"}, "hidden_activation = 'relu'"),
        ("gpt-oss-20b", {"swiglu_limit": 10.0}, "swiglu_limit = 10.0"),
        ("gpt-oss-20b", {"num_experts_per_tok": 33}, "num_experts_per_tok = 33"),
        ("Qwen3-30B-A3B", {"num_experts": 2048}, "num_experts = 2048"),
        ("phi-4", {"quantization_config": {"quant_method": "mxfp4"}}, "quant_method = 'mxfp4'"),
        ("gemma-4-31B-it", {"num_kv_shared_layers": 6}, "num_kv_shared_layers = 6"),
        ("gemma-4-31B-it", {"hidden_size_per_layer_input": 256}, "hidden_size_per_layer_input = 256"),
        ("gemma-4-31B-it", {"per_layer_config": {"5": {"rms_norm_eps": 0.1}}}, "rms_norm_eps"),
    ],
)
def test_a_value_that_no_description_covers_is_refused_by_name(tmp_path, name, changes, named):
    saved = PUBLISHED[name]
    changed = {"text_config": saved["text_config"] | changes} if "text_config" in saved else changes
    with pytest.raises(UnsupportedModelError) as refusal:
        described(tmp_path, saved | changed)
    assert named in str(refusal.value) and "\n" not in str(refusal.value)
