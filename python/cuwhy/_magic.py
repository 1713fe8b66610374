"""`%%cuwhy`, for IPython and Jupyter."""

from typing import Any

from ._recording import record
from ._results import Report
from ._tracer import is_torch_profiling, obstacle, tracer


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext cuwhy` calls this. It loads the tracer at once, to be there when CUDA starts."""

    def cuwhy(line: str, cell: str) -> Report | None:
        """Runs the cell, and shows where it loses time. `%%cuwhy FILE` keeps the trace."""
        with record(line.strip() or None) as run:
            result = shell.run_cell(cell)
        return run.report if result.success else None

    shell.register_magic_function(cuwhy, "cell")
    if not obstacle() and not is_torch_profiling():
        tracer()
