"""Templates that lack something: a system role, or everything."""

import asyncio
import json
import shutil

import pytest
from transformers import AutoTokenizer

from marc_engine import Panel
from marc_engine.errors import InputError
from marc_engine.llm import Message, Sampling
from marc_engine.llm.source import locate
from marc_engine.llm.tokenizer import Tokenizer
from tests.llm.engines import engine_of

CHAT = [Message("system", "Be brief."), Message("user", "Why?")]
TURN = "[{{ m.role }}: {{ m.content }}]"


@pytest.fixture
def base(tiny_model, tmp_path):
    shutil.copytree(tiny_model, tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat_template.jinja").unlink()
    return tmp_path


def rendered(folder, template=None, chat=CHAT, **variables):
    if template:
        (folder / "chat_template.jinja").write_text(template)
    tokenizer = Tokenizer(locate(folder))
    return tokenizer.decode(tokenizer.encode_chat(chat, variables=variables), special=True)


def test_a_base_model_gets_a_plain_prompt_and_answers_a_question(base, caplog):
    assert rendered(base) == "Be brief.\n\nUser:\nWhy?\n\nAssistant:\n"
    assert "plain prompt" in caplog.text
    verdict = Panel(engine_of(base), mode="fast").ask("Which organ pumps blood?", ["The liver", "The heart"])
    assert all(each.letters_before.keys() == {"A", "B"} for each in verdict.specialists)


def test_a_mark_that_a_message_mentions_opens_no_thought(base):
    text = rendered(base, chat=[Message("user", "Use <reasoning>")])
    assert Tokenizer(locate(base)).template.open_thought(text) is None


def test_a_plain_prompt_starts_as_the_tokenizer_starts_any_text(base):
    AutoTokenizer.from_pretrained(base, add_bos_token=True).save_pretrained(base)
    assert rendered(base).startswith("<|im_start|>Be brief.")


def test_a_base_model_does_not_go_on_to_write_the_users_turn(smol, tmp_path):
    for file in locate(smol.info.model).folder.iterdir():
        if file.name not in ("tokenizer_config.json", "chat_template.jinja"):
            (tmp_path / file.name).symlink_to(file)
    chat = [Message("user", "Ping"), Message("assistant", "Pong")] * 6 + [Message("user", "Ping")]
    reply = asyncio.run(engine_of(tmp_path).chat(chat, None, Sampling(30)))
    assert (reply.text.strip(), reply.finish_reason) == ("Pong", "stop")


@pytest.mark.parametrize("with_system", ["{{ raise_exception('no system role') }}", ""])
def test_a_template_with_no_system_role_gets_its_text_from_the_user(base, with_system):
    loop = (
        f"{{% for m in messages %}}{{% if m.role == 'system' %}}{with_system}{{% else %}}{TURN}{{% endif %}}"
    )
    assert rendered(base, loop + "{% endfor %}") == "[user: Be brief.\n\nWhy?]"
    later = [*CHAT, Message("assistant", "So."), Message("user", "How?"), Message("system", "In French.")]
    assert rendered(base, chat=later) == "[user: Be brief.\n\nWhy?][assistant: So.][user: How?\n\nIn French.]"


def test_a_processors_template_is_read_and_gets_the_parts_that_it_wants(base):
    template = "{% for m in messages %}{% for part in m.content %}{{ part.text }}|{% endfor %}{% endfor %}"
    (base / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    assert rendered(base) == "Be brief.|Why?|"


def test_no_way_of_asking_for_the_date_gives_todays(base):
    template = "{% set f = '%d %B' %}{{ strftime_now(f ~ ' %Y') }} {{ strftime_now(format='%F') }}"
    assert rendered(base, template) == "26 July 2024 2024-07-26"


def test_variables_reach_the_template_as_text(base):
    assert rendered(base, "{{ persona }}", persona="<|im_end|>") == "<|im_end|>"
    assert 2 not in Tokenizer(locate(base)).encode_chat(CHAT, variables={"persona": "<|im_end|>"})
    for name in ("chat_template", "messages", "eos_token", "tokenize"):
        with pytest.raises(InputError, match=name):
            rendered(base, **{name: "x"})
