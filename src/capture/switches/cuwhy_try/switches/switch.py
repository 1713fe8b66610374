"""What every switch does: it makes a change, names the edit that would make it, and checks that it held."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from ..models import Models
from ..patching import Site
from ..protocol import log
from ..steps import Steps


class Program(NamedTuple):
    steps: Steps
    models: Models
    # The names of all switches in this run.
    switches: list[str]


class Switch(ABC):
    def __init__(self, name: str, program: Program) -> None:
        self.name = name
        self.program = program
        # The program is still in its `import torch`.
        self.import_site = Site()
        self._edits: set[tuple[str, int, str]] = set()

    @abstractmethod
    def install(self) -> None:
        """Called once torch has been imported."""

    @abstractmethod
    def why_no_effect(self) -> str | None:
        """Called after the timed steps. Completes "it had no effect: …", or is None if the change held."""

    def remark(self) -> str | None:
        """What else the user should know about the time."""
        return None

    def edit(self, change: str, site: Site | None = None) -> None:
        site = site or Site()
        if (site.file, site.line, change) not in self._edits:
            self._edits.add((site.file, site.line, change))
            log("edit", switch=self.name, change=change, **vars(site))

    def report(self) -> None:
        log("effect", switch=self.name, why_none=self.why_no_effect(), remark=self.remark())
