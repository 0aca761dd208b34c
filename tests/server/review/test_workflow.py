"""A clinician's whole job in a real browser. The tests share one server, so each has its own cases."""

import csv
import json
import re

import httpx
import pytest
from playwright.sync_api import expect

from marc_engine import Remote
from marc_engine.llm.formats import Field
from tests.llm.remote.endpoint import Endpoint, obedient
from tests.server.review.reviewing import KEY, MARKUP, Both, assert_inert_and_fitting, picture, review_server

FOUR = ["Protamine", "Vitamin K by mouth", "Naloxone", "Plasma"]
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def model():
    return Both(cardiology={"diagnosis": {"explanation": Field("The cardiology view is", cut=True)}})


@pytest.fixture(scope="module")
def web(model, tmp_path_factory):
    with (
        review_server(tmp_path_factory.mktemp("store"), model, threshold=None) as url,
        httpx.Client(base_url=url, headers={"Authorization": f"Bearer {KEY}"}, timeout=300) as client,
    ):
        yield client


@pytest.fixture
def visit(page, web):
    page.add_init_script(f"sessionStorage.apiKey = '{KEY}'")
    return lambda path, url=web.base_url: page.goto(f"{url}/#/{path}")


def send(web, id, **fields):
    fields = {"id": id, "tasks": "acuity", "echo_finding": "An effusion"} | fields
    return web.post("/v1/cases", json=fields).raise_for_status().json()["key"]


def review(web, key, reviewer, decision, **more):
    body = {"reviewer": reviewer, "decisions": {"acuity": decision}} | more
    return web.post(f"/v1/reviews/{key}", json=body).raise_for_status().json()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def ask(page, question):
    page.get_by_label("Question").fill(f"{question}\nA. Protamine\nB. Heparin")
    press(page, "Ask the panel")


def test_a_case_is_entered_corrected_and_withdrawn_on_a_phone(page, visit):
    page.set_viewport_size(PHONE)
    visit("review")
    expect(page.locator(".empty")).to_contain_text("marc case FILE")
    page.get_by_role("link", name="Enter a new case").click()
    photo = {"name": "O'Brien chest.png", "mimeType": "image/png", "buffer": picture()}
    for label, text in {"Case id": "typed", "Patient id": "007", "History": f"One\n{MARKUP}"}.items():
        page.get_by_label(label).fill(text)
    page.get_by_label("Kind").select_option("cxr")
    page.get_by_label("Written finding").fill("A large heart")
    page.get_by_label("Files").set_input_files(photo)
    page.get_by_label("Will this patient be admitted").check()
    page.reload()
    expect(page.locator(".caution")).to_contain_text("Attach again: O'Brien chest.png")
    page.get_by_label("Files").set_input_files(photo)
    press(page, "Add an examination")
    page.get_by_label("Kind").last.select_option("echo")
    page.get_by_label("Files").last.set_input_files({"name": "e.txt", "mimeType": "", "buffer": b"EF 35%"})
    page.get_by_label("Age in years").fill("212")
    page.locator("#to-ask").click()
    page.go_back()
    press(page, "Assess the case")
    expect(page.get_by_role("alert")).to_contain_text("The age 212 is impossible")
    assert_inert_and_fitting(page)

    held = []
    page.route("**/v1/cases?*", lambda route: held.append(route), times=1)
    page.get_by_label("Age in years").fill("72")
    press(page, "Assess the case")
    expect(page.get_by_role("progressbar")).to_be_visible()
    while not held:
        page.wait_for_timeout(20)
    held[0].continue_()
    expect(page.locator(".examination .lead")).to_have_text(["A large heart", "EF 35%"])
    assert page.locator("dd", has_text="One").inner_text() == f"One\n{MARKUP}"
    assert_inert_and_fitting(page)

    page.get_by_role("link", name="Correct this case").click()
    expect(page.get_by_label("Patient id")).not_to_be_editable()
    page.get_by_label("Written finding").first.fill("A small heart")
    press(page, "Assess the correction")
    expect(page.locator(".examination .lead")).to_have_text(["A small heart", "EF 35%"])
    expect(page.get_by_text("This is version 2 of the case")).to_be_visible()
    expect(page.locator("figure img")).to_be_visible()
    expect(page.locator("legend")).to_contain_text(["be admitted to hospital"])

    page.get_by_role("link", name="← Queue").click()
    expect(page.locator(".queue .decisions")).to_have_text(["Admission: high risk"])
    is_cut = "nodes => nodes.some(node => node.scrollWidth > node.clientWidth)"
    assert not page.locator(".queue .decisions, .queue .decisions p").evaluate_all(is_cut)
    assert_inert_and_fitting(page)
    page.locator(".queue a").click()
    page.get_by_text("Withdraw this case").click()
    page.get_by_label("Reason", exact=True).fill("A test")
    page.reload()
    page.get_by_label("Withdrawn by").fill("Dr A")
    press(page, "Withdraw")
    expect(page.locator("main > .problem")).to_have_text("Withdrawn by Dr A: A test")


