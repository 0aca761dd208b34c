"""A workbook's cell reads as a person sees it, or its row is reported."""

import datetime
import io
import random
import re
import zipfile

import openpyxl
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.chart import BarChart
from openpyxl.drawing.image import Image
from openpyxl.formatting.rule import Rule
from openpyxl.styles import Font, PatternFill
from openpyxl.styles.differential import DifferentialStyle
from openpyxl.styles.numbers import NumberFormat
from openpyxl.worksheet.formula import ArrayFormula
from PIL import Image as Pillow

from marc_engine.cases.fields import parse_case
from marc_engine.errors import InputError
from marc_engine.panel import corpus
from marc_engine.questions import BrokenRow, ImageRow, read_questions
from marc_engine.specialists.datasets.table import rows_of
from marc_engine.tables import cells, read_table
from tests.questions.files import golds


@pytest.fixture
def sheet():
    """Three questions. The tests change C3, the last option of the second."""
    sheet = openpyxl.Workbook().active
    sheet.append(["question", "A", "B", "answer", "notes", "explanation"])
    for number in range(3):
        sheet.append([f"Question {number}?", "Iron", "Zinc", "B"])
    return sheet


@pytest.fixture
def saved(sheet, tmp_path):
    """Saves the sheet, and replaces patterns in its XML, for what openpyxl cannot write."""

    def save(*changes):
        sheet.parent.save(plain := io.BytesIO())
        with zipfile.ZipFile(plain) as source, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as target:
            for name in source.namelist():
                data = source.read(name)
                for old, new in changes if name.endswith((".xml", ".rels")) else ():
                    data = re.sub(old, new, data.decode()).encode()
                target.writestr(name, data)
        return tmp_path / "a.xlsx"

    return save


def c3(attributes, inside):
    return '<c r="C3".*?</c>', f'<c r="C3" {attributes}>{inside}</c>'


def second(path):
    """The second question's last option, or "!" and why its row is reported. The others must be whole."""
    first, middle, last = read_questions(path)
    assert first.options == last.options == ("Iron", "Zinc")
    return f"!{middle.cause}" if isinstance(middle, BrokenRow) else middle.options[-1]


def rich(*parts):
    return CellRichText(*(TextBlock(InlineFont(**p[1]), p[0]) if isinstance(p, tuple) else p for p in parts))


def picture():
    Pillow.new("L", (4, 4)).save(file := io.BytesIO(), "png")
    return Image(file)


