import random
from dataclasses import asdict
from importlib.metadata import version

import pytest

from marc_engine.errors import InputError, MarcError, ModelError
from marc_engine.panel import Panel, Settings
from marc_engine.runs import Model, Run, Selection, Watcher, estimate, sweep
from tests.runs.standins import Heard, StandIn, Unloadable, ids, results, rows, save

FAST = Settings(mode="fast")


@pytest.mark.parametrize("mode", ["full", "vote", "fast"])
def test_a_stored_verdict_equals_the_panels_own(out, file, mode):
    sweep(out, Selection([file]), StandIn(delay=0.002), Settings(mode=mode, seed=3))
    panel = Panel(StandIn().load(), mode=mode, seed=3)
    expected = [panel.ask(row["question"], row["options"]) for row in rows(12)]
    assert [each.verdict for each in results(out)] == expected


def test_a_loaded_engine_and_its_name_resume_each_others_runs(tmp_path, file, tiny_model):
    named = Model(str(tiny_model), device="cpu", kv_tokens=4096)
    engine = named.load()
    for out, models in ("a", [engine, named, engine]), ("b", [named, engine, engine]):
        for limit, model in enumerate(models, 1):
            assert sweep(tmp_path / out, Selection([file], limit=limit), model, FAST).finished_now == 1
    assert results(tmp_path / "a") == results(tmp_path / "b")
    assert [each.verdict for each in results(tmp_path / "a")] == Panel(engine, mode="fast").ask_all(rows(3))
    with pytest.raises(InputError, match="was made with"):
        sweep(tmp_path / "a", Selection([file]), StandIn().load(), FAST)
    with pytest.raises(InputError, match="stays in its process"):
        sweep(tmp_path / "a", Selection([file]), engine, FAST, workers=2)
    with pytest.raises(InputError, match=r"as Model\(name\)"):
        sweep(tmp_path / "c", Selection([file]), "a/name")


def test_a_run_records_what_made_it(out, file):
    settings = Settings(seed=7, formula="pure")
    sweep(out, Selection([file], limit=2), StandIn(), settings)
    sweep(out, Selection([file]), StandIn(max_sequences=8), settings)
    with Run(out) as run:
        model = {"model": "stand-in", "revision": "r-stand-in", "dtype": "float32", "quantize": None}
        assert run.recipe == model | settings.to_json()
        assert [each["version"] for each in run.invocations] == [version("marc-engine")] * 2
        assert [each["engines"][0]["concurrency"] for each in run.invocations] == [8, 2]
        assert len(set(run.scores().hash)) == 12


def test_a_verdict_does_not_depend_on_the_questions_position(tmp_path, file):
    backwards = save(tmp_path / "backwards.jsonl", rows(12)[::-1])
    sweep(tmp_path / "a", Selection([file]), StandIn())
    sweep(tmp_path / "b", Selection([backwards]), StandIn())
    assert [each.verdict for each in results(tmp_path / "a")] == [
        each.verdict for each in results(tmp_path / "b")
    ][::-1]


def test_the_tally_counts_the_same_live_as_when_read_back(out, file):
    live = sweep(out, Selection([file]), StandIn())
    stored = sweep(out, Selection([file]), Unloadable())
    assert asdict(stored) == asdict(live) | {"finished_now": 0, "seconds": 0, "at_once": 0}
    assert live.right == sum(each.verdict.answer == each.question.gold for each in results(out)) > 0
    assert (live.chance, live.pending) == (0.25, 0)


def other_prompts():
    prompts = Settings().prompts.to_json()
    prompts["diagnosis"]["user"] += " Think hard."
    return prompts


@pytest.mark.parametrize(
    ("model", "settings", "named"),
    [
        (StandIn("other"), {}, 'model "stand-in", not "other"'),
        (StandIn(dtype="bfloat16"), {}, 'dtype "float32", not "bfloat16"'),
        (StandIn(quantize="int8"), {}, 'quantize null, not "int8"'),
        (StandIn(), {"seed": 1}, "seed 0, not 1"),
        (StandIn(), {"mode": "vote"}, 'mode "full", not "vote"'),
        (StandIn(), {"prompts": other_prompts()}, "another prompts.diagnosis.user"),
        (StandIn(), {"threshold": 0.9}, "threshold null, not 0.9.*marc export"),
    ],
)
@pytest.mark.parametrize("limit", [2, None])
def test_another_recipe_is_refused_by_name_and_changes_nothing(out, file, model, settings, named, limit):
    sweep(out, Selection([file], limit=2), StandIn())
    before = (out / "run.sqlite").read_bytes()
    with pytest.raises(InputError, match=named):
        sweep(out, Selection([file], limit=limit), model, Settings(**settings))
    assert (out / "run.sqlite").read_bytes() == before


def test_dtype_auto_resumes_in_the_runs_own_precision(out, file):
    sweep(out, Selection([file], limit=2), StandIn(dtype="bfloat16"))
    sweep(out, Selection([file]), StandIn())
    with Run(out) as run:
        assert [each["engines"][0]["dtype"] for each in run.invocations] == ["bfloat16"] * 2


