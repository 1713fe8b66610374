"""`record()` among child processes, interrupts, contexts and other profilers."""

import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

Python = Callable[..., subprocess.CompletedProcess[str]]


def assert_prints(done: subprocess.CompletedProcess[str], *lines: str) -> None:
    assert (done.stdout.splitlines(), done.stderr, done.returncode) == (list(lines), "", 0)


def test_only_nvtxs_variable_outlasts_a_block(python: Python) -> None:
    done = python(
        """
        def inherited():
            return {line.split("=")[0] for line in os.popen("env")}
        before, own = inherited(), dict(os.environ)
        with cuwhy.record():
            start()
        print(inherited() - before, dict(os.environ) == own)
        """
    )
    assert_prints(done, "{'NVTX_INJECTION64_PATH'} True")


def test_a_child_is_not_traced_and_can_record_for_itself(python: Python) -> None:
    done = python(
        """
        import glob, subprocess, sys
        if sys.argv[1:]:
            with cuwhy.record() as run:
                start()
                cuda.launch(4)
            sys.exit(print(kernels(run)))
        with cuwhy.record():
            pass
        files = glob.glob("tmp/*/*")
        subprocess.run("program start kernels=2".split(), check=True)
        if not os.fork():
            start()
            os._exit(0)
        os.wait()
        print(glob.glob("tmp/*/*") == files, flush=True)
        subprocess.run("cuwhy run -o t.sqlite program start kernels=3".split(), capture_output=True)
        print(cuwhy.report("t.sqlite").data["devices"][0]["kernels"], flush=True)
        subprocess.run([sys.executable, __file__, "child"])
        done = subprocess.run(["cuwhy", "run", sys.executable, __file__, "child"], capture_output=True)
        print(b"traces this process already" in done.stderr)
        """
    )
    assert_prints(done, "True", "3", "4", "True")


def test_a_block_has_the_ranges_of_a_library_that_is_new_to_nvtx(python: Python) -> None:
    done = python(
        """
        with cuwhy.record():
            start()
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_char_p
        hook = ctypes.CDLL(getenv(b"NVTX_INJECTION64_PATH").decode()).InitializeInjectionNvtx2
        P, F = ctypes.c_void_p, ctypes.CFUNCTYPE
        slots = [P() for _ in range(16)]
        table = (P * 16)(*map(ctypes.addressof, slots))
        @F(ctypes.c_int, ctypes.c_int, P, P)
        def functions(module, place, size):
            P.from_address(place).value, ctypes.c_uint.from_address(size).value = ctypes.addressof(table), 16
            return module == 1
        exports = (P * 2)(16, ctypes.cast(functions, P))
        hook(F(P, ctypes.c_int)(lambda _: ctypes.addressof(exports)))
        push, pop = F(ctypes.c_int, ctypes.c_char_p)(slots[9].value), F(ctypes.c_int)(slots[11].value)
        with cuwhy.record() as run:
            push(b"step")
            cuda.launch(2)
            pop()
            time.sleep(0.01)
            cuda.launch(5)
        print(cuwhy.report(run.path, range="step").data["devices"][0]["kernels"])
        """
    )
    assert_prints(done, "2")


def test_a_block_has_its_migrations(python: Python) -> None:
    done = python(
        """
        import struct
        with cuwhy.record():
            start()
        with cuwhy.record() as run:
            cuda.launch(1)
            counter = struct.pack("IIQQQ32x", 25, 1, 4096, time.time_ns() - 1000, time.time_ns())
            ctypes.CDLL("libcupti.so.13").standin_record(counter, ctypes.c_size_t(64), True)
            cuda.launch(1)
        print(run.report.data["devices"][0]["copies"])
        """
    )
    assert_prints(done, "1")


def test_an_interrupted_save_leaves_later_blocks_their_own_answers(python: Python) -> None:
    done = python(
        """
        import signal, threading
        def interrupt():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.3)
            os.kill(helper, signal.SIGCONT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with cuwhy.record() as first:
                start()
                cuda.launch(3)
                helper = cuwhy._tracer.tracer()._helper._process.pid
                os.kill(helper, signal.SIGSTOP)
                threading.Timer(1, interrupt).start()
        except KeyboardInterrupt:
            print(first)
        with cuwhy.record() as long:
            cuda.launch(30000)
            time.sleep(0.5)
        with cuwhy.record() as empty:
            pass
        print(kernels(long), empty)
        """
    )
    assert_prints(done, "the block was interrupted as it was being saved", "30000 the block made no CUDA call")


