"""PyMC, PyTensor, nutpie and ArviZ, and the settings under which the package uses them.

They take seconds to import, so loading and scoring never import this module.
"""

import atexit
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import RLock

if not os.access(Path.home(), os.W_OK):
    # PyTensor and ArviZ cannot be imported without a folder to write in. The user's choice wins.
    _scratch = TemporaryDirectory(prefix="bayesnorm-")
    atexit.register(_scratch.cleanup)
    os.environ.setdefault("XDG_CACHE_HOME", _scratch.name)
    _flags = os.environ.get("PYTENSOR_FLAGS", "")
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={_scratch.name},{_flags}"

# ArviZ 0.23 announces its successor once a day, when it is imported.
warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)

import arviz as az
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt

__all__ = ["IN_NUMPY", "az", "nutpie", "pm", "pt", "pytensor", "pytensor_settings"]

# The mode for a graph that is evaluated seldom. It runs in NumPy, and compiles nothing.
IN_NUMPY = pytensor.compile.Mode(linker="py", optimizer=None)

_lock = RLock()


@contextmanager
def pytensor_settings(cxx: str = "") -> Iterator[None]:
    """Keep the user's PyTensor settings from changing a result. They are global, hence the lock.

    With Numba's fast arithmetic, code from the cache gives other last digits than fresh code.
    """
    with _lock, pytensor.config.change_flags(floatX="float64", cxx=cxx, numba__fastmath=False):
        yield
