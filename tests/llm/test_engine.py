"""Bad input, cancellation and failure."""

import asyncio
import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from safetensors.torch import load_file, save_file

from marc_engine import Engine, Panel
from marc_engine.errors import InputError, ModelError
from marc_engine.llm import Sampling, memory
from marc_engine.llm.source import Source
from tests.llm.engines import engine_of, every_page_is_back, random_prompts, tokens_of
from tests.tiny_models import LINEAR_ROPE


@pytest.fixture
def copy(bare_model, tmp_path):
    return shutil.copytree(bare_model, tmp_path / "model")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def refusal(kind, make):
    with pytest.raises(kind) as caught:
        make()
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}, "architecture GPT2LMHeadModel"),
        ({"architectures": ["Qwen2ForSequenceClassification"]}, "architecture Qwen2ForSequence"),
        ({"quantization_config": {"quant_method": "hqq"}}, "quant_method = 'hqq'"),
        ({"hidden_act": "gelu"}, "activation gelu"),
        ({"rope_parameters": LINEAR_ROPE | {"rope_type": "dynamic"}}, "dynamic RoPE"),
        ({"rope_parameters": LINEAR_ROPE | {"partial_rotary_factor": 0.5}}, "part of a head"),
        ({"is_causal": False}, "later tokens"),
        ({"transformers_weights": "other.safetensors"}, "a name of their own"),
        ({"intermediate_size": 96}, "do not fit its config"),
        ({"hidden_size": "wide"}, "cannot read the config"),
    ],
)
def test_the_native_back_end_refuses_an_unsupported_model_with_the_cause(copy, changes, cause):
    edit_config(copy, **changes)
    assert cause in refusal(ModelError, lambda: engine_of(copy, backend="native"))


def test_a_missing_or_damaged_model_is_refused_with_the_cause(copy):
    assert "neither a folder nor" in refusal(ModelError, lambda: engine_of(copy / "absent"))
    assert "no config.json" in refusal(ModelError, lambda: engine_of(copy.parent))
    (copy / "model.safetensors").write_bytes((copy / "model.safetensors").read_bytes()[:-100])
    assert f"weights of {copy}, in model.safetensors: " in refusal(ModelError, lambda: engine_of(copy))
    (copy / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    for backend in ("native", "transformers"):
        assert "git lfs pull" in refusal(ModelError, lambda: engine_of(copy, backend=backend))  # noqa: B023


def test_weights_that_would_be_misread_are_refused(copy):
    weights = {name: tensor.clone() for name, tensor in load_file(copy / "model.safetensors").items()}
    save_file(weights | {"lm_head.weight": weights["lm_head.weight"].char()}, copy / "model.safetensors")
    assert "quantized weights (I8)" in refusal(ModelError, lambda: engine_of(copy))
    (copy / "adapter_model.safetensors").touch()
    assert "both a model and an adapter" in refusal(ModelError, lambda: engine_of(copy))


def test_a_model_too_large_is_refused_before_the_download_and_a_smaller_one_named(copy, monkeypatch):
    edit_config(copy, hidden_size=8192, num_attention_heads=64, intermediate_size=200_000)
    monkeypatch.setattr(memory, "free_bytes", lambda _: 3 * 10**9)
    monkeypatch.setattr(Source, "download", lambda _: pytest.fail("the download began"))
    message = refusal(ModelError, lambda: Engine(copy, device="cpu"))
    assert "too large for the 3.0 GB" in message and "try HuggingFaceTB/SmolLM2-360M-Instruct" in message


@pytest.mark.parametrize(
    "setting",
    [{"device": "tpu"}, {"device": "cuda:99"}, {"dtype": "int4"}, {"threads": 0}, {"kernels": "sse"}],
)
def test_a_wrong_engine_setting_is_named(bare_model, setting):
    (value,) = setting.values()
    assert str(value) in refusal(InputError, lambda: engine_of(bare_model, **setting))


@pytest.mark.parametrize(
    "setting",
    [
        {"temperature": -1},
        {"temperature": float("nan")},
        {"top_p": 0},
        {"top_p": 1.2},
        {"top_k": -1},
        {"max_tokens": 0},
        {"max_tokens": 2.5},
        {"repetition_penalty": 0},
        {"min_p": 1.5},
        {"presence_penalty": float("nan")},
        {"logit_bias": {"5": 1}},
        {"logit_bias": {5: 101}},
        {"logprobs": 21},
        {"seed": "1"},
        {"stop": [""]},
    ],
)
def test_a_sampling_value_out_of_range_is_named(setting):
    assert refusal(InputError, lambda: Sampling(**setting)).startswith(f"{next(iter(setting))} must be")


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [([1] * 510, "too long: 510 tokens"), ([], "empty"), ([300], "from 0 to 299"), ([1.5], "token ids")],
)
def test_a_bad_prompt_between_two_good_ones_is_the_only_error(bare_model, prompt, cause):
    engine, good = engine_of(bare_model), random_prompts([4, 9])
    first, middle, last = engine.generate([good[0], prompt, good[1]], max_tokens=8)
    assert tokens_of([first, last]) == tokens_of(engine.generate(good, max_tokens=8))
    assert (middle.finish_reason, middle.token_ids) == ("error", []) and cause in middle.error
    assert cause in refusal(InputError, lambda: engine.generate([prompt], max_tokens=8))


