"""Every member of `Threshold` works for every kind of look-up."""

import numpy as np
import pytest

import bayesnorm as bn
from bayesnorm import constants


@pytest.fixture(params=["by model", "combined", "by size"])
def case(request):
    """A fit, a threshold on it, and later trials."""
    names = {
        "by model": ("norm", "threshold", "evaluation"),
        "combined": ("fused", "decision", "later_table"),
        "by size": ("fcdt", "rule", "adapted"),
    }
    return [request.getfixturevalue(name) for name in names[request.param]]


def test_every_member_works(case, tmp_path):
    fit, threshold, later = case
    calls = {
        "accepts": [later],
        "margins": [later],
        "evidence": [later],
        "check": [later],
        "extend": [fit],
        "require_fit": [fit],
        "saved": [],
        "save": [tmp_path / "threshold.nc"],
        "to_dict": [],
        "to_onnx": [tmp_path / "decision.onnx"],
    }
    assert isinstance(threshold, bn.Threshold)
    for name in {x for x in dir(bn.Threshold) if x[0] != "_"} - {"of", "restore", "to_csv"}:
        member = getattr(threshold, name)
        if callable(member):
            member(*calls[name])
    assert threshold.fmr.upper <= threshold.target
    loaded = bn.load(tmp_path / "threshold.nc")
    np.testing.assert_array_equal(loaded.accepts(later), threshold.margins(later) >= 0)
    assert loaded.provenance["constants"] == constants.recorded()
