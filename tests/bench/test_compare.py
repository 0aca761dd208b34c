import json
from dataclasses import replace
from typing import ClassVar

import pytest

from bench import compare, conditions, peers, tune
from bench.comparison import same_first_token
from bench.engine_process import Timed
from bench.results import Entry, RowResult
from marc_engine.bench.workload import TraceCall, panel_trace


@pytest.fixture(autouse=True)
def small_home(tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "HOME", tmp_path / "peers")
    monkeypatch.setattr(conditions, "LEAST_KV_BYTES", 2**24)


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
    assert same_first_token(calls, Timed(1, [[1], [2], [3]]), Timed(1, [[1], [9], [3]])) == 0.5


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


def test_a_comparison_alternates_and_passes_over_a_peer_that_cannot_run(
    arguments, tmp_path, monkeypatch, capsys
):
    monkeypatch.setitem(peers.ALL_PEERS, "broken", Broken())
    tuning = tune.Tuning(tmp_path / "tuned.json")
    for seconds, name in enumerate(["broken", "transformers", "loop"]):
        tuning.add(peers.ALL_PEERS[name], {"settings": {"batch": 64}, "seconds": seconds})
    compare.main(
        [*arguments, "--tuned", str(tmp_path / "tuned.json"), "--shorten", "100", "--repetitions", "2"]
    )
    printed = capsys.readouterr()
    (row,) = json.loads(printed.out)["rows"]
    (peer,) = row["peers"]
    order = [line.split(": ")[1] for line in printed.err.splitlines() if ", repetition" in line]
    assert order == [
        "ours, repetition 1",
        "transformers, repetition 1",
        "ours, repetition 2",
        "transformers, repetition 2",
    ]
    assert json.loads(printed.out)["ratio"] == pytest.approx(sum(peer["laps"]) / sum(row["ours"]["laps"]))
    assert "No module named 'bench.drivers.broken'" in row["absent"]["broken"]
    assert peer["same_first_token"] == 1
    assert peer["peak_memory"] > 10**8
    assert RowResult.load(tmp_path / "workload.json").to_json() == row


def test_a_comparison_without_the_fastest_peer_meets_no_target(arguments, capsys):
    compare.main([*arguments, "--rows", "batch-1", "--peer", "loop", "--shorten", "100", "--laps", "1"])
    (row,) = json.loads(capsys.readouterr().out)["rows"]
    assert row["ratio"] > 0 and row["target"] is None and row["met"] is None


def test_real_questions_become_a_trace_of_the_same_prompts_and_lengths(tiny_model, questions_file):
    from bench.drivers.ours import OurDriver

    terms = replace(conditions.Conditions.of(str(tiny_model), "float32"), cores=[0]).terms([])
    driver = OurDriver(str(tiny_model), terms, {"speculation": True})
    drawn = driver.sweep(questions_file, 1)
    calls = driver.swept_calls()
    assert sum(len(call.prompt) for call in calls) == driver.engine.stats.prompt_tokens
    assert sum(call.max_tokens for call in calls) > drawn > 0  # the labels are not drawn
    assert sum(call.parent is None for call in calls) == 8  # each specialist's letters and diagnosis
    children = [call.parent for call in calls if call.parent is not None]
    assert sorted(map(children.count, set(children))) == [1] * 4 + [2] * 4


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--rows", "medmcqa", "--medmcqa", "absent.json"], "there is no absent.json"),
        (["--tuned", "absent.json"], "names no fastest peer"),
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
