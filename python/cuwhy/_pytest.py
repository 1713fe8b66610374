"""`@pytest.mark.cuwhy(deny=[...])`. Without the marker, this plugin does nothing.

Every pytest in the environment imports this file, so it uses only what pytest 6 has.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

import pytest

from ._binary import Error, attempt
from ._recording import LATE, record
from ._results import options
from ._tracer import DRIVER, obstacle, tracer


@dataclass(frozen=True)
class Rule:
    """What one marker asks for."""

    deny: tuple[str, ...]
    range: str | None


def pytest_configure(config: pytest.Config) -> None:
    usage = "cuwhy(deny, range=None): fail if the test's use of CUDA has one of these causes of lost time"
    config.addinivalue_line("markers", usage)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("cuwhy") and (reason := obstacle() or _lack_of_gpu()):
        pytest.skip(f"cuwhy: {reason}")


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, None]:
    # Before pluggy 1.1 a hook's wrapper cannot fail a test, but the test's own `runtest` can.
    if markers := list(item.iter_markers("cuwhy")):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(item, "runtest", partial(_judge, item.runtest, markers))
            yield
    else:
        yield


def _lack_of_gpu() -> str | None:
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        return "there is no NVIDIA driver"
    # Before CUDA starts, if it has not yet.
    tracer()
    status = driver.cuInit(0)
    return f"there is no usable GPU (cuInit gave error {status})" if status else None


def _judge(runtest: Callable[[], None], markers: list[pytest.Mark]) -> None:
    try:
        rules = dict.fromkeys(_rule(*marker.args, **marker.kwargs) for marker in markers)
    except TypeError:
        _fail('cuwhy: the marker takes causes and a range, as in cuwhy(deny=["small-readback"], range="step")')
    if tracer().is_late and any("unified-memory" in rule.deny for rule in rules):
        _fail(f"cuwhy: unified-memory cannot be judged. {LATE}")
    has_begun = False
    try:
        with record() as run:
            has_begun = True
            runtest()
    except Error as error:
        if has_begun:
            raise
        _fail(f"cuwhy: {error}")
    if run._absence:
        _fail(f"cuwhy: {run._absence}")
    # An empty file of rules stands in for ./cuwhy.toml.
    flags = (options(config=os.devnull, deny=rule.deny, range=rule.range) for rule in rules)
    checks = [attempt("check", *it, str(run.path)) for it in flags]
    if failures := [(done.stdout + done.stderr).strip() for done in checks if done.returncode]:
        _fail("\n\n".join(failures))


def _rule(deny: str | Iterable[str] = (), *, range: str | None = None) -> Rule:
    causes = tuple(deny.split(",") if isinstance(deny, str) else deny)
    if not deny or not causes:
        _fail('cuwhy: name a cause, as in @pytest.mark.cuwhy(deny=["small-readback"])')
    return Rule(causes, range)


def _fail(text: str) -> NoReturn:
    raise pytest.fail.Exception(text, pytrace=False) from None
