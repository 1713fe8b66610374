"""The page's colours, as Chromium shows them to each kind of colour blindness."""

import base64
import math
from itertools import combinations
from pathlib import Path

import pytest
from playwright.sync_api import Page
from support import nsys, show

PAINT_SAMPLES = """([theme, names]) => {
  document.documentElement.dataset.theme = theme;
  names.forEach((name, at) => {
    const sample = document.body.appendChild(document.createElement("div"));
    sample.style = `position: fixed; top: 0; left: ${20 * at}px; width: 20px; height: 20px`;
    sample.style.background = `var(--${name})`;
  });
}"""

READ_SAMPLES = """async ([picture, count]) => {
  const bytes = Uint8Array.from(atob(picture), (letter) => letter.charCodeAt(0));
  const pen = new OffscreenCanvas(20 * count, 20).getContext("2d", { willReadFrequently: true });
  pen.drawImage(await createImageBitmap(new Blob([bytes])), 0, 0);
  return Array.from({ length: count }, (_, at) => {
    const [red, green, blue] = pen.getImageData(20 * at + 10, 10, 1, 1).data;
    const probe = document.body.appendChild(document.createElement("div"));
    probe.style.color = `oklab(from rgb(${red} ${green} ${blue}) l a b)`;
    return getComputedStyle(probe).color.slice("oklab(".length, -1).split(" ").map(Number);
  });
}"""


def distance(first: list[float], second: list[float]) -> float:
    """In Oklab, times 100. About 2 is just noticeable."""
    return 100 * math.dist(first, second)


@pytest.mark.parametrize("deficiency", ["none", "protanopia", "deuteranopia", "tritanopia"])
@pytest.mark.parametrize("theme", ["light", "dark"])
def test_colours_stay_apart(page: Page, tmp_path: Path, theme: str, deficiency: str) -> None:
    names = ["kernel", "copy", "cause-0", "cause-1", "cause-2", "cause-3", "cause-other", "page"]
    show(page, tmp_path, nsys("legacy_stream.bad"))
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setEmulatedVisionDeficiency", {"type": deficiency})
    page.evaluate(PAINT_SAMPLES, [theme, names])
    picture = base64.b64encode(page.screenshot()).decode()
    seen = dict(zip(names, page.evaluate(READ_SAMPLES, [picture, len(names)]), strict=True))
    distances = {pair: distance(seen[pair[0]], seen[pair[1]]) for pair in combinations(names, 2)}
    assert {pair: round(gap, 1) for pair, gap in distances.items() if gap < 8} == {}
