"""A report's table on the terminal."""

import re

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from marc_engine.cli.terminal import plain
from marc_engine.reports import tables


def show_table(console: Console, table: tables.Table) -> None:
    if not table.rows:
        return
    columns = (
        Column(plain(name), justify="left" if position < table.labels else "right", overflow="fold")
        for position, name in enumerate(table.head)
    )
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    for row in table.rows:
        cells = [Text.assemble((plain(cell.text), "bold" if cell.best else "")) for cell in row]
        for text, cell in zip(cells, row, strict=True):
            for line in filter(None, (cell.interval, cell.remark)):
                narrow = re.sub(r"\b0\.(?=\d{3})", ".", plain(line))  # so that four columns fit 80 characters
                text.append(f"\n{narrow}", "dim")
        grid.add_row(*cells)
    console.print(plain(table.title), style="bold")
    console.print(grid)
    console.print(plain(table.notes), style="dim", end="\n\n" if table.notes else "\n")
