"""A model as the user named it, before anything is loaded."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from marc_engine.llm.engine import Engine


@dataclass(frozen=True)
class Model:
    """`Engine`'s arguments."""

    name: str
    device: str = "auto"
    dtype: str = "auto"
    threads: int | None = None
    max_sequences: int | None = None
    kv_tokens: int | None = None

    def load(self) -> "Engine":
        from marc_engine.llm.engine import Engine

        settings = dict(vars(self))
        return Engine(settings.pop("name"), **settings)

    def identity(self) -> dict[str, Any]:
        """What tells this model from another, found without loading it."""
        from marc_engine.llm.source import locate

        source = locate(self.name)
        return {"model": source.name, "revision": source.revision} | self.precision()

    def precision(self) -> dict[str, str]:
        """Empty for "auto", which means the run's own dtype, or in a new run, the first engine's."""
        return {} if self.dtype == "auto" else {"dtype": self.dtype}
