"""Where a model's files come from: a folder, a GGUF file, or the Hugging Face hub."""

import json
import operator
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    RemoteEntryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils import filter_repo_objects, tqdm

from marc_engine.errors import InputError, ModelError, first_line
from marc_engine.llm.identity import DIGEST

if TYPE_CHECKING:
    from marc_engine.llm.checkpoints.gguf_file import GgufModel

PROCESSOR_TEMPLATE = "chat_template.json"
"""Read only where the tokenizer has no chat template."""
MODEL_FILES = [
    "*config.json",
    "tokenizer*",
    "vocab.json",
    "merges.txt",
    "*tokens*.json",
    "*.jinja",
    PROCESSOR_TEMPLATE,
    "model*.safetensors*",
]
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
PICKLED = ["pytorch_model*.bin", "adapter_model.bin", "*.pt", "*.pth", "*.ckpt"]
LFS_POINTER = b"version https://git-lfs"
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
    """The hub's commit. None for a folder, and for a GGUF file, which is fetched as soon as it is found."""
    adapter: "Source | None" = None
    """To be merged into this model."""
    gguf: "GgufModel | None" = None
    """It holds the config and the tokenizer too. Nothing else in `folder` is read."""

    def download(self, patterns: list[str] = MODEL_FILES) -> None:
        """Fetches the weights and the tokenizer, unless they are here already."""
        if self.revision is not None:
            with _fetching(self.name, self.revision):
                snapshot_download(
                    self.name,
                    revision=self.revision,
                    allow_patterns=patterns,
                    ignore_patterns="*/*",
                    tqdm_class=_LateBar,
                )

    def adapter_config(self) -> dict[str, Any]:
        try:
            return {**json.loads((self.folder / ADAPTER_CONFIG).read_bytes())}
        except (OSError, ValueError, TypeError) as error:
            raise ModelError(
                f"cannot read the {ADAPTER_CONFIG} of {self.name}: {first_line(error)}"
            ) from None

    def refusal(self, lacking: str) -> ModelError:
        """For a source that lacks a file: says what it holds instead, and what to do."""
        names = {path.name for path in self.folder.glob("*")}
        return _refusal(
            self.name, lacking, names | set(_hub_files(self.name, self.revision) if self.revision else ())
        )

    def end_tokens(self) -> set[int]:
        """The tokens at which transformers would stop. Call it once the model's files are here."""
        if self.gguf:
            return self.gguf.end_tokens()
        path = self.folder / "generation_config.json"
        path = path if path.exists() else self.folder / "config.json"
        try:
            saved = json.loads(path.read_bytes())
            ids = saved.get("eos_token_id", saved.get("text_config", {}).get("eos_token_id"))
            return {ids} if isinstance(ids, int) else set(map(operator.index, ids or ()))
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise ModelError(f"cannot read the end tokens in {path}: {first_line(error)}") from None

    def quantization(self, asked: str | None = None) -> str | None:
        """The checkpoint's own, such as `awq-int4`, with what was asked for. Only `kv` adds to one."""
        if (own := self._own_quantization()) and asked not in (None, "kv"):
            raise InputError(f"{self.name} is quantized already, as {own}: leave out --quantize {asked}")
        return "+".join(filter(None, (own, asked))) or None

    def _own_quantization(self) -> str | None:
        if self.gguf:
            return self.gguf.quantization()
        with suppress(OSError, ValueError, TypeError, AttributeError, KeyError):  # Loading names the fault.
            saved = json.loads((self.folder / "config.json").read_bytes())
            settings = saved.get("quantization_config") or saved["text_config"]["quantization_config"]
            groups = [
                each["weights"] for each in settings.get("config_groups", {}).values() if each.get("weights")
            ]
            types = {f"{'fp' if each['type'] == 'float' else 'int'}{each['num_bits']}" for each in groups}
            bits = [f"int{settings['bits']}"] if "bits" in settings else sorted(types)
            return "-".join([settings["quant_method"], *bits])
        return None

    def weight_files(self) -> list[Path]:
        """As in transformers, a whole file outranks an index, which an earlier save may have left."""
        whole, index = self.folder / "model.safetensors", self.folder / "model.safetensors.index.json"
        if whole.exists() or not index.exists():
            return [whole]
        return sorted({self.folder / name for name in json.loads(index.read_bytes())["weight_map"].values()})


def locate(
    model: str | os.PathLike[str], revision: str | None = None, adapter: str | os.PathLike[str] | None = None
) -> Source:
    """Finds a model, and fetches only its config. `revision` is a branch, tag or commit on the hub.

    A `model` that is itself an adapter gives the base model that it names, with that adapter.
    """
    source = _find(model, revision, ("config.json", ADAPTER_CONFIG))
    if not _is_adapter(source):
        return (
            source
            if adapter is None
            else replace(source, adapter=_adapter(_find(adapter, None, [ADAPTER_CONFIG])))
        )
    if adapter is not None:
        raise ModelError(f"{source.name} is an adapter itself: give its base model, with one adapter")
    settings = _adapter(source).adapter_config()
    advice = "give its base model as --model, and this as --adapter"
    if not isinstance(base := settings.get("base_model_name_or_path"), str) or not base:
        raise ModelError(f"{source.name} is an adapter that names no base model: {advice}")
    try:
        return replace(_find(base, settings.get("revision"), ["config.json"]), adapter=source)
    except ModelError as error:
        raise ModelError(f"{source.name} is an adapter, and {error}; {advice}") from None


