"""A case that comes over HTTP, with its files in the request."""

import re
from base64 import b64decode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from marc_engine.cases import Case
from marc_engine.cases.fields import parse_case
from marc_engine.digests import digest
from marc_engine.errors import InputError
from marc_engine.server.errors import ApiError
from marc_engine.specialists.inputs.files import record_files

MAX_UPLOADS = 64
MAX_BYTES = 64 << 20
"""Of a case's uploads together."""
_NAME = re.compile(r"(?![.\s])[^/\\\x00-\x1f\x7f-\x9f\ud800-\udfff]+(?<!\s)")
"""No folder, and no control character."""


def receive(fields: Mapping[str, Any], uploads: Mapping[str, str], folder: Path) -> Case:
    """Saves the uploads in `folder`. The case must name each of them, and can name no other file."""
    if len(uploads) > MAX_UPLOADS:
        raise InputError(f"a case may come with {MAX_UPLOADS} uploads at most")
    if len({name.casefold() for name in uploads}) < len(uploads):
        raise InputError("two uploads have names that differ only in case")
    size = 0
    for name, encoded in uploads.items():
        if not _NAME.fullmatch(name) or len(name.encode()) > 250:
            raise InputError(f"an upload needs a plain file name, such as ecg.png, not {name!r:.80}")
        try:
            content = b64decode("".join(encoded.split()), validate=True)
        except ValueError:
            raise InputError(f"the upload {name!r} is not valid base64") from None
        if (size := size + len(content)) > MAX_BYTES:
            raise ApiError(
                413, f"a case's uploads may have {MAX_BYTES >> 20} MiB in all", code="body_too_large"
            )
        (folder / name).write_bytes(content)

    def locate(name: str) -> str:
        if name not in uploads and f"{name}.hea" not in uploads:
            raise InputError(f"the file {name!r:.80} is not in `uploads`, and a request cannot name a path")
        return name

    unnamed = f"case-{digest([fields, uploads], 12)}"
    case = parse_case(fields, unnamed, locate, exists=uploads.__contains__)
    named = {file.name for name in case.files for file in record_files(folder / name)}
    if unused := sorted(uploads.keys() - named):
        raise InputError(f"no examination names the upload {unused[0]!r}: give it as an examination's `file`")
    return case
