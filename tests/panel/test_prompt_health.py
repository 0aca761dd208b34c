import runpy
from pathlib import Path

import pytest

from marc_engine.llm.formats import Field
from marc_engine.panel import Panel, load_prompts
from tests.panel.scripted import OPTIONS, QUESTION, Scripted

HEALTH = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "prompt_health.py"))


def test_a_specialist_s_figures_count_only_the_fields_that_were_written():
    script = {"formulation": {"4": ""}, "reference": {"1": Field("Something", cut=True)}}
    records = [
        Panel(generator).ask(QUESTION, OPTIONS).specialists[0]
        for generator in (Scripted(respiratory=script), Scripted())
    ]
    assert HEALTH["of_specialist"](records, load_prompts()) == pytest.approx(
        {
            "fields cut": 1 / (16 + 18),
            "mass before": 0.73,
            "mass at answer": 0.73,
            "usable checks": 3.5,
            "consistent": 6 / 7,
        }
    )


def test_one_dissent_ends_unanimity_and_one_copy_is_a_pair_of_identical_explanations():
    copying = Scripted(
        neurology={"diagnosis": {"answer": "B", "explanation": "The explanation of cardiology."}}
    )
    verdicts = [Panel(generator, mode="vote").ask(QUESTION, OPTIONS) for generator in (copying, Scripted())]
    assert HEALTH["of_panels"](verdicts) == {
        "unanimous": 0.5,
        "all explanations identical": 0,
        "any two identical": 0.5,
    }
