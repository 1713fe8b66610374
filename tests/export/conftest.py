"""Tests of what `view` and `export` write, read by a real browser and by Perfetto's definitions.

They run the binary that CUWHY names, or else target/debug/cuwhy, and the Chromium on PATH.
"""

import os
import shutil
from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, Page, sync_playwright


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "install chromium, or name it in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """A page that fails its test if it logs anything, or asks for anything but its own file."""
    complaints: list[str] = []
    requests: list[str] = []
    with browser.new_page(viewport={"width": 1440, "height": 900}, offline=True) as page:
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        yield page
    assert complaints == []
    assert [url for url in requests if not (url.startswith("file:") and url.split("#")[0].endswith(".html"))] == []
