"""GGUF files, against gguf's own decoding and transformers' forward pass."""

import random

import gguf
import numpy as np
import pytest
import torch

from marc_engine.errors import InputError, MarcError, ModelError
from marc_engine.llm.checkpoints import gguf_blocks
from marc_engine.llm.factory import Model
from marc_engine.llm.generator import Message
from marc_engine.llm.identity import identify, same_model
from marc_engine.llm.source import locate
from marc_engine.llm.tokenizer import Tokenizer
from marc_engine.runs import Run
from marc_kernels.quantized import as_floats
from tests import tiny_models
from tests.llm.checkpoints.checks import assert_same_logits, assert_same_weights, weights_of
from tests.llm.checkpoints.gguf_files import SHAPE, TOKENS, Type, converted, save_chat_model, write
from tests.llm.engines import engine_of
from tests.llm.families.small import SMALL
from tests.llm.test_identity import FIRST, NAME, README, hub, run  # noqa: F401

EXACT = {"int4": "Q4_0 Q4_1 Q4_K", "int8": "Q5_0 Q5_1 Q5_K Q8_0", "mxfp4": "MXFP4", None: "F32 F16 BF16"}
ROUNDED = "Q6_K Q3_K Q2_K IQ4_NL IQ4_XS IQ2_S"


