from base64 import b64encode
from contextlib import closing
from hashlib import sha256
from http.client import HTTPConnection

import httpx
import pytest

from marc_engine.server.review import uploads
from tests.panel.scripted import OPTIONS, QUESTION
from tests.server.review.reviewing import KEY, picture, review_server
from tests.server.serving import refusal

TASK = {"tasks": ["acuity"]}


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    with (
        review_server(tmp_path_factory.mktemp("store")) as url,
        httpx.Client(base_url=url, headers={"Authorization": f"Bearer {KEY}"}, timeout=300) as client,
    ):
        yield client


def upload(name="echo.txt", content=b"A small effusion.", file=None):
    examinations = [{"modality": "echo", "file": file or name}]
    return TASK | {"examinations": examinations, "uploads": {name: b64encode(content).decode()}}


def test_an_uploaded_case_is_read_stored_once_and_can_be_overruled(web):
    outcome, again = (web.post("/v1/cases", json=upload()).json() for _ in range(2))
    assert (
        outcome == again
        and outcome["findings"][0]["text"] == "A small effusion."
        and not outcome["escalated"]
    )
    path = f"/v1/reviews/{outcome['key']}"
    assert web.get(f"{path}/examinations/0").text == "A small effusion."
    review = web.post(path, json={"reviewer": "Dr A", "decisions": {"acuity": "non-acute"}}).json()
    assert (review["modified"], review["threshold"]) == (True, [0.3, 0.299])
    entry = web.get(path).json()
    assert entry["reviews"] == [review] and entry["status"] == "reviewed"
    assert [step["agent"] for step in entry["steps"]] == ["ECHO specialist", *["Language model"] * 3]


def test_a_review_that_has_not_seen_the_latest_is_refused(web):
    path = f"/v1/reviews/{web.post('/v1/cases', json=upload(content=b'Stale.')).json()['key']}"
    change = {"reviewer": "Dr A", "decisions": {"acuity": "non-acute"}, "seen": 0}
    first, twice = (web.post(path, json=change).json() for _ in range(2))
    stale = {"reviewer": "Dr B", "decisions": {"acuity": "acute"}, "seen": 0}
    assert "Dr A has reviewed this" in refusal(web.post(path, json=stale), 409)["message"]
    assert web.get(path).json()["reviews"] == [first] == [twice]
    assert web.post(path, json=stale | {"seen": 1}).json()["decisions"] == {"acuity": "acute"}


def test_a_case_is_corrected_listed_by_its_patient_and_withdrawn(web):
    def send(finding, id="3", patient="17", **query):
        fields = TASK | {"id": id, "patient": patient, "echo_finding": finding}
        return web.post("/v1/cases", json=fields, params=query).json()["key"]

    def listed():
        return [each["key"] for each in web.get("/v1/reviews", params={"patient": "17"}).json()["entries"]]

    old, new, _ = send("EF 62%"), send("EF 26%"), send("Normal", id="17", patient="42")
    assert listed() == [new]
    assert "corrected" in refusal(web.post(f"/v1/reviews/{old}", json={"reviewer": "A"}), 409)["message"]
    done = web.post(f"/v1/reviews/{new}/withdrawal", json={"reviewer": "A", "reason": "Misfiled"}).json()
    assert listed() == [] and web.get(f"/v1/reviews/{old}").json()["withdrawal"] == done
    assert send("Normal", patient=None, source="north") != send("Normal", patient=None, source="south")


def test_a_request_cannot_name_a_path_on_the_server(web, tmp_path):
    (secret := tmp_path / "secret.txt").write_text("private")
    for body in (upload(file=str(secret)), upload(file="../secret.txt"), TASK | {"echo_file": str(secret)}):
        assert "cannot name a path" in refusal(web.post("/v1/cases", json=body))["message"]
    for name in (str(secret), "../x", "..", "a/b", "a\\b", "a\0", "é" * 130):
        assert "plain file name" in refusal(web.post("/v1/cases", json=upload(name)))["message"]
    assert secret.read_text() == "private"


@pytest.mark.parametrize("signal", ["r.dat", "00017.dat"])
def test_a_records_signal_file_counts_as_named(web, signal):
    uploads = {"r.hea": b64encode(f"r 1 100\n{signal} 16\n".encode()).decode(), signal: "AAAA"}
    assert web.post("/v1/cases", json=TASK | {"ecg": "r.hea", "uploads": uploads}).status_code == 200


@pytest.mark.parametrize(
    "name", ["O'Brien & son #2 [1].txt", "Scan 10.00\u202fAM.txt", "Mu\u0308ller 肺.txt"]
)
def test_an_upload_keeps_the_name_that_a_person_gave_it(web, name):
    outcome = web.post("/v1/cases", json=upload(name, file=[name])).json()
    assert outcome["findings"][0]["text"] == "A small effusion."


