"""Launches a kernel, and then hangs or only seems to. Comments name the lines to be reported.

Usage: silences.py SCENARIO
"""

import ctypes
import fcntl
import http.server
import multiprocessing
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable

CUDA = ctypes.CDLL("libstandin.so")
SLOW = 2.0
first, second = threading.Lock(), threading.Lock()


def beside(action: Callable[[], object]) -> None:
    threading.Thread(target=action, daemon=True).start()


def heartbeat() -> None:
    while True:
        time.sleep(0.05)


def opposite_orders() -> None:
    def other() -> None:
        with second:
            time.sleep(0.1)
            with first:  # party
                pass

    beside(heartbeat)
    with first:
        beside(other)
        time.sleep(0.05)
        CUDA.launch(1)
        with second:  # feeder
            pass


def load(results: "multiprocessing.Queue[int]") -> None:
    with first:  # worker
        results.put(1)


def forked_lock() -> None:
    def logger() -> None:
        while True:
            with first:
                time.sleep(0.5)

    beside(logger)
    time.sleep(0.05)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    context.Process(target=load, args=(results,), daemon=True).start()
    CUDA.launch(1)
    results.get(timeout=1000)  # loader


def dead_producer() -> None:
    queue.Queue().get()  # consumer


def dead_worker() -> None:
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    context.Process(target=int).start()
    results.get()  # collector


def mutexes_in_opposite_orders() -> None:
    lock = ctypes.CDLL("libc.so.6").pthread_mutex_lock
    one, other = ctypes.create_string_buffer(64), ctypes.create_string_buffer(64)

    def take(held: object, wanted: object) -> None:
        lock(held)
        time.sleep(0.1)
        lock(wanted)  # mutex

    beside(heartbeat)
    beside(lambda: take(other, one))
    take(one, other)


def dead_producer_beside_heartbeat() -> None:
    beside(heartbeat)
    queue.Queue().get()  # starved


def file_lock() -> None:
    with open("lock") as file:
        fcntl.flock(file, fcntl.LOCK_EX)


def paused() -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)
    subprocess.run(f"(sleep {SLOW}; kill {os.getpid()}) &", shell=True, check=True)
    signal.pause()


def service() -> None:
    stopped = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    subprocess.run(f"(setsid env -i sh -c 'sleep {SLOW}; kill {os.getpid()}' &)", shell=True, check=True)
    stopped.wait()


def alarm() -> None:
    due = threading.Event()
    signal.signal(signal.SIGALRM, lambda *_: due.set())
    signal.setitimer(signal.ITIMER_REAL, SLOW)
    due.wait()


def stdin_reader() -> None:
    reader = threading.Thread(target=sys.stdin.readline)
    reader.start()
    reader.join()


def sleeping_child() -> None:
    subprocess.run(["sleep", str(SLOW)], check=True, capture_output=True)


def long_kernel() -> None:
    CUDA.launch_endless()
    threading.Event().wait()  # kernel


def two_waiters_and_a_slow_holder() -> None:
    def hold() -> None:
        with first, second:
            for _ in range(20):
                time.sleep(SLOW / 20)

    def wait(lock: "threading.Lock") -> None:
        with lock:
            pass

    beside(hold)
    time.sleep(0.1)
    beside(lambda: wait(first))
    beside(lambda: wait(second))
    wait(first)


def idle_server() -> None:
    requests: queue.SimpleQueue[int] = queue.SimpleQueue()

    def work() -> None:
        CUDA.launch(1)
        requests.get()

    for _ in range(2):
        beside(work)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("listener")
        listener.listen()
        threading.Timer(SLOW, lambda: socket.socket(socket.AF_UNIX).connect("listener")).start()
        listener.accept()


def idle_http_server() -> None:
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    signal.signal(signal.SIGALRM, lambda *_: sys.exit())
    signal.setitimer(signal.ITIMER_REAL, SLOW)
    queue.Queue().get()


def timer() -> None:
    due = threading.Event()
    threading.Timer(SLOW, due.set).start()
    due.wait()


def checkpoint_under_two_locks() -> None:
    def save() -> None:
        with first, second, open("checkpoint", "wb", buffering=0) as file:
            for _ in range(20):
                file.write(bytes(100_000))
                time.sleep(SLOW / 20)

    beside(save)
    time.sleep(0.05)
    beside(lambda: second.acquire() or None)
    first.acquire()


def compiling() -> None:
    busy = f"import time\nend = time.time() + {SLOW}\nwhile time.time() < end: pass"
    subprocess.run([sys.executable, "-c", busy], check=True)


def checkpoint() -> None:
    def save() -> None:
        with first, open("checkpoint", "wb", buffering=0) as file:
            for _ in range(2):
                file.write(b"weights")
                time.sleep(SLOW / 2)

    beside(save)
    time.sleep(0.05)
    with first:
        pass


def asleep() -> None:
    time.sleep(1000)  # sleeper


if __name__ == "__main__":
    CUDA.start()
    CUDA.launch(3)
    print("ready", flush=True)
    globals()[sys.argv[1]]()
