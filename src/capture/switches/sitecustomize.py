"""Python imports this at start-up, since `cuwhy try` puts its folder first on PYTHONPATH."""

import os
import sys

# Any interpreter that the program starts comes here, however old it is.
OLDEST_PYTHON = (3, 9)

if sys.version_info >= OLDEST_PYTHON:
    import cuwhy_try

    cuwhy_try.watch_imports()

# This file hides the user's own sitecustomize, which must run as usual.
folder = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != folder]
ours = sys.modules.pop(__name__)
try:
    __import__(__name__)
finally:
    # The import that is under way expects to find a module. If the user has none, `site` ignores the error.
    sys.modules.setdefault(__name__, ours)
