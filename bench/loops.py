#!/usr/bin/env python3
"""PyTorch loops in which the host is the bottleneck. turns.py runs them.

Usage: loops.py NAME ROUNDS

With no arguments it reads such pairs from its input.
"""

import os
import sys
import time

import torch

WIDTH = 64
model = torch.nn.Sequential(*(torch.nn.Sequential(torch.nn.LayerNorm(WIDTH), torch.nn.GELU()) for _ in range(8))).cuda()
optimizer = torch.optim.Adam(model.parameters(), foreach=False)
state = torch.rand(WIDTH, device="cuda")
model(state).sum().backward()


def item(rounds: int) -> None:
    """Reads two numbers back in each round, and branches on them."""
    for _ in range(rounds):
        error = (state * state).sum().item()
        if state.max().item() < error:
            state.mul_(1.0)


def adam(rounds: int) -> None:
    """Updates one parameter at a time, and never waits."""
    for _ in range(rounds):
        optimizer.step()


def measure(name: str, rounds: str) -> None:
    start = time.perf_counter()
    {"item": item, "adam": adam}[name](int(rounds))
    torch.cuda.synchronize()
    print(f"work_ms {1000 * (time.perf_counter() - start):.3f} steps {rounds}", flush=True)


if len(sys.argv) == 3:
    measure(*sys.argv[1:])
else:
    print("ready", os.getpid(), flush=True)
    for line in sys.stdin:
        measure(*line.split())