def test_a_name_for_an_engine_or_a_dict_for_a_message_is_explained(smol):
    assert "Panel(Engine(name))" in refusal(InputError, lambda: Panel("a/name"))
    chat = smol.chat([{"role": "user", "content": "Hello"}])
    assert "Message(role, content)" in refusal(InputError, lambda: asyncio.run(chat))


def test_a_huge_text_is_refused_before_it_is_tokenised(smol):
    assert "50,000,000 characters" in refusal(InputError, lambda: smol.generate("x" * 50_000_000))


def test_weights_that_give_no_numbers_fail_every_call_and_invent_no_token(copy):
    weights = load_file(copy / "model.safetensors")
    weights["model.norm.weight"][0] = float("nan")
    save_file({name: tensor.clone() for name, tensor in weights.items()}, copy / "model.safetensors")
    engine = engine_of(copy)
    for _ in range(2):
        assert "not finite" in refusal(ModelError, lambda: engine.generate(random_prompts([3, 4])))


def test_cancelling_stops_running_and_waiting_calls_and_spares_the_rest(bare_model):
    engine, prompts = engine_of(bare_model, max_sequences=2), random_prompts([5, 6, 7], shared=40)
    reached, resume = threading.Event(), threading.Event()

    def pause(*_):
        reached.set()
        resume.wait()

    running = engine.submit(prompts[0], Sampling(400), on_token=pause)
    reached.wait()
    kept, waiting = engine.submit(prompts[1], Sampling(10)), engine.submit(prompts[2], Sampling(400))
    assert running.cancel() and waiting.cancel()
    resume.set()
    assert kept.result().token_ids == engine_of(bare_model).generate([prompts[1]], max_tokens=10)[0].token_ids
    assert every_page_is_back(engine)
    assert engine.stats.output_tokens < 20


def test_cancelling_a_task_stops_its_call(bare_model):
    engine = engine_of(bare_model, max_sequences=1)
    resume = threading.Event()
    engine.submit([1], Sampling(1), on_token=lambda *_: resume.wait())

    async def start_and_cancel():
        task = asyncio.create_task(engine.complete([2], Sampling(400)))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(start_and_cancel())
    resume.set()
    assert every_page_is_back(engine)
    assert engine.stats.output_tokens == 1


def test_a_callback_that_raises_fails_only_its_own_call(bare_model):
    engine = engine_of(bare_model)
    broken, sound = engine.submit([1], on_token=lambda *_: 1 / 0), engine.submit([2], Sampling(5))
    assert isinstance(broken.exception(), ZeroDivisionError)
    assert len(sound.result().token_ids) == 5


def test_threads_may_share_an_engine(bare_model):
    engine, prompts = engine_of(bare_model), random_prompts(range(1, 41), shared=20)
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda prompt: engine.generate([prompt], max_tokens=6)[0], prompts))
    assert tokens_of(replies) == tokens_of(engine_of(bare_model).generate(prompts, max_tokens=6))


def test_the_engine_runs_without_web_or_gpu_libraries(bare_model):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["pydantic", "fastapi", "flash_attn", "triton"]))
from marc_engine import Engine, Panel
print(len(Engine({str(bare_model)!r}, device="cpu").generate([[1]], max_tokens=3)[0].token_ids))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "3\n"
