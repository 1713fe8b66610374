"""Global settings. The program may set them itself, so its assignments are overruled, and each is an edit."""

from __future__ import annotations

import os
from typing import Any

import torch
from torch.backends import cuda, cudnn

from ..patching import Function, around, is_called_by_torch
from .switch import Switch


class Setting(Switch):
    has_overruled = False
    # The program assigns the setting somewhere, so it needs no new line.
    is_assigned = False

    def overrule(self, is_wanted: bool, statement: str) -> None:
        if not is_wanted:
            self.has_overruled = True
            self.edit(statement)

    def hold(self, owner: object, path: str, wanted: object, is_main: bool = True) -> None:
        """Keeps the attribute of `owner` that the user spells as `path`."""

        @around(type(owner), "__setattr__")
        def assign(original: Function, target: object, name: str, value: object) -> None:
            if target is owner and name == path.rpartition(".")[2] and not is_called_by_torch():
                self.is_assigned |= is_main
                self.overrule(value == wanted, f"{path} = {wanted!r}")
                value = wanted
            original(target, name, value)

    def report_with(self, statement: str) -> None:
        if not self.is_assigned:
            self.edit(f"after this import: {statement}", self.import_site)
        super().report()


class Tf32(Setting):
    STATEMENT = 'torch.set_float32_matmul_precision("high")'

    def install(self) -> None:
        torch.set_float32_matmul_precision("high")
        self.hold(cuda.matmul, "torch.backends.cuda.matmul.allow_tf32", True)
        self.hold(cuda.matmul, "torch.backends.cuda.matmul.fp32_precision", "tf32")
        self.hold(cudnn, "torch.backends.cudnn.allow_tf32", True, is_main=False)

        @around(torch, "set_float32_matmul_precision")
        def set_precision(original: Function, precision: str) -> Any:
            if is_called_by_torch():
                return original(precision)
            self.is_assigned = True
            self.overrule(precision != "highest", self.STATEMENT)
            return original("high" if precision == "highest" else precision)

    def report(self) -> None:
        self.report_with(self.STATEMENT)

    def why_no_effect(self) -> str | None:
        if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
            return "NVIDIA_TF32_OVERRIDE=0 forbids it"
        if self.is_assigned and not self.has_overruled:
            return "the program allows TF32 itself"
        # From PyTorch 2.9 on, reading `allow_tf32` fails if the program has used the newer setting.
        precision = getattr(cuda.matmul, "fp32_precision", None)
        is_on = cuda.matmul.allow_tf32 if precision is None else precision == "tf32"
        return None if is_on else "something turned TF32 off again"


class CudnnBenchmark(Setting):
    wanted = True

    def install(self) -> None:
        cudnn.benchmark = self.wanted
        self.hold(cudnn, "torch.backends.cudnn.benchmark", self.wanted)

    def report(self) -> None:
        self.report_with(f"torch.backends.cudnn.benchmark = {self.wanted}")

    def why_no_effect(self) -> str | None:
        # It is off unless the program turns it on.
        if not self.has_overruled and (self.is_assigned or not self.wanted):
            return f"cudnn.benchmark is {self.wanted} already"
        return None if cudnn.benchmark == self.wanted else "something set cudnn.benchmark again"


class NoCudnnBenchmark(CudnnBenchmark):
    wanted = False
