#!/usr/bin/env python3
"""Measures `cuwhy try` on a machine with a GPU. Exits with 1 if a target is missed.

Usage: trials.py fixed COMMAND...     beside the same command with `fixed` for `bad`; within 5%
       trials.py needed COMMAND...    no fix may get "same results"
       trials.py cost COMMAND...      under the interposer with no fix, beside without; within 3%

Each program has its measured part in the NVTX range "work", and prints `work_ms` for it.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


def work_ms(command: str, variables: dict[str, str] | None = None) -> float:
    done = subprocess.run(shlex.split(command), env=os.environ | (variables or {}), capture_output=True, check=True)
    return float(re.findall(rb"work_ms (\S+)", done.stdout)[-1])


def trials(options: argparse.Namespace, command: str) -> list[dict[str, Any]]:
    line = [options.cuwhy, "try", "--yes", "--json", "--range", "work", "--runs", str(options.runs), "--"]
    done = subprocess.run(line + shlex.split(command), capture_output=True, text=True)
    found: list[dict[str, Any]] = [] if done.returncode else json.loads(done.stdout)["trials"]
    rows = [command if found else f"{command}: no trial. {done.stderr}"]
    for trial in found:
        times = " ".join(f"{key} {(trial[f'{key}_ns'] or 0) / 1e6:.2f}" for key in ("before", "predicted", "measured"))
        rows.append(f"  {'+'.join(trial['causes'])} {trial['site']} {times} {trial['results']}: {trial['note']}")
    print("\n".join(rows), flush=True)
    return found


def fixed(options: argparse.Namespace, command: str) -> bool:
    times = [trial["measured_ns"] / 1e6 for trial in trials(options, command) if trial["results"] == "same"]
    source = statistics.median(work_ms(re.sub(r"\bbad\b", "fixed", command)) for _ in range(options.runs))
    print(f"  fixed in the source {source:.2f}", flush=True)
    return any(abs(time / source - 1) <= 0.05 for time in times)


def needed(options: argparse.Namespace, command: str) -> bool:
    found = trials(options, command)
    return bool(found) and found[0]["results"] == "differs"


def cost(options: argparse.Namespace, command: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        library = shutil.copy(options.interposer, folder)
        Path(folder, "plan").write_text("0 0 0 0")
        variables = {"LD_PRELOAD": library, "CUWHY_TRY": folder}
        ratios = sorted(work_ms(command, variables) / work_ms(command) for _ in range(options.runs))
        assert any(Path(folder).glob("*.log")), "no call passed the interposer"
    print(f"{command}: {statistics.median(ratios):.3f}x, from {ratios[0]:.3f} to {ratios[-1]:.3f}", flush=True)
    return statistics.median(ratios) <= 1.03


def main() -> None:
    measures = {it.__name__: it for it in (fixed, needed, cost)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("commands", nargs="+")
    parser.add_argument("--cuwhy", default="cuwhy")
    parser.add_argument("--interposer", help="interpose.so, from the build's `out` folder")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--together", type=int, default=1, help="commands at a time, where times do not matter")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.together) as pool:
        passed = list(pool.map(lambda command: measures[options.measure](options, command), options.commands))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
