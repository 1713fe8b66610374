#!/usr/bin/env python3
"""Attaches to stand-in jobs at random instants, and kills cuwhy during a tenth of the attaches.

The jobs hold registers, allocate, fork, load libraries, take signals and sit in system calls, and check
their own results. None may crash, hang or compute anything else, and the tracer must leave each time.
Run `cargo test` first, which builds the stand-ins.

A thread is stopped for a moment, which a random kill seldom hits. So `--in-ptrace` has strace
kill every cuwhy, at a random one of the ptrace calls with which it holds and redirects a thread.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from kills import ROOT, STANDINS

WORKS = ["registers", "allocate", "fork", "load", "signals", "calls"]
ATTACHES_PER_JOB = 10
# A stop, the stub's words and the release take about this many.
PTRACE_CALLS = 80
PATIENCE = 60
GOOD = {"recorded", "killed", "job unharmed"}


def has_tracer(pid: int) -> bool:
    """Whether the process has a thread of the tracer's, or a spool's file mapped."""
    with suppress(OSError):
        names = [task.read_text() for task in Path(f"/proc/{pid}/task").glob("*/comm")]
        maps = Path(f"/proc/{pid}/maps").read_text()
        return any(name.startswith("cuwhy") for name in names) or ".records" in maps or ".ring" in maps
    return True


def attach(args: argparse.Namespace, pid: int, folder: str, generator: random.Random, kills: bool) -> str:
    flags = ["--duration", "0.5", "--hang-after", str(PATIENCE), "--force", "-o", f"{folder}/t.sqlite"]
    command = [args.cuwhy, "attach", str(pid), *flags]
    if args.in_ptrace:
        injection = f"inject=ptrace:signal=KILL:when={generator.randint(1, PTRACE_CALLS)}"
        command = ["strace", "-f", "-o", os.devnull, "-e", "trace=ptrace", "-e", injection, *command]
    time.sleep(generator.random() / 5)
    environment = os.environ | {"TMPDIR": folder}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as cuwhy:
        if kills and not args.in_ptrace:
            # The early instants, in which the tracer is loaded, are the likelier.
            time.sleep(2 * generator.random() ** 2)
            cuwhy.kill()
        said = cuwhy.communicate()[1].decode()
    deadline = time.monotonic() + PATIENCE
    while has_tracer(pid):
        if time.monotonic() > deadline:
            return "the tracer stayed"
        time.sleep(0.05)
    if cuwhy.returncode == -signal.SIGKILL:
        return "killed"
    return "recorded" if cuwhy.returncode == 0 and "which runs on" in said else f"failed: {said}"


def trial(args: argparse.Namespace, seed: int) -> list[str]:
    generator, work = random.Random(seed), WORKS[seed % len(WORKS)]
    environment, pipe = os.environ | {"LD_LIBRARY_PATH": str(STANDINS)}, subprocess.PIPE
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([STANDINS / "job", work], cwd=folder, env=environment, stdout=pipe, stderr=pipe) as job,
    ):
        assert job.stdout is not None
        job.stdout.readline()
        doomed = generator.randrange(ATTACHES_PER_JOB)
        outcomes = [attach(args, job.pid, folder, generator, turn == doomed) for turn in range(ATTACHES_PER_JOB)]
        outcomes = [outcome if outcome in GOOD else f"{work} (seed {seed}): {outcome}" for outcome in outcomes]
        Path(folder, "stop").touch()
        try:
            output, errors = job.communicate(timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            job.kill()
            return [*outcomes, f"{work} hung (seed {seed})"]
    is_unharmed = (job.returncode, output, errors) == (0, b"done\n", b"")
    return [*outcomes, "job unharmed" if is_unharmed else f"{work} gave {job.returncode} (seed {seed}): {errors!r}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cuwhy", default=str(ROOT / "target/release/cuwhy"))
    parser.add_argument("--attaches", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=6, help="jobs that run at once")
    parser.add_argument("--in-ptrace", action="store_true", help="kill every cuwhy inside a ptrace call")
    args = parser.parse_args()
    with ThreadPoolExecutor(args.jobs) as pool:
        trials = pool.map(lambda seed: trial(args, seed), range(args.attaches // ATTACHES_PER_JOB))
        outcomes = Counter(outcome for outcomes in trials for outcome in outcomes)
    print(dict(outcomes))
    sys.exit(not set(outcomes) <= GOOD)


if __name__ == "__main__":
    main()
