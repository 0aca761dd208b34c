"""The engine under test."""

import atexit
import gc
import json
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from marc_engine.bench.workload import panel_trace, play, warm_up_trace

if TYPE_CHECKING:
    from marc_engine.llm.engine import Engine

SMALL, MEDIUM, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B"))
QWEN_7B_SHAPES = str(Path(__file__).with_name("qwen2.5-7b"))
"""A folder with nothing but Qwen2.5-7B-Instruct's dimensions, for random weights."""
SHAPES = {path.parent.name: path for path in sorted(Path(__file__).parent.glob("*/config.json"))}
WARM_UP_SEED = 2**32


def shapes_folder(name: str, layers: int | None = None) -> str:
    """A folder with the config of one of `SHAPES`. With `layers`, it lasts as long as this process."""
    if layers is None:
        return str(SHAPES[name].parent)
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-{layers}-layers-"))
    atexit.register(shutil.rmtree, folder)
    config = json.loads(SHAPES[name].read_bytes()) | {"num_hidden_layers": layers}
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def collect_engines() -> None:
    """Frees the memory of engines that are no longer in use, before another model is sized."""
    gc.unfreeze()
    gc.collect()


@dataclass(frozen=True)
class Subject:
    """`Engine`'s arguments."""

    model: str
    device: str = "auto"
    dtype: str = "auto"
    quantize: str | None = None
    kernels: str | None = None
    threads: int | None = None
    kv_tokens: int | None = None
    max_sequences: int | None = None
    max_step_tokens: int | None = None
    random_weights: bool = False
    without: tuple[str, ...] = ()

    def lacking(self, optimisation: str) -> "Subject":
        return replace(self, without=(*self.without, optimisation))

    def load(self) -> "Engine":
        from marc_engine.llm.engine import Engine

        collect_engines()
        engine = Engine(**vars(self), backend="native", leave_gb=0)
        gc.freeze()  # as `marc run` does
        atexit.register(gc.unfreeze)  # or Triton reports its frozen objects as leaks
        return engine

    def warmed_up(self, questions: int = 1) -> "Engine":
        """A GPU compiles kernels and captures graphs at first use, so it first runs a batch of this size."""
        engine = self.load()
        play(engine, warm_up_trace())
        if engine.info.device != "cpu":
            play(engine, panel_trace(questions, shorten=8, seed=WARM_UP_SEED))
        return engine
