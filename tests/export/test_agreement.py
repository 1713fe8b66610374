"""The page names the cause, the line and the fix that the report does, and shows the rest of it."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect
from support import ROOT, cuwhy, report, show
from test_page import READBACKS, box, pixels, settle, window
from test_reading import LOADER, click_on

FIXTURES = ROOT / "fixtures"
SERVER = [FIXTURES / "field/server.sqlite.gz", "--requests", "batch"]

OPEN_EACH_CARD = """() => [...document.querySelectorAll(".card")].map((card) => {
  card.querySelector("button").click();
  return [card.innerText, details.firstElementChild.innerText, details.querySelector(".why")?.innerText ?? ""];
})"""


def plain(text: str) -> str:
    return " ".join(text.split())


def reloaded(page: Page, field: str) -> None:
    page.wait_for_url(f"**{field}=*")
    page.wait_for_timeout(300)
    page.reload()
    page.wait_for_selector("#window:not(:empty)")


def test_every_finding_of_every_fixture_opens_as_the_report_gives_it(page: Page, tmp_path: Path) -> None:
    def prepare(numbered):
        number, trace = numbered
        reported, path = report(trace), tmp_path / f"{number}.html"
        if not reported.get("findings") or reported["hang"] or reported["crash"] or "job" in reported:
            return None
        cuwhy("view", trace, "-o", path)
        return trace, reported["findings"], path

    traces = sorted([*FIXTURES.rglob("*.sqlite.gz"), *FIXTURES.rglob("*.json.gz")])
    wrong, seen = [], 0
    with ThreadPoolExecutor(2) as pool:
        for trace, findings, path in filter(None, pool.map(prepare, enumerate(traces))):
            page.goto(path.as_uri())
            page.wait_for_selector("#window:not(:empty)")
            for finding, texts in zip(findings, page.evaluate(OPEN_EACH_CARD), strict=True):
                (card, panel, why), part = map(plain, texts), finding["parts"][0]
                blame = [part["cause"], part["reason"] or "", *[site["site"] for site in part["sites"][:1]]]
                missing = [it for it in blame if it not in why or it not in card]
                if missing or plain(part["fix"]) not in panel or plain(part["fix"]) not in card:
                    wrong.append((str(trace), blame, missing, panel))
                seen += 1
            path.unlink()
    assert wrong == []
    assert seen > 400


def test_an_idle_block_has_the_fix_of_its_own_reason(page: Page, tmp_path: Path) -> None:
    trace = FIXTURES / "apps/garbage.bad.sqlite.gz"
    show(page, tmp_path, trace)
    for words, has_fix in [("garbage-collection", True), ("computing", False)]:
        page.fill("#search", words)
        page.press("#search", "Shift+Enter")
        expect(page.locator(".why")).to_contain_text(f"host-work: {words}")
        assert ("gc.freeze()" in page.inner_text("#details")) == has_fix


def test_the_source_line_the_plan_the_hints_and_the_gpus_lines_are_shown(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, LOADER, "--source", str(FIXTURES / "programs/apps"))
    expect(page.locator(".card .source").first).to_contain_text("14 | rows = next(batches)")
    expect(page.locator(".plan")).to_contain_text("28.5 ms → 11.1 ms (1)")
    page.keyboard.press("1")
    expect(page.locator("#details .source")).to_contain_text("rows = next(batches)")
    trace = FIXTURES / "apps/healthy_thread.bad.sqlite.gz"
    show(page, tmp_path, trace)
    expect(page.locator(".hint")).to_contain_text(report(trace)["headroom"][0]["fix"])
    expect(page.locator(".gpu-time li").first).to_contain_text("healthy_thread.py:23")
    page.locator(".gpu-time button").first.click()
    expect(page.locator("#matches")).to_have_text(re.compile(r"^[1-9]"))


def test_no_heading_changes_a_unit(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, READBACKS, "--range", "work")
    page.fill("#search", "idle")
    page.press("#search", "Enter")
    assert re.search(r"in these [\d.]+ [µn]s,", page.inner_text("#details"))


def test_a_flame_graph_shows_what_was_not_sampled(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, LOADER)
    page.goto(page.url.split("#")[0] + "#from=0&to=9000000000&measure=-4000000000_4900000000")
    unsampled = page.locator(".flame").first.locator(".unsampled")
    expect(unsampled).to_contain_text(re.compile(r"not sampled[\d.]+ s"))
    share = unsampled.evaluate("it => it.offsetWidth / it.parentElement.offsetWidth")
    assert 0.4 < share < 0.95


def test_a_slow_request_is_marked_and_says_what_held_it(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, *SERVER)
    reported = report(*SERVER)
    expect(page.locator("#steps")).to_be_visible()
    page.keyboard.press("x")
    assert window(page)[1] == pytest.approx(1.1 * reported["requests"]["worst_ns"], rel=0.02)
    assert pixels(page, "alarm") > 3000
    page.keyboard.press("Escape")
    click_on(page, "request")
    expect(page.locator("#details h3")).to_contain_text("a slow one")
    expect(page.locator(".held li").first).to_contain_text("driver-lock at serve.py:31")
    expect(page.locator("#details")).to_contain_text(reported["findings"][0]["parts"][0]["fix"])


def test_a_deadlock_shows_both_threads_and_no_tuning_advice(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, FIXTURES / "field/opposite_orders.sqlite.gz")
    expect(page.locator(".stack").nth(0)).to_contain_text("opposite_orders at troubles.py:36")
    expect(page.locator(".stack").nth(1)).to_contain_text("log at troubles.py:30")
    expect(page.locator("#answer")).to_contain_text("Threads 683 and 781 each wait for a lock")
    expect(page.locator(".card, .hint, .plan")).to_have_count(0)


def test_a_crash_opens_on_the_failing_call(page: Page, tmp_path: Path) -> None:
    trace = FIXTURES / "field/bad_index.sqlite.gz"
    show(page, tmp_path, trace)
    crash, (start, length) = report(trace)["crash"], window(page)
    expect(page.locator("#details h3")).to_have_text(crash["name"])
    expect(page.locator("#details")).to_contain_text(crash["next"])
    expect(page.locator("#answer li").first).to_contain_text(crash["suspects"][0]["where"])
    assert start < crash["start_ns"] < start + length


def test_the_address_holds_a_worst_instance_a_measurement_and_a_predicted_block(page: Page, tmp_path: Path) -> None:
    def survives(field: str) -> None:
        before = (page.inner_text("#details"), pixels(page, "page"))
        reloaded(page, field)
        expect(page.locator("#details")).to_have_text(before[0], use_inner_text=True)
        assert pixels(page, "page") == pytest.approx(before[1], rel=0.01)

    show(page, tmp_path, LOADER)
    page.keyboard.press("1")
    survives("worst")
    page.keyboard.down("Shift")
    page.mouse.move(800, 300)
    page.mouse.down()
    page.mouse.move(1100, 300, steps=3)
    page.mouse.up()
    page.keyboard.up("Shift")
    survives("measure")
    show(page, tmp_path, FIXTURES / "nsys/legacy_stream.bad.sqlite.gz", "--range", "work")
    page.get_by_role("switch").check()
    assert any(pixels(page, "accent") > 0 for _ in range(500))
    click_on(page, "stage2", 0.1)
    survives("in")
    expect(page.locator("#details h3")).to_have_text("predicted: stage2")


def test_the_chain_is_in_sight_and_so_is_what_is_added_to_it(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, READBACKS, "--range", "work")
    page.keyboard.press("1")
    expect(page.locator(".chain li").nth(4)).to_be_in_viewport()
    page.click("text=Follow it further")
    expect(page.locator(".chain li").nth(7)).to_be_in_viewport()


def test_the_arrow_keys_change_rows(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, LOADER)
    click_on(page, "idle: host-work", 0.4)
    page.keyboard.press("ArrowDown")
    expect(page.locator(".facts")).to_contain_text("stream 7")
    page.keyboard.press("ArrowUp")
    expect(page.locator("#details h3")).to_contain_text("idle")


@pytest.mark.parametrize("words", ["idle", "host-work: data-loading", "_try_get_data"])
def test_search_finds_an_idle_block(page: Page, tmp_path: Path, words: str) -> None:
    show(page, tmp_path, LOADER)
    page.fill("#search", words)
    page.press("#search", "Enter")
    expect(page.locator("#details h3")).to_contain_text("idle")


def test_enter_without_a_match_leaves_the_keys_to_the_box(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, LOADER)
    page.fill("#search", "nothing like it")
    page.keyboard.press("Enter")
    page.keyboard.press("t")
    expect(page.locator("#search")).to_have_value("nothing like itt")


def test_a_small_window_leaves_the_timeline_room(page: Page, tmp_path: Path) -> None:
    show(page, tmp_path, LOADER)
    for _ in range(15):
        page.press("#splitter", "ArrowUp")
    page.set_viewport_size({"width": 1024, "height": 450})
    settle(page)
    assert box(page, "#timeline")["height"] >= 60
    expect(page.locator("footer")).to_be_in_viewport()


def test_the_expression_is_marked_in_its_line(page: Page, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    script, trace = tmp_path / "loop.py", tmp_path / "t.sqlite"
    script.write_text(
        "import ctypes\ncuda = ctypes.CDLL('libstandin.so')\ncuda.start()\n"
        "for _ in range(30):\n    größe = '<b>', cuda.launch(400) + 2\n",
        encoding="utf-8",
    )
    os.utime(script, (0, 0))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(FIXTURES.parent / "target/tmp/standin"))
    cuwhy("run", "-o", trace, "--", sys.executable, script)
    show(page, tmp_path, trace)
    line = page.locator(".card .source", has=page.locator("mark")).first
    expect(line).to_have_text("5 | größe = '<b>', cuda.launch(400) + 2")
    expect(line.locator("mark")).to_have_text("cuda.launch(400)")


def test_a_kernel_that_could_be_faster_has_its_hint(page: Page, tmp_path: Path) -> None:
    trace = FIXTURES / "apps/healthy_thread.bad.sqlite.gz"
    show(page, tmp_path, trace)
    page.fill("#search", "sm80_xmma_gemm")
    for _ in range(3):
        page.press("#search", "Enter")
    expect(page.locator("#details")).to_contain_text(report(trace)["headroom"][0]["fix"])
