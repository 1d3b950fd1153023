"""What a person does in the browser, and ways to hold the server back."""

from playwright.sync_api import expect
from support.web import run_tasks

RIGHT = "Say it right."
HALT_MS = 800
"""Longer than the script goes on dropping keys after one that it dropped."""
expect.set_options(timeout=60_000)


def rush(page, *keys):
    """Press keys without waiting for anything."""
    for key in keys:
        page.keyboard.press(key)


def press(page, *keys):
    """Press each key once the page is up."""
    for key in keys:
        page.wait_for_selector("body:not(.moving) #page:not(.locked)")
        page.keyboard.press(key)


def shows(page, text, selector="main"):
    expect(page.locator(selector)).to_contain_text(text)


def loaded_ahead(page, count):
    """Wait until that many pages beside this one have been fetched."""
    others = (
        "performance.getEntriesByType('resource').map(each => each.name).filter(url => url.includes('task='))"
    )
    while page.evaluate(f"new Set({others}.filter(url => url != location.href)).size") < count:
        page.wait_for_timeout(50)
    page.wait_for_timeout(100)


class Slow:
    """Holds back each of the page's requests until `release`."""

    def __init__(self, page):
        self.page, self.held = page, []
        page.route("**/*", lambda route: self.held.append(route) if self.page else route.continue_())

    def release(self):
        self.page.wait_for_timeout(100)
        self.page = None
        for route in self.held:
            route.continue_()


def audited(store, count, sample=None):
    """The ids of a new sample, in the order in which it is shown."""
    if count:
        run_tasks(**{f"t{number}": f"{RIGHT} {number}" for number in range(count)})
    return [piece.ref.partition("/")[2] for piece in store.audit(sample=sample).pending]