@pytest.mark.parametrize(
    ("name", "coding", "tolerance"),
    [(name, coding, 1e-6) for coding, names in EXACT.items() for name in names.split()]
    + [(name, "int8", 1.01 / 254) for name in ROUNDED.split()],
)
def test_any_blocks_give_the_weights_that_gguf_decodes(tmp_path, monkeypatch, name, coding, tolerance):
    monkeypatch.setattr(gguf_blocks, "CHUNK", 2048)
    kind = Type[name]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(256, size=(7 * 512 * 4 // weights, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        is_sound = (
            abs(gguf.dequantize(blocks.view(np.float32) if name == "F32" else blocks, kind)) < 1e30
        ).all(1)
    data = blocks[is_sound][: 7 * 512 // weights].reshape(7, -1)
    path = write(tmp_path / "one.gguf", "llama", {}, {"one": (data, kind)})
    saved = gguf_blocks.saved_weight(locate(path).gguf.tensors["one"])
    ours, theirs = (
        as_floats(saved.read()).view(-1, 32),
        torch.tensor(gguf.dequantize(data, kind)).view(-1, 32),
    )
    assert (saved.shape, saved.coding) == ((7, 512), coding)
    assert ((ours - theirs).abs() <= tolerance * theirs.abs().amax(1, keepdim=True)).all()


HEADS_OF_32 = {"attention.key_length": 32, "attention.value_length": 32}
WINDOW = {"attention.sliding_window": 24, "attention.sliding_window_pattern": [True, False]}
YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 128}
EPS = {"attention.layer_norm_rms_epsilon": 1e-5}
EXPERTS = {"expert_count": 5, "expert_used_count": 2, "expert_feed_forward_length": 32}
LONG_ROPE = SMALL["phi3"][1]["rope_parameters"]
GEMMA = {"rope.freq_base": 1e6, "final_logit_softcapping": 5.0, "attention.sliding_window": 24} | HEADS_OF_32
FAMILIES = {
    "llama": ("llama", {"rope.freq_base": 5e5}, {"rope_freqs.weight": [1, 2.4422596, 8, 8, 8, 8, 8, 8]}),
    "llama with biases": ("llama", {"attention.head_count_kv": 4, "rope.dimension_count": 16}, {}),
    "qwen2": ("qwen2", {}, {}),
    "qwen3": ("qwen3", HEADS_OF_32, {}),
    "smollm3": ("smollm3", {"rope.freq_base": 2e6, "attention.rope_pattern": [True, False]}, {}),
    "granite": (
        "granite",
        {"attention.scale": 0.1, "embedding_scale": 3.0, "residual_scale": 0.4, "logit_scale": 2.0},
        {},
    ),
    "ministral3": (
        "mistral3",
        HEADS_OF_32
        | EPS
        | YARN
        | {"rope.scaling.factor": 32.0, "rope.scaling.original_context_length": 16}
        | {"rope.scaling.yarn_log_multiplier": 1.0, "attention.temperature_scale": 0.3},
        {},
    ),
    "olmo3": ("olmo2", EPS | YARN | WINDOW | {"rope.freq_base": 1e4, "rope.freq_base_swa": 100.0}, {}),
    "phi3": (
        "phi3",
        EPS
        | {"embedding_length": 192, "rope.dimension_count": 36, "attention.sliding_window": 24}
        | {"rope.scaling.attn_factor": 1.06066, "rope.scaling.original_context_length": 256},
        {f"rope_factors_{each}.weight": LONG_ROPE[f"{each}_factor"] for each in ("short", "long")},
    ),
    "gemma3_text": (
        "gemma3",
        GEMMA
        | {"block_count": 6, "rope.freq_base": 1e4, "rope.freq_base_swa": 100.0}
        | {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0},
        {},
    ),
    "gemma4_text": (
        "gemma4",
        GEMMA
        | WINDOW
        | {
            "attention.head_count_kv": [2, 1],
            "attention.key_length_swa": 16,
            "attention.shared_kv_layers": 0,
        },
        {"rope_freqs.weight": [1] * 4 + [1e30] * 12},
    ),
    "qwen3_moe": ("qwen3moe", HEADS_OF_32 | EXPERTS | {"expert_used_count": 3}, {}),
    "gpt_oss": (
        "gpt-oss",
        EPS
        | YARN
        | {"rope.scaling.factor": 32.0, "rope.scaling.original_context_length": 4096}
        | {"rope.freq_base": 1.5e5, "attention.sliding_window": 24}
        | EXPERTS
        | {"expert_count": 4, "expert_feed_forward_length": 128},
        {},
    ),
}
FAMILIES["sparse gemma4_text"] = ("gemma4", FAMILIES["gemma4_text"][1] | EXPERTS, FAMILIES["gemma4_text"][2])
"""For each small model, what llama.cpp's converter wrote beyond `SHAPE`."""
AS_PUBLISHED = {"gemma3_text": {"num_hidden_layers": 6, "layer_types": None, "query_pre_attn_scalar": 32}}
"""A file does not hold these."""


@pytest.mark.parametrize("name", FAMILIES)
def test_a_file_of_floats_gives_the_logits_of_its_original(tmp_path, name):
    (model_type, settings), (architecture, values, factors) = SMALL[name], FAMILIES[name]
    settings = settings | {"intermediate_size": 128} | AS_PUBLISHED.get(name, {})
    model = tiny_models.reference(tiny_models.save(tmp_path, model_type, **settings))
    path = write(
        tmp_path / "model.gguf", architecture, SHAPE | values, converted(model, architecture) | factors
    )
    assert assert_same_logits(path, model, tolerance=1e-4).info.quantize is None


def mixed(name):
    return {"attn_v": Type.Q8_0, "ffn_up": Type.Q5_0, "output": Type.BF16}.get(name.split(".")[-2], Type.Q4_0)


def test_a_file_of_mixed_types_gives_the_weights_and_logits_that_gguf_decodes(tmp_path):
    path, model = save_chat_model(tmp_path, mixed)
    assert_same_weights(path, model)
    engine = assert_same_logits(path, model)
    codings = {name.split(".")[-2]: coding for name, coding in engine.config.codings.items()}
    assert {name for name in codings if codings[name] == "int4"} == {"embed_tokens", "o_proj", "down_proj"}
    assert engine.info.quantize == "gguf-Q4_0"


def test_gpt_oss_keeps_its_experts_in_mxfp4(tmp_path):
    model = tiny_models.reference(
        tiny_models.save(tmp_path, "gpt_oss", **SMALL["gpt_oss"][1] | {"intermediate_size": 128})
    )
    tensors = converted(model, "gpt-oss", lambda name: Type.MXFP4 if "exps" in name else Type.F32)
    path = write(tmp_path / "model.gguf", "gpt-oss", SHAPE | FAMILIES["gpt_oss"][1], tensors)
    assert set(assert_same_logits(path, model).config.codings.values()) == {"mxfp4"}


@pytest.mark.parametrize("architecture", ["qwen35", "qwen35moe"])
def test_the_delta_rules_heads_go_back_to_their_places(tmp_path, architecture):
    model_type, settings = SMALL["qwen3_5_text" if architecture == "qwen35" else "qwen3_5_moe_text"]
    settings = settings | {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "intermediate_size": 128}
    model = tiny_models.reference(tiny_models.save(tmp_path, model_type, **settings))
    tensors = converted(model, architecture, lambda name: Type.Q4_1 if "ssm_out" in name else Type.F32)
    values = HEADS_OF_32 | {"block_count": 4, "nextn_predict_layers": 1, "rope.freq_base": 100.0}
    values |= {"rope.dimension_count": 8, "attention.recurrent_layers": [True, False, True, False]}
    values |= {"ssm.conv_kernel": 4, "ssm.state_size": 32, "ssm.group_count": 2}
    values |= {"ssm.time_step_rank": 6, "ssm.inner_size": 192}
    tensors["blk.3.nextn.enorm.weight"] = np.ones(64)
    if architecture == "qwen35moe":
        values |= EXPERTS | {"expert_count": 4, "expert_shared_feed_forward_length": 48}
    else:
        for whole, *parts in (
            ("attn_qkv_gate", "attn_qkv", "attn_gate"),
            ("ssm_beta_alpha", "ssm_beta", "ssm_alpha"),
        ):
            tensors[f"blk.0.{whole}.weight"] = np.vstack(
                [tensors.pop(f"blk.0.{each}.weight")[0] for each in parts]
            )
    assert_same_logits(write(tmp_path / "model.gguf", architecture, SHAPE | values, tensors), model)


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return save_chat_model(tmp_path_factory.mktemp("gguf"), others={"general.file_type": 15})[0]


def test_the_tokenizer_and_the_template_come_from_the_file(chat):
    ids = Tokenizer(locate(chat)).encode_chat([Message("user", "µ A</s>")])
    assert [TOKENS[each] for each in ids] == ["Â", "µ", "ĠA", *"</s>", "<|im_end|>"]
    assert locate(chat).end_tokens() == {0, 1}  # one by its number, and one by its text


def test_a_vocabulary_gains_no_token_and_splits_text_as_its_file_says(tmp_path):
    tokens = ["1", "2", "12", "a", "b", "ab", "<s>"]
    for split, ids in ("smollm", [0, 1, 3, 4]), ("llama-bpe", [6, 2, 5]):
        values = {"model": "gpt2", "pre": split, "tokens": tokens, "merges": ["1 2"], "bos_token_id": 6}
        path = write(
            tmp_path / "t.gguf", "llama", {}, {}, {f"tokenizer.ggml.{k}": v for k, v in values.items()}
        )
        tokenizer = Tokenizer(locate(path))
        assert tokenizer.encode("12ab") == ids and "<|endoftext|>" not in tokenizer.controls


def test_a_file_is_known_by_its_contents_whatever_its_name(chat, tmp_path):
    (tmp_path / "sha256-1f2e").write_bytes(chat.read_bytes())
    (tmp_path / "other.gguf").write_bytes(chat.read_bytes()[:-64] + bytes(64))
    loaded = identify(engine_of(chat))
    assert loaded["quantize"] == "gguf-Q4_K_M" and loaded.items() <= Model(str(chat)).identity().items()
    assert same_model(loaded, Model(str(tmp_path / "sha256-1f2e")).identity())
    assert not same_model(loaded, Model(str(tmp_path / "other.gguf")).identity())


def test_a_split_model_loads_from_any_of_its_files_and_needs_them_all(tmp_path):
    _, model = save_chat_model(tmp_path, split_max_tensors=8)
    first, second, third = sorted(tmp_path.glob("*.gguf"))
    assert_same_weights(second, model)
    third.unlink()
    with pytest.raises(ModelError, match=r"cannot read .*00003-of-00003"):
        locate(first)
    with pytest.raises(ModelError, match="one of 3 files"):
        locate(first.rename(tmp_path / "model.gguf"))


def test_a_run_takes_one_file_of_a_hub_repository_and_resumes(hub, run, chat, tmp_path):  # noqa: F811
    files = {"model-Q4_K_M.gguf": chat.read_bytes(), "model-F16.gguf": b"", "mmproj-F16.gguf": b""}
    hub.commits = {FIRST: files, README: files | {"README.md": b"A model."}}
    status, _, errors = run(1)
    assert status and f"{NAME}/model-Q4_K_M.gguf" in errors
    for limit, hub.main in enumerate([FIRST, README], 1):
        status, _, errors = run(limit, model=f"{NAME}/model-Q4_K_M.gguf")
        assert status == 0, errors
    assert set(hub.fetched) == {"model-Q4_K_M.gguf"}
    with Run(tmp_path / "out") as stored:
        assert len(stored) == 2 and stored.settings["quantize"] == "gguf-Q4_K_M"


@pytest.mark.parametrize(
    ("others", "cause"),
    [
        ({"general.type": "adapter"}, "general.type = 'adapter'"),
        ({"llama.expert_count": 8}, "expert_count = 8.*--base-url"),
        ({"llama.attention.causal": False}, "attention.causal = False"),
        ({"llama.rope.dimension_count": 8}, "partial_rotary_factor = 0.5"),
        ({"llama.rope.scaling.type": "other"}, "rope.scaling.type = 'other'"),
        ({"llama.block_count": 1}, "no native support: blk.1.attn_k.weight"),
        ({"llama.block_count": 2**24}, "block_count = 16777216"),
        ({"llama.block_count": 3}, "layers.2.* is missing"),
        ({"llama.feed_forward_length": 96}, r"is \(128, 64\), not \(96, 64\)"),
        ({"tokenizer.ggml.pre": "falcon"}, "tokenizer.ggml.pre = 'falcon'"),
    ],
)
def test_what_would_be_misread_is_named(tmp_path, others, cause):
    with pytest.raises(ModelError, match=cause):
        engine_of(save_chat_model(tmp_path, others=others)[0])


def test_a_file_that_cannot_run_says_why(chat, tmp_path):
    data, path = chat.read_bytes(), tmp_path / "model.gguf"
    for content, cause in [
        (data[:-100], "cut short within"),
        (data[:1000], "header is cut short"),
        (b"<html>", "no GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (data[:4] + bytes([0, 0, 0, 3]) + data[8:], "little-endian"),
        (data.replace(b"llama", b"mamba"), "general.architecture = 'mamba'"),
        (data[:-3400] + b"\xff" * 3400, "not a finite number"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ModelError, match=cause):
            engine_of(path)
    with pytest.raises(ModelError, match="there is no file"):
        engine_of(tmp_path / "absent.gguf")
    for settings, cause in [
        ({"backend": "transformers"}, "only the native"),
        ({"quantize": "int4"}, "already"),
    ]:
        with pytest.raises(InputError, match=cause):
            engine_of(chat, **settings)


def test_a_damaged_header_is_read_or_refused_and_raises_nothing_else(chat, tmp_path):
    rng, path, refused = random.Random(0), tmp_path / "model.gguf", 0
    header = min(each.start for each in locate(chat).gguf.tensors.values())
    for _ in range(150):
        data = bytearray(chat.read_bytes())
        data[rng.choice([rng.randrange(500), header - rng.randrange(1200)])] = rng.randrange(256)
        path.write_bytes(data)
        try:
            config, weights = weights_of(path)
            assert all(weights(name).shape == shape for name, shape in config.shapes().items())
        except MarcError:
            refused += 1
    assert refused > 75
