"""Any table file as a stream of records. Every user's table is read through here."""

import io
import json
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import repeat
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marc_engine.errors import InputError
from marc_engine.tables.grids import Headerless, csv_records, excel_records
from marc_engine.tables.in_memory import memory_records
from marc_engine.tables.json_rows import json_records
from marc_engine.tables.records import (
    MAX_ROW,
    BrokenRow,
    Record,
    by_name,
    column_name,
    column_names,
    too_long,
)

if TYPE_CHECKING:
    from pyarrow import Schema

TableSource = str | PathLike[str] | Iterable[Mapping[str, Any]]
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}


def is_path(source: object) -> bool:
    return isinstance(source, str | PathLike)


def table_name(source: Any) -> str:
    """What an error calls it."""
    return fspath(source) if is_path(source) else "the rows"


def read_table(
    path: TableSource,
    names: Collection[str],
    *,
    headerless: Headerless | None = None,
    columnar: bool = True,
) -> Iterator[Record | BrokenRow]:
    """Stream a table's rows, each with all its columns. A fault of the whole file raises InputError.

    Args:
        path: A JSON, JSON Lines, CSV, TSV, Excel or Parquet file, which may be compressed. `FILE.xlsx#NAME`
            names a sheet, and `hf://datasets/OWNER/NAME/PATH` a file on the Hugging Face hub. Or rows in
            memory: a DataFrame, a `datasets.Dataset` or dicts.
        names: Columns to expect. The header is the row that holds most of them.
        headerless: Is given the first rows of a CSV file or a sheet. Returns names for their columns if
            they are a known layout with no header, and otherwise None.
        columnar: Whether a JSON object of equally long lists is a table's columns, and not one row.
    """
    source, path = path, table_name(path)
    wanted = frozenset(map(column_name, names))
    try:
        with ExitStack() as stack:
            for line, fields in _rows(source, wanted, headerless, columnar, stack):
                yield BrokenRow(path, line, fields) if isinstance(fields, str) else Record(line, fields)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8 (in Excel, as 'CSV UTF-8')") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:  # The errors of codecs, parsers and the hub's client have no common base.
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"{path}: cannot be read: {cause:.400}") from error


def _rows(
    source: Any, wanted: frozenset[str], headerless: Headerless | None, columnar: bool, stack: ExitStack
) -> Iterator[tuple[int, dict[str, Any] | str]]:
    """Each row's line, with its fields or the reason why it has none."""
    if not is_path(source):
        if not hasattr(type(source), "with_format") or source.features is None:
            return memory_records(source, wanted)
        # A Dataset is read as its Parquet file would be: class labels by name, and images not decoded.
        return _arrow_records(source.features.arrow_schema, source.with_format("arrow").iter(128), wanted)
    path = fspath(source)
    book, mark, sheet = path.partition(".xlsx#")
    path = book + ".xlsx" if mark else path
    file = _open(path, stack)
    start = file.peek(4096)
    if start.startswith(b"PAR1"):
        return _parquet_records(file, wanted)
    if start.startswith(b"PK\x03\x04"):
        return excel_records(file, sheet, wanted, headerless)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("an old or password-protected Excel workbook; save it as a plain .xlsx")
    text = io.TextIOWrapper(file, encoding="utf-8-sig")
    suffixes = set(Path(path.lower()).suffixes)
    looks_like_json = start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"["))
    if not suffixes & {".csv", ".tsv"} and (looks_like_json or suffixes & {".json", ".jsonl", ".ndjson"}):
        return json_records(text, wanted, columnar)
    return csv_records(text, wanted, headerless)


def _open(path: str, stack: ExitStack) -> io.BufferedReader:
    """The file's bytes, fetched and unpacked."""
    local = _download(path) if path.startswith("hf://") else Path(path).expanduser()
    if local.exists() and not local.is_file():
        raise InputError("a folder or a pipe; name a file")
    file: Any = stack.enter_context(local.open("rb"))
    suffix = Path(path).suffix.lower()
    if suffix == ".zip":
        archive = zipfile.ZipFile(file)
        members = [name for name in archive.namelist() if name[-1] != "/" and "__MACOSX/" not in name]
        if len(members) != 1:
            raise InputError(f"the archive holds {len(members)} files; unpack it and name one")
        file = archive.open(members[0])
    elif suffix in _CODECS:
        from fsspec.compression import compr

        file = compr[_CODECS[suffix]](file, mode="rb")
    return stack.enter_context(io.BufferedReader(file, 1 << 16))


def _download(uri: str) -> Path:
    from huggingface_hub import hf_hub_download, parse_hf_uri

    where = parse_hf_uri(uri)
    if not where.path_in_repo:
        raise InputError("name a file in the repository, as in hf://datasets/OWNER/NAME/test.parquet")
    return Path(hf_hub_download(where.id, where.path_in_repo, repo_type=where.type, revision=where.revision))


def _parquet_records(file: io.BufferedReader, wanted: frozenset[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)

    def batches() -> Iterator[Any]:
        line = 1
        for index in range(table.num_row_groups):
            group = table.metadata.row_group(index)
            if group.total_byte_size > MAX_ROW * max(group.num_rows, 1):
                raise too_long(line)
            size = min(128, MAX_ROW * group.num_rows // max(group.total_byte_size, 1))  # Fewer with images.
            yield from table.iter_batches(max(size, 1), row_groups=[index], use_threads=False)
            line += group.num_rows

    return _arrow_records(table.schema_arrow, batches(), wanted)


def _arrow_records(
    schema: "Schema", batches: Iterable[Any], wanted: frozenset[str]
) -> Iterator[tuple[int, dict[str, Any]]]:
    classes, line = _class_labels(schema.metadata or {}), 1
    for batch in batches:
        names = column_names(batch.column_names, wanted)
        columns = [column.to_pylist() for column in batch.columns]
        for at, name in enumerate(names):
            if meanings := classes.get(name):
                columns[at] = [meanings.get(cell, cell) for cell in columns[at]]
        pairs = map(zip, repeat(names), zip(*columns, strict=True))
        rows = map(dict, pairs) if len({*names}) == len(names) else map(by_name, map(list, pairs))
        yield from enumerate(rows, line)
        line += batch.num_rows


def _class_labels(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """The `datasets` library stores a ClassLabel as a number, and what each number means apart from it."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    return {
        column_name(name): dict(enumerate(feature["names"]))
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
