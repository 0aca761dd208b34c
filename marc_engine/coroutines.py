"""Running coroutines so that none outlives the caller that wanted it."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any


async def together[T](*coroutines: Coroutine[Any, Any, T]) -> list[T]:
    """All the results, in order. The first failure cancels the rest and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
    except ExceptionGroup as failures:
        failure = failures.exceptions[0]
    else:
        return [task.result() for task in tasks]
    raise failure


def run_blocking[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but on its own thread, so it also works where a loop is running (Jupyter)."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(coroutine)
        try:
            return thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)  # Ctrl-C stops the model's calls too.
