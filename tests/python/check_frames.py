"""Compares the frames that the tracer reads with the interpreter's own.

Usage: check_frames.py LIBRARY
"""

import asyncio
import ctypes
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

IS_KNOWN = sys.version_info < ((3, 15) if sysconfig.get_config_var("Py_GIL_DISABLED") else (3, 16))
HAS_CODE_PER_THREAD = sys.version_info >= (3, 14) and sysconfig.get_config_var("Py_GIL_DISABLED")
WITHOUT_GIL, WITH_GIL = ctypes.CDLL(sys.argv[1]), ctypes.PyDLL(sys.argv[1])
failures: list[str] = []


def own_frames(innermost: FrameType) -> list[tuple[str, str]]:
    """Each frame's file and function, and its line and columns."""
    found = []
    for frame, line in traceback.walk_stack(innermost):
        code, columns = frame.f_code, ""
        if hasattr(code, "co_positions"):
            _, last_line, start, end = list(code.co_positions())[frame.f_lasti // 2]
            columns = "" if start is None else str([start, end if last_line == line else 0xFFFF])
        found.append((f"{code.co_filename}|{code.co_name}", f"{line}|{columns}"))
    return found


def check(limit: int = 200) -> None:
    for library in WITHOUT_GIL, WITH_GIL:
        out = ctypes.create_string_buffer(1 << 16)
        size, stack = library.frames(ctypes.c_size_t(limit), out), own_frames(sys._getframe())
        actual = out.raw[:size].decode().splitlines()
        has_lines = not HAS_CODE_PER_THREAD or threading.current_thread() is threading.main_thread()
        expected = [f"{name}|{place if has_lines else '0|'}" for name, place in stack]
        # This function's frame has moved on to the next expression of its line.
        actual[:1], expected[:1] = ([line.rpartition("|")[0] for line in lines[:1]] for lines in (actual, expected))
        if actual != (expected[:limit] if IS_KNOWN else []):
            failures.append(f"{actual} is not {expected}")


def descend(depth: int, then: Callable[[], None]) -> None:
    descend(depth - 1, then) if depth else then()


def generate() -> Iterator[None]:
    yield
    check()


async def wait() -> None:
    await asyncio.sleep(0)
    check()


class Model:
    def __init__(self, should_check: bool) -> None:
        if should_check:
            check()

    def __call__(self) -> None:
        check()


check()
descend(100, check)
descend(100, lambda: check(5))
list(generate())
asyncio.run(wait())
for turn in range(5000):  # long enough for the interpreter to specialize the call
    model = Model(turn % 1000 == 999)
model()
for name in "café", "模型", "𐐀":
    source = "\n" * 700 + f"def {name}():\n" + "  x = 1\n" * 300 + "  check(\n" + "\n" * 200 + f"200)\n{name}()"
    exec(compile(source, f"/{name}.py", "exec"))
for padding in 0, 70, 120, 5000:  # Each form of the table has its own range of columns.
    exec(compile(f"x = 1;{'':{padding}}check(); x = [x, {'':20}check({'':20})]", "/a.py", "exec"))
thread = threading.Thread(target=descend, args=(3, check))
thread.start()
thread.join()
sys.setprofile(lambda *_: None)
check()
sys.setprofile(None)

# Each piece of code is freed before the next is made, and so is likely to leave it its address.
WITHOUT_GIL.position.restype = ctypes.c_uint64
places = [(file, blanks) for file in ("a.py", "b.py", "/made/at/run/time/c.py") for blanks in (1, 2, 3)]
seen: list[int] = []
for file, blanks in places:
    source = "for _ in range(3):" + "\n" * blanks + " seen.append(WITHOUT_GIL.position())"
    exec(compile(source, file, "exec"))
if IS_KNOWN and (len(set(seen)) != len(places) or seen[0::3] != seen[2::3]):
    failures.append(f"the positions {seen} are not one for each place")

threading.Thread(target=descend, args=(20, WITHOUT_GIL.walk_for_ever), daemon=True).start()
time.sleep(0.01)
sys.exit("\n".join(failures) or 0)
