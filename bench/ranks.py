#!/usr/bin/env python3
"""Time the merge of many ranks' summaries. Exits 1 if it misses 10 s or 1 GiB, or the late rank.

The ranks are copies of two made-up PyTorch traces: one that is late, and one that waits for it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from speed import ROOT, run_once, typical

WORK_US, LATE_US, TRANSFER_US = 2000, 600, 100


def trace(collectives: int, is_late: bool) -> dict[str, Any]:
    events: list[dict[str, Any]] = []

    def launch(name: str, start: int, end: int) -> None:
        ids = {"correlation": len(events) + 1, "device": 0, "stream": 7}
        call = {"ph": "X", "pid": 1, "tid": 1, "cat": "cuda_runtime", "name": "cudaLaunchKernel"}
        kernel = {"ph": "X", "pid": 0, "tid": 7, "cat": "kernel", "name": name}
        events.append({**call, "ts": start - 10, "dur": 5, "args": ids})
        events.append({**kernel, "ts": start, "dur": end - start, "args": ids})

    period = WORK_US + LATE_US + TRANSFER_US + 40
    for start in range(period, period * (collectives + 1), period):
        arrival = start + WORK_US + LATE_US * is_late
        launch("layer", start, arrival)
        launch("ncclDevKernel_AllReduce_Sum_f32_RING_LL", arrival + 2, start + period - 2)
    return {"schemaVersion": 1, "traceEvents": events}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuwhy", default=str(ROOT / "target/release/cuwhy"))
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--collectives", type=int, default=1000)
    args = parser.parse_args()
    report, late = [args.cuwhy, "report", "--json"], args.ranks * 2 // 3
    with tempfile.TemporaryDirectory() as folder:
        texts = [json.dumps(trace(args.collectives, is_late)).encode() for is_late in (False, True)]
        summaries = [json.loads(subprocess.check_output([*report, "-"], input=text)) for text in texts]
        for rank in range(args.ranks):
            summary = summaries[rank == late]
            summary["origin"]["rank"] = rank
            Path(folder, f"{rank}.json").write_text(json.dumps(summary, indent=2))
        cost = typical([run_once([*report, folder]) for _ in range(5)])
        found = json.loads(subprocess.check_output([*report, folder]))["stragglers"]
        size = Path(folder, "0.json").stat().st_size
    print(f"{cost.seconds:.2f} s, {cost.peak_bytes >> 20} MiB, summaries of {size >> 10} KiB")
    is_found = [(it["rank"], it["kind"]) for it in found] == [(late, "slow-gpu")]
    sys.exit(not is_found or cost.seconds > 10 or cost.peak_bytes > 1 << 30)


if __name__ == "__main__":
    main()
