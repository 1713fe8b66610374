import sys
from pathlib import Path

import cuwhy
import pytest

TRACE = Path(__file__).resolve().parents[2] / "fixtures/apps/one_worker.bad.sqlite.gz"


def test_a_report_has_its_findings_and_displays_as_its_text():
    report = cuwhy.report(TRACE)
    first = report.findings[0]
    assert (first.causes, first.site) == (("host-work",), "one_worker.py:14")
    assert "num_workers" in first.fix
    assert report.verdict.split(":")[0] in repr(report)
    assert "&lt;module&gt;" in report._repr_html_()
    estimate = cuwhy.whatif(TRACE, ["host-work"], at=first.site)
    assert estimate.gain_ns >= 0.9 * first.gain_ns
    assert estimate.predicted_ns < report.data["span_ns"]


def test_the_unit_can_be_named_and_the_printed_gain_replayed():
    report = cuwhy.report(TRACE, step="one_worker.py:14")
    assert report.data["steps"]["source"] == "flag"
    estimate = cuwhy.whatif(TRACE, "data-loading", steady=True, step="one_worker.py:14")
    assert estimate.data["untraced_step_gain_ns"] == report.findings[0].untraced_step_gain_ns
    assert estimate.predicted_ns + estimate.gain_ns == report.data["steady_ns"]
    with pytest.raises(cuwhy.Error, match="no range"):
        cuwhy.report(TRACE, requests="absent")


@pytest.mark.parametrize("absent", [[], ["pandas"]])
def test_ops_and_gaps_are_data_frames(monkeypatch, absent):
    for name in absent:
        monkeypatch.setitem(sys.modules, name, None)
    report = cuwhy.report(TRACE)
    assert type(report.ops).__module__.startswith("polars" if absent else "pandas")
    assert len(report.ops) == sum(report.data["devices"][0][kind] for kind in ("kernels", "copies", "memsets"))
    assert "host-work" in list(report.gaps["cause"])


def test_errors_name_their_cause(tmp_path):
    with pytest.raises(cuwhy.Error, match="absent.sqlite"):
        cuwhy.report(tmp_path / "absent.sqlite")
    with pytest.raises(cuwhy.Error, match="small-readback"):
        cuwhy.whatif(TRACE, "small-readbak")


def test_each_block_has_its_own_trace_and_nothing_is_left(python, tmp_path):
    done = python(
        """
        with cuwhy.record() as empty:
            pass
        with cuwhy.record("first.sqlite") as first:
            start()
            loop(True)
        cuda.launch(1000)
        with cuwhy.record() as second:
            cuda.launch(7)
        print(empty, *(run.report.data["devices"][0]["kernels"] for run in (first, second)))
        print(first.report.findings[0].site)
        """
    )
    assert (done.stdout, done.stderr) == ("the block made no CUDA call 150 7\ntest_it.py:5\n", "")
    assert (tmp_path / "first.sqlite").exists()
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_late_start_says_what_to_do(python):
    done = python("start()\nwith cuwhy.record(): pass")
    assert "restart Python and put `%load_ext cuwhy`" in done.stderr


def test_the_magic_shows_the_report(python):
    done = python(
        """
        from IPython import InteractiveShell
        shell = InteractiveShell.instance(user_ns=globals())
        shell.run_cell("%load_ext cuwhy")
        shell.run_cell("%%cuwhy\\nstart(); loop(True)")
        """
    )
    assert "Each step takes" in done.stdout, done


LAUNCHES = "for _ in range(30): total = 1 + cuda.launch(400) + 2"


def test_a_cells_line_is_shown_with_its_expression_marked(python):
    done = python(
        f"""
        from IPython import InteractiveShell
        shell = InteractiveShell.instance(user_ns=globals())
        shell.run_cell("%load_ext cuwhy")
        shell.run_cell("%%cuwhy\\nstart()\\n{LAUNCHES}")
        """
    )
    assert f"2 | {LAUNCHES}\n" in done.stdout, done
    if sys.version_info[:2] != (3, 10):
        assert "|" + " " * (1 + LAUNCHES.index("cuda")) + "^" * len("cuda.launch(400)") + "\n" in done.stdout, done


@pytest.mark.parametrize(("age", "shown"), [(60, LAUNCHES), (0, "None")])
def test_a_files_line_is_shown_unless_it_changed_after_the_process_began(python, age, shown):
    done = python(
        f"""
        os.utime(__file__, (time.time() - {age},) * 2)
        with cuwhy.record() as run:
            start()
            {LAUNCHES}
        print(next(finding.source for finding in run.report.findings if finding.causes == ("launch-bound",)))
        """
    )
    assert done.stdout == shown + "\n", done
