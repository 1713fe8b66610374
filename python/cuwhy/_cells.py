"""A notebook's cells are in no file. The report reads their lines from copies."""

import linecache
from contextlib import suppress
from pathlib import Path


def copy_cells(folder: Path) -> None:
    """Puts each cell under `folder`, at the name that its frames have. IPython makes that from its text."""
    for name, entry in list(linecache.cache.items()):
        # Of what Python keeps for tracebacks, only code that was never read from a file has no time.
        if len(entry) == 4 and entry[1] is None:
            copy = folder.joinpath(*(part for part in Path(name).parts if part not in ("/", "..")))
            with suppress(OSError, ValueError):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text("".join(entry[2]), encoding="utf-8")
