#!/usr/bin/env python3
"""Measures cuwhy beside nsys and the bare subscriber, on loops that wait often and loops that only launch.

Usage: turns.py --loops ./loops --bare ./bare.so [--cuwhy PATH] [--nsys PATH] [--also NAME=COMMAND]

A set is one process of loops.cu and one of loops.py under each tool. All start together, and then
take turns on one core and the GPU, so that a ratio compares two runs that are under a second apart.
Two processes of one program differ too, so there are several sets. A figure is the median of those
ratios, with a 90% bootstrap interval that resamples the sets and then their turns.

Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import random
import shlex
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from overhead import check_complete, in_turn, start, wait_for, wrapper

# The program and the rounds of each loop, for about 0.1 s. The first three wait often.
LOOPS = {
    "checked": ("cu", 800),
    "jacobi": ("cu", 4500),
    "item": ("py", 1800),
    "storm": ("cu", 30_000),
    "stages": ("cu", 5000),
    "adam": ("py", 100),
}
TOOLS = ("untraced", "bare", "cuwhy", "nsys")
MOST_OVER_BARE = 1.03

# By set, and then by turn.
Times = list[list[float]]


class Worker:
    """A running loops.cu or loops.py."""

    def __init__(self, command: list[str]) -> None:
        self.process = start(command)
        self.pid = 0

    def await_start(self, core: int) -> None:
        self.pid = int(wait_for(self.process, r"^ready (\d+)")[1])
        # This moves the main thread alone. A tool's own threads exist by now, and stay free.
        os.sched_setaffinity(self.pid, {core})

    def run(self, loop: str, rounds: int) -> float:
        assert self.process.stdin is not None
        # The first part wakes the core and the GPU, and is not timed.
        print(f"{loop} {rounds // 2}\n{loop} {rounds}", file=self.process.stdin, flush=True)
        wait_for(self.process, "work_ms")
        return float(wait_for(self.process, r"work_ms (\S+)")[1])

    def finish(self) -> None:
        os.sched_setaffinity(self.pid, os.sched_getaffinity(0))
        self.process.communicate()


def ratio(own: Times, other: Times) -> tuple[float, float, float]:
    """The median, and the ends of its interval."""
    sets = [[a / b for a, b in zip(*turns, strict=True)] for turns in zip(own, other, strict=True)]
    choices = random.Random(0).choices
    medians = [
        statistics.median(it for turns in choices(sets, k=len(sets)) for it in choices(turns, k=len(turns)))
        for _ in range(2000)
    ]
    cuts = statistics.quantiles(medians, n=20)
    return statistics.median(it for turns in sets for it in turns), cuts[0], cuts[-1]


def table(times: dict[str, dict[str, Times]], pairs: list[tuple[str, str]]) -> None:
    print(f"\n{'':8}", *(f"{f'{own} / {other}':21}" for own, other in pairs))
    for loop, by_tool in times.items():
        cells = ("{:.3f} ({:.3f}-{:.3f})  ".format(*ratio(by_tool[own], by_tool[other])) for own, other in pairs)
        print(f"{loop:8}", *cells, flush=True)


def judge(times: dict[str, dict[str, Times]]) -> bool:
    targets = {}
    for loop, by_tool in times.items():
        targets[f"{loop}: below nsys"] = ratio(by_tool["cuwhy"], by_tool["nsys"])[0] < 1
        targets[f"{loop}: within 3% of bare"] = ratio(by_tool["cuwhy"], by_tool["bare"])[0] <= MOST_OVER_BARE
    print()
    for target, is_met in targets.items():
        print("met   " if is_met else "MISSED", target, flush=True)
    return all(targets.values())


def measure(options: argparse.Namespace, folder: Path) -> bool:
    others = {name: shlex.split(command) for name, command in (it.split("=", 1) for it in options.also)}
    tools = (*TOOLS, *others)
    programs = {"cu": [options.loops], "py": [sys.executable, str(Path(__file__).with_name("loops.py"))]}
    loops = {name: LOOPS[name] for name in options.only}
    workers, folders = {}, []
    for number in range(options.sets):
        for program in {program for program, _ in loops.values()}:
            own = folder / f"{number}-{program}"
            own.mkdir()
            folders.append(own)
            for tool in tools:
                words = [it.replace("{}", str(own)) for it in others.get(tool, [])] or wrapper(tool, options, own)
                workers[number, program, tool] = Worker(words + programs[program])
    for worker in workers.values():
        worker.await_start(core=max(os.sched_getaffinity(0)))
    times: dict[str, dict[str, Times]] = {
        loop: {tool: [[] for _ in range(options.sets)] for tool in tools} for loop in loops
    }
    for turn in range(options.turns):
        for number in range(options.sets):
            for loop, (program, rounds) in loops.items():
                for tool in in_turn(turn * options.sets + number, tools):
                    times[loop][tool][number].append(workers[number, program, tool].run(loop, rounds))
    if options.json:
        options.json.write_text(json.dumps(times))
    table(times, [(tool, "untraced") for tool in tools[1:]])
    table(times, [("cuwhy", tool) for tool in tools[1:] if tool != "cuwhy"])
    is_met = judge(times)
    with ThreadPoolExecutor(len(workers)) as pool:
        list(pool.map(Worker.finish, workers.values()))
        list(pool.map(lambda own: check_complete(options, own, 1), folders))
    print("cuwhy lost no record")
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--loops", required=True, help="loops.cu, compiled")
    parser.add_argument("--bare", required=True, type=os.path.abspath, help="bare.c, compiled")
    parser.add_argument("--cuwhy", default="cuwhy")
    parser.add_argument("--nsys", default="nsys")
    parser.add_argument(
        "--also",
        action="append",
        default=[],
        metavar="NAME=COMMAND",
        help="another tool, such as 'old=./old-cuwhy run -o {}/old.sqlite --'; {} is a folder",
    )
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(LOOPS), help="some of the loops")
    parser.add_argument("--sets", type=int, default=5)
    parser.add_argument("--turns", type=int, default=4, help="of each set")
    parser.add_argument("--json", type=Path, help="a file for every time, in ms")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return 0 if measure(options, Path(folder)) else 1


if __name__ == "__main__":
    sys.exit(main())
