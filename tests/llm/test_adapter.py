"""LoRA adapters, against peft."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from marc_engine.errors import ModelError
from marc_engine.llm.factory import Model
from marc_engine.llm.identity import identify, same_model
from tests import tiny_models
from tests.llm.engines import engine_of, random_prompts
from tests.llm.test_engine import refusal
from tests.llm.test_identity import NAME, RETRAINED, hub, run  # noqa: F401
from tests.runs.standins import results

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
(PROMPT,) = random_prompts([20])


def trained(base, folder, seed=0, model=None, **settings):
    """Saves an adapter with random weights, and gives peft's model."""
    torch.manual_seed(seed)
    config = peft.LoraConfig(**{"r": 4, "lora_alpha": 12, "target_modules": "all-linear"} | settings)
    model = peft.get_peft_model(model or tiny_models.reference(base), config)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model.eval()


def edit(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def scores(model):
    logits = model(input_ids=torch.tensor([PROMPT])).logits[0]
    return pytest.approx(logits.log_softmax(-1)[range(len(PROMPT) - 1), PROMPT[1:]].tolist(), abs=2e-4)


def our_scores(model, **settings):
    (reply,) = engine_of(model, **settings).generate([PROMPT], max_tokens=0, logprobs=0, prompt_logprobs=True)
    return [each.logprob for each in reply.prompt_logprobs[1:]]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "use_rslora": True,
            "rank_pattern": {"v_proj": 2},
            "alpha_pattern": {"^model.layers.1.mlp.up_proj": 3},
        },
        {"use_dora": True, "target_modules": ["embed_tokens", "q_proj", "gate_proj"]},
        {"target_modules": ["embed_tokens", "lm_head", "k_proj"], "bias": "all"},
        {
            "target_modules": ["o_proj"],
            "layers_to_transform": [1],
            "modules_to_save": ["lm_head", "model.norm"],
        },
    ],
)
def test_both_back_ends_merge_as_peft_does(bare_model, tmp_path, settings):
    wanted = scores(trained(bare_model, tmp_path, **settings).merge_and_unload())
    assert our_scores(bare_model) != wanted
    assert our_scores(bare_model, adapter=tmp_path, backend="native") == wanted
    assert our_scores(tmp_path, backend="transformers") == wanted


@pytest.mark.parametrize("backend", ["native", "transformers"])
@pytest.mark.parametrize("target", ["embed_tokens", "lm_head"])
def test_a_tied_head_behaves_as_in_training(tmp_path, backend, target):
    base = tiny_models.save(tmp_path / "base", tie_word_embeddings=True, dtype=torch.bfloat16)
    wanted = scores(trained(base, tmp_path / "lora", target_modules=[target, "up_proj"]))
    assert our_scores(tmp_path / "lora", backend=backend) == wanted


def test_transposed_weights_are_merged(tmp_path):
    base = tiny_models.save(tmp_path / "base", "gpt2")
    wanted = scores(trained(base, tmp_path / "lora", use_dora=True).merge_and_unload())
    assert our_scores(tmp_path / "lora") == wanted


