"""Runs the `cuwhy` that was installed with this package."""

import os
import shutil
import subprocess
from functools import cache


class Error(Exception):
    """Says in words what went wrong."""


@cache
def binary() -> str:
    """A notebook's kernel often lacks its own environment on the PATH."""
    from importlib import metadata

    try:
        installed = [file.locate() for file in metadata.files("cuwhy") or [] if file.name in ("cuwhy", "cuwhy.exe")]
    except metadata.PackageNotFoundError:
        installed = []
    found = next(filter(os.path.exists, map(os.fspath, installed)), None) or shutil.which("cuwhy")
    if not found:
        raise Error("the cuwhy program is missing; install the package again")
    return found


def attempt(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([binary(), *arguments], capture_output=True, encoding="utf-8", errors="replace", check=False)


def output(*arguments: str) -> str:
    done = attempt(*arguments)
    if done.returncode:
        raise Error(done.stderr.removeprefix("cuwhy: ").strip() or f"cuwhy ended with status {done.returncode}")
    return done.stdout
