"""Files that a release saved, from simulated scores. They must open whole in every later one.

Never regenerate a folder under saved/: add one for each new format. `answers.json` holds what the
release that wrote the files got from them.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import bayesnorm as bn
from bayesnorm.io.storage import FORMAT_VERSION
from bayesnorm.loading import KINDS

SAVED = Path(__file__).parent / "saved"
SCORES = [-1.0, 2.0, 5.0]
SIZES = {"password_length": [120, 300], "training_frames": 1000}
PROBES = [[1, 0.5, -1, 0.1, 0.3, -0.5], [-1, 0.5, 0.2, 1, 0.3, 0.5]]
NEWCOMER = {"model": ["new", "new"], "label": ["genuine", "impostor"], "score": [4.0, 0.5]}

TABLE = {
    "model": ["user3", "user4", "new"],
    "label": ["impostor"] * 3,
    "face": SCORES,
    "voice": [0.5, np.nan, 3.0],
    "duration": [5.0, 9.0, np.nan],
    "device": ["phone", "kiosk", "watch"],
} | {
    f"{system}_cohort_{name}": [value] * 3
    for system in ("face", "voice")
    for name, value in {"mean": 0.1, "sd": 1.0, "top": 1.5}.items()
}


def answers(saved):
    """Numbers that need every part of the file."""
    if isinstance(saved, bn.Verifier):
        template = (SAVED / "format-3/template.bin").read_bytes()
        result = saved.verify(template, PROBES, duration=3)
        return [*result.llr, *result.accepted, saved.poisoned_fmr.upper, saved.threshold.fmr.upper]
    if len(getattr(saved, "systems", ())) > 1:
        if isinstance(saved, bn.Threshold):
            return list(saved.evidence(TABLE, unknown="average").value)
        enrolled = saved.enroll(TABLE | {"model": ["new"] * 3})
        return [*enrolled.normalize(TABLE), saved.held_out()["normalized"].mean()]
    if hasattr(saved, "at") and len(saved.models):
        return list(saved.at(**SIZES, model=saved.models.index[0]))
    if isinstance(saved, bn.Normalizer):
        enrolled = saved.enroll(NEWCOMER).normalize(SCORES, "new")
        return [*saved.normalize(SCORES, "user3"), *enrolled, saved.held_out()["normalized"].mean()]
    if hasattr(saved, "raw"):
        return [*saved.raw.values, saved.fmr.upper, saved.risk["fmr"].max().item()]
    return list(saved.at(**SIZES) if hasattr(saved, "at") else saved.band(0.05, **SIZES).median)


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.nc")), ids=lambda x: f"{x.parent.name}-{x.stem}"
)
def test_a_released_file_gives_its_answers(path):
    expected = json.loads(path.with_name("answers.json").read_text())[path.stem]
    np.testing.assert_allclose(answers(bn.load(path)), expected, rtol=1e-5, atol=1e-6)


def test_every_kind_of_the_present_format_has_a_file():
    assert {path.stem for path in SAVED.glob(f"format-{FORMAT_VERSION}/*.nc")} >= KINDS.keys()


def test_the_first_formats_threshold_still_checks_extends_and_saves(tmp_path):
    norm, threshold = (
        bn.load(SAVED / f"format-1/{x}.nc") for x in ("bayes-normalizer", "threshold")
    )
    threshold.require_fit(norm)
    later = bn.simulate(len(norm.models), 30)[1]
    assert (
        threshold.check(later).fmr.errors
        == threshold.accepts(later)[later.label == "impostor"].sum()
    )
    threshold.extend(norm).save(tmp_path / "again.nc")
    np.testing.assert_array_equal(bn.load(tmp_path / "again.nc").raw, threshold.raw)
