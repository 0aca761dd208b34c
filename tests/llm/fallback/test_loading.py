"""Which back end gets a model, what is refused, and the commands over the transformers back end."""

import json
import shutil

import httpx
import pytest
from safetensors.torch import load_file, save_file

from marc_engine.errors import InputError, ModelError
from marc_engine.llm import memory
from marc_engine.llm.source import Source
from marc_engine.panel import Settings
from marc_engine.runs import Run
from marc_engine.server import Service, create_app
from tests import tiny_models
from tests.llm.engines import engine_of, random_prompts, tokens_of
from tests.llm.test_engine import edit_config, refusal
from tests.runs import tiny
from tests.runs.standins import results, rows, save
from tests.server.serving import serving, user


@pytest.fixture
def copy(bare_model, tmp_path):
    return shutil.copytree(bare_model, tmp_path / "model")


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return tiny_models.save_chat_model(tmp_path_factory.mktemp("gpt2"), model_type="gpt2")


@pytest.mark.parametrize(
    ("changes", "value"),
    [
        ({"hidden_act": "relu"}, "relu"),
        ({"rope_parameters": tiny_models.LINEAR_ROPE | {"rope_type": "dynamic"}}, "dynamic"),
    ],
)
def test_an_uncovered_value_goes_to_transformers_and_is_named_once(copy, caplog, changes, value):
    edit_config(copy, **changes)
    engine, prompts, reference = engine_of(copy), random_prompts([5, 40]), tiny_models.reference(copy)
    assert tokens_of(engine.generate(prompts, max_tokens=8)) == [
        tiny_models.greedy(reference, p, 8) for p in prompts
    ]
    (notice,) = (each.message for each in caplog.records if each.name.startswith("marc_engine"))
    assert "slow path" in notice and value in notice
    assert value in refusal(ModelError, lambda: engine_of(copy, backend="native"))
    assert value in refusal(InputError, lambda: engine_of(copy, quantize="int8"))


def test_no_code_of_a_repository_is_run(tiny_model, tmp_path):
    copy = shutil.copytree(tiny_model, tmp_path / "model")
    own = {"auto_map": {"AutoTokenizer": ["own.Tokenizer", "own.Tokenizer"]}}
    (copy / "tokenizer_config.json").write_text(json.dumps(own))
    (copy / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edit_config(copy, auto_map=classes, attn_implementation="lab/kernel", _attn_implementation="lab/kernel")
    assert engine_of(copy, backend="transformers").generate([[1, 2]], max_tokens=1)[0].token_ids
    edit_config(copy, model_type="own")
    assert "needs code from its repository" in refusal(ModelError, lambda: engine_of(copy))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architectures": ["Qwen2ForSequenceClassification"]}, "no causal language model"),
        ({"model_type": "t5", "architectures": None}, "no causal language model"),
        ({"model_type": "tomorrow"}, "upgrade transformers"),
        ({"intermediate_size": 96}, "is (64, 104), not (64, 96)"),
        ({"num_hidden_layers": 3, "layer_types": None}, "model.layers.2.input_layernorm.weight is missing"),
        ({"quantization_config": {"quant_method": "awq"}}, "transformers cannot load"),
    ],
)
def test_what_transformers_would_misread_is_refused(copy, changes, cause):
    edit_config(copy, **changes)
    assert cause in refusal(ModelError, lambda: engine_of(copy, backend="transformers"))


def test_integers_are_not_read_as_floats(copy):
    weights = {name: tensor.clone() for name, tensor in load_file(copy / "model.safetensors").items()}
    save_file(weights | {"lm_head.weight": weights["lm_head.weight"].char()}, copy / "model.safetensors")
    assert "quantized weights (I8)" in refusal(ModelError, lambda: engine_of(copy, backend="transformers"))


@pytest.mark.parametrize("backend", ["native", "transformers"])
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Model-Q4_K_M.gguf", "GGUF files: name one|cannot read .*gguf|GGUF file, which"),
        ("pytorch_model.bin", "pickled.*save_pretrained"),
    ],
)
def test_weights_in_another_format_are_named_with_what_to_do(copy, backend, name, words):
    (copy / "model.safetensors").rename(copy / name)
    for path in copy, copy / name, copy:
        with pytest.raises(ModelError, match=words):
            engine_of(path, backend=backend)
        (copy / "config.json").unlink(missing_ok=True)


def test_a_model_too_large_is_refused_before_the_download(copy, monkeypatch):
    edit_config(copy, hidden_size=8192, num_attention_heads=64, intermediate_size=200_000, hidden_act="relu")
    monkeypatch.setattr(memory, "free_bytes", lambda _: 3 * 10**9)
    monkeypatch.setattr(Source, "download", lambda _: pytest.fail("the download began"))
    assert "too large for the 3.0 GB" in refusal(ModelError, lambda: engine_of(copy))


def test_a_sweep_records_its_back_end_and_is_calibrated(gpt2, marc, tmp_path, caplog):
    file, out, fit = save(tmp_path / "set.jsonl", rows(60)), tmp_path / "out", tmp_path / "fit.json"
    flags = ["--model", gpt2, "--mode", "fast", "--kv-tokens", 8192, "--dtype", "float32"]
    status, _, errors = marc("run", file, "--out", out, *flags)
    assert status == 0 and (errors + caplog.text).count("slow path") == 1 and len(results(out)) == 60
    with Run(out) as stored:
        assert stored.invocations[0]["engines"][0]["backend"] == "transformers"
    assert marc("calibrate", out, "--out", fit)[0] == 0
    question = ["Which?", "-oIron", "-oZinc", "-oLead", "-oTin"]
    status, printed, _ = marc("ask", *question, *flags, "--calibrator", fit, "--json")
    assert status == 0 and json.loads(printed)["answer"] in "ABCD"


def test_the_server_offers_the_model_and_a_full_panel(gpt2, tmp_path):
    engine, settings = (
        engine_of(gpt2, kv_tokens=16384),
        Settings(prompts=tiny.save_prompts(tmp_path / "p.toml", 3)),
    )
    with (
        serving(create_app(Service(engine, settings, name="gpt2"))) as url,
        httpx.Client(base_url=url, timeout=None, trust_env=False) as web,
    ):
        body = {"model": "gpt2", "prompt": [5, 6, 7], "max_tokens": 6, "temperature": 0}
        text = web.post("/v1/completions", json=body).json()["choices"][0]["text"]
        assert text == engine.tokenizer.decode(tiny_models.greedy(tiny_models.reference(gpt2), [5, 6, 7], 6))
        (panel, *_) = (each["id"] for each in web.get("/v1/models").json()["data"] if each["id"] != "gpt2")
        reply = web.post(
            "/v1/chat/completions", json={"model": panel, "messages": user("Which?\nA. Iron\nB. Tin")}
        )
        assert reply.status_code == 200 and engine.stats.cached_tokens > 0
