"""The page in a real browser, on a tablet's screen."""

import re
from base64 import b64encode

import httpx
from playwright.sync_api import expect

from tests.server.review.reviewing import (
    KEY,
    MARKUP,
    Both,
    assert_inert_and_fitting,
    picture,
    review_app,
    review_server,
    sign_in,
)
from tests.server.serving import serving


def marked_case():
    return {
        "id": MARKUP,
        "history": MARKUP,
        "examinations": [
            {"modality": "cxr", "file": "x.png", "finding": MARKUP, "confidence": 0.1},
            {"modality": "echo", "file": "e.html", "finding": "An effusion", "confidence": 0.1},
        ],
        "tasks": ["acuity", {"name": "other", "question": MARKUP, "positive": MARKUP}],
        "uploads": {
            "x.png": b64encode(picture()).decode(),
            "e.html": b64encode(MARKUP.encode()).decode(),
        },
    }


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(40):
        page.keyboard.press("Tab")
        if target.evaluate("node => node === document.activeElement"):
            return
    raise AssertionError(f"the keyboard does not reach {target}")


def test_a_question_and_a_changed_decision_outlast_a_restart(page, tmp_path):
    requests, panel = [], Both()
    page.on("request", lambda request: requests.append(request.url))
    with review_server(tmp_path, panel) as url:
        httpx.post(
            f"{url}/v1/cases", json=marked_case(), headers={"Authorization": f"Bearer {KEY}"}, timeout=300
        ).raise_for_status()
        sign_in(page, url)
        expect(page.locator("#waiting")).to_have_text("1")

        panel.checking.clear()
        page.get_by_label("Question").fill(f"Which drug? {MARKUP}")
        page.get_by_label("Options").fill(f"A. {MARKUP}\nB. Heparin")
        page.get_by_role("button", name="Ask the panel").click()
        expect(page.get_by_text("Checking its reasoning")).to_have_count(4)
        expect(page.locator(".verdict")).to_have_count(0)
        panel.checking.set()
        expect(page.locator(".answer")).to_have_text(f"A. {MARKUP}")
        expect(page.locator(".specialist .checks")).to_have_count(4)
        expect(page.locator(".specialist .letters .gauge")).to_have_count(8)
        expect(page.locator(".verdict")).to_contain_text("4 of 4 specialists answered A.")
        expect(page.locator(".verdict dl")).to_have_text("Threshold1.000")
        expect(page.locator(".why")).to_contain_text("does not clear the threshold of 1.")
        assert_inert_and_fitting(page)

        page.locator("#to-review").click()
        expect(page.locator(".queue li")).to_contain_text([MARKUP, "Which drug?"])
        assert_inert_and_fitting(page)
        tab_to(page, page.locator(".queue a").first)
        page.keyboard.press("Enter")
        expect(page.locator(".why")).to_contain_text("is over the threshold of 0.300")
        expect(page.locator("figure .report")).to_have_text(MARKUP)
        expect(page.locator("figure img")).to_have_js_property("naturalWidth", 256)
        tab_to(page, page.get_by_role("radio", name="Acute proposed"))
        page.keyboard.press("ArrowRight")
        tab_to(page, page.get_by_label("Note"))
        page.keyboard.insert_text(MARKUP)
        tab_to(page, page.get_by_label("Your name"))
        page.keyboard.type("Dr A\n")
        expect(page.locator(".saved")).to_be_visible()
        page.get_by_role("button", name="Save my decision").dblclick()
        assert_inert_and_fitting(page)

        page.get_by_role("link", name="Next in the queue").click()
        expect(page.locator(".why")).to_contain_text("Low confidence. The confidence does not clear")
        page.get_by_role("button", name="Accept").dblclick()
        expect(page.locator(".history")).to_contain_text("Accepted by Dr A")
        assert all(each.startswith((url, f"blob:{url}", "data:")) for each in requests)

    with review_server(tmp_path) as url:
        sign_in(page, f"{url}/#/review?status=reviewed")
        expect(page.locator(".queue li")).to_contain_text(["Accepted by Dr A", "Changed by Dr A"])
        page.locator(".queue a").last.click()
        expect(page.get_by_role("radio", name="Non-acute")).to_be_checked()
        expect(page.locator(".history li")).to_have_count(1)
        expect(page.locator(".history .report")).to_have_text(MARKUP)
        expect(page.locator(".history")).to_contain_text("from 0.3000 to 0.2990")


