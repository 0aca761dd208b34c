"""The self-check finds a fault in any kernel, and nothing else. On a GPU if there is one."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from marc_engine.errors import ModelError
from marc_engine.llm.memory import Capacity
from marc_engine.llm.stats import Stats
from marc_kernels.ops import Setting
from tests import tiny_models
from tests.devices import ON_GPU, TRITON_DEVICE
from tests.kernels.gpu.taping import Tape, record_on_tapes
from tests.llm.engines import engine_of, every_page_is_back
from tests.llm.families import small

pytest.importorskip("triton")

from marc_engine.llm import self_check
from marc_kernels.gpu import TritonKernels

pytestmark = pytest.mark.gpu_or_interpreter

# The interpreter is slow: there, the prefix is one token, or just over a page.
WHOLE = Capacity(**self_check.ROOM | {"snapshots": 0})
SHORT, PAGED = (WHOLE, WHOLE) if ON_GPU else (Capacity(16, 2, 8, 5), Capacity(16, 8, 64, 38))


def load(folder, dtype="bfloat16" if ON_GPU else "float32", **settings):
    return engine_of(folder, device=TRITON_DEVICE, kernels="triton", dtype=dtype, **settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One layer, with every operation."""
    settings = small.GEMMA3 | {"num_hidden_layers": 1, "layer_types": [small.LOCAL], "num_key_value_heads": 1}
    settings["sliding_window"] = 140
    return tiny_models.save(
        tmp_path_factory.mktemp("gemma"), "gemma3_text", **settings, final_logit_softcapping=5.0
    )


@pytest.fixture
def model(folder):
    return load(folder).loop.runner.model


def plant(monkeypatch, operation, argument, spoil):
    """The operation runs, and then one of its arguments is spoiled."""
    sound = getattr(TritonKernels, operation)

    def faulty(self, *arguments):
        sound(self, *arguments)
        spoil(arguments[argument])

    monkeypatch.setattr(TritonKernels, operation, faulty)


def one_value(x):
    x[0].view(-1)[-1] += 3 * x[0].abs().max()


@pytest.mark.parametrize(
    ("operation", "argument", "spoil"),
    [
        ("embed", 3, one_value),
        ("add_norm", 1, one_value),
        ("add_norm", 4, lambda out: out.mul_(1.1)),
        ("linear", 2, one_value),
        ("linear", 2, lambda out: out[0, 0].fill_(torch.nan)),
        ("gated_linear", 2, one_value),
        ("rope_store", 4, one_value),
        ("rope_store", 5, lambda cache: cache[:, :, 1].neg_()),
        ("attention", 3, lambda out: out.mul_(1.2)),
        ("gather", 2, one_value),
        ("soft_cap", 0, one_value),
        ("sample", 5, lambda tokens: tokens.zero_()),
        ("sample", 6, lambda drawn: drawn.add_(1)),
        ("sample", 7, lambda normalizer: normalizer.add_(0.1)),
    ],
)
def test_a_fault_is_refused_by_the_name_of_its_operation(model, monkeypatch, operation, argument, spoil):
    plant(monkeypatch, operation, argument, spoil)
    with pytest.raises(ModelError, match=f"could be wrong: {operation} .* Update the driver"):
        self_check.check(model, SHORT)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        (Setting.MASK, 0),
        (Setting.TOP_K, 0),
        (Setting.TOP_P, 1),
        (Setting.TEMPERATURE, 0),
        (Setting.BIASES, 0),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_so_is_a_sampler_that_passes_over_a_setting(model, monkeypatch, setting, value):
    sound = TritonKernels.sample

    def faulty(self, logits, rows, sampled, *rest):
        asked = sampled.settings.clone()
        sampled.settings[:, setting] = value
        sound(self, logits, rows, sampled, *rest)
        sampled.settings.copy_(asked)

    monkeypatch.setattr(TritonKernels, "sample", faulty)
    with pytest.raises(ModelError, match="sample drew"):
        self_check.check(model, SHORT)


def test_so_is_attention_that_loses_a_shared_page(model, monkeypatch):
    from marc_kernels.gpu.planner import Planner

    sound = Planner._levels
    monkeypatch.setattr(Planner, "_levels", lambda *arguments: sound(*arguments)[-1:])
    with pytest.raises(ModelError, match="attention gave"):
        self_check.check(model, PAGED)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "quantize"), [("gpt_oss", "int4"), ("sparse gemma4_text", None)])
def test_so_is_a_fault_in_the_experts(tmp_path, monkeypatch, name, quantize):
    model = load(small.save(tmp_path, name), quantize=quantize).loop.runner.model
    assert self_check.check(model, SHORT)
    plant(monkeypatch, "experts", 4, one_value)
    with pytest.raises(ModelError, match="experts gave"):
        self_check.check(model, SHORT)


def test_so_is_a_page_that_is_not_copied(model, monkeypatch):
    monkeypatch.setattr(TritonKernels, "copy_pages", lambda *_: None)
    with pytest.raises(ModelError, match="copy_pages gave"):
        self_check.check(model, SHORT)


def test_so_is_a_graph_that_does_not_replay(folder, monkeypatch):
    if not ON_GPU:
        record_on_tapes(monkeypatch)
    model = load(folder).loop.runner.model
    monkeypatch.setattr(torch.cuda.CUDAGraph if ON_GPU else Tape, "replay", lambda _: None)
    with pytest.raises(ModelError, match="a replayed graph"):
        self_check.check(model, SHORT)


