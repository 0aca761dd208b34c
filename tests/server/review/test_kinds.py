"""Several right answers, a number and a short text: through each endpoint, the queue and the page."""

import json
from base64 import b64encode
from contextlib import contextmanager
from hashlib import sha256

import httpx
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from tests.panel.scripted import SPECIALTIES
from tests.server.review.reviewing import (
    KEY,
    MARKUP,
    Both,
    assert_inert_and_fitting,
    picture,
    review_server,
    sign_in,
)
from tests.server.serving import events, refusal, user

METALS = "Which are metals? Select all that apply.\nA. Iron\nB. Iodine\nC. Zinc"


def answer(panel, written):
    panel.script = {name: {"diagnosis": {"answer": written}} for name in SPECIALTIES}


@contextmanager
def served(store, written):
    answer(panel := Both(), written)
    with (
        review_server(store, panel, mode="vote") as url,
        httpx.Client(base_url=url, headers={"Authorization": f"Bearer {KEY}"}, timeout=300) as web,
    ):
        yield panel, web


@pytest.mark.parametrize(
    ("asked", "kind", "proposed", "bad", "typed", "decided", "worded"),
    [
        ({"question": METALS}, "several", "AC", "A, D", "c and b", "BC", "B. Iodine; C. Zinc"),
        ({"question": "The dose?", "unit": "mg"}, "number", "300 mg", "much", "30.0 mg", "30 mg", "30 mg"),
        ({"question": "Which drug?"}, "text", "Heparin", " ", "Protamine.", "Protamine", "Protamine"),
    ],
)
def test_a_kind_is_answered_and_reviewed(tmp_path, asked, kind, proposed, bad, typed, decided, worded):
    with served(tmp_path, proposed) as (_, web):

        def review(**decisions):
            return web.post(f"/v1/reviews/{row['key']}", json={"reviewer": "A", "decisions": decisions})

        *stages, reply = events(web.post("/v1/panel", json=asked | {"stream": True}))
        assert (len(stages), reply["verdict"]["kind"], reply["verdict"]["answer"]) == (4, kind, proposed)
        [row] = web.get("/v1/reviews").json()["entries"]
        assert review().json()["modified"] is False
        assert "the answer must be" in refusal(review(answer=bad))["message"]
        assert review(answer=typed).json()["decisions"] == {"answer": decided}
        assert json.loads(web.get("/v1/audit").text.splitlines()[-1])["decisions"] == {"answer": worded}
        assert web.get(f"/v1/reviews/{row['key']}").json()["decided"]["key"] == row["key"]
        assert web.post("/v1/questions/decision", json=asked).json()["entry"]["key"] == row["key"]
        other = {"kind": "choice"} if kind == "several" else {"unit": "g"}
        assert web.post("/v1/questions/decision", json=asked | other).json()["entry"] is None
        assert "fast mode" in refusal(web.post("/v1/panel", json=asked | {"mode": "fast"}))["message"]


def test_a_chat_gets_each_kind_with_its_images_and_a_models_markup_stays_text(tmp_path):
    with served(tmp_path, "A, C") as (panel, web):

        def chat(content, **more):
            return web.post(
                "/v1/chat/completions", json={"model": "marc-panel", "messages": user(content), **more}
            )

        assert "**A. Iron; C. Zinc**" in chat(METALS).json()["choices"][0]["message"]["content"]
        answer(panel, "<i>Gout</i>")
        url = f"data:image/png;base64,{b64encode(picture()).decode()}"
        parts = [{"type": "text", "text": "What is shown?"}, {"type": "image_url", "image_url": {"url": url}}]
        deltas = [each["choices"][0]["delta"] for each in events(chat(parts, stream=True))]
        text = "".join(each.get("reasoning_content", "") + each.get("content", "") for each in deltas)
        assert "&lt;i&gt;Gout" in (shown := MarkdownIt().render(text)) and "<i>" not in shown
        assert web.get("/v1/reviews/2").json()["images"] == [sha256(picture()).hexdigest()]
        assert "letter them" in refusal(chat("Which drug?\n1. Protamine\n2. Heparin"))["message"]
        linked = {"question": "What is shown?", "images": ["scan.png"]}
        assert refusal(web.post("/v1/panel", json=linked))["param"] == "images"
        for gap in " ", "\n":
            read = web.post(
                "/v1/questions/parse", json={"question": f"Which drug?{gap}Answer: heparin"}
            ).json()
            assert (read["question"], read["left_out"]) == ("Which drug?", "Answer: heparin")


def test_the_page_asks_and_reviews_each_kind(page, tmp_path):
    def ask(question, written, shown):
        answer(panel, written)
        page.goto(f"{web.base_url}/#/")
        page.get_by_label("Question").fill(question)
        page.get_by_role("button", name="Ask the panel", exact=True).click()
        expect(page.locator(".answer")).to_have_text(shown)

    def review():
        page.get_by_role("link", name="Review this answer").click()
        page.get_by_label("Your name").fill("Dr A")

    def save(shown):
        page.get_by_role("button", name="Save my decision").click()
        expect(page.locator(".history dd")).to_have_text(shown)
        assert_inert_and_fitting(page)

    with served(tmp_path, "") as (panel, web):
        sign_in(page, str(web.base_url))
        ask(METALS, "A, C", "A. Iron; C. Zinc")
        review()
        expect(page.get_by_role("button", name="Accept")).to_be_visible()
        page.get_by_role("checkbox", name="A. Iron proposed").uncheck()
        page.get_by_role("checkbox", name="B. Iodine").check()
        save("B. Iodine; C. Zinc")
        ask(METALS, "A", "Iodine; Zinc")  # The clinician's decision comes first.

        ask("What is the likeliest diagnosis?", MARKUP, MARKUP)
        review()
        page.get_by_label("What is the right answer?").fill("Gout")
        save("Gout")

        page.goto(f"{web.base_url}/#/")
        page.get_by_label("Unit").fill("mg")
        page.get_by_label("Images").set_input_files(
            {"name": "x.png", "mimeType": "image/png", "buffer": picture()}
        )
        ask("What is the dose?", "about 300.0 mg", "300 mg")
        expect(page.locator(".preview")).to_contain_text("a number, in mg")
        review()
        expect(page.get_by_text("also shown images")).to_be_visible()
