"""AWQ, GPTQ, compressed-tensors and FP8."""

import json
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file

from marc_engine.errors import InputError, ModelError, UnsupportedModelError
from marc_engine.llm.factory import Model
from marc_engine.llm.identity import identify
from tests import tiny_models
from tests.devices import TRITON_DEVICE
from tests.llm.checkpoints.checks import assert_same_logits, assert_same_weights, weights_of
from tests.llm.engines import engine_of

SHAPE = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 1}
DOWN = "model.layers.0.mlp.down_proj"
AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)


def words(codes, bits=4, order=None):
    """Packs the last axis."""
    fields = codes.long().unflatten(-1, (-1, 32 // bits))
    fields = fields[..., list(order)] if order else fields
    return (fields << torch.arange(0, 32, bits)).sum(-1).int().contiguous()


def test_these_tests_pack_as_the_makers_do():
    """The words are those of AutoAWQ 0.2.7 and AutoGPTQ 0.7.1 for these codes."""
    codes = torch.tensor([1, 2, 3, 4, 5, 6, 7, 9])
    assert words(codes, order=AWQ_ORDER).item() == 0x96427531 - 2**32
    assert words(codes).item() == 0x97654321 - 2**32
    assert words(codes, 8).tolist() == [0x04030201, 0x09070605]


def rounded(weight, bits, group_of):
    """Codes, scales, zero points, and the weights that they stand for."""
    groups = [weight[:, group_of == group] for group in range(group_of.max() + 1)]
    low, high = (torch.stack([end(each, dim=1) for each in groups], 1) for end in (torch.amin, torch.amax))
    scales = ((high - low) / (2**bits - 1)).half()
    zeros = (-low / scales).round()
    codes = (weight / scales[:, group_of] + zeros[:, group_of]).round().clamp(0, 2**bits - 1)
    return codes, scales, zeros, (codes - zeros[:, group_of]) * scales[:, group_of]


def awq(weight, settings):
    codes, scales, zeros, exact = rounded(weight, 4, torch.arange(weight.shape[1]) // settings["group_size"])
    pack = partial(words, order=AWQ_ORDER)
    return {"qweight": pack(codes.T), "qzeros": pack(zeros.T), "scales": scales.T}, exact


def gptq(weight, settings):
    bits, inputs, size = settings["bits"], weight.shape[1], settings["group_size"]
    group_of = (torch.randperm if settings.get("desc_act") else torch.arange)(inputs) // (
        size if size > 0 else inputs
    )
    weight[0] = weight[0].abs() * (torch.arange(inputs) % 2)  # a zero point of 0, which version 1 wraps
    codes, scales, zeros, exact = rounded(weight, bits, group_of)
    stored = (zeros - int(settings.get("checkpoint_format") != "gptq_v2")) % 2**bits
    parts = {"qweight": words(codes, bits).T, "qzeros": words(stored.T, bits), "scales": scales.T}
    return parts | {"g_idx": group_of.int()}, exact


def fp8(weight, settings):
    height, width = settings.get("weight_block_size") or weight.shape
    scales = torch.nn.functional.max_pool2d(weight.abs()[None], (height, width), ceil_mode=True)[0] / 448
    spread = scales.repeat_interleave(height, 0).repeat_interleave(width, 1)[: len(weight), : weight.shape[1]]
    codes = (weight / spread).to(torch.float8_e4m3fn)
    if "weight_block_size" in settings:
        return {"weight": codes, "weight_scale_inv": scales}, codes.float() * spread
    return {
        "weight": codes,
        "weight_scale": scales[0, 0],
        "input_scale": torch.tensor(1.0),
    }, codes.float() * spread


AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM", "zero_point": True}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
SCHEMES = {
    "awq": (AWQ, "int4"),
    "gptq": (GPTQ, "int4"),
    "gptq with half a last group": (GPTQ | {"group_size": 128}, "int4"),
    "gptq by row": (GPTQ | {"group_size": -1}, "int4"),
    "gptq v2": (GPTQ | {"checkpoint_format": "gptq_v2"}, "int4"),
    "gptq in 8 bits": (GPTQ | {"bits": 8}, "int8"),
    "gptq with act-order": (GPTQ | {"desc_act": True}, "int8"),
    "fp8 by block": (FP8, "fp8"),
    "fp8 by tensor": ({"quant_method": "fp8", "activation_scheme": "static"}, "fp8"),
}


def configure(folder, settings):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))