def test_a_new_case_with_an_id_that_was_used_before_corrects_nothing(page, visit, web):
    for finding in ("EF 62%", "EF 26%"):
        visit("case")
        page.get_by_label("Case id").fill("bed 4")
        page.get_by_label("Kind").select_option("echo")
        page.get_by_label("Written finding").fill(finding)
        press(page, "Assess the case")
        expect(page.locator(".examination .lead")).to_have_text(finding)
    assert [each["version"] for each in web.get("/v1/reviews?find=bed 4").json()["entries"]] == [1, 1]


def test_a_review_of_a_case_that_was_corrected_meanwhile_leads_to_the_correction(page, visit, web):
    page.set_viewport_size(PHONE)
    visit(f"review/{send(web, 'overtaken')}")
    page.get_by_label("Your name").fill("Dr A")
    key = send(web, "overtaken", echo_finding="No effusion")
    press(page, "Accept")
    page.get_by_role("link", name="Open the latest assessment").click()
    expect(page.locator(".examination .lead")).to_have_text("No effusion")
    review(web, key, "Dr A", "acute")


def test_files_past_the_limits_are_refused_before_they_are_sent(page, visit, tmp_path):
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    with (large := tmp_path / "large.dcm").open("wb") as file:
        file.truncate((64 << 20) + 1)
    many = [{"name": f"{n}.png", "mimeType": "", "buffer": b"x"} for n in range(65)]
    visit("case")
    page.get_by_label("Kind").select_option("cxr")
    for files, message in ((large, "may have 64 MiB in all"), (many, "may have 64 files, and this has 65")):
        page.get_by_label("Files").set_input_files(files)
        press(page, "Assess the case")
        expect(page.get_by_role("alert")).to_contain_text(message)
    assert not posts


def test_what_is_pasted_is_shown_for_a_check_and_outlasts_a_reload(page, visit):
    visit("ask")
    wrapped = "A. Protamine\nB. Vitamin K\nby mouth\nC. Naloxone\nD. Plasma"
    columns = "A. Protamine    C. Naloxone\nB. Vitamin K by mouth    D. Plasma"
    pasted = [
        (f"One?\n{wrapped}", ""),
        ("Two?", wrapped),
        ("Three?", columns),
        ("Four?", f"{wrapped}\nAnswer: A"),
    ]
    for question, options in pasted:
        page.get_by_label("Question").fill(question)
        page.get_by_label("Options").fill(options)
        expect(page.locator(".preview p").first).to_have_text(question.split()[0])
        expect(page.locator(".preview li")).to_have_text(FOUR)
    page.reload()
    expect(page.locator(".preview .caution")).to_contain_text("give the answer away: Answer: A")


