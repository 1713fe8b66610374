"""A loop that waits for two workers, through functions named as the DataLoader's are.

Usage: loader.py START_METHOD
"""

import ctypes
import multiprocessing
import sys
import time
from typing import Any

BATCHES = 40
TORCH: dict[str, Any] = {}
for file, source in {
    "_utils/fetch.py": "def fetch(dataset): return dataset()",
    "_utils/worker.py": "def _worker_loop(dataset, out):\n while True: out.put(fetch(dataset))",
    "dataloader.py": "def _get_data(queue): return queue.get()",
}.items():
    exec(compile(source, f"/site-packages/torch/utils/data/{file}", "exec"), TORCH)


def dataset() -> None:
    time.sleep(0.01)  # reading
    time.sleep(0.09)  # decoding


def work(out: object) -> None:
    TORCH["_worker_loop"](dataset, out)


if __name__ == "__main__":
    cuda, context = ctypes.CDLL("libstandin.so"), multiprocessing.get_context(sys.argv[1])
    cuda.start()
    batches = context.Queue()
    for _ in range(2):
        context.Process(target=work, args=(batches,), daemon=True).start()
    # A child that loads nothing is no worker.
    context.Process(target=time.sleep, args=(600,), daemon=True).start()
    for _ in range(BATCHES):
        TORCH["_get_data"](batches)
        cuda.launch(3)
        cuda.synchronize()
