"""The memory format of a model's convolutions. Their outputs take that of their weights."""

from __future__ import annotations

import weakref

import torch
from torch.nn import Module

from ..patching import name_of
from .switch import Switch


def has_other_format(model: Module) -> bool:
    return any(it.dim() == 4 and not it.is_contiguous(memory_format=torch.channels_last) for it in model.parameters())


class ChannelsLast(Switch):
    def install(self) -> None:
        self.converted: list[weakref.ref[Module]] = []
        self.program.models.on_first_call.append(self.convert)

    def convert(self, model: Module) -> None:
        if has_other_format(model):
            self.edit(f"once, before this call: {name_of(model) or 'model'}.to(memory_format=torch.channels_last)")
            self.converted.append(weakref.ref(model))
            # The first call may be an evaluation, and weights that are made in that mode cannot be trained.
            with torch.inference_mode(False):
                model.to(memory_format=torch.channels_last)

    def why_no_effect(self) -> str | None:
        if not self.converted:
            return "the program calls no model with convolution weights in another format"
        models = [reference() for reference in self.converted]
        is_undone = all(model is None or has_other_format(model) for model in models)
        return "the program replaced the weights or their model" if is_undone else None