def test_the_cards_say_when_the_panel_is_stopped_or_the_server_is_lost(page, visit, model):
    # Ends the stream as a browser does when its connection breaks.
    page.add_init_script("""const fetchWhole = fetch;
        window.fetch = async (path, request) => {
            const response = await fetchWhole(path, request);
            if (path !== "v1/panel") return response;
            const start = (stream) => { window.lose = () => stream.error(new TypeError("network error")) };
            return new Response(response.body.pipeThrough(new TransformStream({ start })));
        }""")
    visit("ask")
    model.checking.clear()
    try:
        for end, word in (
            (lambda: press(page, "Stop"), "Stopped"),
            (lambda: page.evaluate("lose()"), "Interrupted"),
        ):
            ask(page, "Slow?")
            expect(page.get_by_text("Checking its reasoning")).to_have_count(4)
            end()
            expect(page.locator(".specialist .caution")).to_have_text(
                [f"{word} before its reasoning was checked."] * 4
            )
            expect(page.get_by_text("Checking its reasoning")).to_have_count(0)
        expect(page.get_by_role("alert")).to_have_text("The connection was lost before the verdict")
    finally:
        model.checking.set()


def test_a_verdict_outlasts_a_failed_request_and_gives_way_to_a_clinicians_decision(page, visit, web):
    def stored():
        return web.get("/v1/reviews", params={"find": "anticoagulant"}).json()["entries"]

    page.route("**/v1/reviews?find=*", lambda route: route.abort(), times=1)
    visit("ask")
    ask(page, f"{'A long history. ' * 20}Which anticoagulant is given?")
    expect(page.get_by_role("link", name="Find this answer")).to_be_visible()
    expect(page.locator(".answer")).to_have_text("A. Protamine")
    cardiology = page.locator(".specialist").nth(1)
    expect(cardiology).to_contain_text("The cardiology view is… (cut off)")
    cardiology.get_by_text("Its whole reasoning Cut off").click()
    expect(cardiology.locator(".trace .text")).to_be_visible()
    expect(page.locator(".trace .chip")).to_have_count(1)

    web.post(f"/v1/reviews/{stored()[0]['key']}", json={"reviewer": "Dr Q", "decisions": {"answer": "B"}})
    press(page, "Ask the panel")
    expect(page.locator(".decided")).to_contain_text("Dr Q")
    expect(page.locator(".answer")).to_have_text(["Heparin"])
    assert len(stored()) == 1
    page.get_by_role("textbox", name="Question").fill("Which antidote is given?")
    assert page.locator(".decided").count() == 0

    page.locator("#to-review").click()
    page.get_by_role("searchbox").fill("GIVEN which anticoag")
    press(page, "Find")
    expect(page.locator(".queue .decisions")).to_have_text(["Answer: B. Heparin"])
    page.locator(".queue a").click()
    expect(page.locator(".history dd")).to_have_text("B. Heparin")


def test_fast_mode_over_a_remote_model_shows_probabilities_and_thoughts_and_no_checks(page, visit, tmp_path):
    def thoughtful(body):
        reply = obedient(body)
        reply.body["choices"][0]["message"]["reasoning_content"] = MARKUP
        return reply

    with Endpoint(thoughtful) as endpoint:
        remote = Remote("mock-1", endpoint.url)
        with review_server(tmp_path, remote, mode="fast") as url:
            visit("ask", url)
            ask(page, "Remote?")
            expect(page.get_by_role("link", name="Review this answer")).to_be_visible()
            expect(page.locator(".specialist .letters .gauge")).to_have_count(8)
            assert not re.search(
                "(?i)check", " ".join(page.locator("main > p, .specialist").all_inner_texts())
            )
            page.get_by_text("Its thought").first.click()
            expect(page.locator(".trace .text").first).to_have_text(MARKUP)
            assert_inert_and_fitting(page)
            page.get_by_role("link", name="Review this answer").click()
            page.get_by_label("Your name").fill("Dr R")
            press(page, "Accept")
            expect(page.locator(".saved")).to_be_visible()
            page.get_by_role("link", name="← Queue").click()
            with page.expect_download() as download:
                press(page, "Export JSON Lines")
            assert json.loads(download.value.path().read_text())["models"][0]["model"] == "mock-1"
        remote.close()


