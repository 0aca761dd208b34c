import pytest
from playwright.sync_api import expect, sync_playwright

from tests.reports.test_browser import CHROMIUM

PATIENCE = 200_000


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright runs, its thread can start no other event loop."""
    if CHROMIUM is None:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[offline, "--disable-gpu"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    # With the page's policy off, so that building it from text nodes alone must keep markup inert.
    page, errors = browser.new_page(viewport={"width": 768, "height": 1024}, bypass_csp=True), []
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors
