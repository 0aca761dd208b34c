"""A local model under our scheduler and loop: on our own kernels, or else through transformers."""

import logging
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from marc_engine.defaults import CASE_MODELS_GB
from marc_engine.errors import InputError, ModelError, UnsupportedModelError
from marc_engine.llm import DEFAULT_MODEL, memory
from marc_engine.llm.adapter import read_settings
from marc_engine.llm.config import ModelConfig, read_config
from marc_engine.llm.device import CPU_SWITCHES, GPU_KERNELS, make_kernels, resolve
from marc_engine.llm.frontend import Frontend
from marc_engine.llm.generator import EngineInfo, Occupancy
from marc_engine.llm.hybrid import HybridScheduler
from marc_engine.llm.identity import adapter_of, revision_of
from marc_engine.llm.images import ImagePrompts
from marc_engine.llm.loop import Loop
from marc_engine.llm.model import Transformer
from marc_engine.llm.runner import Runner
from marc_engine.llm.scheduler import Scheduler
from marc_engine.llm.source import Source, locate
from marc_engine.llm.stats import Stats
from marc_engine.llm.tokenizer import load_tokenizer
from marc_engine.llm.weights import saved_weights, seeded_weights
from marc_kernels.ops import PAGE

OPTIMISATIONS = ("prefix_cache", "shared_attention", "replay", "overlap", "speculation", *CPU_SWITCHES)
"""What `Engine(without=...)` can switch off. Overlap is the GPU's, and speculation the CPU's."""

BACKENDS = ("auto", "native", "transformers")

DRAFT_ROWS = 12
"""Steps smaller than this are filled up with guessed tokens."""

log = logging.getLogger(__name__)


class _Asked(NamedTuple):
    """The sizes that the user set."""

    threads: int | None
    kv_tokens: int | None
    max_sequences: int | None
    max_step_tokens: int | None
    leave_gb: float
    beside: Sequence[int]


class _Loaded(NamedTuple):
    runner: Runner
    weight_bytes: int
    token_bytes: int
    shares_prefixes: bool = True
    takes_images: bool = False


