#!/usr/bin/env python3
"""Scores `cuwhy report`, with no flags, on the applications in fixtures/programs/apps.

  apps.py record CUWHY OUT [NAME...]   on a GPU: runs each form under `cuwhy run`
  apps.py judge CUWHY OUT [NAME...]    anywhere: exits with 1 unless every answer is right

OUT gets APP.bad.sqlite, and APP.FORM.log with each run's output. Recordings may be gzipped afterwards.

An answer is right when the first finding has only accepted causes, the expected reason and a line marked
`culprit`, the mean step is within 15%, and the share of a step that the fix gains is within 15 points. In
expected.tsv, `-` is not judged; causes `none` means that no finding may gain 5% of a step, and steps `none`
that the report must find no loop.
"""

import argparse
import csv
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

APPS = Path(__file__).resolve().parent.parent / "fixtures/programs/apps"
STEP_TOLERANCE = 0.15
GAIN_TOLERANCE = 0.15
HEALTHY_SHARE = 0.05


@dataclass
class App:
    app: str
    steps: str
    causes: str
    reason: str

    @property
    def source(self) -> Path:
        native = APPS / f"{self.app}.cu"
        return native if native.exists() else native.with_suffix(".py")

    @property
    def has_fault(self) -> bool:
        return self.causes not in ("none", "-")

    def marked_lines(self) -> list[int]:
        lines = enumerate(self.source.read_text().splitlines(), 1)
        return [number for number, line in lines if line.endswith(" culprit")]


def work_ms(log: Path) -> float | None:
    found = re.search(r"work_ms ([\d.]+)", log.read_text(errors="replace")) if log.exists() else None
    return float(found[1]) if found else None


