#!/usr/bin/env python3
"""Time cuwhy beside nsys on large traces, and print the tables of docs/speed.md.

The inputs are two fixtures repeated end to end. They take 8 GB and are kept in --work, so a second
run starts at once. Exits 1 if a target is missed.
"""

import argparse
import gzip
import json
import os
import random
import re
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NSYS_SEED = ROOT / "fixtures/nsys/readback.bad_three.sqlite.gz"
KINETO_SEED = ROOT / "fixtures/kineto/train.bad.json.gz"
SUMMARIES = "cuda_api_sum,cuda_gpu_kern_sum,cuda_gpu_mem_time_sum,cuda_gpu_mem_size_sum"
CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
STREAMS = "TARGET_INFO_CUDA_STREAM"
LEGACY_STREAM = 7
NO_STREAM = 0xFFFFFFFF
REPORT, OVERLAP, GAPS = "cuwhy report", "cuwhy overlap", "cuwhy gaps --top 20"
CHECK = "cuwhy check --deny small-readback,explicit-sync"
ANALYZE, STATS = "nsys analyze", "nsys stats"
JITTER = 0.05

# A copy's number, how much later than the original it begins, and by what its times are multiplied.
Placing = dict[str, float]


@dataclass
class Cost:
    seconds: float
    peak_bytes: int


def scalar(db: sqlite3.Connection, query: str) -> int:
    return int(db.execute(query).fetchone()[0])


def record_tables(db: sqlite3.Connection) -> list[str]:
    names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    return [n for (n,) in names if n.startswith("CUPTI_ACTIVITY_KIND_") or n == "NVTX_EVENTS"]


def placings(period: int, copies: int) -> list[Placing]:
    """Copies 1 and up. Each runs at its own pace and after its own pause, so no two are equal."""
    generator, shift, placed = random.Random(0), period, []
    for copy in range(1, copies):
        pace = generator.uniform(1 - JITTER, 1 + JITTER)
        placed.append({"copy": copy, "shift": shift, "pace": pace})
        shift += round(period * pace + generator.uniform(0, period * JITTER / 10))
    return placed


def repeat_rows(db: sqlite3.Connection, table: str, copies: list[Placing], moved: dict[str, str]) -> None:
    """Append copies of a table's rows; `moved` has an expression in a placing's names per column."""
    names = [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])]
    values = ", ".join(moved.get(name, f'"{name}"') for name in names)
    rows = scalar(db, f"SELECT max(rowid) FROM {table}")
    db.executemany(f"INSERT INTO {table} SELECT {values} FROM {table} WHERE rowid <= {rows}", copies)


