import json
import shutil

import pytest

from tests.cli.processes import marc, on_model
from tests.runs import tiny
from tests.runs.standins import rows, save

ASK = ["ask", "Which?", "-o", "This", "-o", "That"]


def refusal(*args):
    done = marc(*args)
    assert (done.status > 0, done.out, len(done.err)) == (True, [], 1), done.err
    return done.err[0]


def reconfigured(model, folder, **changes):
    shutil.copytree(model, folder)
    config = json.loads((model / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


@pytest.fixture(params=["ask", "run"])
def either(request, command, panel, out):
    return [*ASK, *panel] if request.param == "ask" else [*command, "--out", out]


def test_an_unsupported_architecture_is_named(either, model, tmp_path):
    other = reconfigured(model, tmp_path / "other", model_type="gpt2", architectures=["GPT2LMHeadModel"])
    assert "architecture GPT2LMHeadModel" in refusal(*on_model(other, either), "--backend", "native")


def test_a_missing_model_is_named_and_leaves_no_run(either, tmp_path, out):
    assert "absent" in refusal(*on_model(tmp_path / "absent", either))
    assert not out.exists()


def test_a_model_too_large_is_refused_from_its_config_with_a_smaller_one_named(either, model, tmp_path):
    huge = reconfigured(model, tmp_path / "huge", intermediate_size=2**36)
    (huge / "model.safetensors").unlink()
    message = refusal(*on_model(huge, either))
    assert "too large" in message and "; try " in message


def test_a_sampling_value_out_of_range_is_named(either, tmp_path):
    assert "top_p" in refusal(*either, "--prompts", tiny.save_prompts(tmp_path / "p.toml", 3, top_p=1.5))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--threshold", "1.5"], "threshold"),
        (["--threads", "0"], "--threads"),
        (["--mode", "quick"], "'quick'"),
        (["--dtype", "int3"], "'int3'"),
        (["--device", "cuda:99"], "cuda:99"),
        (["--prompts", "absent.toml"], "absent.toml"),
        (["--column", "stem"], "ROLE=NAME"),
        (["--ray", "auto", "--device", "cuda:1"], "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_a_bad_flag_is_named(command, out, flags, cause):
    assert cause in refusal(*command, "--out", out, *flags)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["ask", "Which?", "-o", "This"], "2 to 26 options, not 1"),
        (["ask", "Which of these?"], "seems to have options"),
        (["ask", "Which?", "--mode", "fast"], "use --mode vote"),
        (["ask", "Which?", "-oThis", "-oThat", "--unit", "mg"], "with the kind number"),
        (["ask", "Which?", "--image", __file__], "an image must be a file in one of"),
        (["ask", " ", "-o", "This", "-o", "That"], "question must be text"),
        (["run", "absent.jsonl"], "--out"),
        (["questions", "absent.jsonl"], "absent.jsonl"),
        (["case", "absent.json", "--specialist", "ecko"], "ecko holds no trained specialist"),
        (["serve", "--specialist", "ecko"], "ecko holds no trained specialist"),
        (["export", "absent"], "absent is not a run"),
    ],
)
def test_bad_arguments_are_refused_before_any_model_is_fetched(args, cause):
    assert cause in refusal(*args)


def test_an_over_long_question_is_refused_by_ask(panel):
    assert "too long" in refusal("ask", "fever " * 3000, *ASK[2:], *panel)


def test_short_over_long_short_gives_three_records(panel, tmp_path, out, unbroken):
    questions = rows(3)
    questions[1]["question"] = "fever " * 3000
    done = marc("run", save(tmp_path / "set.jsonl", questions), *panel, "--out", out)
    assert done.status == 1
    assert sum(line.startswith("question q1: the prompt is too long") for line in done.err) == 1
    first, middle, last = marc("export", out).records
    assert "too long" in middle["error"] and middle["question"].split() == ["fever"] * 3000
    assert (middle["answer"], middle["confidence"], middle["deferred"]) == (None, None, True)
    for record, (_, expected) in ((first, unbroken[0]), (last, unbroken[2])):
        assert (record["error"], record["confidence"]) == (None, expected.verdict.confidence)


def test_a_question_that_overflows_only_at_verification_is_an_error(panel, tmp_path, out):
    prompts = tiny.save_prompts(tmp_path / "wordy.toml", 3, system="a " * 1200)
    questions = rows(3)
    questions[1]["question"] = "a " * 800
    command = ["run", save(tmp_path / "set.jsonl", questions), *panel, "--prompts", prompts]
    assert marc(*command, "--mode", "vote", "--out", tmp_path / "unverified").status == 0
    assert marc(*command, "--out", out).status == 1
    errors = [each["error"] for each in marc("export", out).records]
    assert (errors[0], "too long" in errors[1], errors[2]) == (None, True, None)
