"""A question with an image is reported, and never answered blind."""

import pytest

from marc_engine.questions import ImageRow, Question, read_questions
from tests.questions.files import golds, listed, medmcqa
from tests.tables.files import save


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
