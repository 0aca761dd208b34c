"""The bytes of a question's images, from its row or from the disk. None is ever fetched."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

from marc_engine.errors import InputError
from marc_engine.questions.images import FORMATS, HAS_IMAGE, SIGNATURE, is_given, is_image
from marc_engine.questions.options import written_out

MAX_IMAGE_BYTES = 50_000_000
ImageSource = str | bytes
"""A path, a URL or a data URL, or a file's bytes."""
_NOT_THE_QUESTIONS = re.compile(r"option|choice|answer|correct|label|mask|segment|annotat|(^|_)[a-e](_|$)")


def image_sources(
    fields: dict[str, Any], named: Iterable[str], unused: Iterable[str], *, chosen: bool
) -> tuple[ImageSource, ...]:
    """Those in the columns that are `named` for images. If the user has `chosen` them, any text is a path.

    A picture under any other name could give the answer away, so it is neither shown nor passed over.
    """
    found = {name: _sources(fields.get(name), chosen) for name in sorted(named, key=_in_numeric_order)}
    unused = [name for name in unused if is_image(fields[name])]
    found |= {name: _sources(fields[name], False) or ["://"] for name in unused}
    # Beside an image there is often its file's name or its URL, but `image_2` is another image.
    nearest = min((_distance(each) for sources in found.values() for each in sources), default=None)
    if nearest is None:
        raise InputError(f"{HAS_IMAGE}: the row holds neither a file's name nor its bytes")
    kept = {
        name: sources
        for name, sources in found.items()
        if sources and (chosen or name[-1].isdigit() or nearest in map(_distance, sources))
    }
    for name in kept:
        if name in unused or (not chosen and _NOT_THE_QUESTIONS.search(name)):
            raise InputError(f"{HAS_IMAGE}: if the model may see {name!r:.60}, give --column image=NAME,NAME")
    return tuple(dict.fromkeys(each for sources in kept.values() for each in sources))


def _in_numeric_order(name: str) -> tuple[int, str]:
    return len(name), name


def _sources(cell: Any, any_text: bool) -> list[ImageSource]:
    if type(cell) is str and cell.startswith("["):
        with suppress(InputError):
            cell = written_out(cell)
    if isinstance(cell, list):
        return [each for item in cell if not isinstance(item, list) for each in _sources(item, any_text)]
    if isinstance(cell, dict):  # As the `datasets` library stores one.
        cell, any_text = cell.get("bytes") or cell.get("path"), True
    if hasattr(cell, "getpixel"):  # One of Pillow's, among rows in memory.
        cell.convert("RGB" if cell.mode in ("CMYK", "YCbCr") else cell.mode).save(file := BytesIO(), "PNG")
        return [file.getvalue()]
    if isinstance(cell, str) and is_given(cell) and (any_text or is_image(cell.strip())):
        return [cell.strip()]
    return [cell] if isinstance(cell, bytes) and cell else []


def _distance(source: ImageSource) -> int:
    """In the row, on the disk, or elsewhere."""
    return 0 if isinstance(source, bytes) or source.startswith("data:") else 2 if "://" in source else 1


def load_image(source: ImageSource, folder: Path) -> bytes:
    """A path is relative to `folder`. Only what starts as an image does is returned."""
    name = "the cell" if _distance(source) == 0 else f"{source!r:.200}"
    try:
        if isinstance(source, bytes):
            data = source
        elif source.startswith("data:"):
            data = b64decode(source.partition(";base64,")[2])
        elif "://" in source:
            raise ValueError("it is a URL, and none is fetched; save it beside the question file")
        elif not (path := folder / source).is_file():
            raise ValueError(f"no such file in {folder}")
        elif path.stat().st_size > MAX_IMAGE_BYTES:
            raise ValueError(f"it is over {MAX_IMAGE_BYTES // 10**6} MB")
        else:
            data = path.read_bytes()
        if not SIGNATURE.match(data):
            raise ValueError(f"it is not in one of {', '.join(FORMATS).upper()}")
    except (OSError, ValueError) as error:
        raise InputError(f"{HAS_IMAGE}: {name}: {getattr(error, 'strerror', None) or error}") from None
    return data


def data_url(image: bytes) -> str:
    found = SIGNATURE.match(image)
    return f"data:image/{found.lastgroup if found else 'unknown'};base64,{b64encode(image).decode()}"
