"""The first time that a model meets a card, a few of its steps are compared with plain torch."""

import copy
import ctypes
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
import triton

import marc_kernels
from marc_engine.digests import digest
from marc_engine.errors import ModelError
from marc_engine.llm.constraints import Constraint
from marc_engine.llm.hybrid import HybridScheduler
from marc_engine.llm.loop import Loop
from marc_engine.llm.memory import Capacity
from marc_engine.llm.model import Transformer
from marc_engine.llm.replies import PlainReply
from marc_engine.llm.request import Client, Request
from marc_engine.llm.runner import Runner
from marc_engine.llm.sampling import Sampling
from marc_engine.llm.scheduler import Scheduler
from marc_engine.llm.stats import Stats
from marc_kernels.gpu.checked import CheckedKernels, MismatchError
from marc_kernels.gpu.graphs import release_unused_memory
from marc_kernels.gpu.tiles import ROW_CLASSES, cache_folder

ROW_COUNTS = (*ROW_CLASSES[:-1], 2 * ROW_CLASSES[-2])
"""One count of each class that has tiles of its own."""
ROOM = {"pages": 16, "slots": 8, "rows": 256, "context": 154, "snapshots": 2}
"""The most that it uses. The prefix has pages enough for attention to split, and part of one to copy."""
SAMPLINGS = (
    Sampling(3, logprobs=0),
    Sampling(3, logprobs=0, repetition_penalty=1.5),
    Sampling(3, logprobs=0, seed=1, temperature=2),
    Sampling(3, logprobs=0, seed=2, temperature=2, top_k=20),
    Sampling(3, logprobs=0, seed=3, temperature=0.7, top_p=0.9, repetition_penalty=1.5),
    Sampling(3, logprobs=0, seed=4, temperature=1, top_p=0.5, top_k=50),
    Sampling(3, logprobs=0, seed=5, temperature=2, min_p=0.5, logit_bias={3: 30, 5: 29}, frequency_penalty=2),
)


def check_once(model: Transformer, capacity: Capacity, settings: object) -> None:
    """Runs `check`, unless it has passed with this model, these `settings`, this card and this code."""
    if os.environ.get("MARC_SELF_CHECK") == "0":
        return
    kernels: Any = model.kernels
    room = replace(capacity, **{name: min(most, getattr(capacity, name)) for name, most in ROOM.items()})
    folders = Path(__file__).parent, Path(marc_kernels.__file__).parent
    source = [path.read_text("utf-8") for folder in folders for path in sorted(folder.rglob("*.py"))]
    versions = _card(kernels.device), torch.__version__, triton.__version__
    coding, tiles = (
        (kernels.dtype, kernels.quantize, kernels.cache_dtype),
        sorted(kernels.tiles.chosen.items()),
    )
    row_counts = [rows for rows in ROW_COUNTS if rows <= capacity.rows]
    key = repr((model.config, kernels.name, coding, tiles, settings, room, row_counts, versions))
    passed = cache_folder() / "self-checks" / digest([key, source])
    if os.path.exists(passed):
        return
    if check(model, room, row_counts):
        with suppress(OSError):
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()
    release_unused_memory()


def _card(device: torch.device) -> tuple[str, bytes]:
    """Its name, and its driver's version, which torch does not tell. Some containers hide that."""
    version = ctypes.create_string_buffer(80)
    with suppress(OSError):
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        nvml.nvmlInit_v2()
        nvml.nvmlSystemGetDriverVersion(version, len(version))
        nvml.nvmlShutdown()
    return torch.cuda.get_device_name(device), version.value


def check(model: Transformer, room: Capacity, row_counts: Sequence[int] = ()) -> bool:
    """Raises `ModelError` on a mismatch. Returns False if the model overflowed, which shows too little."""
    checked: Any = copy.copy(model)
    checked.space = copy.copy(model.space)
    checked.kernels = checked.space.kernels = CheckedKernels(model.kernels, row_counts)
    try:
        if (expected := _play(checked, room)) is None:
            return False  # The engine says so itself, if a real prompt overflows too.
        got = _play(model, room)
        if got is None or not np.allclose(got, expected, rtol=0, atol=0.01):
            raise MismatchError("a replayed graph gave other logits than its step did call by call")
        return True
    except MismatchError as error:
        raise ModelError(
            f"the self-check failed on {model.kernels.device}, so answers could be wrong: {error}. "
            "Update the driver, torch and Triton, or try another --dtype or --backend transformers; "
            "MARC_SELF_CHECK=0 skips the check"
        ) from None
    finally:
        for cache in model.caches:
            cache[:, : room.pages].zero_()


def _play(model: Transformer, room: Capacity) -> list[tuple[int, float]] | None:
    """Prefills a prefix, and decodes several calls under it, with a scheduler of their own.

    Returns each drawn token with its log probability, or None if the logits were not finite.
    """
    random, vocabulary = Random(0), model.config.vocabulary
    scheduler = (HybridScheduler if room.snapshots else Scheduler)(room, Stats())
    loop = Loop(scheduler, Runner(model, room), overlap=True, has_text=False)
    prefix = random.choices(range(vocabulary), k=max(room.context - 4, 0))
    mask = np.full(-(-vocabulary // 32), 0x11111111, np.int32)

    def request(sampling: Sampling, masked: bool = False) -> Request:
        reply = PlainReply([*prefix, random.randrange(vocabulary)], sampling, (), lambda _: "")
        reply.constraint = Constraint(mask if masked else None)
        return Request(reply, len(prefix) + 1, sampling, Client())

    first = [request(replace(SAMPLINGS[0], max_tokens=1))]
    rest = [request(sampling, masked=index % 3 == 1) for index, sampling in enumerate(SAMPLINGS)]
    for requests in first, rest:
        loop.submit(requests)
        loop.wait()
    if loop.failure is None:
        return [(drawn.token_id, drawn.logprob) for each in first + rest for drawn in each.logprobs]
    cause = loop.failure.__cause__
    if type(cause) is ArithmeticError:
        return None
    raise cause if isinstance(cause, MismatchError) else loop.failure
