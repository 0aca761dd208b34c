import json
import math
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace
from typing import ClassVar

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from bench import compare, comparison, conditions, peers, quality, shapes, tune
from bench.comparison import same_first_token
from bench.results import Entry, RowResult
from bench.rows import slice_of
from marc_engine.bench.cost import Prices, prompt_nodes
from marc_engine.bench.machine import Rates
from marc_engine.bench.workload import TraceCall, panel_trace


@pytest.fixture(autouse=True)
def small_home(tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "HOME", tmp_path / "peers")
    monkeypatch.setattr(conditions, "USUAL_KV_BYTES", 2**24)


class Broken(peers.System):
    name, driver = "broken", "broken:BrokenDriver"


def entry(name, *seconds):
    return Entry(name, "1", {}, list(seconds), 1.0, 10**9, None)


def result(ours, *others, limit=1.0):
    machine = {"cpu": "A CPU", "cores": 2, "dtype": "float32"}
    return RowResult("alone", "Work", "a/b", machine, 2.0, 100, 1, 1, limit, "sums", ours, list(others), {})


def test_the_ratio_is_the_fastest_peers_median_over_ours():
    row = result(entry("ours", 2, 9, 1), entry("slow", 50), entry("quick", 1, 3, 8))
    assert (row.fastest.name, row.ratio, row.met) == ("quick", 1.5, False)
    assert replace(row, limit_seconds=1.7).met
    assert replace(row, target=1.5).met
    assert (replace(row, peers=[]).ratio, replace(row, peers=[]).met) == (None, None)


def test_saved_rows_become_the_table(tmp_path, capsys):
    result(entry("ours", 2), entry("vllm", 5)).save(tmp_path)
    compare.main(["--table", "--out", str(tmp_path)])
    line = "| Work, b | 2.00 s, 50 tokens/s | vllm: 5.00 s, 20 tokens/s | 2.50 | 50% | 2.0 | yes |"
    assert line in " ".join(capsys.readouterr().out.split())


def test_only_greedy_calls_count_toward_agreement():
    calls = [TraceCall([1], 1, temperature, "", 0) for temperature in (0, 0, 0.3)]
    assert same_first_token(calls, [[1], [2], [3]], [[1], [9], [3]]) == 0.5


def test_the_pool_holds_the_widest_stage_with_shared_tokens_counted_once():
    calls = [
        TraceCall([1, 2, 3], 10, 0, "", 0),
        TraceCall([1, 2, 4], 20, 0, "", 0),
        TraceCall([1], 5, 0, "", 0, parent=0),
    ]
    assert conditions.widest_stage(calls) == 4 + 30 + 2 * conditions.SLACK
    assert conditions.widest_stage(panel_trace(48)) > 48 * 4 * 800


def test_a_search_varies_one_setting_of_the_best_and_resumes(tmp_path):
    class Peer(peers.System):
        name = "vllm"
        choices: ClassVar = {"a": (1, 2), "b": ("x", "y")}

    path, peer, tried = tmp_path / "tuned.json", Peer(), []
    for seconds in (5, 3, 4):
        tuning = tune.Tuning(path)
        tried.append(next(tuning.untried(peer)))
        tuning.add(peer, {"settings": tried[-1], "seconds": seconds})
    assert tried == [{"a": 1, "b": "x"}, {"a": 2, "b": "x"}, {"a": 2, "b": "y"}]
    assert not list(tuning.untried(peer))
    assert (tuning.settings(peer), tuning.ranking()) == ({"a": 2, "b": "x"}, {"vllm": 3})


def test_the_recorded_trials_use_the_settings_that_the_peers_have():
    trials = tune.Tuning().trials
    assert trials.keys() == peers.PEERS.keys()
    for name, peer in peers.PEERS.items():
        assert all(trial["settings"].keys() == peer.choices.keys() for trial in trials[name])


@pytest.fixture
def arguments(tiny_model, tmp_path):
    return [
        "--model",
        str(tiny_model),
        "--dtype",
        "float32",
        "--questions",
        "1",
        "--out",
        str(tmp_path),
        "--json",
    ]


def test_a_comparison_passes_over_a_peer_that_cannot_run_and_resumes(
    arguments, tmp_path, monkeypatch, capsys
):
    monkeypatch.setitem(peers.ALL_PEERS, "broken", Broken())
    tuning = tune.Tuning(tmp_path / "tuned.json")
    for seconds, name in enumerate(["broken", "transformers"]):
        tuning.add(peers.ALL_PEERS[name], {"settings": {"batch": 64}, "seconds": seconds})
    arguments += ["--tuned", str(tmp_path / "tuned.json"), "--shorten", "100", "--laps", "2", "--resume"]
    compare.main(arguments)
    printed = json.loads(capsys.readouterr().out)
    (row,) = printed["rows"]
    (peer,) = row["peers"]
    assert printed["ratio"] == pytest.approx(sum(peer["laps"]) / sum(row["ours"]["laps"]))
    assert "No module named 'bench.drivers.broken'" in row["absent"]["broken"]
    assert peer["same_first_token"] == 1 and len(peer["laps"]) == 2 and row["target"] == 2
    assert peer["peak_memory"] > 10**8 and row["slices"]["transformers"] > 0
    assert RowResult.load(tmp_path / "workload.json").to_json() == row
    compare.main(arguments)
    assert json.loads(capsys.readouterr().out) == printed