@pytest.mark.parametrize("backend", ["native", "transformers"])
@pytest.mark.parametrize("saved_by_transformers_4", [None, "base/model", "lora/adapter_model"])
def test_an_adapter_of_a_multimodal_model_reaches_its_text_model(tmp_path, backend, saved_by_transformers_4):
    from transformers import AutoModelForImageTextToText, Gemma3Config

    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = Gemma3Config(text_config=tiny_models.SHAPE | {"head_dim": 16}, vision_config=vision)
    model = tiny_models.randomized(AutoModelForImageTextToText, config)
    model.save_pretrained(tmp_path / "base")
    wanted = scores(trained(None, tmp_path / "lora", model=model).merge_and_unload())
    if saved_by_transformers_4:
        path = tmp_path / f"{saved_by_transformers_4}.safetensors"
        saved = load_file(path)
        older = {key.replace("tower.", "tower.vision_model."): each.clone() for key, each in saved.items()}
        assert older.keys() != saved.keys()
        save_file(older, path)
    assert our_scores(tmp_path / "base", adapter=tmp_path / "lora", backend=backend) == wanted


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"peft_type": "PREFIX_TUNING"}, "peft_type = 'PREFIX_TUNING'"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights = 'pissa'"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
        ({"from_tomorrow": 3}, "from_tomorrow = 3"),
        ({"use_dora": True}, "has lora_A, lora_B"),
        ({"r": None}, "cannot read the adapter"),
        ({"base_model_name_or_path": "/moved/away"}, "this as --adapter"),
        ({"base_model_name_or_path": None}, "names no base model"),
    ],
)
def test_what_is_not_merged_is_named(bare_model, tmp_path, changes, cause):
    trained(bare_model, tmp_path)
    edit(tmp_path, **changes)
    assert cause in refusal(ModelError, lambda: engine_of(tmp_path))


@pytest.mark.parametrize("backend", ["native", "transformers"])
@pytest.mark.parametrize("other", [{"num_hidden_layers": 1}, {"intermediate_size": 96}])
def test_an_adapter_of_another_model_is_refused(bare_model, tmp_path, backend, other):
    trained(bare_model, tmp_path / "lora")
    base = tiny_models.save(tmp_path / "base", **other)
    assert "does not fit" in refusal(
        ModelError, lambda: engine_of(base, adapter=tmp_path / "lora", backend=backend)
    )


def test_a_folder_that_is_no_adapter_or_is_pickled_says_so(bare_model, tmp_path):
    trained(bare_model, tmp_path)
    assert "holds no PEFT adapter" in refusal(ModelError, lambda: engine_of(bare_model, adapter=bare_model))
    assert "an adapter itself" in refusal(ModelError, lambda: engine_of(tmp_path, adapter=tmp_path))
    (tmp_path / "adapter_model.safetensors").rename(tmp_path / "adapter_model.bin")
    assert "pickled weights" in refusal(ModelError, lambda: engine_of(tmp_path))


def test_an_adapter_is_known_by_its_files_and_brings_its_template(tiny_model, tmp_path):
    from marc_engine.llm import Message

    first, second = tmp_path / "first", tmp_path / "second"
    trained(tiny_model, first), trained(tiny_model, second, seed=1)
    for path in tiny_model.glob("tokenizer*"):
        shutil.copy(path, first)
    (first / "chat_template.jinja").write_text("Q: {{ messages[-1].content }}")
    engine, moved = engine_of(first), shutil.copytree(first, tmp_path / "moved")
    assert engine.tokenizer.decode(engine.encode_chat([Message("user", "Iron?")])) == "Q: Iron?"
    others = [Model(str(tiny_model), adapter=each and str(each)).identity() for each in (moved, second, None)]
    assert [same_model(identify(engine), each) for each in others] == [True, False, False]


def test_a_run_and_its_calibrator_keep_their_adapter_and_its_base(hub, run, marc, tiny_model, tmp_path):  # noqa: F811
    lora, fit = tmp_path / "lora", tmp_path / "fit.json"
    trained(tiny_model, lora)
    edit(lora, base_model_name_or_path=NAME)
    hub.commits["e" * 40] = {path.name: path.read_bytes() for path in lora.iterdir()}
    assert run(60, model=lora)[0] == 0
    assert marc("calibrate", tmp_path / "out", "--out", fit)[0] == 0
    assert "made with an adapter" in run(61)[2]
    assert (
        "fitted for a model with an adapter:"
        in marc("ask", "Which?", "-oA", "-oB", "--mode", "fast", "--model", NAME, "--calibrator", fit)[2]
    )
    assert run(61, "--revision", "e" * 40, model="lab/lora")[0] == 0
    hub.main = RETRAINED
    assert run(62, model=lora)[0] == 0 and run(63, "--adapter", lora)[0] == 0
    assert len(results(tmp_path / "out")) == 63
