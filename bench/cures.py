#!/usr/bin/env python3
"""Tries cuwhy's advice on the programs in fixtures/programs/cures, which hold each wait beside its cure.

  cures.py record CUWHY OUT [NAME...]   on a GPU: runs each program under `cuwhy run`
  cures.py judge CUWHY OUT [NAME...]    anywhere: exits with 1 unless every case is right
  cures.py build DIR [NAME...]          with nvcc, and GCC's offloading to nvptx: for `record --binaries DIR`

A name is a program's, such as `pytorch`, or a case's. OUT gets PROGRAM.sqlite and PROGRAM.log.

A case is right when the first finding of its bad form has a line marked `culprit`, the operator and the words
that the case names, and the cured form is rid of three in four of those waits, takes a tenth less time and
computes the same. In an operator, `|` parts alternatives and a final `*` is any ending.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CURES = Path(__file__).resolve().parent.parent / "fixtures/programs/cures"
HEADING = re.compile(r'^(?:@case\(|CASE\((\w+), )"(.*?)", "(.*?)".*(?:\ndef (\w+))?', re.MULTILINE)
WAITS = {"small-readback", "explicit-sync", "blocking-copy", "pageable-copy", "repeated-copy", "alloc-free"}
MOST_WAITS_LEFT = 0.25
MOST_TIME_LEFT = 0.9
# GCC would have its PTX checked for a GPU that CUDA 13 has dropped.
GCC = ["gcc", "-O2", "-g", "-no-pie", "-foffload=nvptx-none", "-foffload-options=-Wa,--no-verify"]
COMPILERS = {
    "cuda": ["nvcc", "-O2", "-g", "-arch=sm_90", "-lcublas", "-lcufft", "-Xlinker=--compress-debug-sections=zlib"],
    "openmp": [*GCC, "-fopenmp"],
    "openacc": [*GCC, "-fopenacc"],
}


@dataclass
class Case:
    source: Path
    name: str
    operators: list[str]
    words: str
    lines: list[int]

    @property
    def program(self) -> str:
        return self.source.stem.removesuffix("_cures")

    def is_operator(self, name: str) -> bool:
        return any(name.startswith(own[:-1]) if own.endswith("*") else name == own for own in self.operators)


def cases_in(source: Path) -> list[Case]:
    text = source.read_text()
    cases, headings = [], list(HEADING.finditer(text))
    for heading, end in zip(headings, [*(later.start() for later in headings[1:]), len(text)], strict=True):
        body = enumerate(text[heading.start() : end].splitlines(), text.count("\n", 0, heading.start()) + 1)
        lines = [number for number, line in body if line.endswith(" culprit")]
        cases.append(Case(source, heading[1] or heading[4], heading[2].split("|"), heading[3], lines))
    return cases


def outcome(out: Path, case: Case) -> str:
    log = out / f"{case.program}.log"
    found = re.search(rf"^case {case.name} (.*)", log.read_text(errors="replace"), re.M) if log.exists() else None
    return found[1] if found else "did not run"


def compile_into(folder: Path, case: Case) -> list[Any]:
    """GCC finds NVTX's headers through CPATH."""
    return [*COMPILERS[case.program], case.source, "-o", folder / case.program]


def build(options: argparse.Namespace, programs: list[list[Case]]) -> bool:
    options.out.mkdir(parents=True, exist_ok=True)
    native = [cases[0] for cases in programs if cases[0].program in COMPILERS]
    return all([subprocess.call(compile_into(options.out, case)) == 0 for case in native])


def run(options: argparse.Namespace, scratch: Path, cases: list[Case]) -> bool:
    program, began, binaries = cases[0].program, time.perf_counter(), (options.binaries or scratch).resolve()
    environment = os.environ | {
        "APP_LOCK": str(scratch / "lock"),
        "PYTHONDONTWRITEBYTECODE": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "HF_HUB_OFFLINE": "1",
    }
    commands, command = [], [sys.executable, cases[0].source]
    if program in COMPILERS:
        commands, command = [] if options.binaries else [compile_into(scratch, cases[0])], [binaries / program]
        # GCC's runtime may lie beside the binaries, and NVIDIA's libraries may be there only as wheels.
        wheels = [folder for path in sys.path for folder in Path(path).glob("nvidia/*/lib")]
        folders = [binaries, os.environ.get("LD_LIBRARY_PATH"), *wheels]
        environment["LD_LIBRARY_PATH"] = ":".join(map(str, filter(None, folders)))
    # Waiting for its turn is no hang.
    tracing = [
        options.cuwhy,
        "run",
        "--force",
        "--hang-after",
        options.timeout,
        "-o",
        options.out / f"{program}.sqlite",
    ]
    commands.append([*tracing, "--", *command, *(case.name for case in cases)])
    with (log := options.out / f"{program}.log").open("w") as output:
        for each in commands:
            words = ["timeout", "-s", "KILL", *map(str, [options.timeout, *each])]
            status = subprocess.call(words, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            if status != 0:
                break
    failed = [case for case in cases if not outcome(options.out, case).startswith("bad_ms")]
    said = [f"{program:13} {len(cases) - len(failed)} of {len(cases)} ran, after {time.perf_counter() - began:.0f} s"]
    said += [f"  {case.name}: {outcome(options.out, case)[:200]}" for case in failed[:5]]
    if status != 0:
        said.append(f"  status {status}: {log.read_text(errors='replace')[-600:]}")
    print("\n".join(said), flush=True)
    return status == 0 and not failed


def record(options: argparse.Namespace, programs: list[list[Case]]) -> bool:
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(programs)) as pool:
        return all(list(pool.map(lambda cases: run(options, Path(scratch), cases), programs)))