def test_uploads_past_the_limits_are_refused(web, monkeypatch):
    many = TASK | {"uploads": {f"{n}.txt": "" for n in range(65)}}
    assert "64 uploads at most" in refusal(web.post("/v1/cases", json=many))["message"]
    monkeypatch.setattr(uploads, "MAX_BYTES", 1 << 20)
    assert (
        "1 MiB in all"
        in refusal(web.post("/v1/cases", json=upload(content=bytes(2**20 + 1))), 413)["message"]
    )
    with closing(
        HTTPConnection(web.base_url.host, web.base_url.port)
    ) as connection:  # No byte of it is sent.
        connection.request("POST", "/v1/cases", headers={**web.headers, "Content-Length": str(97 << 20)})
        assert connection.getresponse().status == 413


def test_a_correction_stays_with_its_entrys_visit_whatever_has_changed(web):
    first = TASK | {"id": "c", "age": 40, "sex": "male", "echo_finding": "EF 62%", "labels": {"acuity": 1}}
    key = web.post("/v1/cases?source=north", json=first).json()["key"]
    path, second = (
        f"/v1/cases?corrects={key}",
        TASK | {"patient": "c1", "age": 80, "sex": "female", "echo_finding": "EF 26%"},
    )
    entry = web.get(f"/v1/reviews/{web.post(path, json=second).json()['key']}").json()
    assert (entry["name"], entry["version"], entry["case"]["labels"]) == ("c", 2, {"acuity": True})
    assert web.get(f"/v1/reviews/{key}").json()["successor"] == entry["key"]
    assert "superseded" in refusal(web.post(path, json=second), 409)["message"]
    moved = web.post(f"/v1/cases?corrects={entry['key']}", json=second | {"patient": "c2"})
    assert "keeps the patient" in refusal(moved)["message"]


@pytest.mark.parametrize(
    ("options", "left_out"),
    [
        ("A. Stop it\nB. Give vitamin\nK at once\nC. Wait\nD. Give Plasma", ""),
        ("A. Stop it\tC. Wait\nB. Give vitamin K at once\tD. Give Plasma", ""),
        ("(a) Stop it  (b) Give vitamin K at once\n(c) Wait  (d) Give Plasma\nAnswer: A", "Answer: A"),
        ("A. Stop it\nB. Give vitamin K at once\nC. Wait\nD. Give Plasma Answer: A", "Answer: A"),
        (
            "A) Stop it\nB) Give vitamin K at once\nC) Wait\nD) Give Plasma\n\n**Answer:** B\nSince.",
            "**Answer:** B\nSince.",
        ),
        *(
            (f"A. Stop it\nB. Give vitamin K at once\nC. Wait\nD. Give Plasma\n{end}", end)
            for end in (
                "The correct answer is B.",
                "Correct option: B",
                "Key: B",
                "Answer B",
                "(Answer = B)",
                "Answer \u2013 B",
                "Explanation: It acts.\nAnswer: B",
            )
        ),
    ],
)
def test_a_pasted_question_reads_the_same_in_one_box_or_two(web, options, left_out):
    four = ["Stop it", "Give vitamin K at once", "Wait", "Give Plasma"]
    for body in ({"question": f"Next?\n{options}"}, {"question": "Next?", "options": options}):
        understood = web.post("/v1/questions/parse", json=body).json()
        assert list(understood.values()) == ["Next?", four, "choice", None, left_out]


@pytest.mark.parametrize(
    ("options", "read"),
    [
        ("C. difficile\nA. fumigatus\nB. cereus", ["C. difficile", "A. fumigatus", "B. cereus"]),
        ("A rash\nA fever\nAnswer: A", ["A rash", "A fever"]),
        ("Answer a call\nKey: a legend\nExplanation", ["Answer a call", "Key: a legend", "Explanation"]),
        ("A. Wait\nB. Give\nPlasma", ["Wait", "Give Plasma"]),
    ],
)
def test_all_in_the_options_own_box_is_an_option(web, options, read):
    assert (
        web.post("/v1/questions/parse", json={"question": "Q?", "options": options}).json()["options"] == read
    )


def test_a_decision_is_found_for_the_same_question_until_it_is_withdrawn(web):
    def decided(question, *options):
        return web.post("/v1/questions/decision", json={"question": question, "options": options}).json()[
            "entry"
        ]

    asked = web.post("/v1/panel", json={"question": "Which salt?", "options": ["Mg", "K"]}).json()
    [row] = web.get("/v1/reviews", params={"find": asked["id"]}).json()["entries"]
    assert decided("Which salt?", "Mg", "K") is None
    web.post(f"/v1/reviews/{row['key']}", json={"reviewer": "A", "decisions": {"answer": "B"}})
    assert decided("Which\nsalt? ", "K", "Mg")["key"] == row["key"]
    assert decided("Which salt?", "mg", "K") is decided("Which salt?", "Mg", "K", "Na") is None
    web.post(f"/v1/reviews/{row['key']}/withdrawal", json={"reviewer": "A", "reason": "A test"})
    assert decided("Which salt?", "Mg", "K") is None


