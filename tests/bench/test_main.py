import json
import shutil
from types import SimpleNamespace

import pytest

from marc_engine.bench import linear, machine, scores
from marc_engine.bench.__main__ import main, measure, parse

SMALL = ["--device", "cpu", "--dtype", "float32", "--threads", "1", "--kv-tokens", "32768"]


@pytest.fixture
def arguments(tiny_model):
    return ["--model", str(tiny_model), *SMALL, "--questions", "2", "--shorten", "50"]


@pytest.fixture
def fixed_rates(monkeypatch):
    monkeypatch.setattr(machine, "measure_rates", lambda engine: machine.Rates(1e11, 1e10))


def test_the_standard_benchmark_counts_every_token_and_saves_its_profile(arguments, tmp_path, capsys):
    main([*arguments, "--json", "--profile", str(tmp_path / "new"), "--baseline", "batched"])
    result = json.loads(capsys.readouterr().out)
    bulk, profile = result["bulk"], result["profile"]
    assert (bulk["output_tokens"], result["alone"]["output_tokens"]) == (2 * 112, 112)
    assert bulk["seconds_per_question"] == bulk["seconds"] / 2
    assert 0.7 < bulk["cached_share"] < 0.9
    assert 0 < bulk["first_token_seconds"] < bulk["seconds"]
    assert result["peak_memory"] > result["engine"]["weight_bytes"]
    assert [(each["name"], each["questions"]) for each in result["baselines"]] == [("batched", 2)]
    assert {"attention", "linear", "sample"} <= set(profile["kernel_seconds"])
    assert sum(profile["kernel_seconds"].values()) < bulk["seconds"]
    assert set(profile["stage_seconds"]) == {"diagnosis", "formulation", "independent", "reference"}
    events = json.loads((tmp_path / "new" / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "model" for event in events) == bulk["steps"]
    assert (tmp_path / "new" / "utilisation.png").read_bytes().startswith(b"\x89PNG")


def test_random_weights_need_only_a_config(arguments, tiny_model, tmp_path, fixed_rates, capsys):
    shutil.copy(tiny_model / "config.json", tmp_path)
    shapes = ["--model", str(tmp_path), "--random-weights", "--bulk-only", "--baseline", "loop"]
    main([*arguments, *shapes, "--questions", "1", "--without", "prefix_cache", "--without", "replay"])
    text = " ".join(capsys.readouterr().out.split())
    assert "| Prompt tokens from the tree | 0.0% |" in text
    assert ", 0% replayed" in text
    assert "| loop | 1 |" in text


def test_the_run_with_formats_needs_no_tokenizer_and_fills_every_field(
    arguments, tiny_model, tmp_path, fixed_rates
):
    shutil.copy(tiny_model / "config.json", tmp_path)
    result = measure(parse([*arguments, "--model", str(tmp_path), "--random-weights", "--questions", "1"]))
    # Each specialist draws 21 tokens in 18 text fields, two letters, and a digit with the token after it.
    assert result.with_formats.output_tokens == 4 * (21 + 2 + 2)
    assert "| 1 with formats and text |" in " ".join(str(result).split())


def test_the_ablation_switches_off_each_optimisation_that_a_cpu_has(arguments):
    ablation = measure(parse([*arguments, "--worth", "--questions", "1"]))
    assert {"prefix_cache", "shared_attention", "replay"} <= set(ablation.seconds_without)
    assert not {"overlap", "speculation"} & set(ablation.seconds_without)
    assert "| prefix_cache" in str(ablation)


def test_linear_times_each_matrix_of_the_model(arguments, monkeypatch):
    monkeypatch.setattr(linear, "ROWS", (1, 4))
    monkeypatch.setattr(linear, "COLD_BYTES", 1)
    result = measure(parse([*arguments, "--linear"]))
    shapes = {(each.outputs, each.inputs) for each in result.products}
    assert shapes == {(128, 64), (64, 64), (208, 64), (64, 104), (49152, 64)}
    assert str(result).endswith("of 10.")


def test_on_a_cpu_quantizing_changes_verdicts_and_the_batch_does_not(arguments, questions_file):
    result = measure(parse([*arguments, "--changes", questions_file, "--mode", "fast"]))
    changed = {change.cause: change.verdicts for change in result.changes}
    assert changed == {"in one batch": 0, "each alone": 0, "int8": 2, "int4": 2}
    assert "2 questions in fast mode" in str(result)
    named = measure(parse([*arguments, "--changes", questions_file, "--mode", "fast", "--quantize", "int4"]))
    assert [change.cause for change in named.changes][2:] == ["int4"]


def test_speculation_changes_no_verdict(arguments, questions_file):
    result = measure(
        parse([*arguments, "--speculation", questions_file, "--mode", "vote", "--questions", "1"])
    )
    assert result.accepted_tokens <= result.drafted_tokens > 0
    assert str(result).endswith("Verdicts changed: 0.")


def test_scores_are_printed_with_no_model(monkeypatch, capsys):
    monkeypatch.setattr(scores, "measure", lambda: [SimpleNamespace(to_json=lambda: {"ratio": 2})])
    monkeypatch.setattr(scores, "table", repr)
    main(["--scores", "--json", "--model", "absent"])
    assert json.loads(capsys.readouterr().out)["races"] == [{"ratio": 2}]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--questions", "0"], "at least 1"),
        (["--shorten", "x"], "at least 1"),
        (["--without", "magic"], "none of the optimisations"),
        (["--device", "tpu"], "the device must be"),
        (["--linear", "--device", "cuda"], "on a CPU"),
        (["--worth", "--linear"], "not allowed with"),
        (["--worth", "--profile", "here"], "standard benchmark"),
        (["--changes", "absent.jsonl"], "absent.jsonl"),
        (["--profile", __file__], "exists"),
    ],
)
def test_bad_input_gets_one_line(arguments, more, cause, capsys):
    with pytest.raises(SystemExit) as stop:
        main([*arguments, *more])
    message = capsys.readouterr().err.strip() or stop.value.code
    assert stop.value.code != 0
    assert cause in message and "\n" not in message
