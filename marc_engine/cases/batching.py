"""Lets each case call a model that works best on batches, as if it were alone."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue


class Batched[Item, Result]:
    """Runs `function`, which gives one result for each item, on a thread of its own.

    Whatever is asked for while it is busy, from any event loop, becomes its next batch.
    """

    def __init__(self, function: Callable[[list[Item]], Iterable[Result]]) -> None:
        self._function = function
        self._waiting: SimpleQueue[tuple[Sequence[Item], Future[list[Result]]]] = SimpleQueue()
        self._thread = ThreadPoolExecutor(1)

    async def __call__(self, items: Sequence[Item]) -> list[Result]:
        if not items:
            return []
        future: Future[list[Result]] = Future()
        self._waiting.put((items, future))
        self._thread.submit(self._run)
        return await asyncio.wrap_future(future)

    def _run(self) -> None:
        calls = [self._waiting.get() for _ in range(self._waiting.qsize())]
        calls = [(items, future) for items, future in calls if future.set_running_or_notify_cancel()]
        if not calls:
            return
        batch = [item for items, _ in calls for item in items]
        try:
            results = iter([result for _, result in zip(batch, self._function(batch), strict=True)])
        except Exception as error:
            for _, future in calls:
                future.set_exception(error)
        else:
            for items, future in calls:
                future.set_result([next(results) for _ in items])
