#!/usr/bin/env python3
"""Takes timeline.png again. Run it from the repository's root, after `cargo build`."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

TRACE = "fixtures/apps/one_worker.bad.sqlite.gz"

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    html = Path(folder, "page.html")
    subprocess.run(["target/debug/cuwhy", "view", TRACE, "--source", "fixtures/programs/apps", "-o", html], check=True)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1440, "height": 840}, device_scale_factor=2)
    page.goto(html.as_uri())
    page.wait_for_selector("#window:not(:empty)")
    page.mouse.click(900, 258)
    page.wait_for_selector(".flame")
    page.mouse.move(0, 0)
    page.wait_for_timeout(500)
    page.screenshot(path=Path(__file__).with_suffix(".png"))
