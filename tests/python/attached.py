"""A job to attach to, which works or hangs. Comments name the lines to be reported.

Usage: attached.py train|deadlock|collective. It ends when a file `stop` appears.
"""

import ctypes
import os
import sys
import threading
import time

CUDA, DRIVER = ctypes.CDLL("libstandin.so"), ctypes.CDLL("libcuda.so.1")
first, second = threading.Lock(), threading.Lock()


def heartbeat() -> None:
    while not os.path.exists("stop"):
        time.sleep(0.2)
    os._exit(0)


def train() -> None:
    while True:
        CUDA.start()
        time.sleep(0.1)  # sleeps
        CUDA.launch(20)
        CUDA.synchronize()


def deadlock() -> None:
    def other() -> None:
        with second:
            has_second.set()
            with first:  # party
                pass

    has_second = threading.Event()
    with first:
        threading.Thread(target=other).start()
        has_second.wait()
        with second:  # feeder
            pass


def collective() -> None:
    while os.environ["RANK"] == "1":
        time.sleep(0.05)  # skips
    DRIVER.cuStreamSynchronize(ctypes.c_uint64(1 << 60))  # waits


if __name__ == "__main__":
    DRIVER.standin_start_thread(True)
    threading.Thread(target=heartbeat, daemon=True).start()
    print("ready", flush=True)
    globals()[sys.argv[1]]()