class Engine(Frontend):
    """A local language model. Calls from any thread or event loop share one batch and one cache.

    Args:
        model: A Hugging Face name or a folder, of a model or of an adapter that names its base model.
            Or a GGUF file: a path, or `owner/repository/file.gguf` on the hub.
        revision: A branch, tag or commit on the hub.
        adapter: A PEFT LoRA adapter's name or folder. It is merged into the model at load.
        backend: `native` or `transformers`; `auto` takes transformers for a model with no native support.
        device: `cpu`, `cuda` or `cuda:N`; `auto` takes a GPU if there is one.
        dtype: `float32`, `bfloat16` or on a GPU `float16`; `auto` takes bfloat16 where it is fast.
        quantize: Rounds the weights to `int8`, `int4` or on a GPU `fp8`. There, `kv` keeps the KV cache in
            FP8, alone or as in `fp8+kv`. Each changes answers.
        kernels: `avx512_bf16`, `avx512_vnni`, `avx512`, `avx2_vnni`, `avx2`, `portable`, `triton` or
            `flash_attn`, if not the fastest.
        threads: CPU threads; by default torch's count.
        kv_tokens: The size of the KV pool; by default a share of the free memory.
        leave_gb: The GPU memory that a default pool leaves free; by default enough for the models of cases.
        beside: The bytes of weights of each model that will be loaded on this device next. It leaves them
            their share of the memory. `load_members` works these out.
        max_sequences: The most sequences in a step; by default one for each 512 tokens of the pool,
            or each 1,024 in a hybrid model.
        max_step_tokens: The most tokens in a step. Longer prompts are prefilled in chunks.
        random_weights: Uses only the model's config, for benchmarks.
        without: Which of `prefix_cache`, `shared_attention`, `replay`, `overlap`, `speculation`,
            `compact_weights` and `readahead` to switch off, for an ablation.
        quiet: Does not log that the transformers back end is the slow path. `info.slow_path` still says so.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        revision: str | None = None,
        adapter: str | os.PathLike[str] | None = None,
        backend: str = "auto",
        device: str = "auto",
        dtype: str = "auto",
        quantize: str | None = None,
        kernels: str | None = None,
        threads: int | None = None,
        kv_tokens: int | None = None,
        leave_gb: float = CASE_MODELS_GB,
        beside: Sequence[int] = (),
        max_sequences: int | None = None,
        max_step_tokens: int | None = None,
        random_weights: bool = False,
        without: Collection[str] = (),
        quiet: bool = False,
    ) -> None:
        asked = _Asked(threads, kv_tokens, max_sequences, max_step_tokens, leave_gb, beside)
        _check_sizes(**asked._asdict())
        if unknown := set(without) - set(OPTIMISATIONS):
            raise InputError(f"{min(unknown)!r} is none of the optimisations {', '.join(OPTIMISATIONS)}")
        if backend not in BACKENDS:
            raise InputError(f"the back end must be one of {', '.join(BACKENDS)}, not {backend!r}")
        device, dtype = resolve(device, dtype, kernels)
        source = locate(model, revision, adapter)
        if source.adapter:
            read_settings(source.adapter)  # refused before the base model is downloaded
        quantization = source.quantization(quantize)
        config, reason = _native_config(source, backend)
        if config is None:
            if quantize:
                raise InputError(f"only the native back end quantizes, and {reason}")
            without = {*without, "replay", "overlap", "speculation"}
        self.kernels = make_kernels(device, dtype, kernels, threads, quantize, without)
        if config is None:
            loaded = self._load_module(source, asked, random_weights)
        else:
            loaded = self._load_native(source, config, asked, random_weights, without)
        runner, dimensions = loaded.runner, loaded.runner.model.config
        self.capacity = capacity = runner.capacity

        # A fine-tune may bring a chat template, or an end token, of its own.
        tokenizer = (load_tokenizer(source.adapter) if source.adapter else None) or load_tokenizer(source)
        self.stats = Stats()
        ahead = kernels in GPU_KERNELS or device != "cpu"
        shares = loaded.shares_prefixes and "prefix_cache" not in without
        if capacity.snapshots:
            scheduler: Scheduler = HybridScheduler(capacity, self.stats, share_prefixes=shares)
        else:
            drafts = 0 if ahead or "speculation" in without else DRAFT_ROWS
            scheduler = Scheduler(capacity, self.stats, share_prefixes=shares, draft_rows=drafts)
        overlap = ahead and "overlap" not in without
        cores = torch.get_num_threads()
        takes_turns = device == "cpu" and 2 * (threads or cores) > cores
        self.loop = Loop(
            scheduler, runner, overlap=overlap, has_text=tokenizer is not None, takes_turns=takes_turns
        )
        info = EngineInfo(
            model=source.name,
            revision=revision_of(source),
            dtype=dtype,
            quantize=quantization,
            device=device,
            kernels=self.kernels.name if config else "torch",
            context=capacity.context,
            weight_bytes=loaded.weight_bytes,
            kv_bytes=capacity.pages * PAGE * loaded.token_bytes,
            kv_tokens=capacity.pages * PAGE,
            backend="native" if config else "transformers",
            slow_path=reason and f"Running through transformers, which is the slow path: {reason}",
            adapter=adapter_of(source),
        )
        end_tokens = source.end_tokens()
        images = ImagePrompts(source, tokenizer) if loaded.takes_images and tokenizer else None
        super().__init__(
            self.loop.submit, info, tokenizer, end_tokens, dimensions.vocabulary, dimensions.context, images
        )
        if info.slow_path and not quiet:
            log.warning(info.slow_path)

    def _load_native(
        self,
        source: Source,
        config: ModelConfig,
        asked: _Asked,
        random_weights: bool,
        without: Collection[str],
    ) -> _Loaded:
        token_bytes = config.kv_bytes_per_token(self.kernels.cache_dtype)
        if random_weights:
            weights = seeded_weights(config)
        else:
            if not source.gguf:  # which is here already
                self._capacity(source, config, asked, memory.weight_bytes(config, self.kernels), token_bytes)
                source.download()  # only a model that fits
            config, weights = saved_weights(source, config)
        weight_bytes = memory.weight_bytes(config, self.kernels)
        capacity = self._capacity(source, config, asked, weight_bytes, token_bytes)
        self.config = config
        model = Transformer(self.kernels, config, weights, capacity)
        runner = Runner(model, capacity)
        if runner.on_gpu:
            from marc_engine.llm.self_check import check_once

            check_once(model, capacity, sorted(without))
            with torch.cuda.device(self.kernels.device):
                runner.capture_small_steps()
        return _Loaded(runner, weight_bytes - self.kernels.spared_bytes, token_bytes)

    def _load_module(self, source: Source, asked: _Asked, random_weights: bool) -> _Loaded:
        """What a token and a sequence take is known only once the module has run."""
        from marc_engine.llm.fallback import loading
        from marc_engine.llm.fallback.passes import tried_passes
        from marc_engine.llm.fallback.runner import ModuleModel, ModuleRunner

        device, dtype = self.kernels.device, self.kernels.dtype
        blueprint = loading.read_blueprint(source)
        if not getattr(blueprint.config, "quantization_config", None):
            self._capacity(source, blueprint, asked, blueprint.parameters * dtype.itemsize, token_bytes=1)
        if random_weights:
            module = loading.random_module(blueprint, device, dtype)
        else:
            source.download()
            module = loading.load_module(source, blueprint, device, dtype)
        with loading.explained(f"transformers cannot run {source.name}"):
            tried = tried_passes(module, blueprint.vocabulary)
        token_bytes, state_bytes = tried.sizes()
        # A state is counted twice, since a pass stacks copies.
        each_token = max(token_bytes + 2 * state_bytes // memory.TOKENS_PER_SLOT, 1)
        asked = asked._replace(max_sequences=asked.max_sequences or tried.usual_slots)
        capacity = self._capacity(source, blueprint, asked, 0, each_token)
        model = ModuleModel(
            self.kernels, blueprint, type(tried)(module, capacity.pages), capacity, asked.threads
        )
        return _Loaded(
            ModuleRunner(model, capacity),
            module.get_memory_footprint(),
            token_bytes,
            tried.shares_prefixes,
            blueprint.takes_images,
        )

    def _capacity(
        self, source: Source, config: memory.Dimensions, asked: _Asked, weight_bytes: int, token_bytes: int
    ) -> memory.Capacity:
        device, slots = self.kernels.device, asked.max_sequences
        tokens = memory.pool_tokens(
            source.name,
            config,
            device,
            weight_bytes,
            token_bytes,
            asked.kv_tokens,
            slots,
            asked.leave_gb,
            asked.beside,
        )
        return memory.capacity(config, device, tokens, slots, asked.max_step_tokens)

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


def weights_size(source: Source, backend: str, device: str, dtype: str, quantize: str | None) -> int:
    """What the weights of an `Engine` with these arguments will take, from the model's config alone."""
    device, dtype = resolve(device, dtype)
    config, _ = _native_config(source, backend)
    if config is None:
        from marc_engine.llm.fallback.loading import read_blueprint

        return int(read_blueprint(source).parameters * getattr(torch, dtype).itemsize)
    return memory.weight_bytes(config, make_kernels(device, dtype, None, 1, quantize, ()))


