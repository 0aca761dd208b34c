"""Responses whose work stops when the client hangs up."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Mapping
from contextlib import aclosing
from typing import Any

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from marc_engine.server.errors import explain
from marc_engine.server.shapes import ErrorReply, to_json

Events = AsyncGenerator[Mapping[str, Any]]

DOCUMENTED: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/event-stream": {}}, "description": "The reply; with `stream`, its events."}
}
REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorReply, "description": "The request is refused."},
    "5XX": {"model": ErrorReply, "description": "The model has failed."},
}


async def while_connected[T](request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Awaits `work`, and cancels it if the client hangs up. The request's body must have been read."""

    async def hang_up() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    task, watcher = asyncio.create_task(work), asyncio.create_task(hang_up())
    try:
        await asyncio.wait([task, watcher], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            return task.result()
    finally:
        task.cancel()
        watcher.cancel()
        await asyncio.gather(task, watcher, return_exceptions=True)
    raise ClientDisconnect


async def json_response(request: Request, work: Coroutine[Any, Any, object]) -> Response:
    return Response(to_json(await while_connected(request, work)), media_type="application/json")


class EventStream(Response):
    """Server-sent events. The headers wait for the first, so that a refusal still gets its own status."""

    media_type = "text/event-stream"

    def __init__(self, events: Events) -> None:
        self._events, self.status_code, self.background = events, 200, None
        self.init_headers({"Cache-Control": "no-store", "X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await while_connected(Request(scope, receive), self._stream(send))

    async def _stream(self, send: Send) -> None:
        async def emit(data: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": b"data: %b\n\n" % data, "more_body": more})

        async with aclosing(self._events) as events:
            first = to_json(await anext(events))
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await emit(first)
            try:
                async for event in events:
                    await emit(to_json(event))
            except Exception as error:
                await emit(to_json(explain(error).body))
        await emit(b"[DONE]", more=False)
