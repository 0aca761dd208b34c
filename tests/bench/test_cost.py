import random
from types import SimpleNamespace

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from marc_engine.bench.cost import Limit, Prices, Work
from marc_engine.bench.machine import Rates, measure_rates
from marc_engine.bench.repetition import Repetition
from marc_engine.bench.subject import QWEN_7B_SHAPES, shapes_folder
from marc_engine.bench.workload import TraceCall, panel_trace
from marc_engine.llm.config import read_config
from marc_engine.llm.source import locate
from tests import tiny_models
from tests.llm.engines import engine_of
from tests.llm.families import small


def simulate(calls):
    """Plays the calls a token a step, and counts with sets of prefixes."""
    prompts = {tuple(call.prompt[:end]) for call in calls for end in range(1, len(call.prompt) + 1)}
    rows, attended, reads, steps = len(prompts), sum(map(len, prompts)), 0, 0
    drawn = [0] * len(calls)
    while live := [
        index
        for index, call in enumerate(calls)
        if drawn[index] < call.max_tokens
        and (call.parent is None or drawn[call.parent] == calls[call.parent].max_tokens)
    ]:
        steps, read = steps + 1, set()
        for index in live:
            prompt = calls[index].prompt
            if drawn[index]:
                rows, attended = rows + 1, attended + len(prompt) + drawn[index]
                read |= {tuple(prompt[: end + 1]) for end in range(len(prompt))}
                reads += drawn[index] - 1
            drawn[index] += 1
        reads += len(read)
    return Work(rows, sum(drawn), attended, steps, reads)


@pytest.mark.parametrize("seed", range(50))
def test_work_matches_a_simulation_and_its_reads_are_a_lower_bound(seed):
    rng, calls = random.Random(seed), []
    for index in range(rng.randint(1, 8)):
        parent = rng.choice([None, *range(index)]) if seed % 2 else None
        calls.append(TraceCall(rng.choices([0, 1], k=rng.randint(1, 6)), rng.randint(1, 5), 0, "", 0, parent))
    work, simulated = Work.of(calls), simulate(calls)
    assert vars(work) | {"kv_reads": 0} == vars(simulated) | {"kv_reads": 0}
    assert work.kv_reads <= simulated.kv_reads if seed % 2 else work.kv_reads == simulated.kv_reads


def test_the_engine_does_the_least_work_and_no_more(subject):
    calls = panel_trace(2, shorten=50)
    stats, work = Repetition.run(subject.load(), calls).stats, Work.of(calls)
    assert (stats.rows, stats.sampled_rows, stats.attended_tokens) == (
        work.rows,
        work.sampled_rows,
        work.attended_tokens,
    )


def test_prices_match_torchs_count_of_a_forward_pass(subject):
    model, tokens = tiny_models.reference(subject.model), 10
    model.set_attn_implementation("eager")
    with FlopCounterMode(display=False) as counter:
        model(torch.arange(tokens)[None], logits_to_keep=3)
    priced = Prices.of(subject.load()).flops(rows=tokens, sampled_rows=3, attended_tokens=tokens * tokens)
    spared = (tokens - 3) * 2 * sum(each.numel() for each in model.model.layers[-1].mlp.parameters())
    assert priced + spared == pytest.approx(counter.get_total_flops(), abs=1000)  # with RoPE's angles


def test_a_windowed_layer_is_priced_at_no_more_than_it_attends_to(tmp_path):
    prices = Prices.of(engine_of(small.save(tmp_path, "olmo3")))  # one of its two layers has a window
    seen = sum(length + min(length, small.WINDOW) for length in range(1, 97))
    priced = prices.up_to(96).flops(0, 0, attended_tokens=sum(range(1, 97)))
    assert 0.8 < priced / (seen * 4 * 64) <= 1
    assert prices.up_to(96).kv_bytes == prices.kv_bytes * (96 + small.WINDOW) / (2 * 96)
    assert prices.up_to(small.WINDOW).attended_flops == prices.attended_flops


def test_the_shipped_shapes_are_those_of_qwen_7b():
    config = read_config(locate(QWEN_7B_SHAPES))
    kv_bytes = config.kv_bytes_per_token(torch.bfloat16)
    info = SimpleNamespace(weight_bytes=2 * config.parameters, kv_bytes=kv_bytes, kv_tokens=1)
    prices = Prices.of(SimpleNamespace(config=config, info=info))
    assert (config.parameters, kv_bytes) == (7_615_616_512, 57_344)
    assert round(prices.flops(1, 1, 0) / 1e9, 1) == round(prices.step_bytes / 1e9, 1) == 14.1


def test_a_sparse_model_is_priced_by_the_experts_that_its_rows_choose():
    config = read_config(locate(shapes_folder("qwen3-30b-a3b")))
    info = SimpleNamespace(weight_bytes=config.parameters, kv_bytes=1, kv_tokens=1)
    prices, embedding = Prices.of(SimpleNamespace(config=config, info=info)), 151_936 * 2048
    assert config.parameters == 30_532_122_624  # the model's card says 30.5B, of which 3.3B are active
    assert (prices.flops(1, 1, 0) / 2 + embedding) // 1e8 == (prices.weights_read(1) + embedding) // 1e8 == 33
    assert prices.weights_read(1000) + embedding == pytest.approx(config.parameters, rel=1e-4)
    chosen = torch.rand(2000, 12, 128, generator=torch.Generator().manual_seed(0)).argsort() < 8
    unread = 48 * 3 * 2048 * 768 * (~chosen.any(1)).sum(1).double().mean()
    assert prices.weights_read(1000) - prices.weights_read(12) == pytest.approx(unread.item(), rel=0.01)
    assert len(read_config(locate(shapes_folder("qwen3-30b-a3b", layers=3))).expert_layers) == 3


def test_a_hybrid_model_is_priced_with_its_states():
    config = read_config(locate(shapes_folder("qwen3.5-4b")))
    info = SimpleNamespace(weight_bytes=2 * config.parameters, kv_bytes=1, kv_tokens=1)
    prices, cells = Prices.of(SimpleNamespace(config=config, info=info)), 24 * 32 * 128 * 128
    assert config.kv_bytes_per_token(torch.bfloat16) == 8 * 2 * 4 * 256 * 2
    assert prices.bytes(1, 10, 0) - prices.bytes(1, 0, 0) == 10 * 4 * cells
    assert prices.flops(1, 1, 0) == pytest.approx(2 * config.parameters + 6 * cells, rel=1e-3)


def test_kernels_that_cannot_time_themselves_get_torchs_rates(monkeypatch):
    monkeypatch.setattr("marc_engine.bench.machine.best_seconds", lambda work: work() * 0 + 10)
    model = SimpleNamespace(caches=[torch.ones(2, 500)])
    kernels = SimpleNamespace(device=torch.device("cpu"), dtype=torch.float32)
    engine = SimpleNamespace(kernels=kernels, loop=SimpleNamespace(runner=SimpleNamespace(model=model)))
    assert measure_rates(engine) == Rates(flops=2 * 256**3, bytes=4000)


def test_the_limit_is_the_longer_of_arithmetic_and_traffic():
    work, prices = Work(10, 2, 100, 5, 30), Prices(1000, 500, 10, 200, 4)
    assert Limit(work, prices, Rates(flops=1000, bytes=1000)).seconds == 12
    assert Limit(work, prices, Rates(flops=1000, bytes=10)).seconds == 112


def test_work_with_no_steps_is_limited_by_its_arithmetic():
    assert Limit(Work(10, 2, 100, 0, 0), Prices(1000, 500, 10, 200, 4), Rates(1000, 1)).seconds == 12
