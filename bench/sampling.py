#!/usr/bin/env python3
"""Measures what sampling adds to tracing: cuwhy run -- python sampling.py bert|gpt [ROUNDS]

Two processes that run the same steps differ by more than sampling costs. So this one switches the
sampler off and on, through the word in its spool that tells the sampler whether to look.
"""

import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import transformers

# See src/capture/spool/format.rs.
IS_RECORDING = 8 * 22
# The sampler reads that word every 50 ms.
SETTLE_S, MEASURE_S = 0.06, 0.15


def bert() -> Callable[[], object]:
    """Bound by the host."""
    torch.set_grad_enabled(False)
    model = transformers.BertModel(transformers.BertConfig()).half().cuda().eval()
    sentence = torch.ones(1, 128, dtype=torch.long, device="cuda")
    return lambda: model(sentence)


def gpt() -> Callable[[], object]:
    """Bound by the GPU."""
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6, use_cache=False)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    text = torch.randint(model.config.vocab_size, (24, 1024), device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(text, labels=text).loss
        loss.backward()
        optimizer.step()

    return step


def seconds(step: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def main() -> None:
    step = {"bert": bert, "gpt": gpt}[sys.argv[1]]()
    seconds(step, 5)
    typical = seconds(step, 3)
    mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    spool = next(path for path in mapped if path.endswith(".records"))
    header = os.open(spool, os.O_WRONLY)
    ratios = []
    for _ in range(int(sys.argv[2]) if sys.argv[2:] else 40):
        times = {}
        for is_on in random.sample([0, 1], 2):
            os.pwrite(header, bytes([is_on]), IS_RECORDING)
            seconds(step, 1 + int(SETTLE_S / typical))
            times[is_on] = seconds(step, 1 + int(MEASURE_S / typical))
        ratios.append(times[1] / times[0])
    cuts = statistics.quantiles((statistics.median(random.choices(ratios, k=len(ratios))) for _ in range(2000)), n=20)
    print(f"{sys.argv[1]}: {typical * 1e3:.1f} ms a step", end="; ")
    print(f"with sampling {statistics.median(ratios):.4f} ({cuts[0]:.4f}-{cuts[-1]:.4f}), {len(ratios)} rounds")


if __name__ == "__main__":
    main()