class Simulated:
    """An engine's process, which takes a set time for each token of each kind of work."""

    PACE: ClassVar = {"ours": (1, 1), "openvino": (4, 9), "vllm": (3, 5), "llamacpp": (20, 2)}
    version, settings, start_up_seconds, closed = "1", None, 1.0, False

    def __init__(self, system, *_):
        self.name = system.name

    def run(self, calls, timeout=None):
        seconds = sum(call.max_tokens for call in calls) * self.PACE[self.name][len(calls) == 16]
        if timeout and seconds > timeout:
            raise TimeoutError
        return SimpleNamespace(seconds=seconds, outputs=[[0]] * len(calls))

    def ask(self, method):
        return {"facts": (Prices(1, 1, 1, 1, 1), 1), "rates": Rates(1e9, 1e9)}[method], 0

    def peak_memory(self):
        return 1

    def close(self):
        self.closed = True


@pytest.fixture
def simulated(tiny_model, tmp_path, monkeypatch, capsys):
    def rows(*more):
        compare.main(
            ["--model", str(tiny_model), "--dtype", "float32", "--out", str(tmp_path), "--json", *more]
        )
        return json.loads(capsys.readouterr().out)["rows"]

    monkeypatch.setattr(comparison, "EngineProcess", Simulated)
    return rows


def test_each_row_is_raced_against_the_peer_that_leads_on_its_own_slice(simulated):
    alone, bulk = simulated("--rows", "alone", "workload")
    assert (bulk["ratio"], alone["ratio"]) == (3, 2)
    assert [[peer["name"] for peer in row["peers"]] for row in (bulk, alone)] == [
        ["vllm"],
        ["vllm", "llamacpp"],
    ]
    assert bulk["slices"]["llamacpp"] is None and not bulk["absent"]


def test_a_stopped_comparison_goes_on_from_the_last_engine_that_ended(simulated, monkeypatch):
    monkeypatch.setattr(Simulated, "PACE", {"ours": (1, 1), "vllm": (5, 5)})
    with pytest.raises(KeyError):
        simulated("--rows", "alone")
    monkeypatch.setattr(Simulated, "PACE", {"openvino": (4, 4), "llamacpp": (9, 9)})
    assert simulated("--rows", "alone", "--resume")[0]["ratio"] == 4
    with pytest.raises(KeyError, match="ours"):  # a row of another size starts anew
        simulated("--rows", "alone", "--resume", "--shorten", "8")


def test_a_comparison_that_leaves_a_peer_out_meets_no_target(simulated):
    (row,) = simulated("--peer", "openvino")
    assert (row["ratio"], row["target"], row["met"]) == (4, None, None)


def test_a_slice_keeps_the_tree_and_shares_no_token_with_its_row():
    calls = panel_trace(3)
    short = slice_of(calls)
    assert [under for *_, under in prompt_nodes(short)] == [under for *_, under in prompt_nodes(calls)]
    assert sum(call.max_tokens for call in short) == pytest.approx(3 * 5600 / 8, rel=0.02)
    readings = [replace(call, max_tokens=1, parent=None) for call in calls]
    assert [call.prompt[1:] for call in slice_of(readings)] == [call.prompt[1:] for call in calls[:6]]
    assert calls[0].prompt[0] not in {call.prompt[0] for call in short + slice_of(readings)}


@pytest.fixture
def driver(tiny_model):
    from bench.drivers.ours import OurDriver

    terms = replace(conditions.Conditions.of(str(tiny_model), "float32"), cores=[0]).terms()
    return OurDriver(str(tiny_model), terms, {"speculation": True})


def test_real_questions_become_a_trace_of_the_same_prompts_and_lengths(driver, questions_file):
    drawn = driver.sweep(questions_file, "full", 1, 0)
    calls, outputs = driver.recorded()
    assert [call.max_tokens for call in calls] == list(map(len, outputs))
    assert sum(call.max_tokens for call in calls) > drawn > 0  # the labels are not drawn
    assert sum(call.parent is None for call in calls) == 8  # each specialist's letters and diagnosis
    children = [call.parent for call in calls if call.parent is not None]
    assert sorted(map(children.count, set(children))) == [1] * 4 + [2] * 4


def test_a_peer_is_asked_for_the_rows_and_letters_that_we_compute(driver, questions_file):
    (found,), (prompt,), (spellings,) = driver.read_letters(questions_file, 1)
    assert len(prompt) == driver.engine.stats.rows
    ends = [[*prompt, token] for letter in spellings for token in letter]
    scored = driver.engine.generate(ends, max_tokens=0, logprobs=0, prompt_logprobs=True)
    mass = [math.exp(each.prompt_logprobs[-1].logprob) for each in scored]
    assert found == pytest.approx(
        [(a + b) / sum(mass) for a, b in zip(mass[::2], mass[1::2], strict=True)], rel=1e-3
    )