def test_typed_work_survives_beside_the_patients_visits_by_date(page, visit, web):
    dates = {"may": "2024-05-01", "june": "2024-06-01", "march": "2024-03-01"}
    key, *_ = [
        send(web, id, patient="Müller-9", date=date, echo_finding=f"EF in {id}") for id, date in dates.items()
    ]
    visit(f"review/{key}")
    expect(page.locator(".visits li b")).to_have_text(
        ["2024-06-01 · june", "2024-05-01 · this case", "2024-03-01 · march"]
    )
    expect(page.locator(".visits li").last).to_contain_text("EF in march")
    page.get_by_role("radio", name="Non-acute").check()
    page.get_by_label("Note").fill("Half a thought")
    page.get_by_role("link", name="All cases of this patient").click()
    expect(page.locator(".queue time")).to_have_text(["2024-06-01", "2024-05-01", "2024-03-01"])
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(page.get_by_label("Note")).to_have_value("Half a thought")
        expect(page.get_by_role("radio", name="Non-acute")).to_be_checked()

    review(web, key, "Dr A", "acute")
    page.reload()
    expect(page.locator(".decision .caution")).to_contain_text("A review has come in")
    expect(page.locator(".decision :checked")).to_have_count(0)
    page.get_by_role("radio", name="Non-acute").check()
    page.get_by_label("Your name").fill("Dr B")
    press(page, "Save my decision")
    expect(page.locator(".saved")).to_be_visible()
    page.get_by_label("Note").press("x")
    expect(page.locator(".saved")).to_have_count(0)

    visit("review?find=ÜLLER")
    expect(page.locator(".queue b")).to_have_text(["march", "june", "may"])


def test_reviews_are_listed_by_their_time_with_disagreement_marked_and_are_exported(page, visit, web):
    first, second = send(web, "disputed"), send(web, "agreed")
    review(web, first, "Dr A", "non-acute", note="=1+1")
    review(web, second, "Dr A", "acute")
    last = review(web, first, "Dr B", "acute")
    visit("review?status=reviewed")
    rows = page.locator(".queue li")
    expect(rows.nth(0).locator("b, .chip.warn")).to_have_text(
        ["disputed", "Reversed by Dr B", "Reviewers disagree"]
    )
    expect(rows.nth(1).locator("b, .chip.good")).to_have_text(["agreed", "Accepted by Dr A"])
    expect(rows.nth(0).locator("time")).to_have_js_property("dateTime", last["at"])
    with page.expect_download() as download:
        press(page, "Export CSV")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        exported = [(row["reviewer"], row["note"]) for row in csv.DictReader(file) if row["id"] == "disputed"]
    assert exported == [("Dr A", "'=1+1"), ("Dr B", "")]
    rows.first.click()
    expect(page.locator(".history .caution")).to_contain_text("The reviewers disagree")
    page.get_by_role("link", name="← Queue").click()
    expect(page.locator(".tabs [aria-current]")).to_contain_text("Reviewed")


def test_the_queue_keeps_its_place_and_moves_on_from_a_skipped_case(page, visit, web):
    keys = [send(web, f"urgent {n}", history=f"chance=0.99{9 - n}") for n in range(4)]
    visit("review?status=waiting&offset=1")
    expect(page.get_by_text("Cases come by urgency")).to_be_visible()
    page.locator(".queue a").first.click()
    expect(page.locator("h1")).to_have_text("Case urgent 1")
    page.get_by_role("link", name="Next →").click()
    expect(page.locator("h1")).to_have_text("Case urgent 2")
    page.get_by_label("Your name").fill("Dr A")
    press(page, "Accept")
    page.get_by_role("link", name="Next in the queue").click()
    expect(page.locator("h1")).to_have_text("Case urgent 3")
    page.get_by_role("link", name="← Queue").click()
    expect(page.locator(".queue b").first).to_have_text("urgent 1")

    again = send(web, "urgent 2", history="chance=0.997", labels={"acuity": 1})  # The evidence is the same.
    visit(f"review/{keys[2]}")
    expect(page.get_by_role("link", name="Open the latest assessment")).to_have_attribute(
        "href", f"#/review/{again}"
    )
