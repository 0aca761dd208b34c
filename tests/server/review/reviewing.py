"""A server with the review routes, over scripted models."""

import asyncio
import io
import threading
from contextlib import contextmanager

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from marc_engine.panel import Settings
from marc_engine.server import Access, Service, create_app
from marc_engine.server.review import install
from tests.cases.standins import Model, Reader, orchestrator
from tests.panel.scripted import Scripted
from tests.server.serving import serving

KEY = "sesame"
MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script><i>{{7*7}}</i>'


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
def review_app(store, generator=None, threshold=0.3, key=KEY, **settings):
    """Its panel defers every question."""
    generator = generator or Both()
    service = Service(generator, Settings(threshold=1, **settings), name="model")
    with orchestrator(store, generator, threshold, specialists=[Reader()]) as cases:
        app = create_app(service, Access(key))
        install(app, service, cases)
        yield app


@contextmanager
def review_server(*arguments, **keywords):
    with review_app(*arguments, **keywords) as app, serving(app) as url:
        yield url


def picture():
    png = io.BytesIO()
    Image.fromarray(np.indices((256, 256)).sum(0).astype(np.uint8)).save(png, "PNG")
    return png.getvalue()


def sign_in(page, url):
    page.goto(url)
    expect(page.locator("#key-help")).to_have_text("It is kept until you close this tab.")
    page.get_by_label("API key", exact=True).press_sequentially(f"{KEY}\n")


def assert_inert_and_fitting(page):
    seen = "[window.ran, document.querySelectorAll('main :is(i, script)').length, document.body.scrollWidth]"
    assert page.evaluate(seen) == [None, 0, page.viewport_size["width"]]
