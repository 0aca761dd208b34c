"""Whether a question comes with an image."""

import re
from collections.abc import Iterable
from typing import Any

from marc_engine.tables import BrokenRow

HAS_IMAGE = "the question has an image that cannot be read"
FORMATS = {
    "png": rb"\x89PNG",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8",
    "webp": rb"RIFF....WEBP",
    "bmp": rb"BM....\0\0\0\0",
    "tiff": rb"II\*\0|MM\0\*",
}
SIGNATURE = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), start) for name, start in FORMATS.items()), re.DOTALL
)
_PLACEHOLDER = re.compile(r"<image[ _]?\d*>|\[(img|image)[ _]?\d*]", re.IGNORECASE)
_COLUMN = re.compile(
    r"(?<!clinical_)(?<![a-z])(images?|imgs?|pictures?|pics?|photos?|photographs?|figures?|figs?|media"
    r"|imagen|imagem|immagine|bild|abbildung)(?:url|path|file)?(?![a-z])|图片|画像|이미지|изображение|рисунок"
)
_AFTER_THE_ANSWER = re.compile(
    r"(?<![a-z])(exp|expl\w+|rationale|solution|feedback|source|reference)s?(?![a-z])"
)
_ENDINGS = {".png", ".jpg", "jpeg", ".gif", ".bmp", ".tif", "tiff", "webp", ".svg", ".dcm"}
_NONE = {"", "0", "0.0", "-", "no", "false", "na", "n/a", "#n/a", "nan", "none", "null"}
_MARKUP = re.compile(
    r"(<|&lt;)(img|svg)\b|<image[ _]?\d*>|!\[[^]\[]{0,200}\]\(|\[(img|image)[ _]?\d*[]:]|\\includegraphics"
    r"|://\S{1,500}?\.(png|jpe?g|gif|bmp|tiff?|webp|svg|dcm)(?![\w/-]|\.\w)",
    re.IGNORECASE,
)


class ImageRow(BrokenRow):
    """A row that is not asked, since its question has an image that cannot be read."""


def image_columns(unused: Iterable[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The columns whose name says that they hold an image, and the others that may.

    >>> image_columns(["image_url", "imaging", "explanation_image"])
    (('image_url',), ('imaging',))
    """
    names = [name for name in unused if not _AFTER_THE_ANSWER.search(name)]
    return tuple(filter(_COLUMN.search, names)), tuple(name for name in names if not _COLUMN.search(name))


def is_given(cell: Any) -> bool:
    """Of a cell in a column of images."""
    if isinstance(cell, list | dict):
        return any(map(is_given, cell.values() if isinstance(cell, dict) else cell))
    return bool(cell) and (isinstance(cell, bytes) or str(cell).strip(" \t\n[]{}'\"").lower() not in _NONE)


def is_image(cell: Any) -> bool:
    """Of a cell in any column: an image's file name, or its bytes as the `datasets` library stores them."""
    if type(cell) is str:
        return (cell[-4:].lower() in _ENDINGS and "." in cell[-5:-3]) or cell[:11] == "data:image/"
    if type(cell) is list:
        return bool(cell) and type(cell[0]) is not list and is_image(cell[0])
    if type(cell) is dict:
        if cell.keys() == {"bytes", "path"}:
            return any(cell.values())
        inside = (key for key, each in cell.items() if type(each) is not dict and is_image(each))
        return any(not _AFTER_THE_ANSWER.search(str(key).lower()) for key in inside)
    return type(cell) is bytes and bool(SIGNATURE.match(cell))


def shows_image(stem: str, options: tuple[str, ...], *, has_images: bool) -> bool:
    """In HTML, Markdown or LaTeX, by a link, as options that are files, or by a placeholder for none."""
    text = stem + "".join(options)
    if has_images:
        text = _PLACEHOLDER.sub("", text)
    if ("<" in text or "[" in text or "\\" in text or ":/" in text or "&l" in text) and _MARKUP.search(text):
        return True
    return bool(options) and "." in options[0] and is_image(options[0])
