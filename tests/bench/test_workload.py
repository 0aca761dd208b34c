import random
import subprocess
import sys
from collections import Counter

import pytest

from marc_engine.bench.workload import Frontier, Size, panel_trace, plain_trace, warm_up_trace
from marc_engine.errors import ModelError


def test_a_question_samples_5600_tokens_in_16_calls():
    calls = panel_trace(3)
    assert Counter(call.question for call in calls) == {0: 16, 1: 16, 2: 16}
    assert sum(call.max_tokens for call in calls) == 3 * 5600
    assert len({tuple(call.prompt[:300]) for call in calls}) == 1
    assert len({tuple(call.prompt) for call in calls}) == 48


def test_repetitions_follow_their_seed_have_equal_work_and_share_no_prefix():
    assert panel_trace(4, seed=1) == panel_trace(4, seed=1)
    repetitions = [panel_trace(4, seed=seed) for seed in range(3)]
    assert len({sum(len(call.prompt) for call in each) for each in repetitions}) == 1
    assert len({each[0].prompt[0] for each in [*repetitions, warm_up_trace()]}) == 4
    assert len({call.prompt[0] for call in plain_trace(64, 5, 1)}) == 64


@pytest.mark.parametrize("seed", range(20))
def test_each_call_starts_once_after_its_parent_and_within_the_window(seed):
    rng = random.Random(seed)
    calls, window = panel_trace(rng.randint(1, 5), shorten=50), rng.randint(1, 4)
    frontier, ended = Frontier(calls, window), []
    running = frontier.start()
    while frontier.unfinished:
        assert len({calls[index].question for index in running}) <= window
        assert all(calls[index].parent in (None, *ended) for index in running)
        ended.append(running.pop(rng.randrange(len(running))))
        running += frontier.finish(ended[-1], [0] * calls[ended[-1]].max_tokens)
    assert sorted(ended) == list(range(len(calls)))


def test_a_call_that_stops_early_is_refused():
    with pytest.raises(ModelError, match="sampled 799 tokens, not 800"):
        Frontier(panel_trace(1)).finish(0, [0] * 799)


def test_only_float32_on_a_cpu_is_shortened_by_default():
    assert Size().on("cpu", "float32") == (16, 4)
    assert Size().on("cpu", "bfloat16") == (16, 1)
    assert Size().on("cuda", "bfloat16") == (256, 1)
    assert Size(2, 1).on("cpu", "float32") == (2, 1)


def test_what_the_peers_import_needs_only_the_standard_library(request):
    code = "import bench.drivers.__main__, marc_engine.bench.cost"
    assert subprocess.run([sys.executable, "-S", "-c", code], cwd=request.config.rootpath).returncode == 0