UP, DOWN, SYMBOL = {"vertAlign": "superscript"}, {"vertAlign": "subscript"}, {"rFont": "Symbol"}


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (rich("10", ("5", UP), " CFU/mL"), "10⁵ CFU/mL"),
        (rich("HCO", ("3", DOWN), ("- ", UP), "low"), "HCO₃⁻ low"),
        (rich("x", ("0.5", UP), " V", ("max", DOWN)), "x^(0.5) V_(max)"),
        (rich("2", ("nd", UP), " dose", ("®", UP)), "2nd dose®"),
        (rich("5 ", ("m", SYMBOL), "g ", ("\uf0b3 2", SYMBOL)), "5 μg ≥ 2"),
        (rich("Not ", ("this", {"b": True, "strike": False})), "Not this"),
        ("one_x000D_\ntwo _x005F_x0041_", "one\ntwo _x0041_"),
        (True, "TRUE"),
    ],
)
def test_text_reads_as_its_fonts_show_it(sheet, saved, value, shown):
    sheet["C3"] = value
    assert second(saved()) == shown


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [  # As LibreOffice shows them.
        (500, '0" µg"', "500 µg"),
        (2.5, 'General\\ "mmol/L"', "2.5 mmol/L"),
        (1500, '[>=1000]0.0,"g";0"mg"', "1.5g"),
        (64, '"1:"0', "1:64"),
        (2 / 3, "# ?/?", "2/3"),
        (1.5, "# ?/?", "1 1/2"),
        (0.125, "0.0%", "12.5%"),
        (0.126, "0%", "13%"),
        (2.5, "0", "3"),
        (7, "000", "007"),
        (1234567, "#,##0", "1,234,567"),
        (120000, "0.00E+00", "1.20E+05"),
        (-2, "0;(0)", "(2)"),
        (0.1 + 0.2, "General", "0.3"),
        (0.00001, "General", "0.00001"),
        ("five", '@" mg"', "five mg"),
    ],
)
def test_a_value_reads_as_its_number_format_shows_it(sheet, saved, value, code, shown):
    sheet["C3"], sheet["C3"].number_format = value, code
    assert second(saved()) == shown


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"value": rich(("10", {"strike": True}), "20 mg")}, "C3 has text that is struck out"),
        ({"font": Font(strike=True)}, "struck out"),
        ({"value": 5, "font": Font(strike=True)}, "struck out"),
        ({"font": Font(name="Wingdings")}, "font 'wingdings'"),
        ({"value": rich(("æ", SYMBOL))}, "unknown sign"),
        ({"font": Font(color="FFFFFFFF")}, "colour of its background"),
        ({"font": Font(color="FF0000"), "fill": PatternFill("solid", "FF0000")}, "colour of its background"),
        ({"value": rich("Zinc", (" (right)", {"color": "FFFFFF"}))}, "colour of its background"),
        ({"number_format": ";;;"}, "number format hides"),
        ({"value": -2, "number_format": "0;[Red]0"}, "holds -2 under the number format"),
        ({"value": 2.5, "number_format": "?/8"}, "holds 2.5 under the number format"),
        ({"value": 0.999, "number_format": "0.0E+0"}, "holds 0.999 under the number format"),
        ({"value": 46024, "number_format": "d-mmm"}, "date or time 2-Jan"),
        ({"value": datetime.time(1, 2)}, "date or time 1:02"),
        ({"value": 1e12, "number_format": "d-mmm"}, "formatted as a date"),
        ({"value": "#DIV/0!"}, "error #DIV/0!"),
        ({"value": "#N/A"}, "error #N/A"),
        ({"value": "=C2"}, "C3 has a formula with no saved value"),
    ],
)
def test_a_cell_that_no_text_stands_for_is_reported_if_it_is_used(sheet, saved, settings, cause):
    for cell in (sheet["C3"], sheet["E2"], sheet["H4"]):
        for name, value in ({"value": "Zinc"} | settings).items():
            setattr(cell, name, value)
    assert (found := second(saved())).startswith("!") and cause in found


def test_a_whole_cell_may_be_in_a_font(sheet, saved):
    sheet["C3"], sheet["C3"].font = "ab", Font(name="Symbol", color="FFFFFF")
    sheet["C3"].fill = PatternFill("solid", "000080")
    assert second(saved()) == "αβ"


@pytest.mark.parametrize(
    ("changes", "shown"),
    [
        ([c3('t="str"', "<f>C2</f><v>Tin</v>")], "Tin"),
        ([c3("", "<f>1-1</f><v>0</v>"), ('fullCalcOnLoad="1"', "")], "0"),
        ([c3("", "<f>C2</f><v>0</v>")], "!cell C3 has a formula with no saved value"),
        (
            [c3('t="str"', '<f>""</f><v></v>'), ('fullCalcOnLoad="1"', "")],
            "!a question needs 2 to 26 options",
        ),
        ([c3('t="e" vm="1"', "<v>#VALUE!</v>")], "!the question has an image"),
        ([c3('t="str"', '<f>_xlfn.DISPIMG("1",1)</f><v>x</v>')], "!the question has an image"),
        ([c3('t="inlineStr"', "<is><t>肺</t><rPh><t>はい</t></rPh></is>")], "肺"),
        ([(r' r="[A-Z]*\d+"', "")], "Zinc"),
        ([("schemas.openxmlformats.org/spreadsheetml/2006", "purl.oclc.org/ooxml/spreadsheetml")], "Zinc"),
        (
            [
                (r"<worksheet xmlns=", "<worksheet xmlns:x="),
                (r"<(/?)(worksheet|sheetData|row|c|is|t|v)\b(?!:)", r"<\1x:\2"),
            ],
            "Zinc",
        ),
    ],
)
def test_cells_as_other_programs_write_them(saved, changes, shown):
    assert second(saved(*changes)).startswith(shown)


def test_every_cell_of_an_array_formula_with_no_values_is_reported(sheet, saved):
    sheet["D2"], sheet["D3"] = ArrayFormula("D2:D3", "=UPPER(E2:E3)"), None
    first, middle, last = golds(saved())
    assert "no saved value" in first and "no saved value" in middle and last == "B"


