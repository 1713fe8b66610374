"""The page holds still, answers for every block, and keeps its view."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect
from support import ROOT, cuwhy, nsys, report, show
from test_page import GUTTER, READBACKS, box, pixels, point_at, settle, window

LOADER = ROOT / "fixtures/apps/one_worker.bad.sqlite.gz"
DEADLOCK = ROOT / "fixtures/ranks/skip/0.sqlite.gz"

NOTE_TEXTS = """
  window.texts = [];
  const { fillText } = CanvasRenderingContext2D.prototype;
  CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
    if (this.canvas.id === "timeline") texts.push({ text, right: x + this.measureText(text).width });
    fillText.call(this, text, x, y);
  };
"""


def click_on(page: Page, name: str, share: float = 0.5) -> None:
    timeline = box(page, "#timeline")
    point_at(page, name, timeline["x"] + GUTTER + share * (timeline["width"] - GUTTER))
    page.mouse.down()
    page.mouse.up()


def test_selecting_moves_nothing_so_a_double_click_hits_its_item(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, LOADER)
    before = [box(page, it) for it in ("#timeline", "#rows", "#details")]
    click_on(page, "idle: host-work", 0.4)
    assert [box(page, it) for it in ("#timeline", "#rows", "#details")] == before
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(page.locator("#details h3")).to_have_text("idle: host-work")


def test_the_panel_is_readable_when_narrow_and_can_be_resized(page: Page, tmp_path: Path) -> None:
    page.set_viewport_size({"width": 1024, "height": 700})
    show(page, tmp_path, READBACKS, "--range", "work")
    page.keyboard.press("1")
    cut = "all => all.filter(it => it.scrollWidth > it.clientWidth + 1 && it.clientWidth).length"
    assert page.locator("#details > div, .chain li > *").evaluate_all(cut) == 0
    height, bar = box(page, "#details")["height"], box(page, "#splitter")
    page.mouse.move(600, bar["y"] + 3)
    page.mouse.down()
    page.mouse.move(600, bar["y"] - 97, steps=5)
    page.mouse.up()
    assert box(page, "#details")["height"] == pytest.approx(height + 100, abs=3)
    page.press("#splitter", "ArrowDown")
    assert box(page, "#details")["height"] == pytest.approx(height + 70, abs=3)


def test_a_whole_card_opens_its_finding_and_the_streams_stay(page: Page, tmp_path: Path) -> None:
    page.set_viewport_size({"width": 1024, "height": 520})
    show(page, tmp_path, READBACKS, "--range", "work")
    page.locator(".card .body p").first.click()
    expect(page.locator("#details h3")).to_have_text("cudaStreamSynchronize")
    assert page.evaluate("scroller.scrollHeight > scroller.clientHeight") and pixels(page, "kernel") > 500


def test_notes_on_the_data_take_one_line_until_opened(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, ROOT / "fixtures/field/server.sqlite.gz")
    expect(page.locator(".card").first).to_be_in_viewport()
    show(page, tmp_path, nsys("crash.kill"))
    assert box(page, ".notices")["height"] < 40
    page.click(".notices summary")
    expect(page.locator(".notice").first).to_be_visible()


def test_overheads_that_overlap_take_one_lane(page: Page, tmp_path: Path) -> None:
    def height(overheads: int) -> float:
        launch = {"ph": "X", "pid": 1, "tid": 1, "cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": 90, "dur": 5}
        kernel = {"ph": "X", "pid": 0, "tid": 7, "cat": "kernel", "name": "k", "ts": 100, "dur": 50}
        events = [{**it, "args": {"correlation": 1, "device": 0, "stream": 7}} for it in (launch, kernel)]
        overhead = {"ph": "X", "pid": -1, "tid": 0, "cat": "overhead", "name": "Activity Buffer Request", "dur": 40}
        events += [{**overhead, "ts": 10 + it} for it in range(overheads)]
        (tmp_path / "t.json").write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
        show(page, tmp_path, tmp_path / "t.json")
        return float(page.evaluate("parseFloat(rows.style.height)"))

    assert height(0) < height(1) == height(16)


def test_an_idle_block_has_a_chain_its_fix_and_a_flame_graph(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, LOADER)
    click_on(page, "idle: host-work", 0.4)
    expect(page.locator("#details")).to_contain_text(report(LOADER)["findings"][0]["parts"][0]["fix"])
    expect(page.locator(".chain li").first).to_contain_text("lasts until")
    expect(page.locator(".chain li").nth(1)).to_contain_text("into it")
    expect(page.locator(".flame").first).to_contain_text("one_worker.py:14")
    frames = page.locator(".flame b").all_inner_texts()
    assert frames.index("_bootstrap at threading.py:1030") < frames.index("poll in libc.so.6")


def test_a_gap_has_one_cause_in_the_idle_row_and_in_the_chain(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, READBACKS, "--range", "work")
    page.fill("#search", "stage1")
    for _ in range(6):
        page.keyboard.press("Enter")
        expect(page.locator(".chain")).to_contain_text("s long")
        expect(page.locator(".chain")).not_to_contain_text("host-work")


def test_a_call_that_is_slow_by_itself_has_its_cause(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, ROOT / "fixtures/field/trim.bad.sqlite.gz")
    page.fill("#search", "cudaFree")
    page.keyboard.press("Shift+Enter")
    page.keyboard.press("f")
    expect(page.locator(".why")).to_contain_text("alloc-free")
    assert pixels(page, "cause-0") > 3000


def test_a_predicted_kernel_is_selected_as_predicted(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, nsys("legacy_stream.bad"), "--range", "work")
    page.get_by_role("switch").check()
    assert any(pixels(page, "accent") > 0 for _ in range(500))
    click_on(page, "stage2", 0.1)
    expect(page.locator("#details h3")).to_have_text("predicted: stage2")


def test_a_hang_has_its_stuck_work_its_own_colour_and_a_chain_that_stays(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, DEADLOCK)
    chain = page.locator(".chain").last.inner_text()
    assert pixels(page, "stuck") > 5000
    click_on(page, "ncclDevKernel", 0.9)
    expect(page.locator(".facts")).to_contain_text(" s, and it never ended")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".facts")).not_to_contain_text("never")
    assert page.locator(".chain").last.inner_text() == chain


def test_unfinished_work_does_not_count_as_running(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, DEADLOCK)
    timeline = box(page, "#timeline")
    x = timeline["x"] + 0.9 * timeline["width"]
    point_at(page, "ncclDevKernel", x)
    point_at(page, "0 running at once", x)


def test_search_finds_streams_threads_and_callers_and_gives_the_keyboard_back(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, READBACKS, "--range", "work")
    for words in ("thread", "main", "stream 14"):
        page.fill("#search", words)
        expect(page.locator("#matches")).not_to_have_text("0 matches")
    page.keyboard.press("Enter")
    expect(page.locator(".facts")).to_contain_text("stream 14")
    length = window(page)[1]
    page.keyboard.press("+")
    assert window(page)[1] < length
    expect(page.locator("#search")).to_have_value("stream 14")
    page.locator(".chain .name").nth(1).press("Enter")
    assert page.evaluate("details.contains(document.activeElement)")


def test_long_thread_names_widen_their_column(page: Page, tmp_path: Path) -> None:
    name = "the data loader's pinning thread"
    trace = tmp_path / "trace.sqlite"
    cuwhy("export", LOADER, "-o", trace)
    with closing(sqlite3.connect(trace)) as database, database:
        database.execute("UPDATE raw_threads SET name = ?", [name])
    page.add_init_script(NOTE_TEXTS)
    show(page, tmp_path, trace)
    settle(page)
    drawn = [it for it in page.evaluate("texts") if name[:8] in it["text"]]
    assert drawn and all(name in it["text"] for it in drawn)
    # The name ends beyond the usual column, and yet before the time axis.
    right = box(page, "#timeline")["x"] + max(it["right"] for it in drawn)
    assert right > box(page, "#timeline")["x"] + GUTTER
    point_at(page, drawn[0]["text"], right)


def test_two_fingers_zoom(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, LOADER)
    length = window(page)[1]
    for kind, finger, x in [("down", 7, 800), ("down", 8, 900), ("move", 8, 1000), ("up", 8, 1000), ("up", 7, 800)]:
        page.dispatch_event("#timeline", f"pointer{kind}", {"pointerId": finger, "clientX": x, "clientY": 300})
    assert window(page)[1] == pytest.approx(length / 2, rel=0.02)


def test_a_step_opens_beside_a_typical_one_and_the_address_holds_the_view(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, LOADER)
    rows, chart = page.evaluate("rows.offsetHeight + '/' + rows.style.height"), box(page, "#steps")
    page.mouse.click(chart["x"] + 400, chart["y"] + 30)
    settle(page)
    assert page.evaluate("rows.offsetHeight + '/' + rows.style.height") != rows
    page.keyboard.press("x")
    assert window(page)[1] == pytest.approx(1.1 * report(LOADER)["steps"]["worst_ns"], rel=0.02)
    page.keyboard.press("ArrowRight")
    seen, title = window(page), page.inner_text("#details h3")
    page.wait_for_url("**item=*")
    page.wait_for_timeout(300)
    page.reload()
    expect(page.locator("#details h3")).to_have_text(title)
    assert window(page) == pytest.approx(seen, rel=0.001)
    assert "step=" in page.url


def test_the_headline_is_the_reports(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, LOADER)
    expect(page.get_by_text("30 steps of the loop at one_worker.py:14 in 854 ms · busy 39%")).to_be_visible()
