"""The native back end: a model on our own kernels, scheduler and loop."""

import os
from collections.abc import Collection

from marc_engine.errors import InputError, ModelError
from marc_engine.llm import DEFAULT_MODEL, memory
from marc_engine.llm.config import read_config
from marc_engine.llm.device import CPU_SWITCHES, GPU_KERNELS, make_kernels, resolve
from marc_engine.llm.frontend import Frontend
from marc_engine.llm.generator import EngineInfo, Occupancy
from marc_engine.llm.loop import Loop
from marc_engine.llm.model import Transformer
from marc_engine.llm.runner import Runner
from marc_engine.llm.scheduler import Scheduler
from marc_engine.llm.source import locate
from marc_engine.llm.stats import Stats
from marc_engine.llm.tokenizer import load_tokenizer
from marc_engine.llm.weights import saved_weights, seeded_weights
from marc_kernels.ops import PAGE

OPTIMISATIONS = ("prefix_cache", "shared_attention", "replay", "overlap", "speculation", *CPU_SWITCHES)
"""What `Engine(without=...)` can switch off. Overlap is the GPU's, and speculation the CPU's."""

DRAFT_ROWS = 12
"""Steps smaller than this are filled up with guessed tokens."""


class Engine(Frontend):
    """A local language model. Calls from any thread or event loop share one batch and one cache.

    Args:
        model: A Hugging Face name or a folder.
        revision: A branch, tag or commit on the hub.
        device: `cpu`, `cuda` or `cuda:N`; `auto` takes a GPU if there is one.
        dtype: `float32`, `bfloat16` or on a GPU `float16`; `auto` takes bfloat16 where it is fast.
        quantize: `int8`, on a CPU. It changes answers.
        kernels: `avx512_bf16`, `avx512`, `avx2`, `portable`, `triton` or `flash_attn`, if not the fastest.
        threads: CPU threads; by default torch's count.
        kv_tokens: The size of the KV pool; by default a share of the free memory.
        max_sequences: The most sequences in a step; by default one for each 512 tokens of the pool.
        max_step_tokens: The most tokens in a step. Longer prompts are prefilled in chunks.
        random_weights: Uses only the model's config, for benchmarks.
        without: Which of `prefix_cache`, `shared_attention`, `replay`, `overlap`, `speculation`,
            `compact_weights` and `readahead` to switch off, for an ablation.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        revision: str | None = None,
        device: str = "auto",
        dtype: str = "auto",
        quantize: str | None = None,
        kernels: str | None = None,
        threads: int | None = None,
        kv_tokens: int | None = None,
        max_sequences: int | None = None,
        max_step_tokens: int | None = None,
        random_weights: bool = False,
        without: Collection[str] = (),
    ) -> None:
        _check_sizes(
            threads=threads, kv_tokens=kv_tokens, max_sequences=max_sequences, max_step_tokens=max_step_tokens
        )
        if unknown := set(without) - set(OPTIMISATIONS):
            raise InputError(f"{min(unknown)!r} is none of the optimisations {', '.join(OPTIMISATIONS)}")
        device, dtype = resolve(device, dtype, kernels)
        self.kernels = make_kernels(device, dtype, kernels, threads, quantize, without)
        where, precision = self.kernels.device, self.kernels.dtype

        source = locate(model, revision)
        config = read_config(source)
        weight_bytes = memory.weight_bytes(config, where, precision, int8=bool(quantize))
        token_bytes = config.kv_bytes_per_token(precision)
        kv_tokens = memory.pool_tokens(
            source.name, config, where, weight_bytes, token_bytes, kv_tokens, max_sequences
        )
        self.capacity = capacity = memory.capacity(config, where, kv_tokens, max_sequences, max_step_tokens)
        kv_tokens = capacity.pages * PAGE

        if random_weights:
            weights = seeded_weights(config)
        else:
            source.download()
            config, weights = saved_weights(source, config)
        self.config = config
        tokenizer, end_tokens = load_tokenizer(source), source.end_tokens()
        self.stats = Stats()
        ahead = kernels in GPU_KERNELS or device != "cpu"
        scheduler = Scheduler(
            capacity,
            self.stats,
            share_prefixes="prefix_cache" not in without,
            draft_rows=0 if ahead or "speculation" in without else DRAFT_ROWS,
        )
        runner = Runner(Transformer(self.kernels, config, weights, capacity), capacity)
        overlap = ahead and "overlap" not in without
        self.loop = Loop(scheduler, runner, overlap=overlap, has_text=tokenizer is not None)
        info = EngineInfo(
            model=source.name,
            revision=source.revision,
            dtype=dtype,
            quantize=quantize,
            device=device,
            kernels=self.kernels.name,
            context=capacity.context,
            weight_bytes=weight_bytes - self.kernels.spared_bytes,
            kv_bytes=kv_tokens * token_bytes,
            kv_tokens=kv_tokens,
        )
        super().__init__(self.loop.submit, info, tokenizer, end_tokens, config.vocabulary, config.context)

    @property
    def concurrency(self) -> int:
        return self.capacity.slots

    @property
    def failure(self) -> ModelError | None:
        return self.loop.failure

    @property
    def occupancy(self) -> Occupancy:
        scheduler, pages = self.loop.scheduler, self.capacity.pages
        return Occupancy(
            len(scheduler.running), len(scheduler.waiting), pages, pages - scheduler.tree.available
        )


def _check_sizes(**sizes: int | None) -> None:
    for name, size in sizes.items():
        if size is not None and not (isinstance(size, int) and size >= 1):
            raise InputError(f"{name} must be a whole number of at least 1, not {size!r}")
