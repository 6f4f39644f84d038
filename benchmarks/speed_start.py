"""The whole `bayesnorm fit` command, the first time on a machine and later, beside its imports.

Run from the checkout: python -m benchmarks.speed_start

Each round points every cache (Numba's, PyTensor's and ArviZ's) at an empty folder.
The scores are simulated.
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import bayesnorm as bn

ROUNDS, REPEATS = 2, 2


def seconds(folder, *arguments):
    """The wall time and the processor time of one Python process."""
    caches = {
        "NUMBA_CACHE_DIR": f"{folder}/numba",
        "PYTENSOR_FLAGS": f"base_compiledir={folder}/pytensor",
        "XDG_CACHE_HOME": f"{folder}/cache",
    }
    start, before = time.perf_counter(), os.times()
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=folder, env=os.environ | caches, check=True, capture_output=True)
    after = os.times()
    return time.perf_counter() - start, sum(after[2:4]) - sum(before[2:4])


def measure():
    """The least wall and processor seconds of the imports, a first fit and a later fit."""
    compileall.compile_dir(Path(bn.__file__).parent, quiet=1)  # as installing does
    fit, imports = ("-m", "bayesnorm", "fit", "dev.csv"), ("-c", "import pymc, nutpie, arviz")
    times = {"imports": [], "first fit": [], "later fit": []}
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            bn.simulate(models=150, people=50, seed=7)[0].to_csv(
                Path(folder, "dev.csv"), index=False
            )
            times["first fit"].append(seconds(folder, *fit))
            for _ in range(REPEATS):
                times["imports"].append(seconds(folder, *imports))
                times["later fit"].append(seconds(folder, *fit))
    return {name: np.min(runs, axis=0) for name, runs in times.items()}


if __name__ == "__main__":
    found = measure()
    print(f"{'':10}{'wall':>8}{'ratio':>7}{'processor':>12}{'ratio':>7}")
    for name, (wall, processor) in found.items():
        ratios = found[name] / found["imports"]
        print(f"{name:10}{wall:7.1f}s{ratios[0]:7.2f}{processor:11.1f}s{ratios[1]:7.2f}")
