"""One call that is added to the program, or left out of it."""

from __future__ import annotations

import gc
from typing import Any

import torch
from torch.distributions import Distribution

from ..patching import Function, around, is_called_by_torch
from .switch import Switch


class GcFreeze(Switch):
    has_frozen = False

    def install(self) -> None:
        self.program.models.on_first_call.append(self.freeze)

    def freeze(self, _model: object) -> None:
        """Start-up is over when the first model is called."""
        if not self.has_frozen:
            self.edit("once, before this call: gc.freeze()")
            self.has_frozen = True
            gc.freeze()

    def why_no_effect(self) -> str | None:
        if not self.has_frozen:
            return "the program calls no model, which would mark the end of its start-up"
        return None if gc.get_freeze_count() else "the program calls gc.unfreeze()"


class NoValidateArgs(Switch):
    has_skipped = False

    def install(self) -> None:
        Distribution.set_default_validate_args(False)
        self.edit(
            "after this import: torch.distributions.Distribution.set_default_validate_args(False)", self.import_site
        )

        @around(Distribution, "__init__")
        def make(original: Function, distribution: Distribution, *args: Any, **kwargs: Any) -> None:
            original(distribution, *args, **kwargs)
            self.has_skipped |= not distribution._validate_args and "_validate_args" not in vars(distribution)

    def why_no_effect(self) -> str | None:
        return None if self.has_skipped else "no distribution leaves `validate_args` to the default"


class NoEmptyCache(Switch):
    has_skipped = False

    def install(self) -> None:
        def skip(original: Function) -> None:
            # Set-up may need the memory back, and so does PyTorch before it captures a graph.
            if self.program.steps.count == 0 or is_called_by_torch():
                original()
            else:
                self.edit("remove the call of empty_cache()")
                self.has_skipped = True

        for module in (torch.cuda, torch.cuda.memory, getattr(torch, "accelerator", None)):
            if hasattr(module, "empty_cache"):
                around(module, "empty_cache")(skip)

    def why_no_effect(self) -> str | None:
        return None if self.has_skipped else "the program does not call empty_cache() in these steps"
