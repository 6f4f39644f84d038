"""Each step of the work on real scores, through the library and as a whole command."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial

import bayesnorm as bn
from benchmarks import timing
from benchmarks.corpus import FOLDER

VOXCELEB = FOLDER / "voxceleb-resnet34l"


quickest = partial(timing.quickest, repeat=3)


def rows():
    """Step and seconds."""
    files = VOXCELEB / "dev.csv.gz", VOXCELEB / "eval.csv.gz"
    dev, evaluation = map(bn.read_scores, files)
    yield "fit", quickest(lambda: bn.fit(dev))
    norm, newcomer = bn.fit(dev), dev[dev.model == dev.model[0]].assign(model="newcomer")
    # A copy has held no trial out yet.
    yield "threshold", quickest(lambda: replace(norm).threshold(fmr=0.001))
    threshold = norm.threshold(fmr=0.001)
    yield "check", quickest(lambda: threshold.check(evaluation))
    yield "enroll one model", quickest(lambda: norm.enroll(newcomer))
    yield "diagnose", quickest(lambda: replace(norm).diagnose())
    with tempfile.TemporaryDirectory() as folder:
        yield "report", quickest(lambda: bn.report(norm, evaluation, threshold, f"{folder}/r.html"))
        yield "compare", quickest(lambda: str(bn.compare(dev, evaluation)))
        for command in (
            ["--help"],
            ["fit", files[0]],
            ["threshold", "norm.nc", "--fmr", "0.001"],
            ["score", "norm.nc", files[1], "-o", "scored.csv"],
            ["report", "norm.nc", files[1]],
        ):
            line = [sys.executable, "-m", "bayesnorm", *command]
            run = partial(subprocess.run, line, cwd=folder, check=True, capture_output=True)
            yield f"bayesnorm {command[0]}", quickest(run)

    adapting = bn.read_scores(FOLDER / "adaptation-cmu" / "dev.csv.gz")
    yield "FCDT fit, on adaptation-cmu", quickest(lambda: bn.fit_fcdt(adapting))
    fcdt = bn.fit_fcdt(adapting)
    yield "FCDT rule", quickest(lambda: fcdt.threshold(fmr=0.02))
    rule = fcdt.threshold(fmr=0.02)
    yield (
        "FCDT look-up",
        quickest(lambda: rule.at(password_length=8, training_frames=80), number=2000),
    )
