"""The HTTP API, on `marc serve` in a process of its own."""

import asyncio
import json
import shutil
import time
from base64 import b64encode
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

from playwright.sync_api import sync_playwright

from bench.breadth.calls import ENDLESS, REAL_CALLS, REAL_TOKENS
from bench.breadth.commands import MARC, STORE, tiny
from bench.breadth.inputs import Inputs
from bench.breadth.timing import Cost, Timing, Work
from bench.server_process import MODEL, ServerProcess
from marc_engine import Panel, Remote
from marc_engine.bench.subject import SMALL

type Body = dict[str, Any]
CLIENTS = (25, 250)
LONG_QUEUE = (100_000,)
QUEUE_SHOWN = """window.shown = new Promise(resolve => new MutationObserver(() => {
    if (document.querySelector(".queue li")) requestAnimationFrame(() => resolve(performance.now()));
}).observe(document, {childList: true, subtree: true}))"""


def serve(inputs: Inputs, options: Sequence[object]) -> ServerProcess:
    served = ServerProcess([*MARC, "serve", "--name", MODEL, *options], {}, inputs.log)
    inputs.stack.callback(served.close)
    return served


@cache
def started(inputs: Inputs, cases: int, real: bool) -> tuple[ServerProcess, Cost]:
    """A server on its own copy of a store, and the cost of its start."""
    store = shutil.copytree(inputs.store(cases), inputs.output())
    encoders = ["--embedder", inputs.encoder, "--case-entailment-model", inputs.encoder]
    model = ["--model", SMALL] if real else tiny(inputs)
    options = [*model, *encoders, "--specialist", inputs.specialist("ecg"), "--store", store]
    start = time.perf_counter()
    served = serve(inputs, options)
    served.secret = next(store.glob("*/secret")).read_text()
    return served, Cost(time.perf_counter() - start, served.metric("process_resident_memory_bytes") / 1e6)


def server(inputs: Inputs, cases: int = STORE[0], real: bool = False) -> ServerProcess:
    return started(inputs, cases, real)[0]


def send_together(served: ServerProcess, path: str, bodies: Sequence[Body]) -> None:
    with ThreadPoolExecutor(len(bodies)) as clients:
        list(clients.map(partial(served.send, path), bodies))


def posts(
    name: str, unit: str, sizes: tuple[int, int], bodies: Callable[[Inputs, int], list[Body]]
) -> Timing:
    """The name, up to any comma, is the path."""

    def prepare(inputs: Inputs, size: int) -> Work:
        return partial(send_together, server(inputs), name.partition(",")[0], bodies(inputs, size))

    return Timing(f"POST {name}", unit, sizes, prepare)


def whole_and_streamed(name: str, sizes: tuple[int, int], body: Callable[[Inputs], Body]) -> list[Timing]:
    def bodies(stream: bool, inputs: Inputs, clients: int) -> list[Body]:
        return [body(inputs) | {"stream": stream} for _ in range(clients)]

    return [
        posts(name, "clients", sizes, partial(bodies, False)),
        posts(f"{name}, streamed", "clients", sizes, partial(bodies, True)),
    ]


def completion(inputs: Inputs) -> Body:
    return {"model": MODEL, "prompt": inputs.text(50), "max_tokens": 128, **ENDLESS}


def real_completions(stream: bool, inputs: Inputs, clients: int) -> Work:
    body = {"model": MODEL, "max_tokens": REAL_TOKENS, "stream": stream, **ENDLESS}
    bodies = [body | {"prompt": inputs.text(10)} for _ in range(clients)]
    return partial(send_together, server(inputs, real=True), "/v1/completions", bodies)


def echoed(inputs: Inputs, prompts: int) -> list[Body]:
    texts = [inputs.text(100) for _ in range(prompts)]
    return [{"model": MODEL, "prompt": texts, "max_tokens": 1, "echo": True, "logprobs": 1}]


def chat(inputs: Inputs) -> Body:
    return {
        "model": MODEL,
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


def get(path: str, sizes: tuple[int, ...] = STORE) -> Timing:
    def prepare(inputs: Inputs, cases: int) -> Work:
        served = server(inputs, cases)
        key = json.loads(served.send("/v1/cases", case(inputs)))["key"] if "KEY" in path else 0
        return partial(served.send, path.replace("KEY", str(key)))

    return Timing(f"GET {path}", "stored cases", sizes, prepare)


def review(inputs: Inputs, cases: int) -> Work:
    served = server(inputs, cases)
    key = json.loads(served.send("/v1/reviews"))["entries"][0]["key"]
    return partial(served.send, f"/v1/reviews/{key}", {"reviewer": "A reviewer"})


@cache
def open_queue(inputs: Inputs, cases: int) -> Work:
    """In Chromium, from navigation to the queue's first rows."""
    served, playwright = server(inputs, cases), inputs.stack.enter_context(sync_playwright())
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.goto(f"{served.url}/#secret={served.secret}")
    page.add_init_script(QUEUE_SHOWN)

    def load() -> Cost:
        page.goto("about:blank")
        page.goto(f"{served.url}/#/review", wait_until="commit")
        return Cost(page.evaluate("window.shown") / 1000)

    return load


def remote_panel(inputs: Inputs, count: int) -> Work:
    remote = Remote(MODEL, f"{server(inputs).url}/v1")
    panel, questions = Panel(remote, mode="fast"), [inputs.question() for _ in range(count)]

    async def consult() -> None:
        await asyncio.gather(*(panel.consult(**each) for each in questions))

    return lambda: asyncio.run(consult())


ROWS = [
    Timing(
        "marc serve, until it answers", "stored cases", STORE, lambda i, n: lambda: started(i, n, False)[1]
    ),
    *map(get, ("/health", "/metrics", "/v1/models", "/openapi.json", "/")),
    *whole_and_streamed("/v1/completions", CLIENTS, completion),
    Timing("POST /v1/completions, on SmolLM2-135M", "clients", REAL_CALLS, partial(real_completions, False)),
    Timing(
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
    Timing("Panel(Remote), in fast mode", "questions", (5, 50), remote_panel),
    posts("/v1/cases, with an ECG", "clients", (5, 50), lambda i, n: [case(i) for _ in range(n)]),
    *map(
        get,
        ("/v1/reviews", "/v1/reviews?find=synthetic-7", "/v1/reviews/KEY", "/v1/reviews/KEY/examinations/0"),
    ),
    Timing("POST /v1/reviews/KEY", "stored cases", STORE, review),
]
HEAVY = [
    get("/v1/reviews", LONG_QUEUE),
    get("/v1/reviews?find=SYNTHETIC-7", LONG_QUEUE),
    Timing("The review page", "stored cases", LONG_QUEUE, open_queue),
]
