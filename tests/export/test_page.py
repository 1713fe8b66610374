"""Uses the page that `cuwhy view` writes as a reader would, in headless Chromium."""

import base64
import gzip
import re
import shutil
import zlib
from pathlib import Path

import pytest
from playwright.sync_api import FloatRect, Page, expect
from support import ROOT, kineto, nsys, report, show

READBACKS = ROOT / "fixtures/pairs/cuwhy/readback_loop.bad.sqlite.gz"
NANOSECONDS = {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}
GUTTER = 168

PIXELS_OF_COLOUR = """(name) => {
  const css = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  const canvas = document.getElementById("timeline");
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
  let count = 0;
  for (let at = 0; at < data.length; at += 4) {
    count += ((data[at] << 16) | (data[at + 1] << 8) | data[at + 2]) === parseInt(css.slice(1), 16);
  }
  return count;
}"""


def settle(page: Page) -> None:
    for _ in range(3):
        page.evaluate("new Promise(requestAnimationFrame)")


def window(page: Page) -> tuple[float, float]:
    """The start and the length of the time on screen, in nanoseconds."""
    settle(page)
    length, unit, _, start, _ = page.inner_text("#window").split()
    return float(start) * 1e6, float(length) * NANOSECONDS[unit]


def pixels(page: Page, colour: str) -> int:
    settle(page)
    return int(page.evaluate(PIXELS_OF_COLOUR, colour))


def box(page: Page, selector: str) -> FloatRect:
    found = page.locator(selector).bounding_box()
    assert found
    return found


def point_at(page: Page, name: str, x: float) -> None:
    """Moves the pointer down the timeline until its tooltip starts with the name."""
    timeline = box(page, "#timeline")
    for y in range(0, int(timeline["height"]), 10):
        page.mouse.move(x, timeline["y"] + y)
        if page.is_visible("#tooltip") and page.inner_text("#tooltip").startswith(name):
            return
    pytest.fail(f"nothing is called {name}")


def test_a_finding_leads_to_its_worst_instance(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, READBACKS, "--range", "work")
    reported = report(READBACKS, "--range", "work")
    expect(page.locator("h1")).to_have_text(reported["verdict"])
    expect(page.locator(".card")).to_have_count(len(reported["findings"]))
    assert window(page)[1] == pytest.approx(1.5 * reported["steps"]["median_ns"], rel=0.03)
    page.keyboard.press("0")
    assert window(page)[1] == pytest.approx(reported["span_ns"], rel=0.03)
    assert pixels(page, "kernel") > 1000 and pixels(page, "cause-0") > 1000

    page.click(".card button")
    start, length = window(page)
    worst = reported["findings"][0]["parts"][0]["instance"]
    assert start < worst["start_ns"] < worst["start_ns"] + worst["duration_ns"] < start + length
    assert length < 5 * worst["duration_ns"]
    expect(page.locator("#details h3")).to_have_text("cudaStreamSynchronize")


def test_clicking_an_operation_draws_its_chain(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, READBACKS, "--range", "work")
    page.keyboard.press("1")
    page.keyboard.press("Escape")
    expect(page.locator("#details h3")).to_be_hidden()
    ink = pixels(page, "text")
    timeline = box(page, "#timeline")
    point_at(page, "stage1", timeline["x"] + (GUTTER + timeline["width"]) / 2)
    page.mouse.down()
    page.mouse.up()

    names = page.locator(".chain .name").all_inner_texts()
    assert names[:5] == ["stage1", "cuLaunchKernel", "cudaStreamSynchronize", "4 B DtoH", "stage1"]
    site = report(READBACKS, "--range", "work")["findings"][0]["site"]
    expect(page.locator(".chain li").nth(2)).to_contain_text(site)
    expect(page.locator(".chain li").nth(2)).to_contain_text("small-readback")
    assert pixels(page, "text") > ink + 500
    page.click("text=Follow it further")
    expect(page.locator(".chain li")).to_have_count(2 * len(names))


def test_a_call_that_waits_for_its_own_copy_is_no_circle(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, nsys("train.bad"), "--range", "work")
    page.fill("#search", "pageable HtoD")
    for _ in range(3):
        page.press("#search", "Enter")
    names = page.locator(".chain .name").all_inner_texts()
    assert names[:2] == ["24 MiB pageable HtoD", "cudaMemcpyAsync"]
    assert names[2] != names[0]


def test_the_switch_shows_the_prediction(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, nsys("legacy_stream.bad"), "--range", "work")
    timeline = box(page, "#timeline")
    recorded = pixels(page, "kernel")
    page.get_by_role("switch").check()
    # The prediction is unpacked in the background; its heading is all that has the accent colour.
    assert any(pixels(page, "accent") > 0 for _ in range(500))
    assert pixels(page, "kernel") == pytest.approx(2 * recorded, rel=0.05)
    # The second kernel ran in the second half, and would run in the first.
    point_at(page, "stage2", timeline["x"] + GUTTER + 100)
    expect(page.locator("#tooltip")).to_contain_text("predicted: 50.0 ms")
    page.get_by_role("switch").uncheck()
    assert pixels(page, "kernel") == recorded


