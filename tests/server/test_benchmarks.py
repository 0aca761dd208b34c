"""The HTTP driver's client and the soak's, at a small size."""

import asyncio
import random
from unittest.mock import Mock

import httpx2
import pytest

from bench.breadth import soak
from bench.drivers import served
from marc_engine.bench.workload import TraceCall, play
from marc_engine.server import Service, create_app
from tests.server.serving import serving


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_trace_draws_the_same_tokens_over_http_as_in_process(engine, settings, monkeypatch):
    calls = [
        TraceCall([5 + n, 9, 7], 4 + n, 0.0, "plain", n // 3, n - 1 if n % 3 else None) for n in range(9)
    ]
    wanted = [completion.token_ids for completion in play(engine, calls).completions]
    with serving(create_app(Service(engine, settings, name=served.MODEL))) as url:
        monkeypatch.setattr(served, "ServerProcess", lambda *_: Mock(url=url))
        monkeypatch.setattr(served.psutil, "Process", lambda _: Mock(threads=list))
        driver = served.HttpDriver("", Mock(), {"command": [], "environment": {}})
        assert driver.run(calls) == driver.run(calls, stream=True) == wanted


def test_the_soak_sends_only_what_the_server_takes(engine, settings):
    async def visits(url):
        async with httpx2.AsyncClient(base_url=url, timeout=None, trust_env=False) as web:
            return [await soak.visit(web, random.Random(seed), hangs_up=False) for seed in range(40)]

    with serving(create_app(Service(engine, settings, name=served.MODEL))) as url:
        assert set(asyncio.run(visits(url))) == {"200"}
