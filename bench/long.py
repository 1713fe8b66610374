#!/usr/bin/env python3
"""Tries the ways to record a long job, on a machine with a GPU. Exits 1 if one fails.

keep   a flight recorder's disk and memory, its snapshots, and a slow step
wake   `snapshot --record` on a job that only watches, and has a CUDA graph
steps  the pace after `--steps`, beside untraced processes that take turns with it
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

PROGRAMS = Path(__file__).resolve().parent.parent / "fixtures/programs/long"
TRAIN = [sys.executable, str(PROGRAMS / "loop.py")]


def start(command: list[str]) -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True, bufsize=1)


def read_until(process: subprocess.Popen[str], text: str) -> str:
    assert process.stdout is not None
    return next(line for line in process.stdout if text in line)


def snapshot(cuwhy: str, pid: int, *flags: str) -> Any:
    return json.loads(subprocess.check_output([cuwhy, "snapshot", str(pid), "--json", *flags]))


def resident_mib(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) >> 10 for line in lines if line.startswith("VmRSS"))


def keep(options: argparse.Namespace, folder: Path) -> bool:
    flags = ["-o", str(folder / "t.sqlite"), "--keep", "10s", "--on-slow-step", "3x"]
    run = start([options.cuwhy, "run", *flags, "--", *TRAIN, str(options.seconds)])
    read_until(run, "ready")
    began, spool, whole = time.time(), folder / "t.sqlite.spool", 0
    program = int(next(spool.glob("*.records")).stem.split("-")[1])
    print("second  disk KiB  cuwhy MiB  program MiB  steps  whole")
    for number in range(1, 11):
        time.sleep(max(0, began + options.seconds * number / 11 - time.time()))
        disk = int(subprocess.run(["du", "-sk", spool], capture_output=True, check=False).stdout.split()[0])
        report = snapshot(options.cuwhy, run.pid)
        whole += report["quality"]["complete"]
        sizes = f"{disk:8} {resident_mib(run.pid):10} {resident_mib(program):12}"
        print(f"{time.time() - began:6.0f}  {sizes} {report['steps']['count']:6}  {report['quality']['complete']}")
    print(run.communicate()[0])
    leads = [path.read_text().splitlines()[0] for path in folder.glob("t-slow-*.txt")]
    return whole == 10 and any("sleeping at loop.py" in lead for lead in leads)


def wake(options: argparse.Namespace, folder: Path) -> bool:
    run = start([options.cuwhy, "run", "-o", str(folder / "t.sqlite"), "--hangs-only", "--", *TRAIN, "14"])
    read_until(run, "ready")
    reports = []
    for _ in range(2):
        time.sleep(2.5)
        reports.append(snapshot(options.cuwhy, run.pid, "--record", "2s"))
        print(reports[-1]["verdict"], reports[-1]["quality"], reports[-1]["devices"][0]["kernels"])
    run.communicate()
    return run.returncode == 0 and all(report["quality"]["complete"] and report["steps"] for report in reports)


def steps(options: argparse.Namespace, folder: Path) -> bool:
    program = str(folder / "turns")
    subprocess.run(["nvcc", PROGRAMS / "turns.cu", "-o", program], check=True)
    processes = []
    for number in range(options.processes):
        run = [options.cuwhy, "run", "-o", str(folder / f"{number}.sqlite"), "--steps", "10", "--", program]
        processes += [("untraced", start([program])), ("after --steps", start(run))]
    for name, process in processes:
        if name != "untraced":
            read_until(process, "goes on untraced")
    times: list[list[float]] = [[] for _ in processes]
    for turn in range(10):
        for (_, process), own in zip(processes, times, strict=True):
            print(file=process.stdin)
            own += [float(read_until(process, "."))] * (turn > 0)
    medians = {}
    for kind in dict(processes):
        each = sorted(statistics.median(own) for (name, _), own in zip(processes, times, strict=True) if name == kind)
        medians[kind] = statistics.median(each)
        print(f"{kind:14} {medians[kind] / medians['untraced']:.3f}  ms:", *(f"{ms:.2f}" for ms in each))
    for _, process in processes:
        process.communicate()
    return medians["after --steps"] <= 1.01 * medians["untraced"] and not any(it.returncode for _, it in processes)


def main() -> None:
    trials = {trial.__name__: trial for trial in (keep, wake, steps)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--cuwhy", default="cuwhy")
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--processes", type=int, default=6)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        is_met = trials[options.trial](options, Path(folder))
    print(options.trial, "met" if is_met else "MISSED")
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