def test_keys_wheel_and_drag_move_the_view(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, nsys("pipeline.fixed"), "--range", "work")
    page.keyboard.press("0")
    home = window(page)
    page.mouse.move(1000, 300)

    def change(key: str) -> tuple[float, float]:
        start, length = window(page)
        page.keyboard.press(key, delay=100)
        return window(page)[0] - start, window(page)[1] / length

    assert change("w")[1] < 1
    assert change("d")[0] > 0
    assert change("a")[0] < 0
    assert change("s")[1] > 1
    page.keyboard.press("0")
    assert window(page) == home

    page.keyboard.down("Control")
    for _ in range(8):
        page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    start, length = window(page)
    assert length < home[1] / 4
    page.mouse.wheel(200, 0)
    swiped = window(page)
    assert swiped[0] > start and swiped[1] == length
    page.mouse.down()
    page.mouse.move(1200, 300, steps=4)
    page.mouse.up()
    assert window(page)[0] == pytest.approx(start, abs=length / 100)


def test_search_counts_and_visits_matches(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, nsys("pipeline.fixed"), "--range", "work")
    page.keyboard.press("0")
    page.keyboard.press("/")
    page.keyboard.type("dtoh")
    expect(page.locator("#matches")).to_have_text("96 matches")
    assert pixels(page, "kernel") == 0 and pixels(page, "copy") > 0
    for key, place in [("Enter", 1), ("Enter", 2), ("Shift+Enter", 1), ("Shift+Enter", 96)]:
        page.keyboard.press(key)
        expect(page.locator("#matches")).to_have_text(f"{place} of 96")
    expect(page.locator("#details h3")).to_have_text("4 MiB DtoH")


def test_names_stay_text(page: Page, tmp_path: Path) -> None:
    name = "</script><b>x</b><img src=x onerror=console.log(1)>"
    show(page, tmp_path, kineto(tmp_path / "<b>&amp;.json", name, [(0, 4000)]))
    expect(page.locator("#title")).to_have_text("<b>&amp;.json")
    page.fill("#search", "</script><b>")
    expect(page.locator("#matches")).to_have_text("4 matches")
    for _ in range(2):
        page.press("#search", "Enter")
        expect(page.locator("#details")).to_contain_text(name)
        expect(page.locator("img, #details h3 b, .chain b")).to_have_count(0)


def test_redaction_reaches_the_packed_data(page: Page, tmp_path: Path) -> None:
    def words(*arguments: str) -> list[bool]:
        html = show(page, tmp_path, READBACKS, *arguments).read_text()
        blocks = re.findall(r'octet-stream" id="[^"]+">([^<]*)<', html)
        content = html.encode() + b"".join(zlib.decompress(base64.b64decode(it)) for it in blocks)
        return [word in content for word in (b"stage1", b"scenarios", b"readback_loop")]

    assert words() == [True] * 3
    assert words("--redact") == [False] * 3
    expect(page.locator(".card").first).to_contain_text("small-readback")


def test_a_hung_run_shows_its_open_calls_and_its_chain(page: Page, tmp_path: Path) -> None:
    trace = shutil.copytree(ROOT / "fixtures/spools/hang_lazy_loading", tmp_path / "spool")
    for packed in trace.glob("*.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        packed.unlink()
    show(page, tmp_path, trace)
    hang = report(trace)["hang"]
    expect(page.locator("h1")).to_contain_text("No progress for")
    expect(page.locator(".open-calls")).to_contain_text(hang["open_calls"][0]["name"])
    expect(page.locator(".wait-chain").first).to_contain_text("lazy load")
    expect(page.locator("#details")).to_contain_text("never returned")
    assert pixels(page, "cause-0") > 10_000
    page.locator(".wait-chain button").nth(1).click()
    expect(page.locator("#details h3")).not_to_have_text("cuLaunchKernel")


@pytest.mark.parametrize("name", ["crash.kill", "hang_lazy_loading", "two_processes"])
def test_odd_traces_open_and_take_every_key(page: Page, tmp_path: Path, name: str) -> None:
    show(page, tmp_path, nsys(name))
    for key in ["1", "f", "ArrowRight", "p", "w", "t", "?", "Escape", "0"]:
        page.keyboard.press(key)
    assert window(page)[1] > 0


def test_the_theme_follows_the_system_and_can_be_switched(page: Page, tmp_path: Path) -> None:
    page.emulate_media(color_scheme="dark")
    show(page, tmp_path, nsys("legacy_stream.bad"))
    for theme in ("dark", "light"):
        expect(page.locator("html")).to_have_attribute("data-theme", theme)
        assert pixels(page, "page") > 100_000
        page.click("#theme")