def test_a_hidden_row_is_reported(sheet, saved):
    sheet.row_dimensions[3].hidden = True
    assert "the row is hidden" in second(saved())


def test_a_hidden_column_is_reported_only_where_it_is_used(sheet, saved):
    sheet["E2"] = "Revise"
    sheet.column_dimensions["E"].hidden = True
    assert golds(saved()) == ["B"] * 3
    sheet.column_dimensions["D"].hidden = True
    with pytest.raises(InputError, match="cell D2 is in a hidden column"):
        golds(saved())


def test_a_merged_cell_stands_in_each_of_its_rows(sheet, saved):
    sheet["E1"], sheet["E2"] = "case", "A man is pale."
    sheet.merge_cells("E2:E3")
    assert [each.question for each in read_questions(saved())] == [
        "A man is pale.\n\nQuestion 0?",
        "A man is pale.\n\nQuestion 1?",
        "Question 2?",
    ]
    sheet.merge_cells("C3:D3")
    assert second(saved()) == "!cell D3 is merged into C3"


def test_a_header_may_have_two_rows_and_a_merged_title(sheet, saved):
    sheet.insert_rows(1, 2)
    sheet["A1"], sheet["A2"], sheet["B2"], sheet["D2"] = "Spring term", "question", "Choices", "answer"
    for area in ("A1:F1", "A2:A3", "B2:C2", "D2:D3"):
        sheet.merge_cells(area)
    assert golds(saved()) == ["B"] * 3


def test_a_header_that_cannot_be_read_is_refused(sheet, saved):
    sheet["D1"] = '="answer"'
    with pytest.raises(InputError, match="in the header, cell D1 has a formula"):
        golds(saved())


@pytest.mark.parametrize(
    ("style", "shown"),
    [
        ({"numFmt": NumberFormat(200, '0" g"')}, "!cell C3 has a conditional format"),
        ({"font": Font(strike=True)}, "!cell C3 has a conditional format"),
        ({"font": Font(color="FF0000")}, "5"),
    ],
)
def test_a_conditional_format_that_may_change_the_text_is_reported(sheet, saved, style, shown):
    sheet["C3"] = 5
    sheet.conditional_formatting.add("C3", Rule("expression", formula=["1"], dxf=DifferentialStyle(**style)))
    assert second(saved()).startswith(shown)


@pytest.mark.parametrize(
    ("anchor", "lines"), [("A3", [3]), ("E3", [3]), ("K3", [3]), ("A6", [4]), ("A1", []), ("F3", [])]
)
def test_a_picture_belongs_to_the_question_in_or_above_its_row(sheet, saved, anchor, lines):
    sheet.add_image(picture(), anchor)
    sheet.add_chart(BarChart(), "M2")
    read = list(read_questions(saved()))
    assert len(read) == 3 and [each.line for each in read if isinstance(each, BrokenRow)] == lines
    assert sum(isinstance(each, ImageRow) for each in read) == len(lines)


def test_any_table_gets_the_same_cells(sheet, saved):
    sheet["A2"], sheet["B2"], sheet["C2"], sheet["D2"] = 0.8734, datetime.date(2024, 3, 12), "#N/A", "#REF!"
    sheet["A2"].number_format = "0%"
    share, date, missing, error = list(next(read_table(saved(), ["answer"])).fields.values())[:4]
    assert (share, cells.confidence(share)) == ("87%", 0.8734)
    assert (cells.text(date), cells.label(missing)) == ("2024-03-12 00:00:00", None)
    for meaning in (cells.text, cells.label, cells.confidence, cells.texts, cells.truth, cells.count):
        with pytest.raises(InputError, match="cell D2 shows the error #REF!"):
            meaning(error)


def test_plain_cells_of_a_long_sheet_are_those_that_were_written(sheet, saved):
    rng = random.Random(0)
    pieces = [None, None, 0, 12, -1.5, "a<b & c", " 肺 ", "</sheetData>", "x\ny" * 3000]
    rows = [[f"q{number}", *rng.choices(pieces, k=5)] for number in range(300)]
    for row in rows:
        sheet.append(row)
    read = [list(each.fields.values()) for each in read_table(saved(), ["answer"])]
    assert read[3:] == [["" if cell is None else str(cell) for cell in row] for row in rows]


