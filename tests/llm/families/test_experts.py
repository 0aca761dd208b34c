"""What only models with experts have: their checkpoints' forms, and gpt-oss's channels."""

import asyncio
import json
import re

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from marc_engine.errors import ModelError
from marc_engine.llm import Choice, Message, Sampling, Text
from marc_engine.llm.constraints import Constraints
from marc_engine.llm.replies import FormattedReply, ThinkingReply
from tests import tiny_models
from tests.devices import TRITON_DEVICE
from tests.llm.engines import engine_of, random_prompts
from tests.llm.families import small
from tests.llm.families.test_parity import prompt_scores

(PROMPT,) = random_prompts([40])
FORMAT = ("WHY:", Text("why", 5), "\nANSWER:", Choice("answer", ("A", "B")))
CHANNELS = ["<|start|>", "<|end|>", "<|channel|>", "<|message|>"]
HARMONY = (
    "{% for m in messages %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endfor %}"
    "<|start|>assistant{# <|channel|>analysis #}"
)


def save_again(folder, tensors, **settings):
    save_file({name: each.contiguous() for name, each in tensors.items()}, folder / "model.safetensors")
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))


def save_mxfp4(folder):
    """gpt-oss as it is published. Returns the same model in floats, as transformers reads the blocks."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    model = tiny_models.reference(small.save(folder, "gpt_oss"))
    tensors = dict(model.state_dict())
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(121, 124, blocks.shape[:-1], dtype=torch.uint8)
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        model.get_parameter(name).data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    save_again(folder, tensors, quantization_config={"quant_method": "mxfp4"})
    return model


def test_experts_give_the_same_bits_fused_and_one_by_one(tmp_path):
    model = tiny_models.reference(small.save(tmp_path, "qwen3_moe"))
    assert "model.layers.0.mlp.experts.4.up_proj.weight" in load_file(tmp_path / "model.safetensors")
    one_by_one = prompt_scores(tmp_path, PROMPT)
    save_again(tmp_path, fused := model.state_dict())
    assert fused["model.layers.0.mlp.experts.gate_up_proj"].ndim == 3
    assert torch.equal(prompt_scores(tmp_path, PROMPT), one_by_one)


@pytest.mark.parametrize("kernels", [None, pytest.param("triton", marks=pytest.mark.gpu_or_interpreter)])
def test_mxfp4_experts_are_read_as_transformers_reads_them(tmp_path, kernels):
    model, device = save_mxfp4(tmp_path), TRITON_DEVICE if kernels else "cpu"
    with torch.no_grad():
        exact = model(torch.tensor([PROMPT])).logits[0].log_softmax(-1)[range(len(PROMPT) - 1), PROMPT[1:]]
    ours = prompt_scores(tmp_path, PROMPT, device=device, kernels=kernels, backend="native")
    assert (ours - exact).abs().median() < 0.03 * exact.std()  # a CPU rounds the activations to 8 bits


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("down_proj_scales", None, "down_proj_scales is missing"),
        ("gate_up_proj_bias", None, "gate_up_proj_bias is missing"),
        ("gate_up_proj_blocks", lambda blocks: blocks[1:], "gate_up_proj_blocks is U8 (3, 128, 2, 16)"),
        ("down_proj_scales", torch.Tensor.float, "down_proj_scales is F32"),
    ],
)
def test_fused_experts_that_do_not_fit_are_named(tmp_path, name, change, message):
    save_mxfp4(tmp_path)
    tensors, name = load_file(tmp_path / "model.safetensors"), f"model.layers.1.mlp.experts.{name}"
    old = tensors.pop(name)
    save_again(tmp_path, tensors | ({name: change(old)} if change else {}))
    with pytest.raises(ModelError, match=re.escape(message)):
        engine_of(tmp_path)


def save_with_channels(folder, name):
    tokenizer = AutoTokenizer.from_pretrained(tiny_models.save_byte_model(folder))
    tokenizer.add_tokens(CHANNELS, special_tokens=True)
    tokenizer.chat_template = HARMONY
    tokenizer.save_pretrained(folder)
    tiny_models.save(
        folder, small.SMALL[name][0], eos_token_id=tokenizer.eos_token_id, **small.SMALL[name][1]
    )
    return tokenizer


@pytest.mark.parametrize("name", ["qwen3_moe", "gpt_oss", "sparse gemma4_text"])
def test_formatted_replies_are_those_of_transformers_alone_and_in_a_batch(tmp_path, name):
    save_with_channels(tmp_path, name)
    chats = [[Message("user", "Which organ pumps blood?" + "?" * extra)] for extra in (0, 9, 30)]

    async def ask(engine, chats):
        return await asyncio.gather(*(engine.chat(chat, FORMAT, Sampling(thinking=4)) for chat in chats))

    native, theirs = (
        asyncio.run(ask(engine_of(tmp_path, backend=each), chats)) for each in ("native", "transformers")
    )
    assert [(each.thinking_ids, each.token_ids) for each in native] == [
        (each.thinking_ids, each.token_ids) for each in theirs
    ]
    (alone,) = asyncio.run(ask(engine_of(tmp_path), chats[1:2]))
    assert alone.fields == native[1].fields and alone.fields["answer"].probabilities


@pytest.mark.gpu_or_interpreter
@pytest.mark.parametrize("name", ["qwen3_moe", "gpt_oss", "sparse gemma4_text", "qwen3_5_moe_text"])
def test_formatted_replies_are_those_of_transformers_on_the_triton_kernels(tmp_path, name):
    save_with_channels(tmp_path, name)
    call = [5, 6, 7], Sampling(logprobs=0), ("A:", Text("why", 2), "\nB:", Choice("answer", ("A", "B")))
    ours, theirs = (
        engine_of(tmp_path, device=TRITON_DEVICE, kernels="triton", backend=each).submit(*call).result()
        for each in ("native", "transformers")
    )
    assert ours.token_ids == theirs.token_ids
    assert [x.logprob for x in ours.logprobs] == pytest.approx([x.logprob for x in theirs.logprobs], 1e-4)


def test_the_analysis_channel_is_the_thought_and_the_final_one_the_reply(tmp_path):
    theirs, chat = save_with_channels(tmp_path, "gpt_oss"), [Message("user", "Which?")]
    engine, start = engine_of(tmp_path), "<|start|>user<|message|>Which?<|end|><|start|>assistant"
    assert theirs.decode(engine.encode_chat(chat)) == f"{start}<|channel|>final<|message|>"

    prompt, constraints = (
        engine.encode_chat(chat, thinking=True),
        Constraints(engine.tokenizer, 300, {theirs.eos_token_id}),
    )
    reply = ThinkingReply(prompt, 99, FormattedReply(prompt, FORMAT[2:], constraints), constraints)
    for token in theirs.encode("Not final: A.<|end|>"):
        reply.accept(token)
    reply.accept(*theirs.encode(" B"), [-2.0] * 4)
    assert (reply.thought.text, reply.fields["answer"].text) == ("Not final: A.", "B")
    assert theirs.decode(reply.tokens) == (
        f"{start}<|channel|>analysis<|message|>Not final: A.<|end|>"
        "<|start|>assistant<|channel|>final<|message|>\nANSWER: B"
    )
