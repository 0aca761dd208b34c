"""An Excel workbook's rows as a person sees them. A cell that cannot be read so holds an InputError.

The sheets are parsed here, since openpyxl is several times slower, and when it streams sees no merged cell,
hidden column or picture. The faster libraries drop the fonts and number formats too.
"""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import chain, pairwise
from string import digits
from typing import Any, Literal, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, fromstring

from openpyxl.utils.cell import column_index_from_string, get_column_letter, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH
from openpyxl.utils.escape import unescape

from marc_engine.errors import InputError
from marc_engine.tables.records import MAX_ROW, HiddenCell, Shown
from marc_engine.tables.styles import Font, Runs, Style, is_set, read_styles

MAX_ELEMENT = 8 * MAX_ROW
"""Bytes of XML that are held as one tree: a row, a text, the styles, or all that surrounds a sheet's rows."""
_CHUNK = 1 << 14
_LAST_ROW, _LAST_COLUMN = 1 << 20, 1 << 14
_PLAIN_RULE = re.compile(r'\$([A-Z]{1,3})(\d+) ?(?:= ?(?:"([^"]*)"|(TRUE|FALSE))|<> ?"")')
_PICTURE_FORMULA = re.compile(r"\b(IMAGE|DISPIMG)\(")


class Picture(NamedTuple):
    column: int
    """From 0."""
    is_drawn: bool
    """A chart, a shape or a text box."""


@dataclass(slots=True)
class _Area:
    """Cells to which something applies. Rows count from 1 and columns from 0, and both ends are inside."""

    kind: Literal["merged", "conditional text", "conditional number", "no value", "picture", "drawing"]
    top: int
    bottom: int
    left: int
    right: int
    value: Any = ""
    """Of a merged area, once its first cell has been read."""
    condition: tuple[int, str | None] | None = None
    """Of a plain conditional format: a column, and its text in the rows that are meant. None is any text."""

    def applies(self, cells: list[Any]) -> bool:
        if self.condition is None:
            return True
        at, text = self.condition
        cell = cells[at] if at < len(cells) else ""
        return type(cell) is not str or (cell != "" if text is None else cell.lower() == text)

    @classmethod
    def of(cls, kind: Any, ref: str) -> "_Area":
        left, top, right, bottom = range_boundaries(ref)
        return cls(kind, top or 1, bottom or _LAST_ROW, (left or 1) - 1, (right or _LAST_COLUMN) - 1)


