#!/usr/bin/env python3
"""Time every command on every format, at 1 M and 10 M records and on a real recording.

Prints the table of docs/speed.md. It shares its inputs with speed.py, and adds 5 GB to them.
"""

import argparse
import shlex
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from speed import ROOT, made, print_table, run_once, tile_kineto, tile_nsys, typical

RECORDING = ROOT / "fixtures/field/accumulate.sqlite.gz"
# IN stands for the trace, and OUT for an empty folder.
COMMANDS = [
    "report IN",
    "report IN --json",
    "check IN --max-idle 100%",
    "diff IN IN",
    "ops IN --csv",
    "overlap IN",
    "kernels IN",
    "gaps IN",
    "gaps IN --json",
    "why IN 1000",
    "whatif IN --fix explicit-sync",
    "view IN -o OUT/a.html",
    "export IN -o OUT/a.pftrace",
    "export IN -o OUT/a.sqlite",
    "export IN -o OUT/a.parquet",
]
KINETO_BYTES_PER_EVENT = 245


def inputs(cuwhy: str, work: Path) -> dict[str, Path]:
    def convert(source: Path, target: Path) -> None:
        subprocess.run([cuwhy, "export", source, "-o", target], check=True)

    found = {"Recording": RECORDING}
    for name, copies, events in [("1 M", 132, 10**6), ("10 M", 1320, 10**7)]:
        nsys = made(work / f"readback-{copies}-0.sqlite", partial(tile_nsys, copies=copies))
        found[f"nsys, {name}"] = nsys
        found[f"cuwhy, {name}"] = made(work / f"own-{copies}.sqlite", partial(convert, nsys))
        size = events * KINETO_BYTES_PER_EVENT
        found[f"Kineto, {name}"] = made(work / f"train-{events}.json", partial(tile_kineto, size=size))
    return found


def cell(cuwhy: str, command: str, trace: Path, runs: int) -> str:
    costs = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as out:
            words = [str(trace) if it == "IN" else it.replace("OUT", out) for it in shlex.split(command)]
            costs.append(run_once([cuwhy, *words]))
    cost = typical(costs)
    return f"{cost.seconds:.2f} s, {cost.peak_bytes / 2**20:.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuwhy", default=str(ROOT / "target/release/cuwhy"))
    parser.add_argument("--work", type=Path, default=ROOT / "target/speed")
    parser.add_argument("--runs", type=int, default=1, help="the median is shown")
    parser.add_argument("--commands", default="", help="only those that contain this")
    parser.add_argument("--inputs", default="", help="only those whose heading contains this")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    traces = {name: path for name, path in inputs(args.cuwhy, args.work).items() if args.inputs in name}
    rows = [["Command", *traces]]
    for command in (it for it in COMMANDS if args.commands in it):
        name = command.replace(" IN", "").replace("OUT/", "")
        rows.append([f"`{name}`", *(cell(args.cuwhy, command, trace, args.runs) for trace in traces.values())])
    print_table(rows)


if __name__ == "__main__":
    main()