def _native_config(source: Source, backend: str) -> tuple[ModelConfig | None, str | None]:
    """The model's description, or else why it goes to transformers."""
    if backend == "transformers" and source.gguf:
        raise InputError(f"{source.name} is a GGUF file, which only the native back end reads")
    if backend == "transformers":
        return None, "that back end was asked for"
    try:
        config = read_config(source)
    except UnsupportedModelError as error:
        if source.gguf:
            advice = "give the original in safetensors, or serve this with llama-server and pass --base-url"
            raise UnsupportedModelError(f"{error}; {advice}") from None
        if backend == "native":
            raise UnsupportedModelError(f"{error}; --backend auto gives it to transformers") from None
        return None, str(error)
    # An adapter's merged weights are float32.
    return replace(config, saved_dtype=None) if source.adapter else config, None


def _check_sizes(leave_gb: float, beside: Sequence[int], **sizes: int | None) -> None:
    if not all(isinstance(each, int) and each >= 0 for each in beside):
        raise InputError(f"beside must hold numbers of bytes, not {beside!r}")
    if not (isinstance(leave_gb, int | float) and leave_gb >= 0):
        raise InputError(f"leave_gb must be a number of at least 0, not {leave_gb!r}")
    for name, size in sizes.items():
        if size is not None and not (isinstance(size, int) and size >= 1):
            raise InputError(f"{name} must be a whole number of at least 1, not {size!r}")
