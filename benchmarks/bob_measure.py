"""bob.measure as an oracle, in an environment of its own because it pins NumPy 1.

`ask_bob` creates the environment on first use, then runs this file inside it.
"""

import json
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import numpy as np

ENVIRONMENT = Path(__file__).parents[1] / ".venv-bob"
EPC_POINTS = 50


def ask_bob(question, **scores):
    """Run `figures` or `seconds` on `dev_genuine`, `dev_impostor`, `genuine` and `impostor`."""
    python = ENVIRONMENT / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    if not (ready := ENVIRONMENT / "ready").exists():
        print(f"Installing bob.measure in {ENVIRONMENT}", file=sys.stderr)
        venv.create(ENVIRONMENT, clear=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "bob.measure==6.1.1"], check=True)
        ready.touch()
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "scores.npz", **scores)
        return json.loads(subprocess.check_output([python, "-I", __file__, question, path]))


def figures(dev_genuine, dev_impostor, genuine, impostor):
    from bob import measure

    threshold = measure.eer_threshold(impostor, genuine)
    fmr, fnmr = measure.farfrr(impostor, genuine, threshold)
    curve = measure.epc(dev_impostor, dev_genuine, impostor, genuine, EPC_POINTS, False, True)
    return {
        "eer_threshold": threshold,
        "fmr": fmr,
        "fnmr": fnmr,
        "epc_hter": curve[1].tolist(),
        "epc_threshold": curve[2].tolist(),
    }


def seconds(**scores):
    figures(**{name: values[:100] for name, values in scores.items()})  # Compiling is not timed.
    start = time.perf_counter()
    figures(**scores)
    return time.perf_counter() - start


if __name__ == "__main__":
    answer = {"figures": figures, "seconds": seconds}[sys.argv[1]]
    print(json.dumps(answer(**np.load(sys.argv[2]))))
