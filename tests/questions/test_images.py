"""A question with an image gets its bytes or is reported, and is never answered blind."""

import tracemalloc
from base64 import b64encode

import pytest
from PIL import Image

from marc_engine.questions import ImageRow, Question, question_to_json, read_questions
from tests.questions.files import golds, listed, medmcqa
from tests.tables.files import save

PNG, JPEG = b"\x89PNG one", b"\xff\xd8\xff two"


def kinds(path, **flags):
    return [type(each) for each in read_questions(path, **flags)]


@pytest.mark.parametrize(
    "columns",
    [
        {"images": ["MM-1-a"]},
        {"imageURL": "https://example.org/1"},
        {"has_image": True},
        {"Figure 2": "2"},
        {"attachment": "scans/1.JPG"},
        {"question": 'Which? <img src="@@PLUGINFILE@@/1">'},
        {"question": "What does <image 1> show?"},
        {"context": "![ECG](ecg)"},
        {"options": ["a.png", "b.png"]},
        {"options": ["", ""], "option_a_image": "1"},
    ],
)
def test_an_image_is_found_wherever_it_stands(in_each_format, columns):
    plain, other = listed("A", "B")
    assert kinds(in_each_format([plain, other | columns])) == [Question, ImageRow]


@pytest.fixture
def pictures(tmp_path):
    (tmp_path / "scans").mkdir()
    for name, data in {"scans/1.png": PNG, "2.jpg": JPEG, "notes.png": b"No picture"}.items():
        (tmp_path / name).write_bytes(data)


@pytest.mark.parametrize(
    ("columns", "images"),
    [
        ({"image": "scans/1.png", "image_organ": "Head", "image_url": "https://example.org/1.png"}, [PNG]),
        ({"images": ["2.jpg", "scans/1.png"], "question": "<image 1> or <image 2>?"}, [JPEG, PNG]),
        ({"image_10": "2.jpg", "image_2": "scans/1.png", "image_3": ""}, [PNG, JPEG]),
        ({"image": "data:image/png;base64," + b64encode(PNG).decode(), "file_name": "x.png"}, [PNG]),
        ({"image": "2.jpg", "explanation_image": "scans/1.png"}, [JPEG]),
    ],
)
def test_images_come_from_beside_the_file_or_from_the_row(in_each_format, pictures, jsonl, columns, images):
    (question,) = read_questions(in_each_format([listed("A")[0] | columns]))
    assert list(question.images) == images
    assert list(read_questions(jsonl([question_to_json(question)]))) == [question]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"image": "3.png"}, "no such file"),
        ({"image": "notes.png"}, "not in one of PNG"),
        ({"image": "data:image/png;base64,abc"}, "padding"),
        ({"image": "https://example.org/1.png"}, "none is fetched"),
        ({"image_1": "2.jpg", "image_2": "https://example.org/1.png"}, "none is fetched"),
        ({"image": "2.jpg", "mask": "scans/1.png"}, "if the model may see 'mask'"),
        ({"answer_image": "2.jpg"}, "if the model may see 'answer_image'"),
        ({"image": "2.jpg", "question": "Like ![this](3.png)?"}, "stands in the text"),
    ],
)
def test_a_row_is_not_asked_with_an_image_missing_or_in_doubt(jsonl, pictures, columns, cause):
    (row,) = read_questions(jsonl([listed("A")[0] | columns]))
    assert isinstance(row, ImageRow) and cause in row.cause


def test_a_parquet_files_images_are_not_all_in_memory(tmp_path):
    rows = [
        row | {"image": {"bytes": PNG + bytes([at]) * 200_000, "path": "1.png"}}
        for at, row in enumerate(listed(*"A" * 250))
    ]
    path = save(tmp_path / "a.parquet", rows)
    tracemalloc.start()
    last = [each.images[0][-1] for each in read_questions(path)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert last == list(range(250)) and peak < 25e6  # of 50 MB


def test_rows_in_memory_may_hold_pillows_images():
    first, second = read_questions(
        [listed("A")[0] | {"image": Image.new("L", (2, 2), shade)} for shade in (0, 9)]
    )
    assert first.images[0].startswith(PNG[:4]) and first.images != second.images and "#" not in second.id


@pytest.mark.parametrize(
    "image", [{"bytes": b"1", "path": None}, [{"bytes": None, "path": "1"}], b"\x89PNG1"]
)
def test_an_image_in_parquet_is_found_under_any_name(tmp_path, image):
    plain, other = listed("A", "B")
    assert kinds(save(tmp_path / "a.parquet", [plain, other | {"xray": image}])) == [Question, ImageRow]


@pytest.mark.parametrize(
    "columns",
    [
        *({"image": empty} for empty in ("", None, [], [""], False, 0, "None", "N/A")),
        {"explanation_image": "1.png"},
        {"imaging": "CT", "clinical_picture": "Pale"},
        {"question": "Is [Na] <135 in a mirror image?"},
    ],
)
def test_what_is_no_image_of_the_question_is_passed_over(in_each_format, columns):
    assert kinds(in_each_format([listed("A")[0] | columns])) == [Question]


def test_the_flag_names_a_column_of_images_or_asks_without_them(jsonl):
    named, marked = listed("A", "B")
    path = jsonl([named | {"slide": "7"}, marked | {"image": "1.png", "question": "<image> Which?"}])
    assert kinds(path, columns={"image": "slide"}) == [ImageRow, ImageRow]
    assert kinds(path, columns={"image": "-"}) == [Question, Question]


def test_a_row_with_an_image_still_shows_where_the_numbers_start(jsonl):
    plain, other = medmcqa(2, 4)
    assert golds(jsonl([plain, other | {"image": "1.png"}]))[0] == "B"


@pytest.mark.parametrize(
    ("columns", "kind"),
    [
        ({"question": "What is https://example.org/ecg.JPG?"}, ImageRow),
        ({"question": 'Which? &lt;img src="1"&gt;'}, ImageRow),
        ({"meta": {"scan": "1.png"}}, ImageRow),
        ({"question": "By https://www.png.example.org/gif.html, which?"}, Question),
        ({"meta": {"source": "page1.png"}}, Question),
    ],
)
def test_an_image_is_found_in_a_link_escaped_html_or_a_nested_column(jsonl, columns, kind):
    assert kinds(jsonl([listed("A")[0] | columns])) == [kind]
