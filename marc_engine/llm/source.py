"""Where a model's files come from: a folder, or the Hugging Face hub."""

import json
import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    RevisionNotFoundError,
)
from huggingface_hub.utils import filter_repo_objects, tqdm

from marc_engine.errors import ModelError, first_line

MODEL_FILES = [
    "*config.json",
    "tokenizer*",
    "vocab.json",
    "merges.txt",
    "*tokens*.json",
    "*.jinja",
    "model*.safetensors*",
]
LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


class _LateBar(tqdm):
    """Shows nothing for files that are here already."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings, delay=1)


@dataclass(frozen=True)
class Source:
    name: str
    folder: Path
    revision: str | None
    """The hub's commit. None for a folder."""

    def download(self) -> None:
        """Fetches the weights and the tokenizer, unless they are here already."""
        if self.revision is not None:
            with _fetching(self.name, self.revision):
                snapshot_download(
                    self.name,
                    revision=self.revision,
                    allow_patterns=MODEL_FILES,
                    ignore_patterns="*/*",
                    tqdm_class=_LateBar,
                )

    def end_tokens(self) -> set[int]:
        """The tokens at which transformers would stop. Call it once the model's files are here."""
        path = self.folder / "generation_config.json"
        path = path if path.exists() else self.folder / "config.json"
        try:
            saved = json.loads(path.read_bytes())
            ids = saved.get("eos_token_id", saved.get("text_config", {}).get("eos_token_id"))
            return {ids} if isinstance(ids, int) else set(map(operator.index, ids or ()))
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise ModelError(f"cannot read the end tokens in {path}: {first_line(error)}") from None

    def weight_files(self) -> list[Path]:
        """As in transformers, a whole file outranks an index, which an earlier save may have left."""
        whole, index = self.folder / "model.safetensors", self.folder / "model.safetensors.index.json"
        if whole.exists() or not index.exists():
            return [whole]
        return sorted({self.folder / name for name in json.loads(index.read_bytes())["weight_map"].values()})


def locate(model: str | os.PathLike[str], revision: str | None = None) -> Source:
    """Finds a model, and fetches only its config. `revision` is a branch, tag or commit on the hub."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise ModelError(f"the folder {str(folder)!r} holds no model: it has no config.json")
        return Source(str(folder.resolve()), folder, None)
    name = os.fspath(model)
    with _fetching(name, revision):
        folder = Path(hf_hub_download(name, "config.json", revision=revision)).parent
    return Source(name, folder, folder.name)


def listing(name: str, commit: str) -> dict[str, str] | None:
    """The hash of each file that the engine reads, from the cache or else the hub. None if neither knows."""
    from huggingface_hub import HfApi, RepoFile, get_cached_repo_tree

    for tree in (get_cached_repo_tree, HfApi().list_repo_tree):
        with suppress(Exception):  # Its HTTP client's errors share no base with its own.
            entries = tree(name, revision=commit)
            hashes = {each.path: each.blob_id for each in entries if isinstance(each, RepoFile)}
            read = filter_repo_objects(hashes, allow_patterns=MODEL_FILES, ignore_patterns="*/*")
            return {path: hashes[path] for path in read}
    return None


def downloaded(name: str, commit: str) -> Path | None:
    """That commit's folder in the cache, if its weights are there."""
    with suppress(OSError, ValueError, KeyError):
        config = try_to_load_from_cache(name, "config.json", revision=commit)
        if isinstance(config, str):
            source = Source(name, Path(config).parent, commit)
            return source.folder if all(path.exists() for path in source.weight_files()) else None
    return None


@contextmanager
def _fetching(name: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except HFValidationError:
        raise ModelError(f"the model {name!r} is neither a folder nor a Hugging Face name") from None
    except GatedRepoError:
        raise ModelError(
            f"the model {name!r} is gated: accept its terms on its Hugging Face page, then {LOG_IN}"
        ) from None
    except RevisionNotFoundError:
        raise ModelError(f"the model {name!r} has no revision {revision!r} on Hugging Face") from None
    except (OSError, EntryNotFoundError) as error:
        cause = error if isinstance(error, HfHubHTTPError) else error.__cause__ or error
        is_denied = isinstance(cause, HfHubHTTPError) and cause.response.status_code in (401, 403)
        raise ModelError(
            f"the model {name!r} is no folder, and Hugging Face did not supply it: {first_line(cause)}"
            + f"; if it is private or gated, {LOG_IN}" * is_denied
        ) from None
