import json

import pytest

from marc_engine.errors import InputError
from marc_engine.llm.formats import Choice, Number, Text
from marc_engine.llm.generator import Message
from marc_engine.panel import Panel, Settings, load_prompts
from tests.panel.scripted import OPTIONS, QUESTION, Scripted

OWN_WORDING = r'''
specialists = [{ specialty = "neurology", knowledge = "Nerves of 5 µm." }]

[diagnosis]
system = "Role: {specialty}. {knowledge} {{literal}}"
user = """{question}
{options}
Pick from {letters}."""
reply = [
    { label = "STEP_1: ", tokens = 9, stop = [] },
    { name = "answer", label = "ANSWER:" },
    { name = "confidence", label = "CONFIDENCE:" },
    { name = "explanation", label = "REASONING:", tokens = 7, stop = [] },
]

[formulation]
reply = [{ label = "QUESTIONS:\n1.", tokens = 5 }]
'''


def saved(tmp_path, text, encoding="utf-8", newline="\n"):
    path = tmp_path / "prompts.toml"
    path.write_text(text, encoding=encoding, newline=newline)
    return path


def test_a_file_replaces_the_roles_templates_labels_and_budgets(tmp_path):
    generator = Scripted()
    (specialist,) = Panel(generator, prompts=saved(tmp_path, OWN_WORDING)).ask("Q?", ["x", "y"]).specialists
    (diagnosis,) = generator.made("diagnosis")
    assert diagnosis.prompt == "Role: neurology. Nerves of 5 µm. {literal}\nQ?\nA. x\nB. y\nPick from A, B."
    assert diagnosis.reply == (
        *("STEP_1:", Text("1", 9, ("\nANSWER:", "\nCONFIDENCE:", "\nREASONING:"))),
        *("\nANSWER:", Choice("answer", ("A", "B"), ("x", "y")), "\nCONFIDENCE:", Number("confidence")),
        *("\nREASONING:", Text("explanation", 7, ())),
    )
    assert (len(specialist.checks), specialist.s_score) == (1, 0.8)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    clean = load_prompts(saved(tmp_path, OWN_WORDING))
    assert load_prompts(saved(tmp_path, OWN_WORDING, "utf-8-sig", "\r\n")) == clean


def test_an_empty_system_template_sends_no_system_message():
    call = load_prompts({"system": "", "letters": {"user": "{question} {options}"}}).letters
    assert call.messages({"question": "Q", "options": "O"}) == [Message("user", "Q O")]


@pytest.mark.parametrize(("layout", "role_first"), [("role-last", False), ("role-first", True)])
def test_each_layout_puts_the_role_where_its_name_says(layout, role_first):
    generator = Scripted()
    Panel(generator, prompts=layout, mode="vote").ask(QUESTION, OPTIONS)
    assert {r.prompt.index(r.specialty) < r.prompt.index(QUESTION) for r in generator.requests} == {
        role_first
    }


def test_settings_survive_json_and_show_any_change(tmp_path):
    settings = Settings(
        mode="vote", prompts=saved(tmp_path, OWN_WORDING), seed=3, formula="pure", threshold=1
    )
    recorded = json.loads(json.dumps(settings.to_json()))
    assert recorded == settings.to_json()
    assert Settings(**recorded) == settings == Panel(Scripted(), **vars(settings)).settings
    changed = Settings(prompts=saved(tmp_path, OWN_WORDING.replace("tokens = 9", "tokens = 8")))
    assert changed.to_json()["prompts"] != recorded["prompts"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (OWN_WORDING, "# Nothing yet", "sets nothing"),
        ("specialists =", "version = 2\nnovelty =", "format 2, from a newer"),
        ("specialists =", "specialist =", "unknown key 'specialist'"),
        ("[diagnosis]", "[diagnosis", "not valid TOML.*line 4"),
        ('[{ specialty = "neurology",', '["neurology", {', "specialists: expected a table"),
        ("[{ specialty =", '[{ specialty = "neurology" }, { specialty =', "specialty of its own"),
        ("{options}", "", "diagnosis: .*must hold {options}"),
        ("{letters}", "{letter}", "cannot fill {letter}"),
        ("{letters}", "{letters.upper}", "cannot fill"),
        ("{letters}", "{letters:>9}", "cannot fill"),
        ("{letters}", "}", "literal brace"),
        ("STEP_1", "{check}", "reply line 1: cannot fill {check}"),
        ("tokens = 9", "tokens = 0", "reply line 1: .*at least 1 token"),
        ("tokens = 9", 'tokens = "9"', "tokens must be a whole number"),
        ("tokens = 9, ", "", "tokens is missing"),
        ('"ANSWER:"', '"ANSWER:", tokens = 1', "takes no tokens"),
        ('"ANSWER:"', '"ANSWER:", start = "It is"', "no start"),
        (
            "[formulation]",
            '[independent]\nreply = [{ label = "1.", tokens = 5 }]\n[formulation]',
            "must hold {checks}",
        ),
        ('"explanation"', '"reasoning"', "line named 'explanation'"),
        ("[formulation]", "[formulation]\ntemperature = -1", "formulation: temperature"),
        ("[formulation]", '[independent]\nuser = "{checks} {explanation}"', "cannot fill {explanation}"),
        ("[formulation]", '[reference]\nsystem = "{checks}"', "a reply line for every line of formulation"),
    ],
)
def test_a_faulty_file_gets_one_line_that_names_the_cause(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=f"prompts.toml: .*{cause}") as error:
        load_prompts(saved(tmp_path, OWN_WORDING.replace(old, new)))
    assert "\n" not in str(error.value)


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(InputError, match=r"rolefirst: No such file.*role-first or role-last"):
        load_prompts("rolefirst")
    with pytest.raises(InputError, match="not UTF-8"):
        load_prompts(saved(tmp_path, OWN_WORDING, "utf-16"))
