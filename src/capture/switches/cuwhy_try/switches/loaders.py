"""Arguments of the DataLoader."""

from __future__ import annotations

import math
import os
from abc import abstractmethod
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..patching import Function, around
from .switch import Switch

# Each worker holds a copy of the data set, and more of them would load further ahead than a short run reaches.
MOST_WORKERS = 12
# Only from two on does it show whether the data set can be shared among workers.
FEWEST_WORKERS = 2
# PyTorch's default.
PREFETCH_FACTOR = 2
# Marks a loader with the names of the switches that changed it.
CHANGED_BY = "_cuwhy_switches"
# And with the state of its data set in the first epoch.
FIRST_STATE = "_cuwhy_first_state"


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return cores


def worker_count() -> int:
    """The ranks on this machine share its cores, and each needs one for itself."""
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    cores = available_cores() // (max(int(ranks), 1) if ranks.isdecimal() else 1)
    return max(FEWEST_WORKERS, min(cores - 1, MOST_WORKERS))


class LoaderSwitch(Switch):
    has_changed = False
    has_taken_effect = False

    @abstractmethod
    def change(self, loader: DataLoader) -> str | None:
        """Changes a new loader, and returns the argument that would do so. None if it has no need."""

    @abstractmethod
    def start_epoch(self, original: Function, loader: DataLoader) -> Any:
        """Takes the place of every loader's `__iter__` once one has been changed, and sets `has_taken_effect`."""

    def install(self) -> None:
        @around(DataLoader, "__init__")
        def make(original: Function, loader: DataLoader, *args: Any, **kwargs: Any) -> None:
            original(loader, *args, **kwargs)
            argument = self.change(loader)
            if argument:
                vars(loader).setdefault(CHANGED_BY, []).append(self.name)
                self.edit(f"DataLoader(…, {argument})")
                self.has_changed = True

        # Any loader counts, since libraries such as Accelerate make a new one from the attributes of the user's.
        @around(DataLoader, "__iter__")
        def iterate(original: Function, loader: DataLoader) -> Any:
            return self.start_epoch(original, loader) if self.has_changed else original(loader)


class Workers(LoaderSwitch):
    untimed_batches = 0

    def install(self) -> None:
        super().install()
        self.count = worker_count()

        @around(_BaseDataLoaderIter, "__next__")
        def next_batch(original: Function, iterator: object) -> Any:
            self.untimed_batches += self.program.steps.is_before_timing()
            return original(iterator)

    def change(self, loader: DataLoader) -> str | None:
        if loader.num_workers >= self.count:
            return None
        loader.num_workers = self.count
        loader.prefetch_factor = loader.prefetch_factor or PREFETCH_FACTOR
        return f"num_workers={self.count}"

    def start_epoch(self, original: Function, loader: DataLoader) -> Any:
        iterator = original(loader)
        self.has_taken_effect |= len(getattr(iterator, "_workers", [])) == self.count
        return iterator

    def why_no_effect(self) -> str | None:
        return None if self.has_taken_effect else f"the program uses no DataLoader with under {self.count} workers"

    def remark(self) -> str | None:
        if self.untimed_batches < self.count * PREFETCH_FACTOR:
            return "some timed batches were loaded ahead during start-up, so a longer run may gain less"
        return None


def state_of(value: object, depth: int = 4) -> object:
    """Shows whether attributes have been assigned since. Containers count by their length alone."""
    if value is None or isinstance(value, (int, float, str)):
        return repr(value)
    if isinstance(value, (list, tuple, dict, set)):
        return len(value)
    attributes = getattr(value, "__dict__", {}) if depth else {}
    return type(value), {name: state_of(attribute, depth - 1) for name, attribute in attributes.items()}


class PersistentWorkers(LoaderSwitch):
    def change(self, loader: DataLoader) -> str | None:
        if loader.num_workers == 0 or loader.persistent_workers:
            return None
        # A loader refuses a plain assignment to this one.
        vars(loader)["persistent_workers"] = True
        return "persistent_workers=True"

    def start_epoch(self, original: Function, loader: DataLoader) -> Any:
        is_changed = self.name in vars(loader).get(CHANGED_BY, [])
        if is_changed:
            state = state_of(loader.dataset)
            # This shows only in later epochs, whose batches are not compared.
            if vars(loader).setdefault(FIRST_STATE, state) != state:
                raise RuntimeError("the data set has changed since the first epoch, and its workers would not see that")
        if loader._iterator is not None:
            self.has_taken_effect = True
            if is_changed:
                # New workers would have drawn their seed. Without this draw, the next shuffle would differ.
                torch.empty((), dtype=torch.int64).random_(generator=loader.generator)
        return original(loader)

    def why_no_effect(self) -> str | None:
        return None if self.has_taken_effect else "no DataLoader starts its workers twice in these steps"


class PinMemory(LoaderSwitch):
    def change(self, loader: DataLoader) -> str | None:
        if loader.pin_memory:
            return None
        loader.pin_memory = True
        return "pin_memory=True"

    def start_epoch(self, original: Function, loader: DataLoader) -> Any:
        iterator = original(loader)
        # An iterator declines where there is no GPU.
        self.has_taken_effect |= bool(iterator._pin_memory)
        return iterator

    def why_no_effect(self) -> str | None:
        return None if self.has_taken_effect else "no DataLoader began to pin its batches"
