"""A model as the user named it, and the one place that picks its back end."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from marc_engine.errors import InputError, ModelError
from marc_engine.llm.generator import NamedGenerator, RemoteInfo
from marc_engine.llm.identity import adapter_of, folder_revision, identify, revision_of
from marc_engine.llm.remote.address import Address

REMOTE = ("base_url", "timeout", "reasoning_effort")


@dataclass(frozen=True)
class Model:
    """A language model that is not yet loaded. It can be sent to a worker, which calls `load`.

    Args:
        name: A Hugging Face name, a folder or a GGUF file; with `base_url`, the name at the endpoint.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        dtype: `auto`, `float32`, `bfloat16` or on a GPU `float16`.
        threads: CPU threads.
        max_sequences: The most sequences in a step, or calls in flight to an endpoint.
        kv_tokens: The size of the KV pool.
        quantize: `int8` or `int4`; on a GPU also `fp8`, `kv`, or both as in `fp8+kv`.
        revision: A branch, tag or commit on the hub.
        base_url: An OpenAI-compatible endpoint. Credentials in it are never shown or stored.
        timeout: Seconds to wait for one reply of that endpoint.
        reasoning_effort: How much that endpoint's model thinks, in its words: `none`, `low`, `high`.
        backend: `auto`, `native` or `transformers`.
        adapter: A PEFT LoRA adapter's folder or Hugging Face name.
        quiet: Leaves it to the caller to show `info.slow_path`.
        alias: What its panel calls it, if not `name`.
        beside: The `weight_bytes` of each model that will be loaded on its device after it.
    """

    name: str
    device: str = "auto"
    dtype: str = "auto"
    threads: int | None = None
    max_sequences: int | None = None
    kv_tokens: int | None = None
    quantize: str | None = None
    revision: str | None = None
    base_url: str | None = field(default=None, repr=False)
    timeout: float | None = None
    reasoning_effort: str | None = None
    backend: str = "auto"
    adapter: str | None = None
    quiet: bool = False
    alias: str | None = None
    beside: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.base_url is None:
            for name in REMOTE:
                if vars(self)[name] is not None:
                    raise InputError(
                        f"--{name.replace('_', '-')} is for a remote model, and needs --base-url"
                    )
            return
        Address.parse(self.base_url)
        if self.dtype != "auto" or self.quantize or self.kv_tokens:
            raise InputError("--dtype, --quantize and --kv-tokens are for a local model, not for --base-url")
        if self.backend != "auto" or self.adapter is not None:
            raise InputError("--backend and --adapter are for a local model, not for --base-url")

    def load(self, leave_gb: float = 0) -> NamedGenerator:
        """On a GPU, `leave_gb` of its memory stays free for other models."""
        if self.base_url is not None:
            from marc_engine.llm.remote.generator import Remote

            return Remote(
                self.name, concurrency=self.max_sequences, **{name: vars(self)[name] for name in REMOTE}
            )
        from marc_engine.llm.engine import Engine

        settings = {name: value for name, value in vars(self).items() if name not in (*REMOTE, "alias")}
        return Engine(settings.pop("name"), leave_gb=leave_gb, **settings)

    def weight_bytes(self) -> int:
        """What a local model's weights will take once loaded, from its config."""
        from marc_engine.llm.engine import weights_size
        from marc_engine.llm.source import locate

        source = locate(self.name, self.revision, self.adapter)
        return weights_size(source, self.backend, self.device, self.dtype, self.quantize)

    def identity(self) -> dict[str, Any]:
        """What tells this model from another, found without loading it or calling its endpoint.

        It has no dtype for "auto", which means the run's own, or in a new run, the first engine's.
        """
        if self.base_url is not None:
            url = Address.parse(self.base_url).url
            return {"model": self.name, "base_url": url, "reasoning_effort": self.reasoning_effort}
        from marc_engine.llm.source import locate

        source = locate(self.name, self.revision, self.adapter)
        dtype = {} if self.dtype == "auto" else {"dtype": self.dtype}
        adapter = {"adapter": adapter_of(source)} if source.adapter else {}
        return {
            "model": source.name,
            "revision": revision_of(source) or folder_revision(source.folder),
            "base_url": None,
            **adapter,
            "quantize": source.quantization(self.quantize),
            **dtype,
        }

    def resuming(self, stored: Mapping[str, Any]) -> Self:
        """At the revision in the identity `stored`, unless the user named another, or it is not to be had."""
        if self.base_url or stored.get("base_url") or self.revision:
            return self
        try:
            base = self.as_base() if stored.get("adapter") else self
            if base.name != stored.get("model"):
                return self
            pinned = replace(base, revision=stored["revision"])
            pinned.identity()
        except ModelError:
            return self
        return pinned

    def as_base(self) -> Self:
        """Where the model is an adapter: its base model, whose revision can be pinned, with that adapter."""
        if self.base_url or self.adapter is not None:
            return self
        from marc_engine.llm.source import locate

        source = locate(self.name, self.revision)
        if source.adapter is None:
            return self
        adapter = str(source.adapter.folder) if self.revision else source.adapter.name
        return replace(self.renamed(source.name), revision=source.revision, adapter=adapter)

    def renamed(self, name: str) -> Self:
        """Loaded from `name`, and still known to its panel as it was."""
        return replace(self, name=name, alias=self.alias or self.name)


@dataclass(frozen=True, kw_only=True)
class LoadedModel(Model):
    """An engine or a remote model that the caller has loaded, where a `Model` is expected."""

    generator: NamedGenerator

    def load(self, leave_gb: float = 0) -> NamedGenerator:
        return self.generator

    def identity(self) -> dict[str, Any]:
        """That of the `Model` which would load it, so that either resumes the other's run."""
        info = self.generator.info
        if isinstance(info, RemoteInfo):
            return {name: vars(info)[name] for name in ("model", "base_url", "reasoning_effort")}
        dtype = {name: value for name, value in vars(info).items() if name == "dtype"}
        return {**(identify(self.generator) or {}), "base_url": None, **dtype}

    def resuming(self, stored: Mapping[str, Any]) -> Self:
        return self

    def as_base(self) -> Self:
        return self