def test_a_stale_page_shows_the_review_that_it_missed_and_overwrites_nothing(page, tmp_path):
    with (
        review_server(tmp_path) as url,
        httpx.Client(base_url=url, headers={"Authorization": f"Bearer {KEY}"}, timeout=300) as web,
    ):
        web.post("/v1/cases", json={"tasks": "acuity", "echo_text": "An effusion"}).raise_for_status()
        sign_in(page, f"{url}/#/review/1")
        expect(page.locator(".gauges")).to_contain_text("Uncalibrated confidence")
        page.get_by_label("Note").fill("mine")
        page.get_by_label("Your name").fill("Dr B")
        web.post("/v1/reviews/1", json={"reviewer": "Dr A", "decisions": {"acuity": "non-acute"}})
        page.get_by_role("button", name="Accept").dblclick()
        expect(page.get_by_role("alert")).to_have_text("Not recorded: Dr A has reviewed this meanwhile")
        expect(page.locator(".history li")).to_contain_text(["Changed by Dr A"])
        expect(page.locator(".decision :checked")).to_have_count(0)
        page.get_by_role("radio", name="Non-acute").check()
        page.get_by_role("button", name="Save my decision").dblclick()
        expect(page.locator(".saved")).to_be_visible()
        reviews = web.get("/v1/reviews/1").json()["reviews"]
        assert [(each["reviewer"], each["note"]) for each in reviews] == [("Dr A", ""), ("Dr B", "mine")]


def test_the_printed_link_opens_the_store_and_leaves_its_secret_in_no_address(page, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url + request.headers.get("referer", "")))
    with review_app(tmp_path, key=None) as app, serving(app) as url:
        secret, dialog = app.state.secret, page.get_by_role("dialog")
        page.goto(url)
        expect(dialog).to_contain_text("Open the link that the server printed")
        page.keyboard.press("Escape")
        page.get_by_label("Question").fill("Which drug?")
        page.get_by_label("Options").fill("Protamine\nHeparin")
        page.get_by_role("button", name="Ask the panel").click()
        expect(page.locator(".answer")).to_have_text("A. Protamine")
        expect(dialog).to_be_visible()

        page.goto(f"{url}/#secret={secret}")  # in the open tab, which does not reload
        expect(page.get_by_role("link", name="Review this answer")).to_be_visible()
        expect(dialog).to_be_hidden()
        assert page.evaluate("location.href") == f"{url}/"

        page.evaluate("localStorage.clear()")
        page.goto("about:blank")
        page.goto(f"{url}/#secret={secret}")
        expect(page.locator("#waiting")).to_have_text("1")
        assert page.evaluate("location.href") == f"{url}/" and not page.context.cookies()

        page.evaluate("localStorage.secret = 'of an earlier start'")
        page.locator("#to-review").click()
        page.get_by_label("Secret", exact=True).fill(f"{url}/#secret={secret}")
        page.keyboard.press("Enter")
        expect(page.locator(".queue li")).to_contain_text(["Which drug?"])
    assert secret not in "".join(requests)


def test_a_corrected_case_leads_to_its_latest_version_which_can_be_withdrawn(page, tmp_path):
    with (
        review_server(tmp_path) as url,
        httpx.Client(base_url=url, headers={"Authorization": f"Bearer {KEY}"}, timeout=300) as web,
    ):
        scan = {"scan": "a.pdf", "uploads": {"a.pdf": b64encode(b"%PDF-1.7").decode()}}
        for name, patient, finding in (("3", "17", "EF 62%"), ("3", "17", "EF 26%"), ("17", "42", "Normal")):
            fields = {"id": name, "patient": patient, "tasks": "acuity", "echo_finding": finding}
            web.post("/v1/cases", json=fields | scan).raise_for_status()
        sign_in(page, f"{url}/#/review/1")
        expect(page.locator(".lead")).to_have_text("EF 62%")
        expect(page.locator(".decision")).to_have_count(0)
        page.get_by_role("link", name="Open the latest assessment").click()
        expect(page.locator(".lead")).to_have_text("EF 26%")
        expect(page.get_by_role("link", name="Download a.pdf")).to_be_visible()
        page.get_by_role("link", name="All cases of this patient").click()
        expect(page.locator(".queue li")).to_have_text([re.compile("^3Patient 17")])
        page.locator(".queue a").click()
        page.get_by_text("Withdraw this case").click()
        page.get_by_label("Reason", exact=True).fill(MARKUP)
        page.get_by_label("Withdrawn by").fill("Dr A")
        page.get_by_role("button", name="Withdraw").click()
        expect(page.locator("main > .problem")).to_have_text(f"Withdrawn by Dr A: {MARKUP}")
        expect(page.locator("#waiting")).to_have_text("1")
        assert_inert_and_fitting(page)
