"""Waves of clients on `marc serve`, a third of whom hang up.

It fails on any status but 200, on a KV page that does not come back, or on memory that grows.
"""

import asyncio
import random
import time
from collections import Counter
from statistics import median
from typing import Any

import httpx2
from numpy import array_split

from bench.breadth.commands import tiny
from bench.breadth.endpoints import serve
from bench.breadth.inputs import Inputs
from bench.breadth.timing import Cost, Timing, Work
from bench.server_process import MODEL, ServerProcess

CLIENTS, PAUSE_SECONDS = 256, 4
WORDS = "fever cough rash aspirin heparin insulin pain chest renal acute the a with and of".split()  # noqa: SIM905
SCHEMA = {"type": "object", "properties": {"urgent": {"type": "boolean"}}, "additionalProperties": False}
MOST_GROWTH = 0.02
"""From the second quarter of the waves to the last. The first quarter fills the caches."""


def draw_request(dice: random.Random, tokens: int) -> tuple[str, dict[str, Any]]:
    text, stream = " ".join(dice.choices(WORDS, k=dice.randint(5, 60))), dice.random() < 0.5
    plain = {"model": MODEL, "max_tokens": tokens, "stream": stream, "n": dice.choice([1, 1, 2])}
    chat = plain | {"messages": [{"role": "user", "content": text}]}
    form = {"type": "json_schema", "json_schema": {"name": "triage", "schema": SCHEMA}}
    asked = [{"role": "user", "content": f"{text}?\nA. Yes\nB. No"}]
    requests: list[tuple[str, dict[str, Any]]] = [
        ("completions", plain | {"prompt": text, "ignore_eos": True}),
        ("completions", plain | {"prompt": [text, text[:9]], "echo": True, "logprobs": 1}),
        ("chat/completions", chat | {"ignore_eos": True, "logprobs": dice.random() < 0.3}),
        ("chat/completions", chat | {"response_format": form}),
        ("chat/completions", {"model": "marc-panel", "messages": asked, "stream": stream}),
        ("panel", {"question": text, "options": ["Yes", "No"], "stream": stream}),
    ]
    return dice.choices(requests, weights=(8, 2, 8, 2, 1, 1))[0]


async def visit(web: httpx2.AsyncClient, dice: random.Random, hangs_up: bool) -> str:
    """How it ended. A client that hangs up asks for a long reply, and leaves before or during it."""
    path, body = draw_request(dice, 1000 if hangs_up else dice.randint(1, 24))
    try:
        async with (
            asyncio.timeout(dice.uniform(0.1, 3) if hangs_up else None),
            web.stream("POST", f"/v1/{path}", json=body) as response,
        ):
            if hangs_up and response.is_success:
                return "hung up"
            failed = b'{"error":{' in await response.aread()
            return "error event" if failed and response.is_success else str(response.status_code)
    except TimeoutError:
        return "hung up"


async def soak(server: ServerProcess, waves: int) -> Cost:
    dice, outcomes, started = random.Random(0), Counter[str](), time.perf_counter()
    webs = [
        httpx2.AsyncClient(base_url=server.url, timeout=None, trust_env=False, verify=False)
        for _ in range(CLIENTS)
    ]
    megabytes = []
    for _ in range(waves):
        outcomes.update(await asyncio.gather(*(visit(web, dice, n % 3 == 0) for n, web in enumerate(webs))))
        await asyncio.sleep(PAUSE_SECONDS)
        deadline = time.monotonic() + 10  # The last hang-ups may still be on their way.
        while server.metric("marc_kv_pages_used") or server.metric("marc_calls_admitted"):
            if time.monotonic() > deadline:
                raise SystemExit("error: the server still holds pages or calls after a wave")
            await asyncio.sleep(0.1)
        megabytes.append(server.metric("process_resident_memory_bytes") / 1e6)
    await asyncio.gather(*(web.aclose() for web in webs))
    quarters = [round(median(part)) for part in array_split(megabytes, 4)] if waves >= 4 else []
    note = f"{dict(outcomes)}; MB by quarter: {quarters}"
    failed = outcomes.keys() - {"200", "hung up"} or b'status="5' in server.send("/metrics")
    if failed or (quarters and quarters[3] > quarters[1] * (1 + MOST_GROWTH)):
        raise SystemExit(f"error: the server did not hold up: {note}")
    return Cost(time.perf_counter() - started, max(megabytes), note)


def prepare(inputs: Inputs, waves: int) -> Work:
    server = serve(inputs, [*tiny(inputs), "--store", inputs.output(), "--threads=1", "--kv-tokens=32768"])
    return lambda: asyncio.run(soak(server, waves))


ROW = Timing("marc serve, under load", "waves", (42,), prepare, warm_up=False)
