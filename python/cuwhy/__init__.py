"""Says why a CUDA program's GPU is idle, at which line, and what the fix would gain."""

from ._binary import Error
from ._magic import load_ipython_extension
from ._recording import Run, record
from ._results import Estimate, Finding, Report, report, whatif

__all__ = ["Error", "Estimate", "Finding", "Report", "Run", "load_ipython_extension", "record", "report", "whatif"]