def test_a_loss_counts_changed_letters_and_the_divergence_from_the_exact_ones():
    loss = quality.QuantizationLoss.of("", [[0.4, 0.6], [0.9, 0.1]], [[0.8, 0.2], [0.9, 0.1]])
    assert (loss.changed, loss.divergence) == (
        0.5,
        pytest.approx((0.4 * math.log(0.5) + 0.6 * math.log(3)) / 2),
    )


@pytest.mark.parametrize(
    ("name", "layers", "vocabulary", "billions"),
    [("Qwen2.5-7B", 28, 152064, 7.6), ("Qwen3-30B-A3B", 48, 151936, 30.5), ("Qwen3.5-4B", 32, 248320, 4.2)],
)
def test_the_shapes_at_full_depth_have_the_published_sizes(name, layers, vocabulary, billions):
    values = shapes.SHAPES[name][1] | {"num_hidden_layers": layers, "vocab_size": vocabulary}
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**values))
    assert round(model.num_parameters() / 1e9, 1) == billions


def test_a_full_disk_costs_other_models_their_conversions():
    (folder := peers.HOME / "peer" / "models").mkdir(parents=True)
    for name in ("this-bf16", "other-bf16"):
        (folder / name).touch()
    peers.make_room(1, keep="this")
    assert len(list(folder.iterdir())) == 2
    peers.make_room(2**62, keep="this")
    assert [path.name for path in folder.iterdir()] == ["this-bf16"]


def test_a_quantized_gguf_outlives_the_file_that_it_was_made_from(tmp_path, monkeypatch):
    made, peer, terms = [], peers.LlamaCpp(), SimpleNamespace(bits=4)
    monkeypatch.setattr(peer, "call", lambda *command: (made.append(command[-1]), command[-1].touch()))
    (tmp_path / "config.json").write_text("{}")
    peer.home.mkdir(parents=True)
    quantized = peer.weights(tmp_path, terms)
    peer.place(tmp_path, "bf16.gguf").unlink()
    assert peer.weights(tmp_path, terms) == quantized
    assert len(made) == 2


@pytest.mark.parametrize(("flags", "runs"), [("avx2", False), ("avx2 avx512f", True), ("asimd", True)])
def test_vllm_gets_no_4_bit_weights_where_it_has_no_kernel_for_them(tmp_path, monkeypatch, flags, runs):
    monkeypatch.setattr(peers, "CPU_INFO", tmp_path / "cpuinfo")
    peers.CPU_INFO.write_text(flags)
    monkeypatch.setattr(peer := peers.Vllm(), "converted", lambda model, kind, command: kind)
    assert peer.weights(tmp_path, SimpleNamespace(bits=8)) == "int8"
    with nullcontext() if runs else pytest.raises(peers.CannotRunError, match="no 4-bit matmul"):
        assert peer.weights(tmp_path, SimpleNamespace(bits=4)) == "int4"


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--rows", "medmcqa", "--medmcqa", "absent.json"], "there is no absent.json"),
        (["--tuned", "absent.json"], "ranks no peer"),
        (["--tuned", __file__], "not a record"),
        (["--table"], "holds no results"),
        (["--out", __file__], "is a file"),
    ],
)
def test_bad_input_gets_one_line(arguments, more, cause):
    with pytest.raises(SystemExit, match=f"^error: [^\n]*{cause}[^\n]*$"):
        compare.main([*arguments, *more])


def test_a_result_of_another_release_is_refused(tmp_path):
    (tmp_path / "alone.json").write_text('{"version": 2}')
    with pytest.raises(SystemExit, match="not a result of this release"):
        compare.main(["--table", "--out", str(tmp_path)])


def test_a_peer_takes_a_python_that_it_runs_on_and_brings_its_own_torch(tmp_path, monkeypatch):
    commands, peer = [], peers.OpenVino()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(peers.sys, "executable", str(tmp_path / "python"))
    monkeypatch.setattr(peer, "call", lambda *command: commands.append(list(map(str, command))))
    monkeypatch.setattr(peer, "weights", lambda model, terms: model)
    (tmp_path / "python3.15").touch(0o755)
    with pytest.raises(peers.CannotRunError, match=r"needs Python 3\.14 or"):
        peer.prepare(tmp_path, None)
    (tmp_path / "python3.12").touch(0o755)
    peer.prepare(tmp_path, None)
    assert commands[0][:3] == [str(tmp_path / "python3.12"), "-m", "venv"]
    assert commands[1][3:] == ["install", *peer.packages]


@pytest.mark.parametrize(("ending", "reason"), [("exit 1", "a warning"), ("kill -9 $$", "it was killed")])
def test_a_killed_set_up_is_not_blamed_on_its_last_line(ending, reason):
    (peer := peers.OpenVino()).home.mkdir(parents=True)
    with pytest.raises(peers.CannotRunError, match=f"failed: {reason}"):
        peer.call("sh", "-c", f"echo a warning; {ending}")
