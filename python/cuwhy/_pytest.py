"""`@pytest.mark.cuwhy(deny=[...])`. Without the marker, this plugin does nothing."""

import ctypes
from collections.abc import Generator, Iterable
from typing import Any

import pytest

from ._binary import attempt
from ._recording import recording
from ._results import options
from ._tracer import DRIVER, obstacle, tracer


def pytest_configure(config: pytest.Config) -> None:
    usage = "cuwhy(deny, range=None): fail if the test's use of CUDA has one of these causes of lost time"
    config.addinivalue_line("markers", usage)


def _rules(deny: str | Iterable[str] = (), *, range: str | None = None) -> list[str]:
    if not deny:
        pytest.fail('cuwhy: name a cause, as in @pytest.mark.cuwhy(deny=["small-readback"])', pytrace=False)
    return options(deny=deny, range=range)


def _lack_of_gpu() -> str | None:
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        return "there is no NVIDIA driver"
    # Before CUDA starts, if it has not yet.
    tracer()
    status = driver.cuInit(0)
    return f"there is no usable GPU (cuInit gave error {status})" if status else None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("cuwhy") and (reason := obstacle() or _lack_of_gpu()):
        pytest.skip(f"cuwhy: {reason}")


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    marker = item.get_closest_marker("cuwhy")
    if not marker:
        yield
        return
    rules = _rules(*marker.args, **marker.kwargs)
    with recording(None, warns=False) as run:
        outcome = yield
    if outcome.excinfo:
        return
    done = None if run._absence else attempt("check", *rules, str(run.path))
    if not done or done.returncode:
        text = (done.stdout + done.stderr).strip() if done else f"cuwhy: {run._absence}"
        outcome.force_exception(pytest.fail.Exception(text, pytrace=False))
