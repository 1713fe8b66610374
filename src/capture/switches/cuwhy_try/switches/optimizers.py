"""The arguments that choose an optimizer's implementation, in PyTorch's optimizers and in any other that has them."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from ..patching import Function, Site, around
from .switch import Switch


class OptimizerSwitch(Switch):
    argument: str
    # The other of the two arguments, which cannot be set together.
    rival: str
    has_changed = False
    has_taken_effect = False

    def install(self) -> None:
        # The edit of each optimizer, which is wanted only if that takes a step.
        self.changed = WeakIdKeyDictionary()

        def wrap_with_subclasses(kind: type[Optimizer]) -> None:
            self.wrap(kind)
            for subclass in kind.__subclasses__():
                wrap_with_subclasses(subclass)

        wrap_with_subclasses(Optimizer)
        inherited = vars(Optimizer).get("__init_subclass__")

        def wrap_new_class(kind: type[Optimizer], /, **kwargs: Any) -> None:
            if inherited:
                inherited.__func__(kind, **kwargs)
            else:
                super(Optimizer, kind).__init_subclass__(**kwargs)
            self.wrap(kind)

        Optimizer.__init_subclass__ = classmethod(wrap_new_class)

        def check(optimizer: Optimizer, *_: object) -> None:
            if optimizer in self.changed and any(group.get(self.argument) for group in optimizer.param_groups):
                self.edit(*self.changed[optimizer])
                self.has_taken_effect = True

        register_optimizer_step_pre_hook(torch._disable_dynamo(check))

    def wrap(self, kind: type[Optimizer]) -> None:
        signature = inspect.signature(kind.__init__)
        if "__init__" not in vars(kind) or self.argument not in signature.parameters:
            return
        # With both switches, an optimizer that can be fused is.
        if self.rival == "fused" and "fused" in self.program.switches and "fused" in signature.parameters:
            return

        @around(kind, "__init__")
        def make(original: Function, *args: Any, **kwargs: Any) -> None:
            call = signature.bind(*args, **kwargs)
            given = call.arguments
            if not given.get(self.argument, signature.parameters[self.argument].default) and not given.get("fused"):
                change = f"{self.argument}=True"
                given[self.argument] = True
                if given.get(self.rival):
                    given[self.rival] = None
                    change += f", {self.rival}=None"
                self.changed[args[0]] = (f"{kind.__name__}(…, {change})", Site())
                self.has_changed = True
            original(*call.args, **call.kwargs)

    def why_no_effect(self) -> str | None:
        if not self.has_changed:
            return f"no optimizer has an argument `{self.argument}` that is left to be set"
        return None if self.has_taken_effect else "no optimizer stepped with it; loading a checkpoint resets it"


class Fused(OptimizerSwitch):
    argument, rival = "fused", "foreach"


class Foreach(OptimizerSwitch):
    argument, rival = "foreach", "fused"
