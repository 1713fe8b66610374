#!/usr/bin/env python3
"""Tune fixtures/programs/classifier.py by following cuwhy's first finding until it has none left.

Needs a GPU and PyTorch. Prints the table of docs/accuracy.md. Usage: tune.py CUWHY PROGRAM FOLDER
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

WORTH_FIXING = 0.05


def record(cuwhy: str, program: str, trace: Path, fixes: list[str]) -> Any:
    run = [cuwhy, "run", "-o", str(trace), "--", sys.executable, program, *fixes]
    subprocess.run(run, check=True, capture_output=True)
    report = [cuwhy, "report", str(trace), "--range", "work", "--json"]
    return json.loads(subprocess.run(report, check=True, capture_output=True).stdout)


def main() -> None:
    cuwhy, program, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    fixes: list[str] = []
    print("| Step | First finding | Before | Predicted | Measured |\n|---|---|---|---|---|")
    report = record(cuwhy, program, folder / "step0.sqlite", fixes)
    for step in range(1, 10):
        best = report["findings"][0] if report["findings"] else None
        if not best or best["gain_ns"] < WORTH_FIXING * report["span_ns"] or set(best["causes"]) <= set(fixes):
            break
        fixes += best["causes"]
        after = record(cuwhy, program, folder / f"step{step}.sqlite", fixes)
        times = " | ".join(f"{ns / 1e6:.0f} ms" for ns in (report["span_ns"], best["predicted_ns"], after["span_ns"]))
        print(f"| {step} | {' + '.join(best['causes'])} | {times} |", flush=True)
        report = after
    print(f"\nLast verdict: {report['verdict']}")


if __name__ == "__main__":
    main()
