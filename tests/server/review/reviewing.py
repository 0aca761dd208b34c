"""A server with the review routes, over scripted models."""

import asyncio
import threading
from contextlib import contextmanager

from marc_engine.panel import Settings
from marc_engine.server import Access, Service, create_app
from marc_engine.server.review import install
from tests.cases.standins import Model, Reader, orchestrator
from tests.panel.scripted import Scripted
from tests.server.serving import serving

KEY = "sesame"


class Both(Scripted):
    """Plays the panel, whose checks wait for `checking`, and the model of the cases."""

    def __init__(self, **script):
        super().__init__(**script)
        self.cases, self.checking = Model(), threading.Event()
        self.checking.set()

    async def chat(self, messages, reply=None, sampling=None):
        model = self.cases if messages[0].content.startswith("You help a clinician") else super()
        return await model.chat(messages, reply, sampling)

    async def wait(self, request):
        while request.call == "formulation" and not self.checking.is_set():
            await asyncio.sleep(0.02)


@contextmanager
def review_app(store, generator=None, threshold=0.3, key=KEY):
    """Its panel defers every question."""
    generator = generator or Both()
    service = Service(generator, Settings(threshold=1), name="model")
    with orchestrator(store, generator, threshold, specialists=[Reader()]) as cases:
        app = create_app(service, Access(key))
        install(app, service, cases)
        yield app


@contextmanager
def review_server(*arguments, **keywords):
    with review_app(*arguments, **keywords) as app, serving(app) as url:
        yield url