def save(folder, settings, model_type="qwen2", floats=(), **shape):
    """Gives transformers' model of the same weights."""
    model = tiny_models.reference(tiny_models.save(folder, model_type, **SHAPE | shape))
    tensors = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    pack = {"awq": awq, "gptq": gptq, "fp8": fp8}[settings["quant_method"]]
    for name, module in model.model.named_modules(prefix="model"):
        if isinstance(module, torch.nn.Linear) and not name.endswith(floats):
            parts, module.weight.data = pack(tensors.pop(f"{name}.weight"), settings)
            tensors |= {f"{name}.{part}": each.contiguous().clone() for part, each in parts.items()}
    save_file(tensors, folder / "model.safetensors")
    configure(folder, settings)
    return model


@pytest.mark.parametrize(("settings", "coding"), SCHEMES.values(), ids=SCHEMES)
def test_a_checkpoint_gives_its_makers_weights_and_logits(tmp_path, settings, coding):
    model = save(tmp_path, settings)
    assert_same_weights(tmp_path, model, 1.01 / 254 if settings.get("desc_act") else 1e-6)
    assert set(assert_same_logits(tmp_path, model).config.codings.values()) == {coding}


@pytest.mark.gpu_or_interpreter
@pytest.mark.parametrize("settings", [AWQ, FP8], ids=["awq", "fp8"])
def test_so_it_does_on_the_triton_kernels(tmp_path, settings):
    options = {"device": TRITON_DEVICE, "kernels": "triton", "dtype": "float16", "kv_tokens": 64}
    assert_same_logits(tmp_path, save(tmp_path, settings), tolerance=0.15, tokens=8, **options)


@pytest.mark.gpu_or_interpreter
@pytest.mark.parametrize(("quantize", "name"), [("kv", "awq-int4+kv"), ("fp8+kv", "fp8+kv")])
def test_the_kv_cache_may_be_in_fp8_too(tmp_path, quantize, name):
    is_awq = quantize == "kv"
    model = save(tmp_path, AWQ) if is_awq else tiny_models.reference(tiny_models.save(tmp_path, **SHAPE))
    options = {"device": TRITON_DEVICE, "kernels": "triton", "dtype": "float16", "kv_tokens": 64}
    info = assert_same_logits(tmp_path, model, tolerance=0.25, tokens=8, quantize=quantize, **options).info
    assert info.quantize == Model(str(tmp_path), quantize=quantize).identity()["quantize"] == name
    assert info.kv_bytes == 64 * 2 * 2 * 32  # a byte for each key and value of two heads


@pytest.mark.parametrize("quantize", ["fp8", "kv", "int4+kv"])
def test_fp8_is_refused_on_a_cpu_and_through_transformers(bare_model, quantize):
    for backend, cause in [("native", "needs a GPU"), ("transformers", "only the native back end")]:
        with pytest.raises(InputError, match=cause):
            engine_of(bare_model, quantize=quantize, backend=backend)


@pytest.mark.parametrize(("model_type", "floats"), [("phi3", ()), ("llama", ("k_proj", "up_proj"))])
def test_matrices_may_be_fused_or_left_in_floats(tmp_path, model_type, floats):
    assert_same_logits(tmp_path, save(tmp_path, AWQ, model_type, floats))


COMPRESSED = {
    "W4A16": {"num_bits": 4, "strategy": "group", "group_size": 64},
    "W4A16 with zero points": {"num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": False},
    "W8A16": {"num_bits": 8, "strategy": "channel"},
    "W8A16 with zero points": {"num_bits": 8, "strategy": "channel", "symmetric": False},
    "W8A8": {"num_bits": 8, "strategy": "channel", "activations": True},
    "W8A8 with zero points": {"num_bits": 8, "strategy": "tensor", "symmetric": False, "activations": True},
    "FP8 by tensor": {"type": "float", "strategy": "tensor", "activations": True},
    "FP8 by row": {"type": "float", "strategy": "channel", "activations": True},
    "FP8 by block": {
        "type": "float",
        "strategy": "block",
        "block_structure": [128, 128],
        "activations": True,
    },
}


@pytest.mark.parametrize("weights", COMPRESSED.values(), ids=COMPRESSED)
def test_compressed_tensors_gives_the_weights_that_its_library_does(tmp_path, weights):
    library = pytest.importorskip("compressed_tensors")
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

    weights, model = dict(weights), tiny_models.reference(tiny_models.save(tmp_path, **SHAPE))
    group = {"targets": ["Linear"], "weights": weights}
    if weights.pop("activations", False):
        group["input_activations"] = {
            "type": weights.get("type", "int"),
            "strategy": "token",
            "dynamic": True,
        }
    apply_quantization_config(model, QuantizationConfig(config_groups={"all": group}, ignore=["lm_head"]))
    for name, each in model.named_parameters():
        if name.endswith("weight_scale"):
            each.data.uniform_(1, 2).mul_(0.03 if weights.get("num_bits") == 4 else 0.003)
        elif name.endswith("weight_zero_point"):
            each.data.zero_() if weights.get("symmetric", True) else each.data.random_(-3, 4)
    compressor = library.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    save_file(
        {name: each.contiguous() for name, each in model.state_dict().items()}, tmp_path / "model.safetensors"
    )
    compressor.update_config(tmp_path)
    compressor.decompress_model(model)
    assert_same_weights(tmp_path, model)
    bits = f"{'fp' if 'type' in weights else 'int'}{weights.get('num_bits', 8)}"
    assert engine_of(tmp_path).info.quantize == f"compressed-tensors-{bits}"


