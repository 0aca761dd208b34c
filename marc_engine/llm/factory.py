"""A model as the user named it, and the one place that picks its back end."""

from dataclasses import dataclass, field
from typing import Any

from marc_engine.errors import InputError
from marc_engine.llm.generator import NamedGenerator
from marc_engine.llm.identity import folder_revision
from marc_engine.llm.remote.address import Address


@dataclass(frozen=True)
class Model:
    """A language model that is not yet loaded. It can be sent to a worker, which calls `load`.

    Args:
        name: A Hugging Face name or a folder; with `base_url`, the endpoint's name for the model.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        dtype: `auto`, `float32`, `bfloat16` or on a GPU `float16`.
        threads: CPU threads.
        max_sequences: The most sequences in a step, or calls in flight to an endpoint.
        kv_tokens: The size of the KV pool.
        quantize: `int8`, on a CPU.
        revision: A branch, tag or commit on the hub.
        base_url: An OpenAI-compatible endpoint. Credentials in it are never shown or stored.
        timeout: Seconds to wait for one reply of that endpoint.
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

    def __post_init__(self) -> None:
        if self.base_url is None:
            if self.timeout is not None:
                raise InputError("--timeout is for a remote model, and needs --base-url")
            return
        Address.parse(self.base_url)
        if self.dtype != "auto" or self.quantize or self.kv_tokens:
            raise InputError("--dtype, --quantize and --kv-tokens are for a local model, not for --base-url")

    def load(self) -> NamedGenerator:
        if self.base_url is not None:
            from marc_engine.llm.remote.generator import Remote

            return Remote(self.name, self.base_url, concurrency=self.max_sequences, timeout=self.timeout)
        from marc_engine.llm.engine import Engine

        settings = {name: value for name, value in vars(self).items() if name not in ("base_url", "timeout")}
        return Engine(settings.pop("name"), **settings)

    def identity(self) -> dict[str, Any]:
        """What tells this model from another, found without loading it or calling its endpoint."""
        if self.base_url is not None:
            return {"model": self.name, "base_url": Address.parse(self.base_url).url}
        from marc_engine.llm.source import locate

        source = locate(self.name, self.revision)
        return {
            "model": source.name,
            "revision": source.revision or folder_revision(source.folder),
            "base_url": None,
        } | self.precision()

    def precision(self) -> dict[str, str | None]:
        """With no dtype for "auto", which means the run's own, or in a new run, the first engine's."""
        dtype = {} if self.dtype == "auto" else {"dtype": self.dtype}
        return {"quantize": self.quantize, **dtype}
