"""What `cuwhy report` and `cuwhy whatif` say, as objects that display as that text."""

import html
import importlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ._binary import Error, output


class _Answer:
    def __init__(self, command: str, path: str | os.PathLike[str], options: list[str]) -> None:
        self.path = Path(path).absolute()
        self._command, self._options = command, options
        #: What the command prints with `--json`.
        self.data: dict[str, Any] = json.loads(self._ask(command, "--json"))

    def _ask(self, *command: str) -> str:
        return output(*command, *self._options, str(self.path))

    @cached_property
    def _text(self) -> str:
        return self._ask(self._command).rstrip()

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return f'<pre style="line-height: 1.25">{html.escape(self._text)}</pre>'


@dataclass(frozen=True)
class Finding:
    """A fix, and what it would gain. There are several causes if they hide each other."""

    causes: tuple[str, ...]
    #: What the host was doing, such as "data-loading".
    reason: str | None
    site: str | None
    #: Over the whole span, start-up included.
    gain_ns: int
    #: What it takes off each recorded step, where there are steps.
    step_gain_ns: int | None
    fix: str
    #: The same without the tracer's cost, as the report prints it.
    untraced_step_gain_ns: int | None
    #: What the line called, such as "linalg.inv".
    operator: str | None = None
    #: The path, number and text of the line that `site` names.
    file: str | None = None
    line: int | None = None
    source: str | None = None


def _finding(data: dict[str, Any]) -> Finding:
    parts = data["parts"]
    site: dict[str, Any] = next((site for part in parts for site in part["sites"]), {})
    return Finding(
        tuple(data["causes"]),
        data["reason"],
        data["site"],
        data["gain_ns"],
        data["step_gain_ns"],
        " ".join(part["fix"] for part in parts),
        data["untraced_step_gain_ns"],
        parts[0]["operator"],
        site.get("file"),
        site.get("line"),
        site.get("source"),
    )


class Report(_Answer):
    """Where a run loses time."""

    @property
    def verdict(self) -> str:
        return str(self.data.get("job", self.data)["verdict"])

    @property
    def findings(self) -> list[Finding]:
        """The best first. The report on several ranks has none: see its `data`."""
        return [_finding(finding) for finding in self.data.get("findings", [])]

    @cached_property
    def ops(self) -> Any:
        """A pandas data frame, or else a polars one, with a row for each operation."""
        return self._frame("ops")

    @cached_property
    def gaps(self) -> Any:
        """Likewise, with a row for each gap and its cause."""
        return self._frame("gaps")

    def _frame(self, table: str) -> Any:
        for name, options in (("pandas", {}), ("polars", {"infer_schema_length": None})):
            try:
                library = importlib.import_module(name)
            except ImportError:
                continue
            return library.DataFrame(json.loads(self._ask(table, "--json"))[table], **options)
        raise Error(f"`{table}` needs pandas or polars; install one of them")


class Estimate(_Answer):
    """A replay of a run with some causes removed."""

    @property
    def predicted_ns(self) -> int:
        return int(self.data["predicted_ns"])

    @property
    def gain_ns(self) -> int:
        return int(self.data["gain_ns"])


def options(**values: str | Iterable[str] | None) -> list[str]:
    given = {name: value for name, value in values.items() if value is not None}
    return [f"--{name}={value if isinstance(value, str) else ','.join(value)}" for name, value in given.items()]


def report(
    path: str | os.PathLike[str],
    *,
    range: str | None = None,
    step: str | None = None,
    requests: str | None = None,
    source: str | os.PathLike[str] | None = None,
) -> Report:
    """Reads a trace, or a folder of ranks.

    `range` chooses the NVTX ranges of that name. `step` names the steps, as a range or as a line such as
    `train.py:70`, and `requests` names the ranges that are a server's requests. `source` is the folder that
    the program's source has moved to.
    """
    folder = None if source is None else os.path.abspath(source)
    return Report("report", path, options(range=range, step=step, requests=requests, source=folder))


def whatif(
    path: str | os.PathLike[str],
    fix: str | Iterable[str],
    *,
    at: str | None = None,
    steady: bool = False,
    range: str | None = None,
    step: str | None = None,
    requests: str | None = None,
) -> Estimate:
    """Replays a trace without these causes or reasons: everywhere, or at one site such as `train.py:35`.

    `steady` leaves start-up out. `range`, `step` and `requests` are those of `report`.
    """
    chosen = options(fix=fix, at=at, range=range, step=step, requests=requests)
    return Estimate("whatif", path, [*chosen, "--steady"] if steady else chosen)