def test_a_checkpoint_says_what_it_is_before_and_after_loading_and_is_not_quantized_again(tmp_path):
    save(tmp_path, AWQ)
    identity = identify(engine_of(tmp_path))
    assert identity["quantize"] == "awq-int4" and identity.items() <= Model(str(tmp_path)).identity().items()
    with pytest.raises(InputError, match="quantized already, as awq-int4"):
        engine_of(tmp_path, quantize="int8")


@pytest.mark.parametrize("settings", [AWQ, FP8], ids=["awq", "fp8"])
def test_random_weights_are_quantized_as_the_config_says(tmp_path, settings):
    save(tmp_path, settings)
    real, random = (engine_of(tmp_path, random_weights=each) for each in (False, True))
    assert random.config.codings == real.config.codings
    assert len(random.generate([[1, 2]], max_tokens=2)[0].token_ids) == 2


def test_an_adapter_is_merged_into_the_dequantized_weights(tmp_path):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(
        r=4, lora_alpha=2, target_modules=["q_proj", "down_proj"], init_lora_weights=False
    )
    model = peft.get_peft_model(save(tmp_path / "base", AWQ), config)
    model.save_pretrained(tmp_path / "adapter")
    codings = assert_same_logits(tmp_path / "base", model, adapter=tmp_path / "adapter").config.codings
    assert (codings[f"{DOWN}.weight"], codings["model.layers.0.mlp.up_proj.weight"]) == ("int8", "int4")
    with pytest.raises(AssertionError):
        assert_same_logits(tmp_path / "base", model)


W4A16 = {"weights": {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32}}
PACKED = {"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": {"all": W4A16}}


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        ({"quant_method": "bitsandbytes"}, "quant_method = 'bitsandbytes'"),
        (AWQ | {"version": "GEMV"}, "version = 'gemv'"),
        (AWQ | {"group_size": 16}, "group_size = 16"),
        (GPTQ | {"bits": 3}, "bits = 3"),
        (GPTQ | {"checkpoint_format": "marlin"}, "checkpoint_format = 'marlin'"),
        (GPTQ | {"dynamic": {".*down_proj": {"bits": 8}}}, "dynamic = "),
        (FP8 | {"fmt": "e5m2"}, "fmt = 'e5m2'"),
        (PACKED | {"format": "nvfp4-pack-quantized"}, "format = 'nvfp4-pack-quantized'"),
        (
            PACKED | {"transform_config": {"config_groups": {"u": {"type": "hadamard"}}}},
            "transform_config = ",
        ),
        (PACKED | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparsity_config = 'sparse-24"),
    ],
)
def test_what_no_reader_knows_is_named(tmp_path, settings, value):
    (tmp_path / "config.json").write_text('{"model_type": "qwen2"}')
    configure(tmp_path, settings)
    with pytest.raises(UnsupportedModelError, match=value):
        weights_of(tmp_path)


@pytest.mark.parametrize(
    ("settings", "changes", "cause"),
    [
        (AWQ, {}, "has a qweight of shape"),
        (PACKED, {}, "has no weight_scale"),
        (None, {}, "quantized weights .I32., and its config does not say how"),
        (GPTQ | {"bits": 8}, {}, "has a qweight of shape"),
        (GPTQ | {"group_size": 64}, {}, "has a scales of shape"),
        (GPTQ, {"qzeros": None}, "down_proj has no qzeros"),
        (GPTQ, {"g_idx": torch.full((192,), 6)}, "not within its 6 groups"),
        (GPTQ, {"scales": torch.full((6, 128), torch.nan)}, "not a finite number"),
        (GPTQ, {"pre_quant_scale": torch.ones(192)}, "has a pre_quant_scale"),
    ],
)
def test_a_mislabelled_or_damaged_checkpoint_is_refused(tmp_path, settings, changes, cause):
    save(tmp_path, GPTQ)
    configure(tmp_path, settings)
    tensors = load_file(tmp_path / "model.safetensors") | {
        f"{DOWN}.{part}": each for part, each in changes.items()
    }
    save_file(
        {name: each.clone() for name, each in tensors.items() if each is not None},
        tmp_path / "model.safetensors",
    )
    with pytest.raises(ModelError, match=cause):
        engine_of(tmp_path)
