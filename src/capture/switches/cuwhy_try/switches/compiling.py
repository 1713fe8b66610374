"""torch.compile, with and without CUDA graphs."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import Module

from ..errors import users_line
from ..patching import Function, around, name_of
from .switch import Switch

GRAPHS_MODE = "reduce-overhead"


class Compile(Switch):
    arguments: dict[str, str] = {}
    has_changed = False

    def install(self) -> None:
        # With both switches, the one with graphs compiles the model.
        if self.arguments or "compile-graphs" not in self.program.switches:
            self.program.models.on_first_call.append(self.compile)

    def compile(self, model: Module) -> None:
        if not any(hasattr(part, "_orig_mod") or part in self.program.models.compiled for part in model.modules()):
            arguments = ", ".join(f'{name}="{value}"' for name, value in self.arguments.items())
            self.edit(f"once, before this call: {name_of(model) or 'model'}.compile({arguments})")
            self.has_changed = True
            model.compile(**self.arguments)

    def why_no_effect(self) -> str | None:
        if not self.has_changed:
            return "the program calls no model that is left to be compiled"
        from torch._dynamo.utils import counters

        return None if counters["stats"]["unique_graphs"] else "torch.compile captured nothing of the model"

    def remark(self) -> str | None:
        from torch._dynamo.utils import graph_break_reasons as breaks

        if not breaks:
            return None
        first = users_line(breaks[0].user_stack)
        return f"1 graph break{first}" if len(breaks) == 1 else f"{len(breaks)} graph breaks, the first{first}"


class CompileGraphs(Compile):
    arguments = {"mode": GRAPHS_MODE}
    has_replayed = False

    def install(self) -> None:
        super().install()

        # For a program that compiles its model itself.
        @around(torch, "compile")
        def compile_with_graphs(original: Function, *args: Any, **kwargs: Any) -> Any:
            has_defaults = kwargs.get("mode") in (None, "default") and not kwargs.get("options")
            if has_defaults and kwargs.get("backend") in (None, "inductor"):
                self.edit(f'compile(…, mode="{GRAPHS_MODE}")')
                self.has_changed = True
                kwargs["mode"] = GRAPHS_MODE
            return original(*args, **kwargs)

        @around(torch.cuda.CUDAGraph, "replay")
        def replay(original: Function, graph: object) -> None:
            self.has_replayed = True
            original(graph)

    def why_no_effect(self) -> str | None:
        return super().why_no_effect() or (None if self.has_replayed else "no CUDA graph was replayed")
