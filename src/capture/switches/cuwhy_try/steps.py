"""Counts the program's steps, times some of them, and stops it between two.

A step ends with a step of the first optimizer that takes one. In a process without an optimizer, it ends
with each call of a model.
"""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from .models import Models, is_training_thread
from .patching import Function, around, is_capturing
from .protocol import Plan, folder, log

# The first steps load kernels and allocate memory, so their time does not count towards "enough".
WARM_UP_STEPS = 5
# Half of the steps are timed. The other half must use up what a loader's workers load ahead.
ENOUGH_STEPS, ENOUGH_SECONDS = 50, 4.0
# Slow steps are stopped sooner, or a trial would take hours.
ENOUGH_SLOW_STEPS, ENOUGH_SLOW_SECONDS = 12, 60.0
# A rank may be this far ahead of the one that decides to stop.
RANKS_LEAD = 5
# A stopped program has this long to finish its files and end its threads.
EXIT_SECONDS = 15.0


def has_ranks() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def rank() -> int:
    if has_ranks():
        return int(torch.distributed.get_rank())
    number = os.environ.get("RANK", "")
    # Failing that, multiprocessing numbers the processes that it starts.
    return int(number) if number.isdecimal() else sum(multiprocessing.current_process()._identity)


def time_when_idle() -> int:
    for device in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):
        # Waiting for a GPU that the process does not use would give it a context there.
        if torch._C._cuda_hasPrimaryContext(device):
            torch.cuda.synchronize(device)
    return time.perf_counter_ns()


class Steps:
    def __init__(self, plan: Plan, models: Models) -> None:
        self.count = 0
        self.after_timing: list[Callable[[], None]] = []
        self._plan = plan
        self._last = plan.stop_after
        self._has_optimizer = False
        self._leader: Callable[[], Optimizer | None] = lambda: None
        self._count_at_scaler_update = 0
        self._warm_since = 0.0
        self._timed_since = 0
        self._has_stopped = False

        @around(Optimizer, "__init__")
        def make_optimizer(original: Function, *args: Any, **kwargs: Any) -> None:
            self._has_optimizer = True
            original(*args, **kwargs)

        # After an overflow a scaler skips the optimizer's step, unless that is fused. It counts either way.
        @around(torch.amp.GradScaler, "update")
        def update_scaler(original: Function, scaler: Any, *args: Any, **kwargs: Any) -> None:
            if scaler.is_enabled() and self.count == self._count_at_scaler_update:
                self._end_step()
            self._count_at_scaler_update = self.count
            original(scaler, *args, **kwargs)

        def after_optimizer(optimizer: Optimizer, *_: object) -> None:
            if self._leader() is None:
                self._leader = weakref.ref(optimizer)
            if self._leader() is optimizer:
                self._end_step()

        register_optimizer_step_post_hook(torch._disable_dynamo(after_optimizer))
        models.after_call.append(lambda _: None if self._has_optimizer else self._end_step())
        log("loaded")

    def is_before_timing(self) -> bool:
        return self._plan.window is None or self.count < self._plan.window[0]

    def _end_step(self) -> None:
        if not is_training_thread() or is_capturing():
            return
        self.count += 1
        log("step", number=self.count, is_of_optimizer=self._has_optimizer)
        if self._plan.is_first and self.count == 1:
            keep_files_of_set_up()
        self._time()
        if self._plan.stops_when_steady and self._last is None:
            self._last = self._agree_on_last()
        if self._last is not None and self.count >= self._last:
            self._stop()

    def _time(self) -> None:
        first, last = self._plan.window or (None, None)
        if self.count == first:
            self._timed_since = time_when_idle()
        elif self.count == last:
            log("time", ns=time_when_idle() - self._timed_since)
            for callback in self.after_timing:
                callback()

    def _agree_on_last(self) -> int | None:
        """All ranks must stop after the same step, or some would wait forever. The first with enough says which."""
        if self.count <= WARM_UP_STEPS:
            self._warm_since = time.monotonic()
        seconds = time.monotonic() - self._warm_since
        decision = folder / "last-step"
        if (self.count >= ENOUGH_STEPS and seconds >= ENOUGH_SECONDS) or (
            self.count >= ENOUGH_SLOW_STEPS and seconds >= ENOUGH_SLOW_SECONDS
        ):
            # A link is made together with its text, and only once.
            with contextlib.suppress(FileExistsError):
                decision.symlink_to(str(self.count + (RANKS_LEAD if has_ranks() else 0)))
        return int(os.readlink(decision)) if decision.is_symlink() else None

    def _stop(self) -> None:
        if self._has_stopped:
            # The program caught the first request, and went on.
            exit_at_once()
        self._has_stopped = True
        log("stopped")
        timer = threading.Timer(EXIT_SECONDS, exit_at_once)
        timer.daemon = True
        timer.start()
        time_when_idle()
        if has_ranks():
            # A rank that left first would break the others' last collectives.
            torch.distributed.barrier()
            atexit.register(leave_process_group)
        sys.exit(0)


def leave_process_group() -> None:
    """The program's own call is seldom in a `finally`, and a process may abort if it exits without one."""
    if has_ranks():
        torch.distributed.destroy_process_group()


def exit_at_once() -> None:
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(0)


def keep_files_of_set_up() -> None:
    """cuwhy removes the files that a stopped run created. A data set that was downloaded should stay."""
    with contextlib.suppress(FileExistsError):
        # Of several processes, only the first gets past this.
        (folder / "set-up-is-over").mkdir()
        for mark in (folder / "created").iterdir():
            mark.rename(folder / "stays" / mark.name)
