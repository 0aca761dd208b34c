"""What the host asks of a GPU for one step."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from marc_engine.llm import Choice, Sampling, Text
from marc_engine.llm.constraints import UNCONSTRAINED, Constraint
from marc_engine.llm.replay import MaskLines
from marc_kernels import transfer
from marc_kernels.ops import PAGE
from tests import tiny_models
from tests.devices import ON_GPU, TRITON_DEVICE
from tests.kernels.gpu.taping import record_on_tapes
from tests.llm.engines import engine_of, random_prompts, tokens_of


class Operators(TorchDispatchMode):
    """Notes the bytes of what each of torch's operators computes."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if not operator.is_view and "empty" not in str(operator):
            self.sizes.append(result.nbytes if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.save_byte_model(tmp_path_factory.mktemp("bytes"))


def triton_engine(model, **settings):
    return engine_of(model, device=TRITON_DEVICE, kernels="triton", **settings)


def launch(engine, calls):
    """One step, on this thread."""
    scheduler = engine.loop.scheduler
    for call in calls:
        scheduler.add(engine._request(*call))
    return engine.loop.runner.launch(scheduler.schedule(), scheduler.page_table)


@pytest.mark.gpu_or_interpreter
@pytest.mark.parametrize("sequences", [2, 12])
def test_a_step_takes_one_upload_and_a_fixed_number_of_launches(model, monkeypatch, sequences):
    from triton.runtime.jit import KernelInterface

    from marc_kernels.gpu import TritonKernels

    counts, send, grid = Counter(), transfer._send, KernelInterface.__getitem__
    monkeypatch.setenv("MARC_SELF_CHECK", "0")
    monkeypatch.setattr(TritonKernels, "record", lambda *_: lambda: counts.update(["graph"]))
    engine = triton_engine(model, max_sequences=16)
    prompts = random_prompts([2] * (sequences + 1), shared=PAGE + 5, vocabulary=200)
    launch(engine, [(prompts.pop(), Sampling(9))])
    counts.clear()
    monkeypatch.setattr(transfer, "_send", lambda *args: counts.update(["upload"]) or send(*args))
    monkeypatch.setattr(
        KernelInterface, "__getitem__", lambda k, g: counts.update([k.__name__]) or grid(k, g)
    )
    forms = [("A:", Text("why", 9)), ("B:", Choice("answer", ("A", "B")))] * sequences
    with Operators() as operators:
        step = launch(engine, [(each, Sampling(temperature=1), forms.pop()) for each in prompts]).step
    assert len(step.copies) == sequences
    assert counts == {"upload": 1, "_unpack": 1, "_copy_pages": 1, "graph": 2}
    assert len(operators.sizes) <= (8 if ON_GPU else 16)  # the results, and the interpreter's own copies


@pytest.mark.gpu_or_interpreter
def test_small_steps_are_captured_before_the_first_call(model, monkeypatch):
    tapes = None if ON_GPU else record_on_tapes(monkeypatch)
    engine, prompts = triton_engine(model, max_step_tokens=16), random_prompts([9], vocabulary=200)
    if not ON_GPU:
        engine.loop.runner.capture_small_steps()
        assert len(tapes) == 4 and not any(cache.any() for cache in engine.loop.runner.model.caches)
    replies = engine.generate(prompts, max_tokens=2)
    assert tokens_of(replies) == [tiny_models.greedy(tiny_models.reference(model), prompts[0], 2)]
    assert engine.stats.replayed_steps == 2 if ON_GPU else sum(tape.replays for tape in tapes) == 4


def test_ranking_tokens_copies_only_a_few_rows_of_logits_at_once(model, monkeypatch):
    monkeypatch.setattr("marc_engine.llm.readout.RANKED_LOGITS", 1000)
    engine, (prompt,) = engine_of(model, max_sequences=64), random_prompts([60], vocabulary=200)
    with Operators() as operators:
        launched = launch(engine, [(prompt, Sampling(0, logprobs=3, prompt_logprobs=True))])
    assert max(operators.sizes) <= 4 * 1000
    expected = tiny_models.reference(model)(torch.tensor([prompt[:-1]])).logits[0].topk(3).indices
    assert [list(each.top) for each in launched.results().logprobs.values()] == expected.tolist()


def test_each_slot_finds_its_own_mask_while_new_ones_pass_through_the_table():
    rng, masks, slots = random.Random(0), torch.zeros(5, 2, dtype=torch.int32), [(0, UNCONSTRAINED)] * 4
    table, known = MaskLines(masks), [UNCONSTRAINED, Constraint(np.array([0, -1], np.int32))]
    for number in range(500):
        slot, new = rng.randrange(4), Constraint(np.array([number, 1], np.int32))
        known.append(rng.choice([new, new, *known[:2], *known[-3:]]))
        slots[slot] = table.swap(slots[slot][0], known[-1]), known[-1]
        assert len(set(slots)) == len({each for _, each in slots}), "slots with one mask share its line"
        for line, each in slots:
            assert masks[line].tolist() == each.mask.tolist() if line else each.mask is None
