#!/usr/bin/env python3
"""Measures how fast a page written by `cuwhy view` opens and pans, in headless Chromium."""

import argparse
import shutil
import statistics
import time
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

FRAMES_WHILE_PANNING = """async (count) => {
  const timeline = document.getElementById("timeline");
  const lengths = [];
  let last = await new Promise(requestAnimationFrame);
  for (let frame = 0; frame < count; frame++) {
    timeline.dispatchEvent(new WheelEvent("wheel", { deltaX: frame < count / 2 ? 7 : -7 }));
    const now = await new Promise(requestAnimationFrame);
    lengths.push(now - last);
    last = now;
  }
  return lengths;
}"""


def seconds_to_open(page: Page, path: Path) -> float:
    start = time.monotonic()
    page.goto(path.resolve().as_uri())
    page.wait_for_selector("#window:not(:empty)")
    return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    path: Path = parser.parse_args().page
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        openings = []
        for _ in range(5):
            with browser.new_page(viewport={"width": 1440, "height": 900}) as page:
                openings.append(seconds_to_open(page, path))
        print(f"{path.stat().st_size / 1e6:.1f} MB, opens in {statistics.median(openings):.2f} s")

        page = browser.new_page(viewport={"width": 1440, "height": 900})
        seconds_to_open(page, path)
        for halvings in (1, 4, 7, 10):
            page.keyboard.type("0" + "+" * halvings)
            frames = sorted(page.evaluate(FRAMES_WHILE_PANNING, 120))
            print(
                f"1/{2**halvings} of the span: a frame takes {statistics.median(frames):.1f} ms,"
                f" 95% of them at most {frames[len(frames) * 95 // 100]:.1f} ms"
            )


if __name__ == "__main__":
    main()
