"""Fixtures for the tests that drive the web app in real headless Chromium."""

import os
import shutil
from contextlib import ExitStack

import pytest
from support.web import serving

from orchestrator import Orchestrator

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not CHROMIUM:
        pytest.fail("Chromium is not on PATH. Install it, or give its path in CHROMIUM.", pytrace=False)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Opens a path in a new tab, on a server in this process unless given a `url`.

    Afterwards: no script failed, no request left the server, and only the first address held the token.
    """
    errors, requests, urls = [], [], []
    with ExitStack() as stack:

        def open_page(path="", url=None, store=None):
            urls.append(url or (urls[0] if urls else stack.enter_context(serving(store)).url))
            page = stack.enter_context(browser.new_context()).new_page()
            page.set_default_timeout(60_000)
            page.on("pageerror", lambda error: errors.append(error))
            site, _, token = urls[-1].partition("?")
            page.goto(f"{site}{path}{'&' if '?' in path else '?'}{token}")
            page.on("request", lambda request: requests.append((request.url, request.headers.get("referer"))))
            return page

        yield open_page
    origin, _, token = urls[0].partition("?token=")
    assert not errors and token not in str(requests)
    assert all(address.startswith((origin, "file:", "data:")) for address, _ in requests)


@pytest.fixture
def store():
    with Orchestrator() as orchestrator:
        yield orchestrator
