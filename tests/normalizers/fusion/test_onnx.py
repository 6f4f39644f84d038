"""The exported graph, run by ONNX Runtime, against the threshold itself."""

import numpy as np
import onnx
import onnxruntime
import pytest
from scipy.special import expit

import bayesnorm as bn


def assert_same_decisions(threshold, trials, path, unknown="average"):
    threshold.to_onnx(path, unknown=unknown)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    columns = trials.assign(group=trials.get("device"))
    inputs = {
        given.name: columns[given.name].astype(object).fillna("").to_numpy()
        if "string" in given.type
        else columns[given.name].to_numpy(float)
        for given in session.get_inputs()
    }
    accepted, margin = session.run(["accepted", "margin"], inputs)
    known = trials["model"].isin(threshold.table.index).to_numpy() | (unknown == "average")
    np.testing.assert_array_equal(accepted, threshold.accepts(trials, unknown="average") & known)
    expected = threshold.evidence(trials, unknown="average").value
    finite = known & ~(np.abs(expected) > 1e299)
    np.testing.assert_allclose(margin[finite], expected[finite], atol=1e-9)
    assert 0 < accepted.mean() < 0.5


def spoiled(trials, **values):
    """The trials, with each of these values put into a tenth of its column."""
    random = np.random.default_rng(0)
    trials = trials.drop(columns=["probe", "probe_subject"], errors="ignore")
    for name, odd in (values | {"model": ["stranger"]}).items():
        column = trials[name].to_numpy(object if name in ("model", "device") else float, copy=True)
        for value in odd:
            column[random.random(len(column)) < 0.1 / len(odd)] = value
        trials[name] = column
    return trials


@pytest.mark.parametrize("options", [{}, {"by": "device"}, {"per_model": True}])
def test_a_fused_decision(fused, later, options, tmp_path):
    trials = spoiled(
        later,
        face=[np.nan, 1e4, -1e4],
        voice=[np.nan, 40],
        duration=[np.nan, 0, -3, 60, 1e9],
        device=[None, "toaster"],
        voice_cohort_mean=[np.nan, 3, -99],
    )
    threshold = fused.threshold(fmr=0.05, **options)
    assert_same_decisions(threshold, trials, tmp_path / "decide.onnx")


def test_distances_with_bounds_and_a_covariate(table, later, tmp_path):
    dev, trials = (
        x.assign(score=expit(-x["face"] / 2)).filter(regex="^(?!face|voice)")
        for x in (table, later)
    )
    norm = bn.fit(dev, covariates=["duration"], distance=True, bounds=(0, 1))
    trials = spoiled(trials, score=[np.nan, 0, 1, -0.1, 7])
    assert_same_decisions(norm.threshold(fmr=0.05), trials, tmp_path / "decide.onnx")


@pytest.mark.parametrize("unknown", ["error", "average"])
def test_plain_cuts_for_groups_of_models(dev, evaluation, unknown, tmp_path):
    dev, trials = (
        x.assign(score=-x["score"], device=np.where(x["model"].cat.codes % 2, "a", "b"))
        for x in (dev, evaluation)
    )
    threshold = bn.fit(dev, "z", distance=True, bounds=(-50, 50)).threshold(fmr=0.05, by="device")
    trials = spoiled(trials, score=[np.nan, -99], device=[None, "a", "c"])
    assert_same_decisions(threshold, trials, tmp_path / "decide.onnx", unknown)
