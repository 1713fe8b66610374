#!/usr/bin/env python3
"""Kills the stand-in program or cuwhy at random instants while the ring wraps, and reads what is left.

The window must open, and hold only records that the program made. Run `cargo test` first, which
builds the stand-ins.
"""

import argparse
import os
import random
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STANDINS = ROOT / "target/tmp/standin"
RECLAIMED = slice(35 * 8, 36 * 8)
FALSE_RECORDS = """SELECT
    (SELECT count(*) FROM ops WHERE name NOT GLOB 'stage*' AND name NOT GLOB 'forward*'
        OR stream != 7 OR duration_ns < 0),
    (SELECT count(*) - count(DISTINCT correlation) FROM ops),
    (SELECT count(*) FROM calls WHERE name NOT GLOB 'cu*LaunchKernel' AND name NOT GLOB 'cu*Synchronize'),
    (SELECT count(*) FROM ops o JOIN calls c USING (call) WHERE o.start_ns < c.start_ns),
    (SELECT count(*) FROM quality WHERE name IN ('unreadable', 'cut_short')),
    (SELECT count(*) = 0 FROM calls)"""


def has_wrapped(records: Path) -> bool:
    with records.open("rb") as file:
        return any(file.read(RECLAIMED.stop)[RECLAIMED])


def trial(cuwhy: str, seed: int) -> str:
    generator = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder:
        spool, trace = Path(folder, "spool"), Path(folder, "read.sqlite")
        flags = ["-o", f"{folder}/t.sqlite", "--spool", str(spool), "--keep", "0.1"]
        program = [str(STANDINS / "program"), "start", "kernels=1", "say=ready", "train=100000"]
        environment = os.environ | {"LD_LIBRARY_PATH": str(STANDINS)}
        command = [cuwhy, "run", *flags, "--", *program]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            assert run.stdout is not None
            run.stdout.readline()
            records = next(spool.glob("*.records"))
            while not has_wrapped(records):
                time.sleep(0.05)
            time.sleep(generator.random())
            pid, kills_cuwhy = int(records.stem.split("-")[1]), generator.random() < 0.5
            os.kill(run.pid if kills_cuwhy else pid, signal.SIGKILL)
            read = subprocess.run([cuwhy, "export", spool, "-o", trace], capture_output=True, text=True, check=False)
            with suppress(ProcessLookupError):
                os.kill(pid if kills_cuwhy else run.pid, signal.SIGKILL)
        if read.returncode:
            return f"did not open: {read.stderr}"
        with closing(sqlite3.connect(trace)) as database:
            faults = database.execute(FALSE_RECORDS).fetchone()
        return f"false records {faults}" if any(faults) else "whole"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuwhy", default=str(ROOT / "target/release/cuwhy"))
    parser.add_argument("--kills", type=int, default=1000)
    args = parser.parse_args()
    with ThreadPoolExecutor(8) as pool:
        outcomes = Counter(pool.map(lambda seed: trial(args.cuwhy, seed), range(args.kills)))
    print(dict(outcomes))
    sys.exit(set(outcomes) != {"whole"})


if __name__ == "__main__":
    main()