def test_an_interrupted_wait_for_the_gpu_still_ends_the_recording(python: Python) -> None:
    done = python(
        """
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            with cuwhy.record():
                driver = start()
                driver.cuCtxPushCurrent_v2(ctypes.c_void_p(1))
                ctypes.c_int.in_dll(driver, "wait_ms").value = 5000
                signal.setitimer(signal.ITIMER_REAL, 0.3)
        except KeyboardInterrupt:
            size = os.popen("du -sk tmp").read().split()[0]
            cuda.launch(100000)
            time.sleep(0.3)
            print(int(os.popen("du -sk tmp").read().split()[0]) - int(size) < 2000)
        """
    )
    assert_prints(done, "True")


def test_a_forked_child_takes_nothing_with_it(python: Python, tmp_path: Path) -> None:
    done = python(
        """
        with cuwhy.record() as first:
            start()
            cuda.launch(2)
        with cuwhy.record() as second:
            cuda.launch(3)
            if not os.fork():
                raise SystemExit
            os.wait()
            cuda.launch(4)
        print(kernels(first), kernels(second))
        """,
        "-Wdefault::ResourceWarning",
    )
    assert_prints(done, "2 7")
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_child_forked_in_a_block_can_record_and_leaves_no_files(python: Python, tmp_path: Path) -> None:
    done = python(
        """
        with cuwhy.record():
            if not os.fork():
                with cuwhy.record() as run:
                    start()
                    cuda.launch(6)
                print(kernels(run), flush=True)
                os._exit(0)
            os.wait()
        """
    )
    assert_prints(done, "6")
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_block_waits_for_every_living_context_and_changes_none(python: Python) -> None:
    done = python(
        """
        context = ctypes.c_void_p()
        with cuwhy.record() as run:
            driver, cupti = start(), ctypes.CDLL("libcupti.so.13")
            for device in (0, 2):
                driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
            for handle in (4, 5):
                cupti.create_context(handle)
            cupti.destroy_context(4)
            driver.cuCtxPushCurrent_v2(ctypes.c_void_p(6))
        driver.cuCtxGetCurrent(ctypes.byref(context))
        waits, retains = (ctypes.c_int * 16).in_dll(driver, "waits"), (ctypes.c_int * 3).in_dll(driver, "retains")
        print([handle for handle, count in enumerate(waits) if count], list(retains), context.value)
        """
    )
    assert_prints(done, "[1, 3, 5, 6] [1, 0, 1] 6")


@pytest.mark.parametrize("is_late", [False, True])
def test_another_subscriber_is_told_before_the_block(python: Python, is_late: bool) -> None:
    done = python(
        f"""
        if not {is_late}:
            with cuwhy.record():
                pass
        is_taken = ctypes.c_int.in_dll(ctypes.CDLL("libcupti.so.13"), "is_taken")
        is_taken.value = 1
        start()
        try:
            with cuwhy.record():
                print("ran")
        except cuwhy.Error as error:
            print("holds CUPTI" in str(error))
        if {is_late}:
            is_taken.value = 0
            with cuwhy.record() as run:
                cuda.start()
                cuda.launch(2)
            assert kernels(run) == 2 and run.report.data["quality"]["complete"]
        """
    )
    assert (done.stdout, done.returncode) == ("True\n", 0), done


@pytest.mark.parametrize(("profiler", "outcome"), [("KINETO", "torch.profiler is active"), ("NVTX", "ran")])
def test_torchs_profiler_is_told_before_the_block(python: Python, profiler: str, outcome: str) -> None:
    done = python(
        f"""
        import sys
        from unittest.mock import Mock
        sys.modules["torch"] = torch = Mock()
        torch._C._autograd._profiler_type().name = "{profiler}"
        try:
            with cuwhy.record():
                print("ran")
        except cuwhy.Error as error:
            print(str(error).split(",")[0])
        """
    )
    assert_prints(done, outcome)


def test_the_temporary_folders_are_the_owners_alone(python: Python) -> None:
    done = python(
        """
        os.umask(0)
        with cuwhy.record() as run:
            start()
        print({oct(it.stat().st_mode) for it in os.scandir("tmp")}, run.path.is_relative_to(os.path.abspath("tmp")))
        """
    )
    assert_prints(done, "{'0o40700'} True")
