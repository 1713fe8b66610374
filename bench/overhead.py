#!/usr/bin/env python3
"""Measures what tracing costs on a machine with a GPU: untraced, cuwhy and nsys, interleaved.

Usage: overhead.py --scenarios ./scenarios --train train.py [--cuwhy PATH] [--nsys PATH]

Each program prints `work_ms` for its measured part. The ratios are of medians, each with a 90%
bootstrap interval. Exits with 1 if a target is missed.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

LAUNCHES = 200_000
TOOLS = ("untraced", "cuwhy", "hangs-only", "nsys")

# PyTorch takes many seconds to start, so several programs start and warm up together. Each then
# waits for a line on its input, runs with the GPU to itself, and stays until its input ends.
WAIT_THEN_RUN = """import runpy, sys
script = sys.argv.pop(1)
runpy.run_path(script, run_name="__main__")
print("ready", flush=True)
input()
runpy.run_path(script, run_name="__main__")
sys.stdout.flush()
sys.stdin.read()"""


@dataclass
class Sample:
    work_ms: float
    command_s: float


Samples = dict[str, list[Sample]]


def wrapper(tool: str, options: argparse.Namespace, folder: Path) -> list[str]:
    cuwhy = [options.cuwhy, "run", "--force", "-o", str(folder / f"{tool}.sqlite")]
    nsys = [options.nsys, "profile", "-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none"]
    return {
        "untraced": [],
        "cuwhy": [*cuwhy, "--"],
        "hangs-only": [*cuwhy, "--hangs-only", "--"],
        "nsys": [*nsys, "-f", "true", "-o", str(folder / "nsys")],
    }[tool]


def start(command: list[str]) -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True)


def wait_for(process: subprocess.Popen[str], pattern: str) -> re.Match[str]:
    assert process.stdout is not None
    seen = []
    for line in process.stdout:
        if found := re.search(pattern, line):
            return found
        seen.append(line)
    sys.exit(f"{process.args!r} printed no {pattern}:\n{''.join(seen)}")


def finish(process: subprocess.Popen[str], began: float) -> Sample:
    work_ms = float(wait_for(process, r"work_ms (\S+)").group(1))
    process.communicate()
    return Sample(work_ms, time.perf_counter() - began)


def in_turn(run: int) -> list[str]:
    """No tool always follows the same other one."""
    return [TOOLS[(run + step * (1 if run % 2 else -1)) % len(TOOLS)] for step in range(len(TOOLS))]


def check_complete(options: argparse.Namespace, folder: Path, least_kernels: int) -> None:
    command = [options.cuwhy, "report", "--json", str(folder / "cuwhy.sqlite")]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    kernels = sum(device["kernels"] for device in report["devices"])
    if kernels < least_kernels or re.search("dropped_records|without_operation", str(report)):
        sys.exit(f"records were lost: {kernels} kernels")


def storm(options: argparse.Namespace, folder: Path) -> Samples:
    samples: Samples = {tool: [] for tool in TOOLS}
    program = [options.scenarios, "launch_storm", str(LAUNCHES)]
    for run in range(options.runs):
        for tool in in_turn(run):
            began = time.perf_counter()
            samples[tool].append(finish(start(wrapper(tool, options, folder) + program), began))
        check_complete(options, folder, LAUNCHES)
    return samples


def train(options: argparse.Namespace, folder: Path) -> Samples:
    samples: Samples = {tool: [] for tool in TOOLS}
    program = [sys.executable, "-c", WAIT_THEN_RUN, options.train, "fixed"]
    for first in range(0, options.runs, options.together):
        runs = range(first, min(first + options.together, options.runs))
        turns = [(tool, folder / str(run)) for run in runs for tool in in_turn(run)]
        for _, own in turns:
            own.mkdir(exist_ok=True)
        processes = [start(wrapper(tool, options, own) + program) for tool, own in turns]
        for process in processes:
            wait_for(process, "ready")
        for (tool, _), process in zip(turns, processes, strict=True):
            assert process.stdin is not None
            print(file=process.stdin, flush=True)
            samples[tool].append(Sample(float(wait_for(process, r"work_ms (\S+)").group(1)), 0))
        with ThreadPoolExecutor(len(processes)) as pool:
            list(pool.map(lambda process: process.communicate(), processes))
        for run in runs:
            check_complete(options, folder / str(run), 1)
        print(f"train.py: {runs.stop} of {options.runs} rounds", file=sys.stderr)
    return samples


def interval(samples: list[Sample], reference: list[Sample]) -> str:
    """Where the ratio of the medians lies in 90% of the resamplings of whole rounds."""
    rounds = [(own.work_ms, other.work_ms) for own, other in zip(samples, reference, strict=True)]
    generator = random.Random(0)
    ratios = []
    for _ in range(2000):
        own, other = zip(*generator.choices(rounds, k=len(rounds)), strict=True)
        ratios.append(statistics.median(own) / statistics.median(other))
    cuts = statistics.quantiles(ratios, n=20)
    return f"{cuts[0]:.3f}-{cuts[-1]:.3f}"


def summarise(name: str, samples: Samples) -> dict[str, float]:
    """Prints a table, and returns each tool's ratio to untraced."""
    medians = {tool: statistics.median(s.work_ms for s in samples[tool]) for tool in TOOLS}
    ratios = {tool: medians[tool] / medians["untraced"] for tool in TOOLS}
    print(f"\n{name:14}{'median ms':>10}{'ratio':>7}  {'interval':11}  every run")
    for tool in TOOLS:
        runs = " ".join(f"{sample.work_ms:.1f}" for sample in samples[tool])
        spread = interval(samples[tool], samples["untraced"])
        print(f"{tool:14}{medians[tool]:10.2f}{ratios[tool]:7.3f}  {spread}  {runs}")
    print(f"cuwhy over nsys: {interval(samples['cuwhy'], samples['nsys'])}")
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuwhy", default="cuwhy")
    parser.add_argument("--nsys", default="nsys")
    parser.add_argument("--scenarios", help="fixtures/programs/scenarios.cu, compiled")
    parser.add_argument("--train", help="fixtures/programs/train.py")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--together", type=int, default=3, help="rounds of train.py to start at once")
    options = parser.parse_args()
    targets = {}
    with tempfile.TemporaryDirectory() as folder:
        if options.scenarios:
            samples = storm(options, Path(folder))
            ratio = summarise("launch_storm", samples)
            whole = {tool: statistics.median(s.command_s for s in samples[tool]) for tool in TOOLS}
            print("whole command:", ", ".join(f"{tool} {s:.2f} s" for tool, s in whole.items()))
            targets["storm: no slower than nsys"] = ratio["cuwhy"] <= ratio["nsys"]
            targets["storm: --hangs-only within 1.15"] = ratio["hangs-only"] <= 1.15
            targets["storm: report in half of nsys's time"] = whole["cuwhy"] <= whole["nsys"] / 2
        if options.train:
            ratio = summarise("train.py fixed", train(options, Path(folder)))
            targets["train: no slower than nsys"] = ratio["cuwhy"] <= ratio["nsys"]
            targets["train: within 3% of untraced"] = ratio["cuwhy"] <= 1.03
            targets["train: --hangs-only within 1%"] = ratio["hangs-only"] <= 1.01
    print()
    for target, is_met in targets.items():
        print("met   " if is_met else "MISSED", target)
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
