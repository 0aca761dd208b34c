"""Prometheus metrics, and the log. Neither holds anything that a client wrote."""

import time
from collections.abc import Iterator
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from marc_engine.server.errors import HUNG_UP, explain, log
from marc_engine.server.service import Consulted, Service

SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)
_COUNTED = {
    "prompt_tokens": "Prompt tokens, cached or not.",
    "cached_tokens": "Prompt tokens that came from the prefix tree.",
    "output_tokens": "Tokens drawn.",
    "accepted_tokens": "Drawn tokens that speculation had guessed.",
    "steps": "Model steps.",
    "preemptions": "Calls set aside for lack of pages.",
}


class Monitor(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("marc_requests", "Requests ended.", ["route", "status"], registry=registry)
        self.seconds = Histogram(
            "marc_request_seconds", "Time to a reply's end.", ["route"], buckets=SECONDS, registry=registry
        )
        self._verdicts = Counter("marc_verdicts", "The panel's verdicts.", ["deferred"], registry=registry)
        ProcessCollector(registry=registry)
        registry.register(self)
        service.on_verdict.append(self._count)

    async def _count(self, consulted: Consulted) -> None:
        self._verdicts.labels(str(consulted.verdict.deferred).lower()).inc()

    def collect(self) -> Iterator[Metric]:
        service, engine = self._service, self._service.engine
        yield GaugeMetricFamily("marc_healthy", "0 once the engine has failed.", not service.failure)
        yield GaugeMetricFamily("marc_calls_admitted", "Model calls of open requests.", service.calls)
        if engine is None:
            return
        running, waiting, pages, used = engine.occupancy
        yield GaugeMetricFamily("marc_calls_running", "Calls in the batch.", running)
        yield GaugeMetricFamily("marc_calls_waiting", "Calls in the queue.", waiting)
        yield GaugeMetricFamily("marc_kv_pages", "Pages in the KV pool.", pages)
        yield GaugeMetricFamily("marc_kv_pages_used", "Pages that calls hold.", used)
        for name, meaning in _COUNTED.items():
            yield CounterMetricFamily(f"marc_{name}", meaning, getattr(engine.stats, name))


class Outcomes:
    """Answers a request that failed, and records how each one ended."""

    def __init__(self, app: ASGIApp, monitor: Monitor) -> None:
        self._app, self._monitor = app, monitor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), None

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_note)
        except Exception as error:
            refusal = explain(error)
            if status is None:
                await refusal.response()(scope, receive, send)
            status = refusal.status_code
        # The route's pattern: a path or a query may hold a patient's name.
        route, seconds = getattr(scope.get("route"), "path", "other"), time.perf_counter() - started
        self._monitor.requests.labels(route, status).inc()
        self._monitor.seconds.labels(route).observe(seconds)
        if route not in ("/health", "/metrics"):
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "-"
            log.info("%s %s %s %.2f s", method, route, "hung up" if status == HUNG_UP else status, seconds)
