"""The plan that cuwhy gives a run, and the log that the run leaves. `tools/trial/python.rs` is the other side."""

from __future__ import annotations

import functools
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO


@dataclass(frozen=True)
class Plan:
    switches: list[str]
    # The run is timed from the end of the first of these steps to the end of the second.
    window: list[int] | None
    stop_after: int | None
    # The first recording finds out how many steps are enough, and keeps the files that set-up makes.
    stops_when_steady: bool
    is_first: bool
    fixes_seeds: bool
    notes_values: bool
    # Draw random numbers in the plain program's order, even if that is slower.
    aligns_random: bool


folder = Path(os.environ.get("CUWHY_TRY", os.devnull))
try:
    plan: Plan | None = Plan(**json.loads((folder / "python.plan").read_text()))
except OSError:
    plan = None


@functools.cache
def events() -> BinaryIO:
    return open(folder / "python.events", "ab", buffering=0)


def log(event: str, **fields: object) -> None:
    """A line is one write, so that processes do not mix theirs and a crash loses none."""
    events().write(json.dumps({"event": event, **fields}).encode() + b"\n")