def test_a_row_of_endless_cells_is_refused(saved, monkeypatch):
    monkeypatch.setattr("marc_engine.tables.workbook.MAX_ELEMENT", 100_000)
    with pytest.raises(InputError, match="save it as CSV"):
        golds(saved(('</row><row r="3"', "<c/>" * 50_000 + '</row><row r="3"')))


def test_the_sample_workbooks(shared_data):
    def read(name):
        return list(read_questions(shared_data.parent / "inputs" / f"{name}.xlsx"))

    assert read("superscripts")[0].options == tuple(f"10{power} CFU/mL" for power in "²³⁵⁷")
    doses, chances = read("units-in-number-format")
    assert (doses.options, doses.accepted) == (("500 µg", "500 mg", "500 g", "5 mg"), ("B",))
    assert chances.options == ("1/4", "1/3", "1/2", "2/3")
    assert [getattr(each, "line", None) for each in read("formulas-without-values")] == [None, 3, 4]


def test_no_reader_of_tables_takes_an_unreadable_cell_for_text(sheet, saved):
    sheet["A1"], sheet["E1"], sheet["A3"] = "text", "patient", "#REF!"
    path, skipped = saved(), []
    with pytest.raises(InputError, match="line 3: cell A3 shows the error"):
        list(corpus._rows(path))
    assert len(list(rows_of(path, ["text", "patient"], skipped))) == 2 and "cell A3" in str(skipped)
    with pytest.raises(InputError, match="cell A3 shows the error"):
        parse_case(list(read_table(path, ["patient"]))[1].fields, "1", str)


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [  # As LibreOffice shows them.
        (120, "[$-409]0", "120"),
        (120, '[$-409]0" mg"', "120 mg"),
        ("Zinc", "[$-409]@", "Zinc"),
        (12080, '000"/"00', "120/80"),
        (12080, "000\\/00", "120/80"),
        (2, '0" @ night"', "2 @ night"),
    ],
)
def test_a_locale_shows_nothing_and_a_quoted_sign_is_no_code(sheet, saved, value, code, shown):
    sheet["C3"], sheet["C3"].number_format = value, code
    assert list(read_questions(saved()))[1].options[1] == shown


def test_a_unit_without_its_quotes_is_reported(sheet, saved):
    sheet["C3"], sheet["C3"].number_format = 500, "0 µg"
    assert "type it as text" in golds(saved())[1]


@pytest.mark.parametrize(("sign", "shown"), [(">", "≥"), ("<", "≤"), ("+", "±"), ("not", "not")])
def test_an_underlined_sign_reads_as_the_sign_that_it_draws(sheet, saved, sign, shown):
    sheet["C3"] = CellRichText("K ", TextBlock(InlineFont(u="single"), sign), " 5")
    assert list(read_questions(saved()))[1].options[1] == f"K {shown} 5"


def test_a_hidden_id_or_subject_is_read(sheet, saved):
    sheet["E1"], sheet["F1"], sheet["G1"] = "id", "subject", "has image"
    sheet["E2"], sheet["F2"], sheet["G2"] = 17, "Blood", "no"
    sheet.column_dimensions.group("E", "G", hidden=True)
    first, *_ = read_questions(saved())
    assert (first.id, first.subject, first.gold) == ("17", "Blood", "B")


@pytest.mark.parametrize(
    ("formula", "status", "broken"),
    [
        ('$E2="retired"', "Retired", [False, True, False]),
        ("$E2=TRUE", True, [False, True, False]),
        ('$E2<>""', "x", [False, True, False]),
        ('$E2=""', "x", [True, False, True]),
        ('$E3="retired"', "retired", [True, True, True]),
    ],
)
def test_a_plain_rule_that_strikes_out_breaks_only_the_rows_that_it_meets(
    sheet, saved, formula, status, broken
):
    sheet["E3"] = status
    sheet.append(["Outside the rule?", "Iron", "Zinc", "B"])
    style = DifferentialStyle(font=Font(strike=True))
    sheet.conditional_formatting.add("A2:D4", Rule("expression", dxf=style, formula=[formula]))
    assert [each != "B" for each in golds(saved())] == [*broken, False]
