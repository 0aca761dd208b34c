"""Chooses where a sweep's engines run: in its own process, in others beside it, or on a Ray cluster."""

import gc
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from marc_engine.errors import InputError, needs_extra
from marc_engine.llm.factory import LoadedModel
from marc_engine.llm.members import Models, as_members
from marc_engine.panel import Settings
from marc_engine.runs.worker import PanelWorker, Start, Worker


def engines(
    models: Models, settings: Settings, workers: int | None, ray: str | None
) -> AbstractContextManager[list[Start]]:
    if ray is None and workers in (None, 1):
        return _own_worker(models, settings)
    members = as_members(models)
    if any(isinstance(each, LoadedModel) for each in members):
        raise InputError("a loaded engine stays in its process: for `workers` or `ray`, give Model(name)")
    if any(each.base_url for each in members):
        raise InputError("--base-url needs no --workers or --ray: --batch-size sets the calls in flight")
    if device := next((each.device for each in members if ":" in each.device), None):
        raise InputError(f"each worker gets its GPU: use CUDA_VISIBLE_DEVICES, not --device {device}")
    if ray is None:
        from marc_engine.runs.processes import process_workers

        return process_workers(members, settings, workers)
    with needs_extra("ray", "a run with --ray"):
        from marc_engine.runs.cluster import ray_workers

    return ray_workers(members, settings, workers, ray)


@contextmanager
def _own_worker(models: Models, settings: Settings) -> Iterator[list[Start]]:
    worker = PanelWorker(models, settings)

    async def start() -> Worker:
        return worker

    # The collector would walk every object of torch and transformers again and again, with the engine idle.
    gc.freeze()
    try:
        yield [start]
    finally:
        gc.unfreeze()