def test_a_run_resumes_on_its_own_revision_after_the_hub_has_moved_on(out, file):
    sweep(out, Selection([file], limit=2), StandIn(newest="old"))
    with pytest.raises(InputError, match='revision "old", not "new"'):
        sweep(out, Selection([file]), StandIn(revision="new"))
    sweep(out, Selection([file]), StandIn(newest="new"))
    with Run(out) as run:
        assert [each["engines"][0]["revision"] for each in run.invocations] == ["old"] * 2


def test_a_run_whose_model_never_loaded_takes_another(out, file):
    with pytest.raises(ModelError):
        sweep(out, Selection([file]), Unloadable("too-large", dtype="bfloat16"))
    assert sweep(out, Selection([file]), StandIn()).finished == 12


def test_a_dtype_that_never_loaded_does_not_stick(out, file):
    with pytest.raises(ModelError):
        sweep(out, Selection([file]), Unloadable(dtype="fp16"))
    sweep(out, Selection([file]), StandIn())
    with Run(out) as run:
        assert run.recipe["dtype"] == "float32"


def test_one_failed_question_does_not_stop_the_others_and_can_be_retried(tmp_path, out):
    questions = rows(3)
    questions[1]["question"] *= 1000
    selection, heard = Selection([save(tmp_path / "long.jsonl", questions)]), Heard()
    assert sweep(out, selection, StandIn(), watcher=heard).failed_now == 1
    assert [each.error for each in results(out)] == [None, "the prompt is too long", None]
    assert heard.messages == ["question q1: the prompt is too long"]
    assert sweep(out, selection, Unloadable()).failed == 1
    assert sweep(out, selection, StandIn(context=10**6), retry_failed=True).finished_now == 1
    assert [each.error for each in results(out)] == [None] * 3


def test_a_failure_of_the_model_marks_no_question_as_finished(tmp_path, out):
    questions = rows(4)
    questions[2]["question"] = "CRASH"
    with pytest.raises(ModelError, match="the model failed"):
        sweep(out, Selection([save(tmp_path / "set.jsonl", questions)]), StandIn(max_sequences=4))
    assert ids(out) == ["q0", "q1"]


def test_max_hours_stops_even_with_questions_in_flight(out, file):
    tally = sweep(out, Selection([file]), StandIn(delay=3600), max_hours=1e-4)
    assert (tally.finished, tally.pending) == (0, 12)
    assert sweep(out, Selection([file]), StandIn()).finished == 12


@pytest.mark.parametrize("hours", [0, -1, float("nan")])
def test_max_hours_must_be_positive(out, file, hours):
    with pytest.raises(InputError, match="max-hours"):
        sweep(out, Selection([file]), StandIn(), max_hours=hours)


def test_until_sees_input_order_and_needs_no_model_the_second_time(tmp_path, out):
    selection = Selection([save(tmp_path / "set.jsonl", rows(600))])
    for model in (StandIn(delay=0.001), Unloadable()):
        seen = []

        def until(result, seen=seen):
            seen.append(result.question.id)
            return len(seen) == 300

        assert sweep(out, selection, model, FAST, until=until).pending > 200
        assert seen == [f"q{n}" for n in range(300)]


def test_a_second_writer_is_refused_while_readers_see_each_verdict(out, file):
    counts = []

    class Meddler(Watcher):
        def update(self, tally):
            with pytest.raises(MarcError, match="another process is writing"):
                sweep(out, Selection([file]), StandIn())
            counts.append(len(results(out)))

    sweep(out, Selection([file]), StandIn(), FAST, watcher=Meddler())
    assert counts == list(range(13))


def test_an_open_reader_keeps_its_view_and_does_not_hold_up_a_writer(out, file):
    sweep(out, Selection([file], limit=3), StandIn())
    with Run(out) as run:
        assert sweep(out, Selection([file]), StandIn()).finished == 12
        assert len(run) == len(run.scores()) == 3


@pytest.mark.parametrize("seed", range(5))
def test_any_order_of_selections_ends_as_one_sweep_does(tmp_path, out, file, seed):
    dice = random.Random(seed)
    for _ in range(4):
        count = {dice.choice(["limit", "sample"]): dice.randint(1, 9)}
        part = Selection(
            [file], subjects=dice.choice([(), ["dental"]]), sample_seed=dice.randrange(9), **count
        )
        sweep(out, part, StandIn(max_sequences=dice.randint(1, 40)), FAST)
    sweep(out, Selection([file]), StandIn(), FAST)
    sweep(tmp_path / "whole", Selection([file]), StandIn(), FAST)
    assert results(out) == results(tmp_path / "whole")


def test_the_estimated_disk_is_near_the_real_size(tmp_path, out):
    selection = Selection([save(tmp_path / "set.jsonl", rows(200))])
    found = estimate(selection, StandIn(max_sequences=160), seconds=0)
    sweep(out, selection, StandIn())
    assert (found.questions, found.sampled) == (200, 40)
    assert found.bytes == pytest.approx((out / "run.sqlite").stat().st_size, rel=0.2)


@pytest.mark.parametrize("subjects", [[], ["Astronomy"]], ids=["model", "selection"])
def test_a_refused_run_leaves_nothing_behind(tmp_path, file, subjects):
    before = set(tmp_path.rglob("*"))
    for out in (tmp_path / "new" / "deeper" / "run", tmp_path):
        with pytest.raises(MarcError):
            sweep(out, Selection([file], subjects=subjects), Unloadable())
        assert set(tmp_path.rglob("*")) == before
