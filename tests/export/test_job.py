"""A job's page in a browser, and its Parquet tables in DuckDB."""

import gzip
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing
from pathlib import Path

import duckdb
import pytest
from playwright.sync_api import Page, expect
from support import BINARY, ROOT, cuwhy

RANKS = ROOT / "fixtures/ranks"


def table(folder: Path, name: str) -> str:
    return f"read_parquet('{folder}/{name}/*/*.parquet', hive_partitioning = true)"


@pytest.mark.parametrize("job", ["straggler", "mpi_slow.sqlite.gz"])
def test_duckdb_finds_the_rank_that_waits_least(tmp_path: Path, job: str) -> None:
    folder = tmp_path / "job.parquet"
    cuwhy("export", RANKS / job, "-o", folder)
    waits = duckdb.sql(f"""
        SELECT rank, median(coalesce(o.duration_ns, c.duration_ns)) AS inside
        FROM {table(folder, "collectives")} c LEFT JOIN {table(folder, "ops")} o USING (rank, op)
        WHERE rank IS NOT NULL GROUP BY rank ORDER BY inside""").fetchall()
    assert [len(waits), waits[0][0]] == [3, 1]
    again = subprocess.run([BINARY, "export", RANKS / job, "-o", folder], capture_output=True, text=True, check=False)
    assert again.returncode == 2
    assert "--force" in again.stderr


def test_parquet_has_the_rows_of_every_view(tmp_path: Path) -> None:
    folder, trace = tmp_path / "job.parquet", RANKS / "straggler/1.sqlite.gz"
    cuwhy("export", trace, "-o", folder)
    (tmp_path / "1.sqlite").write_bytes(gzip.decompress(trace.read_bytes()))
    with closing(sqlite3.connect(tmp_path / "1.sqlite")) as database:
        for (view,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'view'").fetchall():
            rows = duckdb.sql(f"SELECT * EXCLUDE (rank) FROM {table(folder, view)} WHERE rank = 1").fetchall()
            assert Counter(rows) == Counter(database.execute(f"SELECT * FROM {view}")), view


@pytest.mark.parametrize("job", ["straggler", "skip"])
def test_arrows_lead_from_the_late_rank(page: Page, tmp_path: Path, job: str) -> None:
    cuwhy("view", RANKS / job, "-o", tmp_path / "job.html")
    page.goto((tmp_path / "job.html").as_uri())
    expect(page.locator(".names div")).to_have_text(["rank 0", "rank 1", "rank 2"])
    expect(page.locator(".blamed")).to_have_text("rank 1")
    row = page.locator(".blamed").bounding_box()
    picture = page.locator("svg").bounding_box()
    assert row and picture
    starts = page.locator(".arrow").evaluate_all("all => all.map(it => it.y1.baseVal.value)")
    assert all(0 < picture["y"] + y - row["y"] < row["height"] for y in starts[-2:])
    assert len(starts) >= 2
    page.get_by_label("Zoom in").click()
    wider = page.locator("svg").bounding_box()
    assert wider
    assert wider["width"] == pytest.approx(2 * picture["width"], rel=0.01)


def open_job(page: Page, folder: Path, job: str) -> None:
    cuwhy("view", RANKS / job, "--force", "-o", folder / "job.html")
    page.goto((folder / "job.html").as_uri())


def rows_of(page: Page, kind: str) -> set[int]:
    return set(page.locator(f"rect.{kind}").evaluate_all("all => all.map(it => Number(it.dataset.row))"))


def test_nothing_is_painted_over_a_late_ranks_excess(page: Page, tmp_path: Path) -> None:
    open_job(page, tmp_path, "straggler")
    kinds = page.locator("rect").evaluate_all("all => all.map(it => it.classList[0])")
    assert "own" in kinds and set(kinds[kinds.index("extra") :]) == {"extra"}


@pytest.mark.parametrize(
    ("job", "kind", "words"),
    [("skip", "absent", "never came"), ("died", "absent", "died"), ("order", "differs", "ncclBroadcast")],
)
def test_the_rank_at_fault_is_marked_as_that(page: Page, tmp_path: Path, job: str, kind: str, words: str) -> None:
    open_job(page, tmp_path, job)
    assert rows_of(page, kind) == {1}
    if kind == "absent":
        assert 1 not in rows_of(page, "open") and 0 in rows_of(page, "open")
        assert len(set(page.locator("rect.open").all_text_contents())) == 1
    expect(page.locator(".fate", has_text=words)).to_be_in_viewport()


def test_there_are_time_labels_at_any_zoom_and_keys_read_the_bars(page: Page, tmp_path: Path) -> None:
    open_job(page, tmp_path, "straggler")
    for _ in range(8):
        page.get_by_label("Zoom in").click()
    labels = page.locator(".ticks text")
    expect(labels.nth(2)).to_be_in_viewport()
    assert len(set(labels.all_text_contents())) == labels.count() > 3
    for key in ["ArrowRight", "ArrowDown"]:
        page.press(".track", key)
    expect(page.locator("rect.chosen")).to_have_attribute("data-row", "1")
    expect(page.locator("output")).to_have_text(f"rank 1: {page.locator('rect.chosen').text_content()}")
