"""Open a page in headless Chromium, and keep what it asks for and what it complains of."""

import contextlib
import os
import resource
import shutil
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

_CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def why_no_browser() -> str | None:
    if not _CHROMIUM:
        return "there is no chromium on PATH"
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return "Chromium cannot start where the address space is limited (ulimit -v)"
    return None


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        # As root, Chromium starts only without its sandbox.
        browser = playwright.chromium.launch(
            executable_path=_CHROMIUM, args=_FLAGS, chromium_sandbox=os.geteuid() != 0
        )
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def opened(browser: Browser, path: Path, width: int = 1400, height: int = 800, **options) -> Iterator[Page]:
    """On leaving, asserts that the page loaded nothing else, logged nothing and raised nothing."""
    requests, complaints = [], []
    page = browser.new_page(viewport={"width": width, "height": height}, offline=True, **options)
    with contextlib.closing(page):
        page.set_default_timeout(10_000)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.goto(path.as_uri())
        assert not complaints, complaints
        yield page
        page.evaluate("new Promise(requestAnimationFrame)")
    assert not complaints, complaints
    assert requests == [path.as_uri()], requests
