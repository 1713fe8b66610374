#!/usr/bin/env python3
"""Measures what tracing costs on a machine with a GPU: untraced, cuwhy and nsys, interleaved.

Usage: overhead.py --scenarios ./scenarios --train train.py [--cuwhy PATH] [--nsys PATH]
       overhead.py --command 'python app.py bad' [--command ...] [--take-turns]

Each program prints `work_ms` for its measured part. The ratios are of medians, each with a 90%
bootstrap interval. Exits with 1 if a target is missed.

A --command runs untraced, under `cuwhy run --no-sampling` and under `cuwhy run`. If it prints
`steps` after `work_ms`, its untraced step is shown beside the one that the report estimates.
"""

import argparse
import json
import os
import random
import re
import shlex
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
COMMAND_TOOLS = ("untraced", "no-sampling", "cuwhy")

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
    steps: int | None = None
    estimated_step_ms: float | None = None


Samples = dict[str, list[Sample]]


def wrapper(tool: str, options: argparse.Namespace, folder: Path) -> list[str]:
    cuwhy = [options.cuwhy, "run", "--force", "-o", str(folder / f"{tool}.sqlite")]
    nsys = [options.nsys, "profile", "-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none"]
    return {
        "untraced": [],
        "cuwhy": [*cuwhy, "--"],
        "no-sampling": [*cuwhy, "--no-sampling", "--"],
        "keep": [*cuwhy, "--keep", "30s", "--on-slow-step", "3x", "--"],
        "bare": ["env", f"CUDA_INJECTION64_PATH={options.bare}"],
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


def in_turn(run: int, tools: tuple[str, ...] = TOOLS) -> list[str]:
    """No tool always follows the same other one."""
    return [tools[(run + step * (1 if run % 2 else -1)) % len(tools)] for step in range(len(tools))]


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


def time_command(options: argparse.Namespace, command: str, tool: str, folder: Path) -> Sample:
    words = ["timeout", "-s", "KILL", "300", *wrapper(tool, options, folder), *shlex.split(command)]
    lock = {"APP_LOCK": str(folder.parent / "lock")} if options.take_turns else {}
    began = time.perf_counter()
    done = subprocess.run(words, env=os.environ | lock, capture_output=True, text=True)
    found = re.search(r"work_ms (\S+)(?: steps (\d+))?", done.stdout)
    if not found:
        sys.exit(f"{words!r} printed no work_ms:\n{done.stdout}{done.stderr}")
    sample = Sample(float(found[1]), time.perf_counter() - began, int(found[2]) if found[2] else None)
    if tool in COMMAND_TOOLS[1:]:
        report = [options.cuwhy, "report", "--json", str(folder / f"{tool}.sqlite")]
        steps = json.loads(subprocess.run(report, capture_output=True).stdout or "{}").get("steps") or {}
        sample.estimated_step_ms = steps["untraced_ns"] / 1e6 if steps.get("untraced_ns") else None
    return sample


def side_by_side(options: argparse.Namespace, command: str, folder: Path) -> Samples:
    turns = [(tool, folder / str(run)) for run in range(options.runs) for tool in in_turn(run, options.tools)]
    for _, own in turns:
        own.mkdir(exist_ok=True)
    samples: Samples = {tool: [] for tool in options.tools}
    # A group ends before the next starts, so that no import runs beside a timed part.
    width = options.together * len(options.tools) if options.take_turns else 1
    with ThreadPoolExecutor(width) as pool:
        for first in range(0, len(turns), width):
            group = turns[first : first + width]
            results = pool.map(lambda turn: time_command(options, command, *turn), group)
            for (tool, _), sample in zip(group, results, strict=True):
                samples[tool].append(sample)
    return samples


def compare_steps(samples: Samples) -> None:
    timed = [sample.work_ms / sample.steps for sample in samples["untraced"] if sample.steps]
    for tool in sorted(samples.keys() & COMMAND_TOOLS[1:]):
        estimates = [sample.estimated_step_ms for sample in samples[tool] if sample.estimated_step_ms]
        if timed and estimates:
            measured, estimate = statistics.median(timed), statistics.median(estimates)
            error = estimate / measured - 1
            print(f"untraced step: measured {measured:.3f} ms, estimated by {tool} {estimate:.3f} ms ({error:+.1%})")
        elif timed:
            print(f"untraced step: measured {statistics.median(timed):.3f} ms, no estimate by {tool}")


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


def summarise(name: str, samples: Samples, rivals: tuple[str, ...] = ("nsys",)) -> dict[str, float]:
    """Prints a table, and returns each tool's ratio to untraced."""
    medians = {tool: statistics.median(s.work_ms for s in samples[tool]) for tool in samples}
    ratios = {tool: medians[tool] / medians["untraced"] for tool in samples}
    print(f"\n{name:14}{'median ms':>10}{'ratio':>7}  {'interval':11}  every run")
    for tool in samples:
        runs = " ".join(f"{sample.work_ms:.1f}" for sample in samples[tool])
        spread = interval(samples[tool], samples["untraced"])
        print(f"{tool:14}{medians[tool]:10.2f}{ratios[tool]:7.3f}  {spread}  {runs}")
    for rival in rivals if "cuwhy" in samples else ():
        spread = interval(samples["cuwhy"], samples[rival])
        print(f"cuwhy over {rival}: {medians['cuwhy'] / medians[rival]:.3f}, {spread}")
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuwhy", default="cuwhy")
    parser.add_argument("--nsys", default="nsys")
    parser.add_argument("--scenarios", help="fixtures/programs/scenarios.cu, compiled")
    parser.add_argument("--train", help="fixtures/programs/train.py")
    parser.add_argument("--command", action="append", default=[], help="any program that prints work_ms")
    parser.add_argument("--take-turns", action="store_true", help="the commands honour APP_LOCK, so start several")
    parser.add_argument("--tools", type=lambda text: tuple(text.split(",")), default=COMMAND_TOOLS,
                        help="for a --command: of untraced, cuwhy, no-sampling, hangs-only, keep, nsys and bare")
    parser.add_argument("--bare", help="bare.c, compiled")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--together", type=int, default=3, help="rounds to start at once")
    options = parser.parse_args()
    targets = {}
    with tempfile.TemporaryDirectory() as folder:
        for command in options.command:
            print(f"\n{command}", end="", flush=True)
            samples = side_by_side(options, command, Path(folder))
            summarise("", samples, tuple(tool for tool in options.tools if tool not in ("untraced", "cuwhy")))
            compare_steps(samples)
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
