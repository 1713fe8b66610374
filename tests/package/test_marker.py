"""`@pytest.mark.cuwhy`."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

Python = Callable[..., subprocess.CompletedProcess[str]]

PYTEST = ["-m", "pytest", "-p", "cuwhy._pytest", "-p", "no:cacheprovider", "-rs"]
MARKED = """
    import pytest

    def test_unmarked():
        assert os.system("printenv | grep -q INJECTION64") != 0

    @pytest.mark.cuwhy(deny=["host-work"])
    def test_bad():
        start()
        loop(True)

    @pytest.mark.cuwhy(deny=["pageable-copy"])
    def test_good():
        loop(True)
    """


def assert_the_bad_test_fails(done: subprocess.CompletedProcess[str]) -> None:
    assert "1 failed, 2 passed in" in done.stdout, done
    assert "test_it.py:5" in done.stdout


def test_it_fails_a_test_with_its_line(python: Python) -> None:
    assert_the_bad_test_fails(python(MARKED, *PYTEST))


def test_it_skips_without_a_gpu(python: Python) -> None:
    done = python(MARKED, *PYTEST, has_driver=False)
    assert "1 passed, 2 skipped" in done.stdout
    assert "there is no NVIDIA driver" in done.stdout


@pytest.mark.parametrize("versions", ["pytest==6.2.5 pluggy==0.13.1", "pytest==7.0.1 pluggy==1.0.0"])
def test_it_works_in_an_old_pytest(python: Python, tmp_path: Path, versions: str) -> None:
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    program = tmp_path / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "pip", "--python", program, "install", "-q", *versions.split()], check=True)
    assert_the_bad_test_fails(python(MARKED, *PYTEST, program=program))


@pytest.mark.parametrize("rules", ['ignore-below = "100%"', 'max-idle = "1%"', "no rule"])
def test_a_cuwhy_toml_changes_nothing(python: Python, tmp_path: Path, rules: str) -> None:
    (tmp_path / "cuwhy.toml").write_text(f"[check]\n{rules}\n")
    assert_the_bad_test_fails(python(MARKED, *PYTEST))


def test_every_marker_applies_with_its_own_range(python: Python) -> None:
    done = python(
        """
        import pytest

        @pytest.mark.cuwhy(deny="host-work")
        class TestIt:
            @pytest.mark.cuwhy(deny="alloc-free", range="absent")
            @pytest.mark.cuwhy(deny="pageable-copy")
            def test_it(self):
                start()
                loop(True)
        """,
        *PYTEST,
    )
    assert "1 failed" in done.stdout, done
    assert "test_it.py:5" in done.stdout
    assert done.stdout.count("no range") == 1


def test_an_early_start_of_cuda_is_told_and_passes_nothing_unseen(python: Python) -> None:
    done = python(
        """
        import pytest
        start()

        @pytest.mark.cuwhy(deny="pageable-copy")
        def test_seen():
            cuda.start()
            loop(True)

        @pytest.mark.cuwhy(deny="unified-memory")
        def test_unseen():
            loop(True)
        """,
        *PYTEST,
    )
    assert "1 failed, 1 passed, 1 warning" in done.stdout, done
    assert "UserWarning: CUDA was started before cuwhy" in done.stdout
    assert "unified-memory cannot be judged" in done.stdout


def test_a_marker_that_cannot_be_judged_fails_before_its_test_runs(python: Python, tmp_path: Path) -> None:
    done = python(
        """
        import pytest
        ctypes.c_int.in_dll(ctypes.CDLL("libcupti.so.13"), "is_taken").value = 1

        @pytest.mark.cuwhy(deny="host-work")
        def test_taken():
            open("ran", "w")

        @pytest.mark.cuwhy(denny="host-work")
        def test_misspelt():
            open("ran", "w")
        """,
        *PYTEST,
    )
    assert "2 failed" in done.stdout, done
    assert "holds CUPTI" in done.stdout
    assert "the marker takes causes and a range" in done.stdout
    assert not (tmp_path / "ran").exists()
