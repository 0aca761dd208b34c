"""Whether a model fits, and how much is left for its KV pool and its batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import psutil
import torch

from marc_engine.defaults import CASE_MODELS_GB
from marc_engine.errors import ModelError
from marc_engine.llm.config import EMBEDDING, HEAD, ModelConfig
from marc_kernels.ops import PAGE, Kernels

GB = 10**9
WORKING_ROOM = {"cpu": GB // 2, "cuda": 2 * GB}  # for activations, logits, graphs and loading
GPU_ROWS = 8192  # tokens in a step
TOKENS_PER_SLOT = 512
TOKENS_PER_STATE = 1024  # a slot with a state is so dear that it should not stand empty for want of pages
CPU_POOL_TOKENS = 131_072  # a CPU's batch is full long before this
SMALLEST_POOL_TOKENS = 4096  # one question's longest call
SMALLER_MODELS = {
    "Qwen/Qwen2.5-7B-Instruct": 7.6e9,
    "Qwen/Qwen2.5-3B-Instruct": 3.1e9,
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": 1.7e9,
    "HuggingFaceTB/SmolLM2-360M-Instruct": 0.36e9,
    "HuggingFaceTB/SmolLM2-135M-Instruct": 0.135e9,
}


class Dimensions(Protocol):
    """What either back end knows of a model from its config."""

    @property
    def parameters(self) -> int: ...
    @property
    def vocabulary(self) -> int: ...
    @property
    def context(self) -> int: ...
    @property
    def row_bytes(self) -> int: ...
    @property
    def state_bytes(self) -> int: ...


@dataclass(frozen=True)
class Capacity:
    pages: int
    slots: int
    """Sequences in a step."""
    rows: int
    """Tokens in a step."""
    context: int
    """Tokens in a sequence."""
    snapshots: int = 0
    """Recurrent states that are kept for prompts to start from, beside the one of each slot."""


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        from marc_kernels.gpu.graphs import release_unused_memory

        index = torch.cuda.current_device() if device.index is None else device.index
        release_unused_memory()
        free, total = torch.cuda.mem_get_info(index)
        allowed = total * torch.cuda.get_per_process_memory_fraction(index)
        return int(min(free, allowed - torch.cuda.memory_reserved(index)))
    free = psutil.virtual_memory().available
    limit = Path("/sys/fs/cgroup/memory.max")  # a container's, which psutil does not see
    if limit.exists() and (text := limit.read_text().strip()).isdigit():
        return min(free, int(text) - psutil.Process().memory_info().rss)
    return free


def weight_bytes(config: ModelConfig, kernels: Kernels[Any, Any]) -> int:
    kept_narrow = kernels.device.type == "cpu" and config.saved_dtype == torch.bfloat16
    float_bits = 16 if kept_narrow else 8 * kernels.dtype.itemsize
    at_load = dict.fromkeys((EMBEDDING, HEAD), kernels.vocabulary_coding) | {
        f"model.layers.{index}.{name}.weight": kernels.sensitive_coding
        for index in range(len(config.layers))
        for name in config.sensitive(index)
    }

    def bits(name: str) -> float:
        coding = config.codings.get(name, at_load.get(name, kernels.quantize))
        return kernels.weight_bits(coding) if coding else float_bits

    return int(sum(math.prod(shape) * bits(name) for name, shape in config.shapes().items())) // 8


def pool_tokens(
    name: str,
    config: Dimensions,
    device: torch.device,
    weights: int,
    token_bytes: int,
    asked: int | None,
    slots: int | None = None,
    leave_gb: float = CASE_MODELS_GB,
    beside: Sequence[int] = (),
) -> int:
    """The KV pool's size. Refuses a model that does not fit, which needs only its config.

    On a GPU, `leave_gb` stays free for other models, but never over half of what the pool could have.
    Recurrent states come out of the same budget: one for each slot, and as many snapshots.
    `beside` holds the weights of each model that is still to be loaded. Every pool gets an equal share.
    """
    free, room = free_bytes(device), WORKING_ROOM[device.type]
    free = max(free - sum(each + room for each in beside), 0)
    if device.type == "cuda":
        room = max(room, GB + GPU_ROWS * config.row_bytes)
    slot_bytes = 4 * (config.vocabulary + config.context)  # its logits and its tokens
    batch_bytes = (slots or 0) * slot_bytes
    room += batch_bytes
    state_bytes = 2 * config.state_bytes

    def pool_bytes(tokens: int, slots: int | None) -> int:
        return tokens * token_bytes + (slots or _usual_slots(config, device, tokens)) * state_bytes

    least = pool_bytes(asked or SMALLEST_POOL_TOKENS, slots)
    if weights + least + room > free:
        if asked and weights + pool_bytes(SMALLEST_POOL_TOKENS, slots) + room <= free:
            advice = "ask for a smaller KV pool"
        elif weights + pool_bytes(SMALLEST_POOL_TOKENS, 1) + room - batch_bytes <= free:
            advice = "ask for fewer sequences in a step"
        else:
            per_parameter = 1.25 * weights / config.parameters
            fitting = (other for other, size in SMALLER_MODELS.items() if size * per_parameter + room < free)
            advice = f"try {next(fitting, list(SMALLER_MODELS)[-1])}"
        others = ", once the panel's other models have theirs" if beside else ""
        raise ModelError(
            f"{name} is too large for the {free / GB:.1f} GB of free memory on {device}{others}: it needs "
            f"{weights / GB:.1f} GB for weights and {(least + room) / GB:.1f} GB to work in; {advice}"
        )
    if asked:
        return asked
    spare = free - weights - room
    if device.type == "cuda":
        spare -= int(min(leave_gb * GB, spare / 2))
    spare //= 1 + len(beside)
    if slots:
        spare -= slots * state_bytes
    else:
        token_bytes += state_bytes // TOKENS_PER_STATE
    left = spare // token_bytes
    share = left * 19 // 20 if device.type == "cuda" else min(left // 2, CPU_POOL_TOKENS)
    if device.type == "cuda" and not slots:
        # With a large vocabulary, the slots take more than that twentieth.
        share = min(share, left * token_bytes // (token_bytes + slot_bytes // TOKENS_PER_SLOT))
    return max(share, SMALLEST_POOL_TOKENS)


def capacity(
    config: Dimensions, device: torch.device, tokens: int, slots: int | None, rows: int | None
) -> Capacity:
    pages, slots = -(-tokens // PAGE), slots or _usual_slots(config, device, tokens)
    rows = rows or max(GPU_ROWS if device.type == "cuda" else 256, slots)
    slots = min(slots, rows)
    return Capacity(pages, slots, rows, min(config.context, pages * PAGE), slots if config.state_bytes else 0)


def _usual_slots(config: Dimensions, device: torch.device, tokens: int) -> int:
    each = TOKENS_PER_STATE if config.state_bytes else TOKENS_PER_SLOT
    return min(max(tokens // each, 16), 2048 if device.type == "cuda" else 256)