@pytest.mark.parametrize("pointer", ["Both A and B", "All of the above"])
def test_a_decision_on_options_that_point_at_others_holds_for_their_order_only(web, pointer):
    asked = {"question": "Which is a metal?", "options": ["Iron", "Zinc", pointer, "Iodine"]}
    found = {"find": web.post("/v1/panel", json=asked).json()["id"]}
    [row] = web.get("/v1/reviews", params=found).json()["entries"]
    web.post(f"/v1/reviews/{row['key']}", json={"reviewer": "A", "decisions": {"answer": "C"}})
    assert web.post("/v1/questions/decision", json=asked).json()["entry"]["key"] == row["key"]
    asked["options"] = ["Iron", "Iodine", pointer, "Zinc"]
    assert web.post("/v1/questions/decision", json=asked).json()["entry"] is None


def test_a_decision_holds_only_for_the_same_images(web):
    def ask(*images):
        parts = [{"type": "text", "text": "What is shown?\nA. Pneumonia\nB. Effusion"}]
        for each in images:
            url = f"data:image/png;base64,{b64encode(each).decode()}"
            parts.append({"type": "image_url", "image_url": {"url": url}})
        body = {"model": "marc-panel", "messages": [{"role": "user", "content": parts}]}
        found = {"find": web.post("/v1/chat/completions", json=body).json()["id"]}
        [row] = web.get("/v1/reviews", params=found).json()["entries"]
        return web.get(f"/v1/reviews/{row['key']}").json()

    first = ask(picture())
    assert first["images"] == [sha256(picture()).hexdigest()]
    web.post(f"/v1/reviews/{first['key']}", json={"reviewer": "A"})
    assert ask(picture())["decided"]["key"] == first["key"]
    assert ask()["decided"] is ask(picture() + b"\0")["decided"] is None


def test_an_unreadable_upload_is_named_without_the_servers_folder(web):
    outcome = web.post("/v1/cases", json=upload(content=b"?")).json()
    assert outcome["errors"] == ["echo.txt is garbled"] and outcome["escalated"]


@pytest.mark.parametrize(
    ("path", "body", "status", "named"),
    [
        ("/v1/cases", TASK | {"age": 212}, 400, "the age 212 is impossible"),
        ("/v1/cases", upload() | {"uploads": {"echo.txt": "%%"}}, 400, "not valid base64"),
        ("/v1/cases", TASK | {"uploads": {"ecg.png": ""}}, 400, "names the upload 'ecg.png'"),
        ("/v1/cases", upload() | {"uploads": {"echo.txt": "", "b.txt": ""}}, 400, "names the upload 'b.txt'"),
        ("/v1/cases", {}, 400, "name the case's tasks"),
        ("/v1/reviews/999", {"reviewer": "A"}, 404, "no entry 999"),
        ("/v1/reviews/1", {}, 400, "reviewer"),
        ("/v1/reviews/999/withdrawal", {"reviewer": "A", "reason": "x"}, 404, "no entry 999"),
        (f"/v1/reviews/{2**64}", {"reviewer": "A"}, 400, "key"),
    ],
)
def test_a_faulty_request_is_named(web, path, body, status, named):
    assert named in refusal(web.post(path, json=body), status)["message"]


def test_a_deferred_question_waits_and_a_chat_title_does_not(web):
    before = web.get("/v1/reviews").json()["counts"]["waiting"]
    asked = web.post("/v1/panel", json={"question": QUESTION, "options": OPTIONS}).json()
    web.post(
        "/v1/chat/completions",
        json={"model": "marc-panel", "messages": [{"role": "user", "content": "Title?"}]},
    )
    page = web.get("/v1/reviews").json()
    assert page["counts"]["waiting"] == before + 1
    assert (page["entries"][-1]["name"], page["entries"][-1]["title"]) == (asked["id"], QUESTION)


def test_only_the_pages_own_files_need_no_key(web):
    stranger = {"Authorization": ""}
    page = web.get("/", headers=stranger)
    assert (
        "Not a medical device" in page.text
        and "default-src 'none'" in page.headers["content-security-policy"]
    )
    for path in ("/v1/reviews", "/v1/reviews/1", "/v1/reviews/1/examinations/0", "/v1/audit"):
        refusal(web.get(path, headers=stranger), 401)
    refusal(web.post("/v1/cases", json=upload(), headers=stranger), 401)
    refusal(
        web.post("/v1/reviews/1", json={"reviewer": "A"}, headers={"Origin": "http://elsewhere.test"}), 403
    )
