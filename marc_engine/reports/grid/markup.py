"""A table as Markdown or LaTeX, in which every name stays text."""

import re
import unicodedata
from collections.abc import Sequence

from marc_engine.reports.tables import Cell, Table, printable

MARK = "Written by marc report --table"

_TEX = {each: f"\\{each}" for each in "#$%&_{}"} | {each: f"{{{each}}}" for each in "[]*"}
_TEX |= {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
}
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]|[ßÆæØøŁłŒœ]")
"""The letters beyond ASCII that pdfLaTeX sets with no package."""


def markdown(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    def cell(each: Cell) -> str:
        text = f"**{_md(each.text)}**" if each.best else _md(each.text)
        return " ".join([text, *(f"({_md(part)})" for part in (each.interval, each.remark) if part)])

    rule = [":--" if at < table.labels else "--:" for at in range(len(table.head))]
    rows = [list(map(_md, table.head)), rule, *(list(map(cell, row)) for row in table.rows)]
    return "\n".join([f"<!-- {MARK} -->", "", *map(line, rows), "", _md(table.notes), ""])


def latex(table: Table) -> str:
    """A whole document. A row that has a text in its first cell starts a new block."""

    def cell(each: Cell) -> str:
        text = rf"\textbf{{{_tex(each.text)}}}" if each.best else _tex(each.text)
        below = "".join(rf"\\[-2pt]\scriptsize {_tex(part)}" for part in (each.interval, each.remark) if part)
        return rf"\begin{{tabular}}[t]{{@{{}}c@{{}}}}{text}{below}\end{{tabular}}" if below else text

    rows = "\n".join(
        "\\midrule\n" * bool(row[0].text) + " & ".join(map(cell, row)) + r" \\" for row in table.rows
    )
    return rf"""% {MARK}. Compile it, or copy the table into a paper that loads these two packages.
\documentclass{{article}}
\usepackage{{booktabs,graphicx}}
\begin{{document}}
\begin{{table}}
\centering
\caption{{{_tex(table.title)}}}
\medskip
% It shrinks only if it is too tall or too wide for the page.
\resizebox*{{!}}{{\ifdim\totalheight>.8\textheight .8\textheight\else\totalheight\fi}}{{%
\resizebox{{\ifdim\width>\linewidth\linewidth\else\width\fi}}{{!}}{{%
\begin{{tabular}}{{{"l" * table.labels}{"c" * (len(table.head) - table.labels)}}}
\toprule
{" & ".join(map(_tex, table.head))} \\
{rows}
\bottomrule
\end{{tabular}}}}}}
\par\medskip
\parbox{{\linewidth}}{{\footnotesize {_tex(table.notes)}}}
\end{{table}}
\end{{document}}
"""


def _md(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&$#]", r"\\\g<0>", printable(text))


def _tex(text: str) -> str:
    def spelled(character: str) -> str:
        is_set = character.isascii() or (
            character < "\u0180" and _ACCENTED.fullmatch(unicodedata.normalize("NFD", character))
        )
        return _TEX.get(character) or (character if is_set else f"{{[}}U+{ord(character):04X}{{]}}")

    return re.sub("-(?=-)", "-{}", "".join(map(spelled, unicodedata.normalize("NFC", printable(text)))))
