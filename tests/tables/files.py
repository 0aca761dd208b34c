"""Writing rows in each format."""

import csv
import json
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

FORMATS = ("jsonl", "json", "csv", "tsv", "xlsx", "parquet")


def save(path: Path, rows: list[dict]) -> Path:
    names = list(dict.fromkeys(name for row in rows for name in row))
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=2))
    elif path.suffix == ".parquet":
        pq.write_table(pa.table({name: [row.get(name) for row in rows] for name in names}), path)
    else:
        cells = [[row.get(name) for name in names] for row in rows]
        flat = [
            [json.dumps(each) if isinstance(each, list | dict) else each for each in row] for row in cells
        ]
        save_grid(path, [names, *flat])
    return path


def save_grid(path: Path, grid: list[list]) -> Path:
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in grid:
            book.active.append(row)
        book.save(path)
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(grid)
    return path
