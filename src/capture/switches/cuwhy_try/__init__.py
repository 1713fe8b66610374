"""The part of `cuwhy try` that runs inside a PyTorch program.

It counts, times and stops the steps, fixes the seeds, notes the values of the first steps, and changes
PyTorch's settings. It does nothing in a process that never imports torch.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportWatcher:
    """Finds one module as Python would, and gives it to a function once it has been imported."""

    def __init__(self, name: str, then: Callable[[ModuleType], None]) -> None:
        self.name = name
        self.then = then
        self.is_searching = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self.name or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_tell(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self.then(module)

            spec.loader.exec_module = execute_and_tell  # type: ignore[method-assign]
        return spec


def watch_imports() -> None:
    for name, then in [("torch", start), ("safetensors", announce_saves)]:
        # A .pth file may have imported it.
        if name in sys.modules:
            then(sys.modules[name])
        else:
            sys.meta_path.insert(0, ImportWatcher(name, then))


def announce_saves(safetensors: ModuleType) -> None:
    """It replaces a file by a system call of its own, which the journal cannot see. Opening the file first, it can."""
    save = getattr(safetensors, "serialize_file", None)
    if save is None or "CUWHY_TRY_ORIGINALS" not in os.environ:
        return

    @functools.wraps(save)
    def open_and_save(tensor_dict: object, filename: str, *args: Any, **kwargs: Any) -> Any:
        os.close(os.open(filename, os.O_WRONLY | os.O_CREAT, 0o666))
        return save(tensor_dict, filename, *args, **kwargs)

    vars(safetensors)["serialize_file"] = open_and_save


def start(_torch: ModuleType) -> None:
    from .protocol import log, plan

    if plan is None:
        return
    try:
        from . import errors, seeds, switches, values
        from .models import Models
        from .steps import Steps

        models = Models()
        steps = Steps(plan, models)
        if plan.fixes_seeds:
            seeds.fix(plan, steps)
        if plan.notes_values:
            values.note(steps, models)
        switches.apply(plan.switches, steps, models)
        errors.note()
    except (ImportError, AttributeError) as error:
        log("unsupported", text=f"this version of PyTorch is not supported ({error})")
