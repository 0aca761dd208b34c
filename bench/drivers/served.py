"""Any OpenAI-compatible server, started as a child process and called through the openai package."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from bench.drivers import Settings, Terms
from bench.server_process import MODEL, ServerProcess
from marc_engine.bench.workload import Frontier, TraceCall


class HttpDriver:
    def __init__(self, weights: str, terms: Terms, settings: Settings) -> None:
        self._server = ServerProcess(settings["command"], settings["environment"])
        self.metric, self.version = self._server.metric, "over HTTP"
        # OpenMP may have tied the front end to the core of the engine's busiest thread.
        for thread in psutil.Process(self._server.process.pid).threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, terms.cores)

    def run(self, calls: Sequence[TraceCall], stream: bool = False) -> list[list[int]]:
        return asyncio.run(self._play(calls, stream))

    async def _play(self, calls: Sequence[TraceCall], stream: bool) -> list[list[int]]:
        frontier = Frontier(calls)

        async def send(index: int) -> None:
            for child in frontier.finish(index, await _complete(client, calls[index], stream)):
                tasks.create_task(send(child))

        direct = DefaultAsyncHttpxClient(trust_env=False)
        client = AsyncOpenAI(
            base_url=f"{self._server.url}/v1", api_key="none", timeout=None, max_retries=0, http_client=direct
        )
        async with client, asyncio.TaskGroup() as tasks:
            for index in frontier.start():
                tasks.create_task(send(index))
        return frontier.outputs


async def _complete(client: AsyncOpenAI, call: TraceCall, stream: bool) -> list[int]:
    reply: Any = await client.completions.create(
        model=MODEL,
        prompt=call.prompt,
        max_tokens=call.max_tokens,
        temperature=call.temperature,
        top_p=call.top_p,
        stream=stream,
        extra_body={"ignore_eos": True, "return_token_ids": True, "cache_salt": "one client"},
    )
    chunks = [chunk async for chunk in reply] if stream else [reply]
    return [token for chunk in chunks for token in getattr(chunk.choices[0], "token_ids", None) or ()]