def run(options: argparse.Namespace, scratch: Path, app: App, form: str, is_traced: bool) -> bool:
    name = f"{app.app}.{form}" + ("" if is_traced else ".untraced")
    log, began = options.out / f"{name}.log", time.perf_counter()
    commands: list[list[Any]] = []
    command: list[Any] = [sys.executable, app.source, form]
    if app.source.suffix == ".cu":
        commands.append(["nvcc", "-O2", "-g", "-arch=native", app.source, "-o", scratch / name])
        command = [scratch / name, form]
    if is_traced:
        trace = (options.out if form == "bad" else scratch) / f"{name}.sqlite"
        # Waiting for its turn is no hang.
        command = [options.cuwhy, "run", "--force", "--hang-after", options.timeout, "-o", trace, "--", *command]
    environment = os.environ | {
        "APP_LOCK": str(scratch / "lock"),
        "PYTHONDONTWRITEBYTECODE": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }
    with log.open("w") as output:
        for each in [*commands, command]:
            words = ["timeout", "-s", "KILL", *map(str, [options.timeout, *each])]
            status = subprocess.call(words, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            if status != 0:
                break
    taken = work_ms(log)
    print(f"{name:34} {taken or '-':>9} ms, done after {time.perf_counter() - began:3.0f} s", flush=True)
    if status != 0 or taken is None:
        text = log.read_text(errors="replace")
        start = text.find("Traceback")
        print(f"  status {status}: {text[start : start + 1500] if start >= 0 else text[-600:]}", flush=True)
    return status == 0 and taken is not None


def record(options: argparse.Namespace, apps: list[App]) -> bool:
    options.out.mkdir(parents=True, exist_ok=True)
    jobs = [
        (app, form, is_traced)
        for app in apps
        for form in (["bad", "fixed"] if app.has_fault and not options.no_fixed else ["bad"])
        for is_traced in ([True, False] if options.untraced else [True])
    ]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        return all(list(pool.map(lambda job: run(options, Path(scratch), *job), jobs)))


@dataclass
class Verdict:
    said: str
    holds: dict[str, bool] = field(default_factory=dict)
    gain_error: float | None = None


def judge_one(options: argparse.Namespace, app: App) -> Verdict:
    bad_ms, fixed_ms = (work_ms(options.out / f"{app.app}.{form}.log") for form in ("bad", "fixed"))
    traces = [path for end in ("", ".gz") if (path := options.out / f"{app.app}.bad.sqlite{end}").exists()]
    if not traces or bad_ms is None:
        return Verdict("no recording of a whole run", {"read": False})
    done = subprocess.run([options.cuwhy, "report", "--json", traces[0]], capture_output=True, text=True)
    if done.returncode != 0:
        return Verdict(done.stderr.strip()[:100], {"read": False})
    report = json.loads(done.stdout)
    steps, findings = report.get("steps"), report["findings"]

    def share(finding: Any) -> float:
        """As the report prints it."""
        if steps:
            return float((finding.get("untraced_step_gain_ns") or 0) / steps["untraced_ns"])
        return float((finding.get("steady_gain_ns") or 0) / report["steady_ns"])

    first: Any = findings[0] if findings else {"causes": []}
    site = first.get("site") or ""
    verdict = Verdict(f"step {steps['mean_ns'] / 1e6:.2f} ms" if steps else "no loop")
    if app.steps == "none":
        verdict.holds["step"] = not steps
    else:
        step_ms = bad_ms / int(app.steps)
        verdict.holds["step"] = bool(steps) and abs(steps["mean_ns"] / 1e6 / step_ms - 1) <= STEP_TOLERANCE
        verdict.said += f" (timed {step_ms:.2f})"
    named = ": ".join(filter(None, ["+".join(first["causes"]), first.get("reason")]))
    verdict.said += f"; {named} at {site}: {share(first):.0%}" if share(first) else "; nothing recurs"
    if app.causes == "none":
        verdict.holds["quiet"] = all(share(finding) < HEALTHY_SHARE for finding in findings)
    if not app.has_fault:
        return verdict
    verdict.holds["cause"] = bool(findings) and set(first["causes"]) <= set(app.causes.split(","))
    if app.reason != "-":
        verdict.holds["reason"] = first.get("reason") == app.reason
    if lines := app.marked_lines():
        verdict.holds["line"] = any(re.search(rf"\b{re.escape(app.source.name)}:{n}\b", site) for n in lines)
    if fixed_ms is not None:
        measured = 1 - fixed_ms / bad_ms
        verdict.gain_error = abs(share(first) - measured)
        # At least half of a small gain, so that a promise of nothing is never right.
        verdict.holds["gain"] = verdict.gain_error <= GAIN_TOLERANCE and share(first) >= measured / 2
        verdict.said += f" (measured {measured:.0%})"
    return verdict


def judge(options: argparse.Namespace, apps: list[App]) -> bool:
    verdicts = [judge_one(options, app) for app in apps]
    row = "| `{1}` | {3} | {2} |" if options.markdown else "{0:4} {1:18} {2:27} {3}"
    if options.markdown:
        print("| Application | Step; first finding: its share of the step | Wrong |\n|---|---|---|")
    for app, verdict in zip(apps, verdicts, strict=True):
        wrong = ",".join(name for name, holds in verdict.holds.items() if not holds)
        print(row.format("FAIL" if wrong else "ok", app.app, wrong or "-", verdict.said))
    right = sum(all(verdict.holds.values()) for verdict in verdicts)
    errors = [verdict.gain_error for verdict in verdicts if verdict.gain_error is not None]
    median = f"; median gain error {100 * statistics.median(errors):.1f} points" if errors else ""
    print(f"\n{right} of {len(apps)} right{median}.")
    return right == len(apps)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["record", "judge"])
    parser.add_argument("cuwhy")
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", help="all applications by default")
    parser.add_argument("--no-fixed", action="store_true", help="record no fixed forms, so no gain is judged")
    parser.add_argument("--untraced", action="store_true", help="also time each form without cuwhy")
    parser.add_argument("--markdown", action="store_true", help="judge into a table")
    parser.add_argument("--jobs", type=int, default=8, help="programs that start up at once")
    parser.add_argument("--timeout", type=int, default=120, help="seconds for one run, waiting included")
    options = parser.parse_intermixed_args()
    if not shutil.which(options.cuwhy):
        parser.error(f"cannot run {options.cuwhy}")
    rows = csv.DictReader((APPS / "expected.tsv").read_text().splitlines(), delimiter="\t")
    known = {row["app"]: App(**row) for row in rows}
    if unknown := set(options.names) - set(known):
        parser.error(f"unknown: {', '.join(sorted(unknown))}. There are: {', '.join(known)}")
    apps = [known[name] for name in options.names or known]
    return 0 if {"record": record, "judge": judge}[options.action](options, apps) else 1


if __name__ == "__main__":
    sys.exit(main())