def _find(model: str | os.PathLike[str], revision: str | None, configs: Sequence[str]) -> Source:
    """A folder or a repository that has one of `configs`."""
    path, name = Path(model).expanduser(), os.fspath(model)
    if "config.json" in configs and not path.is_dir() and _is_gguf(path):
        return _find_gguf(name, path, revision)
    if path.is_dir():
        source = Source(str(path.resolve()), path, None)
        if not any((path / each).is_file() for each in configs):
            raise source.refusal(configs[0])
        return source
    if path.is_file():
        raise _refusal(name, None, [path.name])
    with _fetching(name, revision):
        # What the cache holds is asked for first, since offline no file can be found to be absent.
        cached = [
            each for each in configs if isinstance(try_to_load_from_cache(name, each, revision=revision), str)
        ]
        for config in dict.fromkeys([*cached, *configs]):
            with suppress(RemoteEntryNotFoundError):
                folder = Path(hf_hub_download(name, config, revision=revision)).parent
                return Source(name, folder, folder.name)
    raise _refusal(name, configs[0], _hub_files(name, revision))


def _is_gguf(path: Path) -> bool:
    """Ollama's files have no suffix."""
    with suppress(OSError), path.open("rb") as start:
        return start.read(4) == b"GGUF" or path.suffix.lower() == ".gguf"
    return path.suffix == ".gguf"


def _find_gguf(name: str, path: Path, revision: str | None) -> Source:
    """A file here, or `owner/repository/file.gguf` on the hub."""
    from marc_engine.llm.checkpoints.gguf_file import read_gguf, split_names

    if path.is_file():
        refuse_lfs_pointer(path)
        # Not resolved: the hub's cache holds links to files with other names.
        paths = [path.parent.resolve() / each for each in split_names(path.name)]
        name = str(paths[0])
    elif path.is_absolute() or name.startswith(".") or name.count("/") < 2:
        raise ModelError(f"there is no file {name}; one on Hugging Face is named OWNER/REPOSITORY/FILE.gguf")
    else:
        owner, repository, file = name.split("/", 2)
        if revision and revision.startswith(DIGEST):  # A run pins this, and checks it against the file.
            revision = None
        with _fetching(name, revision):
            paths = [
                Path(hf_hub_download(f"{owner}/{repository}", each, revision=revision))
                for each in split_names(file)
            ]
    return Source(name, paths[0].parent, None, gguf=read_gguf(paths))


def _is_adapter(source: Source) -> bool:
    if source.gguf:
        return False
    has_config = (source.folder / "config.json").is_file()
    if source.revision or not any(source.folder.glob("adapter_model.*")):
        return not has_config
    if has_config and any(source.folder.glob("model*.safetensors")):
        raise ModelError(
            f"{source.name} holds both a model and an adapter, which may be merged already: move the "
            "adapter_* files to a folder of their own, and if they are not merged, give that as --adapter"
        )
    return True


def _adapter(source: Source) -> Source:
    """An adapter is small, and is known by its files, so it is fetched whole."""
    source.download([*MODEL_FILES[:-1], ADAPTER_WEIGHTS])
    if not (source.folder / ADAPTER_WEIGHTS).is_file():
        raise source.refusal(ADAPTER_WEIGHTS)
    return source


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as start:
        if start.read(len(LFS_POINTER)) == LFS_POINTER:
            raise ModelError(f"{path} is a Git LFS pointer, not the weights: run `git lfs pull` there")


def _hub_files(name: str, revision: str | None) -> list[str]:
    from huggingface_hub import HfApi

    with suppress(Exception):  # The names only improve a message.
        return HfApi().list_repo_files(name, revision=revision)
    return []


def _refusal(name: str, lacking: str | None, files: Collection[str]) -> ModelError:
    def holds(*patterns: str) -> bool:
        return any(filter_repo_objects(map(str.lower, files), allow_patterns=list(patterns)))

    if holds("*.gguf") and lacking in (None, ADAPTER_CONFIG):
        return ModelError(f"{name} is in GGUF, and an adapter must be PEFT's, in safetensors")
    if holds("*.gguf"):
        choices = (each for each in files if each.lower().endswith(".gguf"))
        usual = min(choices, key=lambda each: ("q4_k_m" not in each.lower(), "mmproj" in each, each))
        return ModelError(f"{name} holds GGUF files: name one as the model, such as {name}/{usual}")
    if holds(*PICKLED) and not holds("*.safetensors"):
        return ModelError(
            f"{name} has pickled weights, which can run code and are never read: if you trust them, load "
            "them with transformers or peft and call save_pretrained(), which writes safetensors"
        )
    if lacking is None:
        return ModelError(f"{name} is a file: give the folder that holds it and its config")
    if lacking == ADAPTER_CONFIG:
        return ModelError(f"{name} holds no PEFT adapter: it has no {lacking}")
    if holds(ADAPTER_WEIGHTS) and holds(ADAPTER_CONFIG):
        return ModelError(f"{name} holds an adapter: give its base model as --model, and this as --adapter")
    return ModelError(f"{name} holds no model: it has no {lacking}")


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
