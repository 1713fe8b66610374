#!/usr/bin/env python3
"""Tests `cuwhy attach` on a GPU: attach_gpu.py CUWHY OUT [findings] [afterwards] [hangs]

findings    attach gives the first finding and line of `cuwhy run`, within 10 s of the command
afterwards  a loop computes the same during and after an attach, and a GPU-bound one is as fast as before
hangs       three hangs, each started plainly, are shown with their lines and never entered

It needs nvcc, PyTorch, CuPy, Numba and pandas. OUT gets the traces. Exits with 1 if a check fails.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from apps import APPS

PROGRAMS = APPS.parent
JOBS = [sys.executable, str(Path(__file__).with_name("attach_jobs.py"))]
# The last replays CUDA graphs.
NAMES = ["throttle", "garbage", "round_trip", "sliding_window", "pandas_ranking", "graph_break"]
MOST_SECONDS, MOST_SLOWDOWN, ROUNDS = 10, 1.01, 10
results: list[bool] = []


def check(holds: bool, what: str) -> None:
    results.append(holds)
    print("ok  " if holds else "FAIL", what, flush=True)


@contextmanager
def running(command: list[Any], log: Path, ready: str) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True) as job:
        try:
            await_text(job, log, ready)
            yield job
        finally:
            # torchrun passes this on to its ranks, which have sessions of their own.
            job.terminate()
            with suppress(subprocess.TimeoutExpired):
                job.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def await_text(job: subprocess.Popen[bytes], log: Path, text: str, count: int = 1) -> None:
    deadline = time.monotonic() + 120
    while log.read_text().count(text) < count:
        if job.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"{job.args!r} printed no {text}:\n{log.read_text()[-1500:]}")
        time.sleep(0.1)


def ask(*command: Any) -> Any:
    done = subprocess.run([*map(str, command), "--json"], capture_output=True, text=True, timeout=120, check=False)
    if done.returncode:
        raise RuntimeError(f"{command} gave {done.returncode}: {done.stderr}")
    return json.loads(done.stdout)


def first_finding(report: Any) -> Any:
    return [(first["causes"], first["reason"], first["site"]) for first in report.get("findings", [])[:1]]


def build(source: Path, out: Path) -> Path:
    subprocess.run(["nvcc", "-O2", "-g", "-arch=native", source, "-o", out / source.stem, "-lcuda"], check=True)
    return out / source.stem


def findings(cuwhy: str, out: Path) -> None:
    endless = out / "host_sort.cu"
    endless.write_text((APPS / endless.name).read_text().replace("STEPS = 40", "STEPS = 1 << 30"))
    commands: dict[str, list[Any]] = {name: [*JOBS, "app", APPS / f"{name}.py"] for name in NAMES}
    commands["host_sort"] = ["sh", "-c", f"(sleep 3; echo work_ms) & exec {build(endless, out)} bad"]
    for name, command in commands.items():
        with running(command, out / f"{name}.log", "work_ms") as job:
            began = time.monotonic()
            attached = first_finding(ask(cuwhy, "attach", job.pid, "--force", "-o", out / f"{name}.attach.sqlite"))
            seconds, lives = time.monotonic() - began, job.poll() is None
        trace = out / f"{name}.run.sqlite"
        flags = ["--force", "-o", str(trace), "--steps", "20", "--then", "stop"]
        subprocess.run([cuwhy, "run", *flags, "--", *command], capture_output=True, timeout=120, check=True)
        ran = first_finding(ask(cuwhy, "report", trace))
        holds = bool(ran) and attached == ran and seconds < MOST_SECONDS and lives
        check(holds, f"{name}: attach {attached} in {seconds:.1f} s; run {ran}; lives {lives}")


def afterwards(cuwhy: str, out: Path) -> None:
    for bound in ("gpu", "host"):
        log = out / f"{bound}_bound.log"
        with running([*JOBS, "loop", bound], log, "round") as job:
            await_text(job, log, "round", 2 + ROUNDS)
            before = log.read_text().count("round")
            traces = [ask(cuwhy, "attach", job.pid, "--force", "-o", out / f"{bound}.{n}.sqlite") for n in range(3)]
            await_text(job, log, "round", log.read_text().count("round") + 1 + ROUNDS)
        rounds = [line.split() for line in log.read_text().splitlines() if line.startswith("round")]
        times = [float(ms) for _, ms, _ in rounds]
        ratio = statistics.median(times[-ROUNDS:]) / statistics.median(times[before - ROUNDS : before])
        check(all(trace.get("devices") and trace["quality"]["complete"] for trace in traces), f"{bound}: whole traces")
        check(len({result for *_, result in rounds}) == 1, f"{bound}-bound: every round has the same result")
        check(bound == "host" or ratio <= MOST_SLOWDOWN, f"{bound}-bound: {ratio:.3f} times as long afterwards")


def marked(source: Path, comment: str) -> str:
    lines = enumerate(source.read_text().splitlines(), 1)
    return next(f"{source.name}:{number}" for number, line in lines if line.endswith(f"# {comment}"))


def hangs(cuwhy: str, out: Path) -> None:
    troubles, jobs, scenarios = PROGRAMS / "field/troubles.py", Path(JOBS[1]), build(PROGRAMS / "scenarios.cu", out)
    cuda = ["sh", "-c", f"(sleep 5; echo silent) & exec {scenarios} hang_lazy_loading bad"]
    locks = [sys.executable, troubles, "opposite_orders"]
    ranks = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=3", jobs, "skip"]
    cases: list[tuple[str, list[Any], str, list[str]]] = [
        ("cuda", cuda, "in-call", ["harness.cuh:"]),
        ("locks", locks, "deadlock", [marked(troubles, "feeder"), marked(troubles, "party")]),
        ("ranks", ranks, "in-call", [marked(jobs, "waits"), marked(jobs, "skips")]),
    ]
    for name, command, verdict, lines in cases:
        with running(command, out / f"{name}.log", "silent") as job:
            time.sleep(1)
            look = ask(cuwhy, "attach", job.pid)
            (out / f"{name}.json").write_text(json.dumps(look, indent=1))
            threads = look.get("threads", [])
            is_entered = any("libcuwhy" in Path(f"/proc/{it['pid']}/maps").read_text() for it in threads)
        seen = sorted({f"{it['call'] or it['waits_for']} at {it['where']}" for it in threads if it["where"]})
        has_lines = all(any(line in place for place in seen) for line in lines)
        check(look.get("verdict") == verdict and has_lines and not is_entered, f"{name}: {look.get('verdict')}, {seen}")


def main() -> None:
    parts = {part.__name__: part for part in (findings, afterwards, hangs)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cuwhy")
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", help="all by default")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.parts or parts:
        try:
            parts[name](args.cuwhy, args.out.resolve())
        except (RuntimeError, subprocess.SubprocessError) as error:
            check(False, f"{name}: {error}")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
