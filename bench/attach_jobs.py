"""The endless jobs of attach_gpu.py: attach_jobs.py app FILE | loop gpu|host | skip."""

import importlib
import itertools
import os
import runpy
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


def app(file: str) -> None:
    """The `bad` form of an application in fixtures/programs/apps, whose steps never end."""

    def steps(count: int, finish: Callable[[], object], warmup: int = 3) -> Iterator[int]:
        yield from range(warmup + count)
        print("work_ms", flush=True)
        while True:
            yield from range(warmup, warmup + count)

    sys.path.insert(0, str(Path(file).parent))
    harness: Any = importlib.import_module("harness")
    harness.steps, sys.argv = steps, [file, "bad"]
    runpy.run_path(file, run_name="__main__")


def loop(bound: str) -> None:
    """Prints the time and the result of each round. A graph that is older than any attach counts the steps."""
    import torch

    side, steps = (4096, 100) if bound == "gpu" else (64, 10_000)
    weights, count = torch.randn(side, side, device="cuda") / side**0.5, torch.zeros(1, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        count += 1
    while True:
        began, values = time.perf_counter(), weights
        count.zero_()
        for _ in range(steps):
            values = torch.tanh(values @ weights) + weights
            graph.replay()
        result = f"{values.sum().item()!r},{count.item()}"
        print(f"round {(time.perf_counter() - began) * 1e3:.3f} {result}", flush=True)


def skip() -> None:
    """Under torchrun, on one GPU, where NCCL must take the ranks for different hosts."""
    import torch
    import torch.distributed as dist

    rank = int(os.environ["RANK"])
    os.environ |= {"NCCL_HOSTID": f"host{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
    data = torch.zeros(1 << 12, device="cuda")
    for step in itertools.count():
        if step == 5 and rank == 1:
            print("silent", flush=True)
            time.sleep(1000)  # skips
        dist.all_reduce(data)
        data[0].item()  # waits


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
