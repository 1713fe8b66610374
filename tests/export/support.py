"""Runs cuwhy, and makes small traces for it."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from playwright.sync_api import Page

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("CUWHY", ROOT / "target/debug/cuwhy")).resolve()


def nsys(name: str) -> Path:
    return ROOT / f"fixtures/nsys/{name}.sqlite.gz"


def cuwhy(*arguments: str | Path) -> str:
    done = subprocess.run([BINARY, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def report(trace: Path, *arguments: str) -> Any:
    return json.loads(cuwhy("report", trace, "--json", *arguments))


def show(page: Page, folder: Path, trace: Path, *arguments: str) -> Path:
    path = folder / "page.html"
    cuwhy("view", trace, "--force", "-o", path, *arguments)
    page.goto(path.as_uri())
    page.wait_for_selector("#window:not(:empty)")
    return path


def kineto(path: Path, name: str, ranges: list[tuple[int, int]]) -> Path:
    """Writes three kernels on one stream, and ranges given in µs. All are called `name`."""
    host = {"ph": "X", "pid": 1, "tid": 1}
    events: list[dict[str, Any]] = [
        {**host, "cat": "user_annotation", "name": name, "ts": start, "dur": end - start} for start, end in ranges
    ]
    for number in (1, 2, 3):
        start, ids = 1000 * number, {"correlation": number, "device": 0, "stream": 7}
        launch = {**host, "cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": start, "dur": 5}
        kernel = {"ph": "X", "pid": 0, "tid": 7, "cat": "kernel", "name": name, "ts": start + 10}
        events += [{**launch, "args": ids}, {**kernel, "dur": 100, "args": ids}]
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    return path
