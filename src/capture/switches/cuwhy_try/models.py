"""Finds the program's models: the modules with parameters that it calls from outside any other.

A module's `__call__` defers to its `_compiled_call_impl` if it has one, which is how `Module.compile`
works. Setting that on the class shows every call. The modules inside a model then get their own value
back, so they run at full speed. Unlike hooks, the attribute is not saved, copied or compiled with a model.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

from .patching import Function, around

CALL = "_compiled_call_impl"


def is_training_thread() -> bool:
    """A loader's workers and a server's threads may call models too, but take no steps."""
    return threading.current_thread() is threading.main_thread() and torch.utils.data.get_worker_info() is None


class Models:
    def __init__(self) -> None:
        self.on_first_call: list[Callable[[Module], None]] = []
        self.before_call: list[Callable[[], None]] = []
        # Each gets the model's output.
        self.after_call: list[Callable[[object], None]] = []
        # What `Module.compile` made of a module.
        self.compiled = WeakIdKeyDictionary()
        self._known = WeakIdKeyDictionary()
        self._is_inside = False

        def call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return module._call_impl(*args, **kwargs)
            return self._call(module, args, kwargs)

        @around(Module, "compile")
        def compile_and_stay_in_sight(original: Function, module: Module, *args: Any, **kwargs: Any) -> None:
            original(module, *args, **kwargs)
            self.compiled[module] = vars(module).pop(CALL)

        setattr(Module, CALL, call)

    def _call(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_inside or not is_training_thread() or not self._is_model(module):
            return self.compiled.get(module, module._call_impl)(*args, **kwargs)
        for before in self.before_call:
            before()
        self._is_inside = True
        try:
            output = self.compiled.get(module, module._call_impl)(*args, **kwargs)
        finally:
            self._is_inside = False
        for after in self.after_call:
            after(output)
        return output

    def _is_model(self, module: Module) -> bool:
        if module in self._known:
            return True
        is_model = next(module.parameters(), None) is not None
        if is_model:
            self._known[module] = True
            for prepare in self.on_first_call:
                prepare(module)
        for part in module.modules():
            if part not in self._known:
                vars(part).setdefault(CALL, self.compiled.get(part))
        return is_model