class Workbook:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        part = next((path for kind, path in self.links("").values() if kind == "officeDocument"), "")
        if not part.endswith(".xml") or not (root := self.tree(part)).tag.endswith("}workbook"):
            raise InputError("not an Excel workbook; save it as .xlsx or CSV")
        self.namespace = root.tag.removesuffix("workbook")
        links = self.links(part)
        self.sheets: dict[str, str] = {}
        """Each title's part of the archive."""
        self.visible: list[str] = []
        for sheet in root.iterfind("{*}sheets/{*}sheet"):
            kind, path = links[_link(sheet)]
            if kind == "worksheet":
                self.sheets[sheet.attrib["name"]] = path
                self.visible += [sheet.attrib["name"]] * (sheet.get("state", "visible") == "visible")
        flags = {name for each in root for name, value in each.items() if is_set(value)}
        self.never_calculated = "fullCalcOnLoad" in flags
        parts = dict(links.values())
        styles = self.tree(parts["styles"]) if "styles" in parts else Element("styleSheet")
        self.styles = read_styles(styles, MAC_EPOCH if "date1904" in flags else WINDOWS_EPOCH)
        self.conditional_styles = styles.findall("{*}dxfs/{*}dxf")
        self._t, self._r, self._font = (self.namespace + name for name in ("t", "r", "rPr"))
        strings = self.children(parts["sharedStrings"], "sst") if "sharedStrings" in parts else ()
        self.strings = [self.text(each) for each in strings]

    def links(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the path of each part to which this one refers, by id."""
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        return {
            each.attrib["Id"]: (
                posixpath.basename(each.attrib["Type"]),
                posixpath.normpath(posixpath.join(folder, each.attrib["Target"])).lstrip("/"),
            )
            for each in (self.tree(listing) if listing in self.archive.NameToInfo else ())
        }

    def tree(self, part: str) -> Element:
        _check_size(self.archive.getinfo(part).file_size)
        return fromstring(self.archive.read(part))

    def chunks(self, part: str) -> Iterator[bytes]:
        with self.archive.open(part) as file:
            yield from iter(partial(file.read, _CHUNK), b"")

    def children(self, part: str, name: str) -> Iterator[Element]:
        """Streams what the element `name` holds. `iterparse` would call Python for every tag."""
        builder = TreeBuilder()
        document = builder.start("document", {})
        parser, parent, held = XMLParser(target=builder), None, 0
        for chunk in self.chunks(part):
            parser.feed(chunk)
            _check_size(held := held + len(chunk))
            if parent is None:
                parent = next(document.iter(self.namespace + name), None)
            if parent is not None and len(parent) > 1:
                yield from parent[:-1]  # The last may be unfinished.
                del parent[:-1]
                held = 0
        parser.close()
        yield from document.findall(f".//{self.namespace}{name}/*")

    def text(self, element: Element) -> str | Runs:
        """Without its phonetic guide."""
        if len(element) == 1 and (only := element[0]).tag == self._t:
            text = only.text or ""
            return _unescaped(text) if "_x" in text else text
        runs: list[tuple[str, Font | None]] = []
        for each in element:
            if each.tag == self._t:
                runs.append((_unescaped(each.text or ""), None))
            elif each.tag == self._r:
                font = each.find(self._font)
                runs.append((_unescaped(each.findtext(self._t, "")), None if font is None else Font.of(font)))
        return tuple(runs)


class Sheet:
    def __init__(self, book: Workbook, title: str) -> None:
        if title not in book.sheets:
            raise InputError(f"no sheet is named {title!r}; the sheets are {list(book.sheets)}")
        self._book, self._part = book, book.sheets[title]
        self._value, self._formula, self._inline = (book.namespace + name for name in ("v", "f", "is"))
        self.pictures: dict[int, list[Picture]] = {}
        """By line, for the rows that have been read."""
        outline = self._outline()
        self._hidden_columns = [
            at
            for each in outline.iterfind("{*}cols/{*}col")
            if is_set(each.get("hidden")) or float(each.get("width", 1)) == 0
            for at in range(int(each.attrib["min"]) - 1, min(int(each.attrib["max"]), _LAST_COLUMN))
        ]
        self._areas = [_Area.of("merged", each.attrib["ref"]) for each in outline.iterfind("*/{*}mergeCell")]
        self._areas += self._conditional_areas(outline)
        self._drawings = sorted(self._drawn_areas(outline), key=lambda area: -area.top)

    def _outline(self) -> Element:
        """The sheet without its rows. Merged cells are listed after them, and must be known before."""
        chunks, head = self._book.chunks(self._part), b""
        for chunk in chunks:
            _check_size(len(head := head + chunk))
            if start := re.compile(rb"<((?:\w+:)?sheetData)\s*>").search(head, len(head) - len(chunk) - 50):
                break
        else:
            return fromstring(head)
        end, window = b"</" + start[1], b""
        for chunk in chain([head[start.end() :]], chunks):
            if end in (window := window[-50:] + chunk):
                break
        outline = bytearray(head[: start.end()] + window[window.find(end) :])
        for chunk in chunks:
            outline += chunk
            _check_size(len(outline))
        return fromstring(bytes(outline))

    def _conditional_areas(self, outline: Element) -> Iterator[_Area]:
        """Where a rule may change what a cell says. Only a plain one, such as `$F2="old"`, is worked out."""
        for each in outline.iterfind("{*}conditionalFormatting"):
            for rule in each.iterfind("{*}cfRule[@dxfId]"):
                style = self._book.conditional_styles[int(rule.attrib["dxfId"])]
                if not Font.of(style.iterfind("{*}font/*")).is_plain:
                    kind = "conditional text"
                elif style.find("{*}numFmt") is not None:
                    kind = "conditional number"
                else:
                    continue
                plain = _PLAIN_RULE.fullmatch(rule.findtext("{*}formula", ""))
                areas = [_Area.of(kind, ref) for ref in each.get("sqref", "").split()]
                if (
                    plain
                    and rule.get("type") == "expression"
                    and {area.top for area in areas} == {int(plain[2])}
                ):
                    text = plain[4] or plain[3]
                    for area in areas:
                        area.condition = column_index_from_string(plain[1]) - 1, text and text.lower()
                yield from areas

    def _drawn_areas(self, outline: Element) -> Iterator[_Area]:
        anchors = outline.findall("{*}oleObjects//{*}anchor")
        for kind, part in self._book.links(self._part).values():
            if kind == "drawing":
                anchors += [each for each in self._book.tree(part).iter() if each.tag.endswith("Anchor")]
        for anchor in anchors:
            if anchor.find(".//{*}cNvPr[@hidden='1']") is not None:  # A form's control, such as a button.
                continue
            if (row := anchor.findtext("{*}from/{*}row")) is None:
                raise InputError("a picture is anchored to no cell, so its row is unknown; move or delete it")
            top, left = int(row) + 1, int(anchor.findtext("{*}from/{*}col", "0"))
            bottom = int(anchor.findtext("{*}to/{*}row", "0")) + (anchor.findtext("{*}to/{*}rowOff") != "0")
            is_drawn = anchor.find(".//{*}pic") is None
            yield _Area("drawing" if is_drawn else "picture", top, max(top, bottom), left, left)

    def rows(self, *, unhidden: bool = False) -> Iterator[tuple[int, list[Any] | str]]:
        """Each row that is not empty: its number, and its cells or why it has none.

        `unhidden` reads what is hidden too, as a header may be.
        """
        self.pictures = {}
        rows = self._rows(unhidden)
        return self._with_drawings(rows) if self._drawings else rows

    def _with_drawings(self, rows: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
        """A drawing belongs to every row that it covers, or if those are empty, to the row above."""
        waiting, over = self._drawings.copy(), []
        for (line, cells), (following, _) in pairwise(chain(rows, [(_LAST_ROW + 1, None)])):
            while waiting and waiting[-1].top < following:
                over.append(waiting.pop())
            for area in over:
                if area.top <= line <= area.bottom or line < area.bottom < following:
                    self.pictures.setdefault(line, []).append(Picture(area.left, area.kind == "drawing"))
            over = [area for area in over if area.bottom >= following]
            yield line, cells

    def _rows(self, unhidden: bool) -> Iterator[tuple[int, list[Any] | str]]:
        book, line = self._book, 0
        strings, styles = book.strings, {str(at): style for at, style in enumerate(book.styles)}
        plain = {name for name, style in styles.items() if style.keeps_text}
        general = {name for name, style in styles.items() if style.number_format == "General"}
        columns: dict[str, int] = {}
        waiting = sorted(self._areas, key=lambda area: -area.top)
        areas: list[_Area] = []
        for row in book.children(self._part, "sheetData"):
            line = int(float(row.get("r", line + 1)))
            cells: list[Any] = []
            # Cells come in order, so if the last is in its place, none is left out.
            has_gaps = not len(row) or columns.get(row[-1].get("r", "").rstrip(digits)) != len(row) - 1
            for cell in row:
                if has_gaps and (letters := cell.get("r", "").rstrip(digits)):
                    if letters not in columns:
                        columns[letters] = column_index_from_string(letters) - 1
                    if gap := columns[letters] - len(cells):
                        if gap < 0:
                            raise InputError(
                                f"the cells of row {line} are out of order; save it anew in Excel"
                            )
                        cells += [""] * gap
                # Most cells are plain texts or whole numbers, and take a short way.
                kind, style, size = cell.get("t"), cell.get("s", "0"), len(cell)
                if size == 1 and style in plain:
                    only = cell[0]
                    text: Any = None
                    if kind == "s":
                        text = only.text and strings[int(only.text)]
                    elif kind == "inlineStr":
                        if len(only) == 1 and (text := only[0].text) and ("_x" in text or len(only[0])):
                            text = None
                    elif kind in (None, "n") and style in general and only.tag == self._value:
                        text = only.text if (only.text or "").isdecimal() else None
                    if type(text) is str:
                        cells.append(text)
                        continue
                elif not size:
                    cells.append("")
                    continue
                try:
                    cells.append(self._cell(cell, styles.get(style, book.styles[0]), unhidden, areas))
                except _IsPicture:
                    self.pictures.setdefault(line, []).append(Picture(len(cells), is_drawn=False))
                    cells.append(_fault(line, len(cells), "holds a picture"))
                except InputError as error:
                    cells.append(_fault(line, len(cells), str(error)))
            while waiting and waiting[-1].top <= line:
                areas.append(waiting.pop())
            is_filled = any(map(_is_filled, cells))
            if areas:
                areas = [area for area in areas if area.bottom >= line]
                for area in areas:
                    _apply(area, line, cells, row, unhidden)
            if not is_filled:
                continue
            if not unhidden:
                if is_set(row.get("hidden")) or row.get("ht") in ("0", "0.0"):
                    yield line, "the row is hidden or filtered out; show it, or delete it"
                    continue
                for at in self._hidden_columns:
                    if at >= len(cells):
                        break
                    if _is_filled(cells[at]):
                        fault = _fault(line, at, "is in a hidden column; show the column, or delete it")
                        cells[at] = HiddenCell(str(fault), cells[at])
            yield line, cells

    def _cell(self, cell: Element, style: Style, unhidden: bool, areas: list[_Area]) -> Any:
        kind, stored = cell.get("t", "n"), cell.findtext(self._value)
        inline, formula = cell.find(self._inline), cell.find(self._formula)
        if (kind == "e" and cell.get("vm")) or (
            formula is not None and _PICTURE_FORMULA.search(formula.text or "")
        ):
            raise _IsPicture
        if formula is not None and inline is None:
            # A formula may give an empty text. A program that cannot calculate writes nothing, or 0.
            is_missing = stored is None or (not stored and kind != "str")
            if is_missing or (self._book.never_calculated and stored in ("", "0")):
                if formula.get("t") == "array":
                    areas.append(_Area.of("no value", formula.attrib["ref"]))
                raise InputError(_NO_VALUE)
        text: str | Runs
        if inline is not None:
            text = self._book.text(inline)
        elif not stored:
            return ""
        else:
            text = self._book.strings[int(stored)] if kind == "s" else _unescaped(stored)
        if not unhidden and style.hides(text):
            raise InputError("has text in the colour of its background; show it, or delete it")
        if kind == "e":
            if stored == "#N/A":
                return Shown(stored, None)
            raise InputError(f"shows the error {stored!s:.20}")
        if kind == "b":
            return style.font.shows("TRUE" if is_set(stored) else "FALSE")
        if kind == "d" and stored:
            with suppress(ValueError):
                return datetime.fromisoformat(stored)
            raise InputError(f"holds the time {stored:.20}")
        return style.number(stored) if kind == "n" and stored else style.text(text)


class _IsPicture(Exception):
    pass


_NO_VALUE = "has a formula with no saved value; open the workbook in Excel, and save it"


def _apply(area: _Area, line: int, cells: list[Any], row: Element, unhidden: bool) -> None:
    """A merged cell stands in each of its rows. Across columns, it is not known which of them it means."""
    if not area.applies(cells):
        return
    if area.kind.startswith("conditional"):
        numbers = {cell.get("r") for cell in row if cell.get("t", "n") == "n"}
        for at in range(area.left, min(area.right + 1, len(cells))):
            applies = area.kind == "conditional text" or _name(line, at) in numbers
            if applies and not unhidden and _is_filled(cells[at]):
                cells[at] = _fault(line, at, "has a conditional format that may change what it says")
        return
    cells += [""] * (area.right + 1 - len(cells))
    if line == area.top:
        area.value = cells[area.left]
    cells[area.left] = area.value
    cause = _NO_VALUE if area.kind == "no value" else f"is merged into {_name(area.top, area.left)}"
    covered = _is_filled(area.value) and not unhidden
    cells[area.left + 1 : area.right + 1] = [
        _fault(line, at, cause) if covered else "" for at in range(area.left + 1, area.right + 1)
    ]


def _is_filled(cell: object) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _name(line: int, column: int) -> str:
    return f"{get_column_letter(column + 1)}{line}"


def _fault(line: int, column: int, cause: str) -> InputError:
    return InputError(f"cell {_name(line, column)} {cause}")


def _unescaped(text: str) -> str:
    return unescape(text).replace("\r\n", "\n")


def _link(element: Element) -> str:
    return next(value for name, value in element.items() if name.endswith("}id"))


def _check_size(size: int) -> None:
    if size > MAX_ELEMENT:
        raise InputError(f"a row or the formatting takes over {MAX_ELEMENT // 10**6} MB; save it as CSV")
