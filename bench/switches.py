#!/usr/bin/env python3
"""Measures PyTorch's switches on a machine with a GPU. Exits with 1 if a target is missed.

Usage: switches.py FOLDER COMMAND...     such as: switches.py jobs "python train.py 60 base"

Each command runs under `cuwhy try --yes` in a copy of FOLDER. It must get 1.8 times as fast, within five
minutes. The edits that `try` prints are then made in that copy, and must give the same time within 10%.

Each program ends by printing a line of JSON, with the milliseconds of a step as "ms".
"""

import argparse
import ast
import json
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

LEAST_SPEEDUP, MOST_SECONDS, MOST_MISMATCH = 1.8, 300, 0.1


def statement_at(tree: ast.Module, line: int) -> tuple[list[ast.stmt], int]:
    """The innermost one that has this line: its block, and its place there."""
    blocks = [getattr(node, name, None) for node in ast.walk(tree) for name in ("body", "orelse", "finalbody")]
    places = [(block, at) for block in blocks if isinstance(block, list) for at in range(len(block))]
    # The walk goes from the outside in.
    return [(block, at) for block, at in places if block[at].lineno <= line <= block[at].end_lineno][-1]


def set_arguments(tree: ast.Module, line: int, function: str, arguments: str) -> None:
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    calls = [call for call in calls if call.lineno <= line <= (call.end_lineno or 0)]
    (call,) = [call for call in calls if ast.unparse(call.func).endswith(function)]
    wanted = ast.parse(f"f({arguments})", mode="eval").body
    assert isinstance(wanted, ast.Call)
    names = {keyword.arg for keyword in wanted.keywords}
    call.keywords = [keyword for keyword in call.keywords if keyword.arg not in names] + wanted.keywords


def make_edit(tree: ast.Module, line: int, change: str) -> None:
    def parsed(code: str) -> list[ast.stmt]:
        # Its lines lie beyond any file's, so that no later edit takes them for its own.
        return ast.increment_lineno(ast.parse(code), 10**6).body

    block, at = statement_at(tree, line)
    when, _, code = change.partition(": ")
    if arguments := re.fullmatch(r"(\w+)\(…, (.*)\)", change):
        set_arguments(tree, line, *arguments.groups())
    elif when == "once, before this call":
        block[at:at] = parsed(f"if {code!r} not in globals(): globals()[{code!r}] = True; import gc; {code}")
    elif when == "after this import":
        block[at + 1 : at + 1] = parsed(f"import torch; {code}")
    else:
        block[at : at + 1] = parsed("pass" if change.startswith("remove ") else change)


def make_edits(folder: Path, edits: list[dict[str, Any]]) -> None:
    for file in {edit["file"] for edit in edits}:
        path = (folder / file).resolve()
        assert path.is_relative_to(folder.resolve()), f"{path} is not a part of the copy"
        tree = ast.parse(path.read_text())
        for edit in edits:
            if edit["file"] == file:
                print(f"  {path.name}:{edit['line']}  {edit['change']}")
                make_edit(tree, edit["line"], edit["change"])
        path.write_text(ast.unparse(tree))


def output_of(command: list[str], folder: Path) -> str:
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def measure(options: argparse.Namespace, command: list[str], folder: Path) -> bool:
    start = time.monotonic()
    switches = json.loads(output_of([options.cuwhy, "try", "--yes", "--json", "--", *command], folder))["switches"]
    seconds = time.monotonic() - start
    for trial in switches["trials"] if switches else []:
        times = " → ".join(f"{(trial[key] or 0) / 1e6:.2f}" for key in ("before_ns", "measured_ns"))
        print(f"  {trial['switch']}: {trial['verdict']}, {times} ms, {trial['results']}, {trial['note']}")
    if not switches or not switches["edits"]:
        print(f"  nothing was kept, in {seconds:.0f} s: {switches and switches['obstacle']}")
        return False
    make_edits(folder, switches["edits"])
    edited = statistics.median(json.loads(output_of(command, folder).splitlines()[-1])["ms"] for _ in range(3))
    speedup, tried = switches["speedup"], switches["after_ns"] / 1e6
    print(f"  {speedup:.2f} times as fast, in {seconds:.0f} s: {tried:.2f} ms, and {edited:.2f} with the edits")
    return bool(speedup >= LEAST_SPEEDUP and seconds <= MOST_SECONDS and abs(edited / tried - 1) <= MOST_MISMATCH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("commands", nargs="+")
    parser.add_argument("--cuwhy", default="cuwhy", help="on PATH, or an absolute path")
    options = parser.parse_args()
    passed = []
    for command in options.commands:
        print(command, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(options.folder, Path(scratch, "copy"))
            passed.append(measure(options, shlex.split(command), copy))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
