"""A fit in a locked-down container is the fit that a workstation makes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import bayesnorm as bn

PROGRAM = """
import sys
import bayesnorm as bn
bn.fit("dev.parquet").save("norm.nc")
assert bn.load("norm.nc").normalize(1.0, "user00")
assert "pymc" in sys.modules and "installed" in bn.__file__
"""


def test_a_read_only_install_with_no_home_and_float32_fits_alike(dev, norm, tmp_path):
    package = tmp_path / "installed" / "bayesnorm"
    shutil.copytree(Path(bn.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file where a folder would have to be made stops even root from writing.
    for source in list(package.rglob("__init__.py")):
        source.with_name("__pycache__").touch()
    (tmp_path / "file").touch()
    dev.to_parquet(tmp_path / "dev.parquet")
    caches = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "MPLCONFIGDIR")
    environment = {name: value for name, value in os.environ.items() if name not in caches} | {
        "HOME": str(tmp_path / "file" / "home"),
        "PYTHONPATH": str(package.parent),
        "PYTENSOR_FLAGS": "floatX=float32,numba__fastmath=True,cxx=",
    }
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment, check=True)
    there = bn.load(tmp_path / "norm.nc")
    np.testing.assert_array_equal(
        there.normalize(2.0, norm.models), norm.normalize(2.0, norm.models)
    )


def test_loading_and_scoring_import_no_sampler_and_no_plots(norm, tmp_path):
    norm.save(tmp_path / "norm.nc")
    program = (
        "import sys, bayesnorm as bn; norm = bn.load('norm.nc'); "
        "norm.normalize(1.0, 'user00'); norm.threshold(fmr=0.05); assert norm.convergence.ok; "
        "print({'pymc', 'pytensor', 'nutpie', 'arviz', 'matplotlib'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.split() == ["set()"]