def test_huge_outliers_pass_and_the_check_leaves_no_trace(folder, monkeypatch):
    """As in real models, two inputs are a thousand times the others, and their terms all but cancel."""
    tapes = None if ON_GPU else record_on_tapes(monkeypatch)
    engine = load(folder)
    model = engine.loop.runner.model
    table, (attention, mlp) = model.embedding.weight, model.branches
    table[:, 1] = table[:, 0]
    for branch, matrix in (attention, attention.part.qkv), (mlp, mlp.part.gate_up):
        branch.norm[:2] = 1000 if branch is attention else 30
        matrix.weight[:, 1] = -matrix.weight[:, 0]
    assert self_check.check(model, PAGED)
    assert ON_GPU or any(tape.replays for tape in tapes)
    assert engine.stats == Stats() and every_page_is_back(engine)
    assert not any(cache.any() for cache in model.caches)


def test_a_fault_in_the_tiles_of_larger_steps_is_refused(model, monkeypatch):
    plant(monkeypatch, "gated_linear", 2, lambda out: out[259:].zero_())
    with pytest.raises(ModelError, match="gated_linear of 260 rows gave 0 "):
        self_check.check(model, SHORT, [260])


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    """A recurrent layer and one of gated attention, each with experts."""
    layers = {"num_hidden_layers": 2, "layer_types": small.QWEN3_5["layer_types"][:2], "num_experts": 2}
    return tiny_models.save(tmp_path_factory.mktemp("qwen"), "qwen3_5_moe_text", **small.QWEN3_5_MOE | layers)


@pytest.mark.parametrize(("operation", "argument"), [("delta_rule", 6), ("experts", 4), ("sigmoid_gate", 0)])
def test_so_is_one_in_a_hybrid_with_experts(hybrid, monkeypatch, operation, argument):
    model = load(hybrid).loop.runner.model
    plant(monkeypatch, operation, argument, one_value)
    with pytest.raises(ModelError, match=f"{operation} gave"):
        self_check.check(model, replace(SHORT, snapshots=2))


@pytest.mark.gpu
def test_so_is_a_snapshot_that_is_lost(hybrid, monkeypatch):
    model = load(hybrid).loop.runner.model
    plant(monkeypatch, "copy_pages", 0, lambda cache: cache.ndim == 3 and cache.zero_())
    with pytest.raises(ModelError, match="delta_rule gave"):
        self_check.check(model, replace(WHOLE, snapshots=2))


def test_so_is_one_in_quantizing_to_fp8(hybrid, monkeypatch):
    model = load(hybrid, "float16", quantize="fp8").loop.runner.model
    monkeypatch.setattr("marc_kernels.gpu.fp8.quantize_rows", lambda x, *_: x.zero_())
    with pytest.raises(ModelError, match="to_operand gave"):
        self_check.check(model, replace(SHORT, snapshots=2))


@pytest.mark.gpu
@pytest.mark.parametrize("quantize", [None, "fp8", "int4"])
@pytest.mark.parametrize("name", ["qwen2", "gpt_oss", "qwen3_5_moe_text"])
def test_no_coding_raises_a_false_alarm_where_some_weights_are_huge(tmp_path, monkeypatch, name, quantize):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    load(with_outliers(tmp_path, name), quantize=quantize)
    assert len(list(tmp_path.glob("marc-engine/self-checks/*"))) == 1


def with_outliers(folder, name):
    """A few rows and columns of every matrix dwarf the others, and recurrent heads forget at once."""
    model_type, settings = small.SMALL[name]
    wider = {"intermediate_size": 128, "shared_expert_intermediate_size": 64}
    fitting = {key: size for key, size in wider.items() if key in tiny_models.SHAPE | settings}
    file = tiny_models.save(folder, model_type, **settings | fitting) / "model.safetensors"
    tensors = load_file(file)
    for key, tensor in tensors.items():
        if key.endswith("A_log"):
            tensor.fill_(3)
        elif tensor.ndim > 1 and "conv" not in key:
            tensor[..., 1::64, :] *= 30 if "down_proj" in key or "o_proj" in key else 3
            tensor[..., 2::64] *= 3
    save_file(tensors, file, {"format": "pt"})
    return folder


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_model_that_overflows_is_no_kernels_fault_and_no_pass(folder):
    model = load(folder, "float16").loop.runner.model
    model.branches[1].norm.fill_(5000)
    assert not self_check.check(model, SHORT)
    assert not any(cache.any() for cache in model.caches)


def test_a_pass_is_remembered_until_something_changes(model, monkeypatch, tmp_path):
    outcomes, card = [], ["RTX 5090", b"580.1"]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(self_check, "_card", lambda _: tuple(card))
    monkeypatch.setattr(self_check, "release_unused_memory", lambda: None)
    monkeypatch.setattr(self_check, "check", lambda *_: outcomes.pop())

    def is_checked(passes=True, settings=()):
        outcomes[:] = [passes]
        self_check.check_once(model, WHOLE, settings)
        return not outcomes

    assert is_checked(passes=False) and is_checked() and not is_checked()
    assert is_checked(settings=["replay"])
    card[1] = b"581.0"
    assert is_checked() and not is_checked()
    monkeypatch.setattr(model.kernels, "quantize", "fp8")
    assert is_checked() and not is_checked()
    monkeypatch.setattr(model.kernels, "fp8_cache", True)
    assert is_checked()
    model.kernels.tiles.chosen["a matmul"] = (16, 16, 16, 1, 1)
    assert is_checked()

    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert is_checked() and is_checked()
    monkeypatch.setenv("MARC_SELF_CHECK", "0")
    assert not is_checked()


@pytest.mark.gpu
def test_an_engine_checks_itself_once_and_refuses_a_faulty_card(folder, monkeypatch, tmp_path):
    assert self_check._card(torch.device("cuda"))[1][:1].isdigit()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    load(folder)
    plant(monkeypatch, "attention", 3, one_value)
    load(folder)
    with pytest.raises(ModelError, match="attention gave"):
        load(folder, "float16")