def tile_nsys(target: Path, copies: int, streams: int = 0) -> None:
    """With `streams`, successive copies use other streams until there are that many."""
    target.write_bytes(gzip.decompress(NSYS_SEED.read_bytes()))
    with closing(sqlite3.connect(target)) as db, db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        first = scalar(db, f"SELECT min(start) FROM {CALLS}")
        placed = placings(scalar(db, f"SELECT max(end) FROM {CALLS}") - first + 1000, copies)
        ids = scalar(db, f"SELECT max(correlationId) + 1 FROM {CALLS}")
        moved = {it: f"{first} + :shift + CAST(({it} - {first}) * :pace AS INTEGER)" for it in ("start", "end")}
        moved["correlationId"] = f"correlationId + :copy * {ids}"
        if streams:
            used = "SELECT count(DISTINCT streamId) - 1 FROM CUPTI_ACTIVITY_KIND_KERNEL"
            sets = -(-streams // scalar(db, used))
            stride = scalar(db, f"SELECT max(streamId) FROM {STREAMS}")
            step = f"(streamId NOT IN ({LEGACY_STREAM}, {NO_STREAM})) * {stride}"
            moved["streamId"] = f"streamId + :copy % {sets} * {step}"
            repeat_rows(db, STREAMS, placed[: sets - 1], moved)
        for table in record_tables(db):
            repeat_rows(db, table, placed, moved)


def tile_kineto(target: Path, size: int) -> None:
    """Keeps the file's own layout, since white space costs reading time too."""
    text = gzip.decompress(KINETO_SEED.read_bytes()).decode()
    events = json.loads(text)["traceEvents"]
    period = round(max(e["ts"] for e in events) - min(e["ts"] for e in events)) + 1000
    ids = 1 + max(e.get("args", {}).get("correlation", 0) for e in events)
    first, last = text.index("[", text.index('"traceEvents"')) + 1, text.rindex("]")
    parts = re.split(r'("(?:ts|correlation|External id|id)": )(\d+)', text[first:last])
    pairs = zip(parts[1::3], parts[2::3], strict=True)
    numbers = [(int(digits), period if "ts" in key else ids) for key, digits in pairs]
    with target.open("w") as out:
        out.write(text[:first])
        for copy in range(-(-size // len(text))):
            parts[2::3] = [str(number + copy * step) for number, step in numbers]
            out.write(("," if copy else "") + "".join(parts))
        out.write(text[last:])


def made(path: Path, make: Callable[[Path], None]) -> Path:
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        draft = path.with_stem("draft")
        draft.unlink(missing_ok=True)
        make(draft)
        draft.rename(path)
    return path


def run_once(command: list[str]) -> Cost:
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    # A check that fails has done its work too.
    if os.waitstatus_to_exitcode(status) not in ((0, 1) if "check" in command else (0,)):
        sys.exit(f"failed: {' '.join(command)}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024)


def measure(commands: dict[str, list[str]], traces: list[Path], runs: int) -> list[dict[str, Cost]]:
    """Commands and traces take turns, so a busy spell on the machine falls on all of them."""
    costs: list[dict[str, list[Cost]]] = [{name: [] for name in commands} for _ in traces]
    for _ in range(runs):
        for name, command in commands.items():
            for trace, taken in zip(traces, costs, strict=True):
                taken[name].append(run_once([*command, str(trace)]))
                print(f"{trace.name}: {name}: {taken[name][-1].seconds:.2f} s", file=sys.stderr)
    return [{name: typical(taken) for name, taken in by_name.items()} for by_name in costs]


def typical(costs: list[Cost]) -> Cost:
    return Cost(statistics.median(c.seconds for c in costs), max(c.peak_bytes for c in costs))


def print_table(rows: list[list[str]]) -> None:
    for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]:
        print(f"| {' | '.join(row)} |")
    print()


class Targets:
    def __init__(self) -> None:
        self.rows = [["Figure", "Measured", "Target", "Met"]]

    def at_least(self, name: str, value: float, bound: float, unit: str) -> None:
        self.add(name, f"{value:.1f}{unit}", f"≥ {bound}{unit}", value >= bound)

    def at_most(self, name: str, value: float, bound: float, unit: str) -> None:
        self.add(name, f"{value:.1f}{unit}", f"≤ {bound}{unit}", value <= bound)

    def add(self, name: str, value: str, bound: str, is_met: bool) -> None:
        self.rows.append([name, value, bound, "yes" if is_met else "no"])


def time_exports(commands: dict[str, list[str]], work: Path, runs: int, goals: Targets) -> None:
    rows = [["Export", *(f"`{name}`" for name in commands), "Memory of `report`"]]
    for streams, note in [(0, ""), (1000, ", 1000 streams")]:
        traces = [
            made(work / f"readback-{n}-{streams}.sqlite", partial(tile_nsys, copies=n, streams=streams))
            for n in [132, 1320]
        ]
        # Only cuwhy is timed again with many streams: nsys takes minutes.
        chosen = {n: c for n, c in commands.items() if not (streams and n in (ANALYZE, STATS))}
        seconds = []
        for trace, costs in zip(traces, measure(chosen, traces, runs), strict=True):
            with closing(sqlite3.connect(trace)) as db:
                records = sum(scalar(db, f"SELECT count(*) FROM {t}") for t in record_tables(db))
            name, report = f"{records / 1e6:.1f} M records{note}", costs[REPORT]
            times = [f"{costs[n].seconds:.2f} s" if n in costs else "" for n in commands]
            rows.append([name, *times, f"{report.peak_bytes / 2**20:.0f} MiB"])
            seconds.append(report.seconds)
            if ANALYZE in costs:
                for own in (REPORT, CHECK):
                    lead, least = costs[ANALYZE].seconds / costs[own].seconds, 15 if records > 1e7 else 5
                    goals.at_least(f"`{own.split()[1]}` faster than `nsys analyze`, {name}", lead, least, "×")
                lead = costs[STATS].seconds / max(costs[OVERLAP].seconds, costs[GAPS].seconds)
                goals.at_least(f"`overlap`, `gaps` faster than `nsys stats`, {name}", lead, 1, "×")
        goals.at_most(f"Memory, {name}", max(report.peak_bytes, costs[CHECK].peak_bytes) / 2**20, 400, " MiB")
        goals.at_most(f"Time for ten times the records{note}", seconds[1] / seconds[0], 12, "×")
    print_table(rows)


def time_longest(cuwhy: str, work: Path, runs: int, goals: Targets) -> None:
    """12.3 M records beside 100 M."""
    traces = [made(work / f"readback-{n}-0.sqlite", partial(tile_nsys, copies=n, streams=0)) for n in [1320, 10732]]
    long, longest = (costs[REPORT] for costs in measure({REPORT: [cuwhy, "report"]}, traces, runs))
    goals.at_most("Memory, 100 M records", longest.peak_bytes / 2**20, 1024, " MiB")
    goals.at_most(
        f"Time for 100 M records ({longest.seconds:.1f} s), over 12.3 M", longest.seconds / long.seconds, 10, "×"
    )
    reports = [
        json.loads(subprocess.check_output([cuwhy, "report", "--json", traces[0], *it])) for it in ([], ["--exact"])
    ]
    own, exact = (100 * report["findings"][0]["gain_ns"] / report["span_ns"] for report in reports)
    goals.at_most("First gain beside `--exact`, 12.3 M records", abs(own - exact), 1, " points")


def time_cores(cuwhy: str, work: Path, runs: int, goals: Targets) -> None:
    """Needs a machine with 16 cores."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 16:
        return
    trace = made(work / "readback-1320-0.sqlite", partial(tile_nsys, copies=1320))
    commands = {
        f"{name} on {count} cores": ["taskset", "-c", ",".join(map(str, cores[:count])), cuwhy, *name.split()[1:]]
        for name in (REPORT, CHECK)
        for count in (2, 16)
    }
    costs = measure(commands, [trace], runs)[0]
    for name in (REPORT, CHECK):
        few, many = (costs[f"{name} on {count} cores"] for count in (2, 16))
        figures = f"{few.seconds:.2f} s, and {many.seconds:.2f} s in {many.peak_bytes / 2**20:.0f} MiB"
        goals.at_least(f"`{name.split()[1]}` faster on 16 cores ({figures})", few.seconds / many.seconds, 3, "×")


def time_kineto(commands: dict[str, list[str]], work: Path, runs: int, goals: Targets) -> None:
    trace = made(work / "train.json", partial(tile_kineto, size=10**9))
    size = trace.stat().st_size
    report = measure({REPORT: commands[REPORT]}, [trace], runs)[0][REPORT]
    name = f"`report` on {size / 1e9:.1f} GB of Kineto JSON"
    goals.at_least(name, size / 1e6 / report.seconds, 200, " MB/s")
    goals.at_most("Its memory, of the file's size", 100 * report.peak_bytes / size, 50, "%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuwhy", default=str(ROOT / "target/release/cuwhy"))
    parser.add_argument("--nsys", default=shutil.which("nsys"), help="default: from PATH, if there")
    parser.add_argument("--work", type=Path, default=ROOT / "target/speed")
    parser.add_argument("--runs", type=int, default=5, help="the median is shown")
    parser.add_argument("--only-cores", action="store_true", help="only compare 16 cores with two")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    commands = {name: [args.cuwhy, *name.split()[1:]] for name in (REPORT, CHECK, OVERLAP, GAPS)}
    if args.nsys:
        commands[ANALYZE] = [args.nsys, "analyze"]
        commands[STATS] = [args.nsys, "stats", "--report", SUMMARIES]
    goals = Targets()
    time_cores(args.cuwhy, args.work, args.runs, goals)
    if not args.only_cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        time_exports(commands, args.work, args.runs, goals)
        time_longest(args.cuwhy, args.work, args.runs, goals)
        time_kineto(commands, args.work, args.runs, goals)
    print_table(goals.rows)
    sys.exit(any(row[-1] == "no" for row in goals.rows))


if __name__ == "__main__":
    main()
