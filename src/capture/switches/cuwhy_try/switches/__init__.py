"""The switches, by the names that `analysis/libraries/switch.rs` gives them."""

from __future__ import annotations

from ..models import Models
from ..steps import Steps
from . import calls, compiling, layout, loaders, optimizers, settings
from .switch import Program, Switch

SWITCHES: dict[str, type[Switch]] = {
    "workers": loaders.Workers,
    "persistent-workers": loaders.PersistentWorkers,
    "pin-memory": loaders.PinMemory,
    "fused": optimizers.Fused,
    "foreach": optimizers.Foreach,
    "tf32": settings.Tf32,
    "channels-last": layout.ChannelsLast,
    "cudnn-benchmark": settings.CudnnBenchmark,
    "no-cudnn-benchmark": settings.NoCudnnBenchmark,
    "gc-freeze": calls.GcFreeze,
    "no-validate-args": calls.NoValidateArgs,
    "no-empty-cache": calls.NoEmptyCache,
    "compile": compiling.Compile,
    "compile-graphs": compiling.CompileGraphs,
}


def apply(names: list[str], steps: Steps, models: Models) -> None:
    # In the table's order, in which a loader gets workers before they persist, and a model is compiled last.
    for name, kind in SWITCHES.items():
        if name in names:
            switch = kind(name, Program(steps, models, names))
            switch.install()
            steps.after_timing.append(switch.report)