def judge_one(options: argparse.Namespace, case: Case) -> tuple[dict[str, bool], str]:
    def ask(form: str, *words: str) -> Any:
        trace = options.out / f"{case.program}.sqlite"
        command = [options.cuwhy, *words, "--json", "--range", f"{case.name}.{form}", trace]
        done = subprocess.run(command, capture_output=True, text=True)
        if not done.stdout:
            raise ValueError(done.stderr.strip()[:200])
        return json.loads(done.stdout)

    def waits(form: str, causes: set[str]) -> int:
        rules = ask(form, "check", "--allow-incomplete", "--deny", ",".join(causes))["rules"]
        return sum(place["count"] for rule in rules for place in rule["places"])

    said = outcome(options.out, case)
    if not (ran := re.fullmatch(r"bad_ms (\S+) cured_ms (\S+) values (\w+)", said)):
        return {"run": False}, said
    try:
        findings = ask("bad", "report")["findings"]
        parts = findings[0]["parts"] if findings else []
        causes = WAITS & {part["cause"] for part in parts} or WAITS
        before, after = waits("bad", causes), waits("cured", causes)
    except ValueError as error:
        return {"read": False}, str(error)
    named = [part for part in parts if case.is_operator(part["operator"] or "")]
    sites = [site for part in named or parts for site in part["sites"][:1]]
    holds = {
        "line": any(site["site"] == f"{case.source.name}:{line}" for site in sites for line in case.lines),
        "operator": bool(named),
        "fix": any(case.words in (part["fix"] or "") for part in named or parts),
        "gone": before > 0 and after <= MOST_WAITS_LEFT * before,
        "faster": float(ran[2]) <= MOST_TIME_LEFT * float(ran[1]),
        "values": ran[3] == "agree",
    }
    found = " + ".join(f"{part['cause']} in {part['operator'] or part['call']}" for part in parts) or "no finding"
    said = f"{float(ran[1]):.1f} to {float(ran[2]):.1f} ms, {before} to {after} waits; {found}"
    return holds, said + ("" if holds["line"] else f" at {', '.join(site['site'] for site in sites) or 'no line'}")


def judge(options: argparse.Namespace, programs: list[list[Case]]) -> bool:
    cases, right = [case for cases in programs for case in cases], 0
    for case in cases:
        holds, said = judge_one(options, case)
        wrong = ",".join(name for name, is_right in holds.items() if not is_right)
        right += not wrong
        print(f"{'FAIL' if wrong else 'ok':4} {case.program:12} {case.name:20} {wrong or '-':17} {said}")
    print(f"\n{right} of {len(cases)} right.")
    return right == len(cases)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    actions = parser.add_subparsers(required=True)
    for action in (record, judge, build):
        own = actions.add_parser(action.__name__)
        own.set_defaults(action=action)
        if action is not build:
            own.add_argument("cuwhy")
        own.add_argument("out", type=Path)
        own.add_argument("names", nargs="*", help="all cases by default")
        if action is record:
            own.add_argument("--binaries", type=Path, metavar="DIR", help="run these, and compile nothing")
            own.add_argument("--timeout", type=int, default=300, help="seconds for one program, waiting included")
    options, names_after_flags = parser.parse_known_args()
    if options.action is not build and not shutil.which(options.cuwhy):
        parser.error(f"cannot run {options.cuwhy}")
    known = [cases_in(source) for source in sorted(CURES.glob("*_cures.*"))]
    names = {*options.names, *names_after_flags}
    if unknown := names - {name for cases in known for case in cases for name in (case.program, case.name)}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    chosen = [[case for case in cases if not names or names & {case.program, case.name}] for cases in known]
    return 0 if options.action(options, list(filter(None, chosen))) else 1


if __name__ == "__main__":
    sys.exit(main())
