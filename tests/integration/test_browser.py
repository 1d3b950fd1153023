"""The web app in real headless Chromium, served by the real command."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support.cli import start
from support.web import HOSTILE, run_screenshots, run_tasks

from orchestrator import Orchestrator

pytestmark = pytest.mark.integration

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.fail("Chromium is not on PATH. Install it, or give its path in CHROMIUM.", pytrace=False)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def url():
    run_tasks(good="Say it right.", first="Guess.", second="Guess again.", third="Guess once more.")
    with start("ui") as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.send_signal(signal.SIGINT)


@pytest.fixture
def page(browser, url):
    """Afterwards: no script failed, no request left the server, and only the first address held the token."""
    with browser.new_context() as context:
        page, errors, requests = context.new_page(), [], []
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append((request.url, request.headers.get("referer"))))
        page.goto(url)
        yield page
    origin, _, token = url.partition("?token=")
    assert not errors
    assert all(address.startswith((origin, "file:", "data:")) for address, _ in requests)
    assert token not in str(requests[1:])


@pytest.fixture
def store(url):
    with Orchestrator() as orchestrator:
        yield orchestrator


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_a_handoff_is_retried_with_guidance_and_accepted_without_a_reload(page, store):
    page.evaluate("window.sameDocument = true")
    page.get_by_text("tasks.yaml").click()
    page.get_by_role("link", name="first Guess.").click()
    expect(page.locator("h1")).to_have_text("first handed off")
    page.locator("summary", has_text="Worker").click()
    expect(page.locator("details[open] pre").last).to_contain_text(HOSTILE)
    expect(page.locator(".flagged + .finding")).to_contain_text(HOSTILE)

    press(page, "r")
    page.keyboard.type("Say it right")
    press(page, "Enter")

    expect(page.locator("h1")).to_have_text("first accepted")
    expect(page.locator(".line.added")).to_have_text("the right answer")
    assert page.evaluate("[window.sameDocument, window.hacked]") == [True, None]
    assert page.locator("main script, main img").count() == 0
    assert store.log("first").decisions[0].guidance == "Say it right"

    Path("run.html").write_text("".join(store.export(format="html")))
    page.goto(Path("run.html").resolve().as_uri())
    assert HOSTILE in page.locator("main").text_content() and page.evaluate("window.hacked") is None


def test_the_inbox_and_an_audit_are_cleared_by_keyboard(page, store):
    heading = page.locator("h1")
    for keys, then in [
        (["I"], "first"),
        (["j"], "second"),
        (["x", "Enter"], "third"),
        (["r", "Enter"], "first"),
    ]:
        press(page, *keys)
        expect(heading).to_contain_text(then)
    press(page, "1")
    expect(page.locator(".actions")).to_contain_text("Approve attempt 1")
    press(page, "a", "Enter")
    expect(page.locator("#recent a").first).to_have_text("first accepted")
    assert (store.log("first").accepted_attempt, store.log("second").state) == (1, "rejected")

    for key, then in [("A", "Label a sample"), ("d", "1 to label"), ("g", "0 of 1 wrong")]:
        press(page, key)
        expect(page.locator("main")).to_contain_text(then)


def test_a_screenshot_and_its_reference_are_drawn_in_the_inbox_an_audit_and_an_export(page, url, store):
    run_screenshots(store)
    store.audit(store.status().run)
    Path("run.html").write_text("".join(store.export(format="html")))
    site = url.partition("?")[0]
    for address, widths in [
        (f"{site}inbox?task=blurred", [5, 3]),
        (f"{site}audit", [5, 3]),
        (Path("run.html").resolve().as_uri(), [5, 3, 5, 3]),
    ]:
        page.goto(address)
        for at, width in enumerate(widths):
            expect(page.locator("main img").nth(at)).to_have_js_property("naturalWidth", width)


def test_a_decision_that_went_stale_is_refused_and_keeps_its_words(page, store):
    press(page, "I")
    expect(page.locator("h1")).to_contain_text("first")
    press(page, "a")
    page.keyboard.type("Looks fine")
    store.retry("first")
    press(page, "Enter")
    expect(page.locator("dialog[open]")).to_contain_text("tried again since you looked")
    expect(page.locator("dialog[open] textarea")).to_have_value("Looks fine")
    press(page, "Escape")
    expect(page.locator(".attempts > a")).to_have_count(3)


def test_a_filtered_list_stays_live_and_survives_a_reload(page, browser, store):
    press(page, "j", "Enter")
    rows = page.locator(".tasks [data-row]")
    expect(rows).to_have_count(4)
    page.select_option("#failing", "dimension:correctness")
    expect(rows).to_have_count(3)
    press(page, "/")
    page.keyboard.type("again")
    expect(rows).to_have_count(1)
    store.reject("second")
    expect(rows.locator(".pill")).to_have_text("rejected")
    expect(page.locator("#search")).to_be_focused()

    page.reload()
    expect(rows).to_have_count(1)
    assert "token" not in page.url
    with browser.new_context() as stranger:
        other = stranger.new_page()
        other.goto(page.url)
        expect(other.locator("h1")).to_have_text("This page needs its token")


def test_a_phone_fits_each_page_and_a_key_goes_to_the_diff(page):
    page.set_viewport_size({"width": 360, "height": 640})
    for keys, then in [(["j", "Enter"], "tasks.yaml"), (["S"], "Stats"), (["A"], "Audit"), (["I"], "first")]:
        press(page, *keys)
        expect(page.locator("h1")).to_contain_text(then)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    expect(page.locator(".line.added")).not_to_be_in_viewport()
    press(page, "c")
    expect(page.locator(".line.added")).to_be_in_viewport()
