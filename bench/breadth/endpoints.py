"""The HTTP API, on `marc serve` in a process of its own."""

import asyncio
import json
import shutil
import subprocess
import sys
import time
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial
from http.client import HTTPConnection
from threading import Thread
from typing import Any

import psutil

from bench.breadth.calls import ENDLESS, REAL_CALLS, REAL_TOKENS
from bench.breadth.commands import STORE, tiny
from bench.breadth.inputs import Inputs
from bench.breadth.row import Cost, Row, Work
from marc_engine import Panel, Remote
from tests.tiny_models import SMOL

Body = dict[str, Any]
NAME = "tiny"
CLIENTS = (25, 250)


class Server:
    def __init__(self, inputs: Inputs, cases: int, real: bool) -> None:
        store = shutil.copytree(inputs.store(cases), inputs.output())
        encoders = ["--embedder", inputs.encoder, "--case-entailment-model", inputs.encoder]
        model = ["--model", SMOL] if real else tiny(inputs)
        options = [*model, *encoders, "--specialist", inputs.specialist("ecg"), "--store", store]
        command = [sys.executable, "-m", "marc_engine.cli", "serve", "--port", 0, "--name", NAME, *options]
        started = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True)
        inputs.stack.callback(process.wait)
        inputs.stack.callback(process.terminate)
        self.port = next(int(line.rpartition(":")[2]) for line in process.stderr if "Serving on" in line)
        Thread(target=deque, args=(process.stderr, 0), daemon=True).start()
        self.send("/health")
        self.start = Cost(time.perf_counter() - started, process.memory_info().rss / 1e6)

    def send(self, path: str, body: Body | None = None) -> bytes:
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, path, data, {"Content-Type": "application/json"})
            response = connection.getresponse()
            reply = response.read()
        if response.status != 200 or b'data: {"error"' in reply:
            raise RuntimeError(f"{path}: {response.status} {reply[-300:]!r}")
        return reply

    def send_together(self, path: str, bodies: Sequence[Body]) -> None:
        with ThreadPoolExecutor(len(bodies)) as clients:
            list(clients.map(partial(self.send, path), bodies))


@cache
def server(inputs: Inputs, cases: int, real: bool = False) -> Server:
    return Server(inputs, cases, real)


def posts(name: str, unit: str, sizes: tuple[int, int], bodies: Callable[[Inputs, int], list[Body]]) -> Row:
    """The name, up to any comma, is the path."""

    def prepare(inputs: Inputs, size: int) -> Work:
        return partial(server(inputs, STORE[0]).send_together, name.partition(",")[0], bodies(inputs, size))

    return Row(f"POST {name}", unit, sizes, prepare)


def whole_and_streamed(name: str, sizes: tuple[int, int], body: Callable[[Inputs], Body]) -> list[Row]:
    def bodies(stream: bool, inputs: Inputs, clients: int) -> list[Body]:
        return [body(inputs) | {"stream": stream} for _ in range(clients)]

    return [
        posts(name, "clients", sizes, partial(bodies, False)),
        posts(f"{name}, streamed", "clients", sizes, partial(bodies, True)),
    ]


def completion(inputs: Inputs) -> Body:
    return {"model": NAME, "prompt": inputs.text(50), "max_tokens": 128, **ENDLESS}


def real_completions(stream: bool, inputs: Inputs, clients: int) -> Work:
    body = {"model": NAME, "max_tokens": REAL_TOKENS, "stream": stream, **ENDLESS}
    bodies = [body | {"prompt": inputs.text(10)} for _ in range(clients)]
    return partial(server(inputs, STORE[0], real=True).send_together, "/v1/completions", bodies)


def echoed(inputs: Inputs, prompts: int) -> list[Body]:
    texts = [inputs.text(100) for _ in range(prompts)]
    return [{"model": NAME, "prompt": texts, "max_tokens": 1, "echo": True, "logprobs": 1}]


def chat(inputs: Inputs) -> Body:
    return {
        "model": NAME,
        "messages": [{"role": "user", "content": inputs.text(50)}],
        "max_tokens": 128,
        **ENDLESS,
    }


def panel_chat(inputs: Inputs, words: int = 100) -> Body:
    lines = [inputs.text(words), *(f"{letter}. {inputs.text(4)}" for letter in "ABCD")]
    return {"model": "marc-panel", "messages": [{"role": "user", "content": "\n".join(lines)}]}


def case(inputs: Inputs) -> Body:
    header = inputs.examination("ecg", 0)
    uploads = {
        file.name: b64encode(file.read_bytes()).decode() for file in (header, header.with_suffix(".dat"))
    }
    examinations = [
        {"modality": "ecg", "file": header.name},
        {"modality": "echo", "finding": inputs.text(24)},
    ]
    return {"history": inputs.text(30), "examinations": examinations, "uploads": uploads}


def get(path: str) -> Row:
    def prepare(inputs: Inputs, cases: int) -> Work:
        served = server(inputs, cases)
        key = json.loads(served.send("/v1/cases", case(inputs)))["key"] if "KEY" in path else 0
        return partial(served.send, path.replace("KEY", str(key)))

    return Row(f"GET {path}", "stored cases", STORE, prepare)


def review(inputs: Inputs, cases: int) -> Work:
    served = server(inputs, cases)
    key = json.loads(served.send("/v1/reviews"))["entries"][0]["key"]
    return partial(served.send, f"/v1/reviews/{key}", {"reviewer": "A reviewer"})


def remote_panel(inputs: Inputs, count: int) -> Work:
    remote = Remote(NAME, f"http://127.0.0.1:{server(inputs, STORE[0]).port}/v1")
    panel, questions = Panel(remote, mode="fast"), [inputs.question() for _ in range(count)]

    async def consult() -> None:
        await asyncio.gather(*(panel.consult(**each) for each in questions))

    return lambda: asyncio.run(consult())


ROWS = [
    Row("marc serve, until it answers", "stored cases", STORE, lambda i, n: lambda: server(i, n).start),
    *map(get, ("/health", "/metrics", "/v1/models", "/openapi.json", "/")),
    *whole_and_streamed("/v1/completions", CLIENTS, completion),
    Row("POST /v1/completions, on SmolLM2-135M", "clients", REAL_CALLS, partial(real_completions, False)),
    Row(
        "POST /v1/completions, on SmolLM2-135M, streamed",
        "clients",
        REAL_CALLS,
        partial(real_completions, True),
    ),
    posts("/v1/completions, with echo and logprobs", "prompts", (16, 160), echoed),
    *whole_and_streamed("/v1/chat/completions", CLIENTS, chat),
    *whole_and_streamed("/v1/chat/completions, marc-panel", (5, 50), panel_chat),
    posts("/v1/chat/completions, a long question", "words", (150, 1_500), lambda i, n: [panel_chat(i, n)]),
    *whole_and_streamed("/v1/panel", (5, 50), Inputs.question),
    Row("Panel(Remote), in fast mode", "questions", (5, 50), remote_panel),
    posts("/v1/cases, with an ECG", "clients", (5, 50), lambda i, n: [case(i) for _ in range(n)]),
    *map(
        get,
        ("/v1/reviews", "/v1/reviews?find=synthetic-7", "/v1/reviews/KEY", "/v1/reviews/KEY/examinations/0"),
    ),
    Row("POST /v1/reviews/KEY", "stored cases", STORE, review),
]
