"""What tells one model from another."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marc_engine.llm.generator import Generator, NamedGenerator

if TYPE_CHECKING:
    from marc_engine.llm.source import Source

BLOCK, BLOCKS = 4096, 4096
DIGEST = "files-"
"""What starts a revision that is a hash of files."""
FILES = "files"
"""Beside a hub commit, the `folder_revision` of its files, once they have been downloaded."""
VARIANTS = ("quantize", "reasoning_effort", "adapter")
IDENTITY = ("model", "revision", *VARIANTS, FILES)
MEMBERS = "members"
"""In the identity of a panel of several models, the list of theirs."""

Identity = Mapping[str, Any]


def joint_identity(members: Sequence[Identity]) -> dict[str, Any]:
    """That of a panel of these models. One model's is its own."""
    if len(members) == 1:
        return dict(members[0])
    return {"model": " + ".join(str(each["model"]) for each in members), MEMBERS: list(members)}


def members_of(identity: Identity) -> list[Identity]:
    return identity.get(MEMBERS) or [identity]


def distinct_names(names: Sequence[str]) -> list[str]:
    """A name that comes again is numbered, as one model at two endpoints would be."""
    seen: Counter[str] = Counter()
    found = []
    for name in names:
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return found


def identify(generator: Generator) -> dict[str, Any] | None:
    """What it runs, under names from `IDENTITY`, or None for a generator that does not say."""
    if not isinstance(generator, NamedGenerator):
        return None
    info = generator.info
    revision = info.revision or folder_revision(Path(info.model))
    variants = {name: value for name, value in vars(info).items() if name in VARIANTS and value}
    return {"model": info.model, "revision": revision, "quantize": None} | variants


def same_model(stored: Identity, given: Identity) -> bool:
    """By its files, so a folder may move or be a copy from the hub, and a commit may change the README.

    A remote model goes by the name that its endpoint reports, and until it has, by the user's.
    """
    if any(stored.get(name) != given.get(name) for name in VARIANTS):
        return False
    if not (stored.get("revision") and given.get("revision")):
        return stored.get("model") == given.get("model")
    if stored["revision"] == given["revision"]:
        return True
    is_one_repository = _is_on_hub(stored) and _is_on_hub(given) and stored["model"] == given["model"]
    if is_one_repository:
        from marc_engine.llm.source import listing, locate

        old, new = (listing(each["model"], each["revision"]) for each in (stored, given))
        if old and new:
            return old == new
    if (files := files_of(stored)) and is_one_repository and not files_of(given):
        locate(given["model"], given["revision"]).download()  # The hub no longer lists the older commit.
    return files is not None and files == files_of(given)


def files_of(identity: Identity) -> str | None:
    """None for a remote model, and for a hub commit whose files were not recorded and are not here."""
    if not _is_on_hub(identity):
        return identity["revision"] if identity["revision"].startswith(DIGEST) else None
    from marc_engine.llm.source import downloaded

    if recorded := identity.get(FILES):
        return recorded
    folder = downloaded(identity["model"], identity["revision"])
    return folder_revision(folder) if folder else None


def _is_on_hub(identity: Identity) -> bool:
    return not identity.get("base_url") and bool(re.fullmatch("[0-9a-f]{40}", identity["revision"]))


def adapter_of(source: "Source") -> str | None:
    """The digest by which a model's adapter is known, wherever it lies."""
    return folder_revision(source.adapter.folder) if source.adapter else None


def folder_revision(folder: Path) -> str:
    from marc_engine.llm.source import MODEL_FILES, PROCESSOR_TEMPLATE

    patterns = [*MODEL_FILES, "*.safetensors"]  # An index may give its shards any name.
    paths = {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    if folder / PROCESSOR_TEMPLATE in paths and _tokenizer_has_template(folder):
        paths.remove(folder / PROCESSOR_TEMPLATE)  # It is not read, and stored revisions leave it out.
    return _digest({path.name: path for path in sorted(paths)})


def revision_of(source: "Source") -> str | None:
    """None for a folder. A GGUF model goes by its contents: it may be renamed, and a commit holds many."""
    if source.gguf:
        return _digest({str(number): path for number, path in enumerate(source.gguf.paths)})
    return source.revision


def _digest(files: Mapping[str, Path]) -> str:
    """A file over 16 MiB gives that much, evenly spread, to keep resuming quick."""
    digest = hashlib.sha256()
    for name, path in files.items():
        size = path.stat().st_size
        digest.update(f"{name} {size}".encode())
        with path.open("rb", buffering=0) as file:
            for offset in range(0, size, max(BLOCK, size // BLOCKS)):
                file.seek(offset)
                digest.update(file.read(BLOCK))
    return f"{DIGEST}{digest.hexdigest()[:16]}"


def _tokenizer_has_template(folder: Path) -> bool:
    if (folder / "chat_template.jinja").is_file():
        return True
    with suppress(OSError, ValueError, AttributeError):  # Loading the tokenizer names the fault.
        return json.loads((folder / "tokenizer_config.json").read_bytes()).get("chat_template") is not None
    return False
