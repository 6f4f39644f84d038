"""Inputs that could be misread, paired wrongly or counted twice."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesnorm as bn
from bayesnorm.errors import InputError


@pytest.fixture(scope="module")
def z(dev):
    return bn.fit(dev, "z")


def test_a_score_outside_the_bounds_is_a_failure(dev):
    distances = dev.assign(score=20 - dev["score"])
    norm = bn.fit(distances, "ms-llr", distance=True, bounds=(0, np.inf))
    assert np.isnan(norm.normalize([-1, -9999, 0, 15], "user00")).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(("distance", "code"), [(False, -9999), (False, 9999), (True, -9999)])
def test_a_placeholder_is_fitted_and_scored_as_a_missing_score(dev, distance, code):
    scores, failed = dev["score"] * (-1 if distance else 1), np.arange(len(dev)) % 5 == 0
    coded, missing = (
        bn.fit(dev.assign(score=scores.mask(failed, x)), "ms-llr", distance=distance)
        for x in (code, np.nan)
    )
    np.testing.assert_allclose(coded.normalize(1, coded.models), missing.normalize(1, coded.models))
    assert coded.provenance["failures_to_acquire"] == failed.sum()
    assert np.isnan(coded.normalize(float(code), "user00"))
    assert "placeholders" in [finding.check for finding in coded.diagnose()]
    later = {"model": ["new"] * 2, "label": ["impostor"] * 2, "score": [code, 0.5]}
    assert coded.enroll(later).counts["impostor"]["new"] == 1


def test_a_floor_that_holds_nearly_all_impostors_is_a_score(dev):
    scores = np.where(dev["label"] == "genuine", 1000 + dev["score"], 0)
    assert bn.fit(dev.assign(score=scores), "raw").provenance["failures_to_acquire"] == 0


def test_data_arrays_are_paired_by_dimension_and_coordinate(z):
    ids, values = list(z.models[:5]), np.arange(25.0).reshape(5, 5)
    scores = xr.DataArray(values, {"model": ids, "probe": ids}, ("model", "probe"))
    expected = z.normalize(values, np.array(ids)[:, None])
    np.testing.assert_array_equal(z.normalize(scores, scores["model"]), expected)
    np.testing.assert_array_equal(z.normalize(scores.T, scores["model"][::-1]), expected.T)
    table = pd.DataFrame(values, pd.Index(ids), pd.Index(ids))
    np.testing.assert_array_equal(z.normalize(table, table.index), expected)
    with pytest.raises(InputError, match="coordinates"):
        z.normalize(scores, scores["model"][:3])


def test_series_are_paired_by_index(z, dev):
    shuffled = dev["model"].sample(frac=1, random_state=0)
    expected = z.normalize(dev["score"], dev["model"])
    np.testing.assert_array_equal(z.normalize(dev["score"], shuffled), expected)
    with pytest.raises(InputError, match="to_numpy"):
        z.normalize(dev["score"][:5], dev["model"][5:10])


@pytest.mark.parametrize("scoring_only", [False, True])
def test_trials_cannot_be_enrolled_twice(z, dev, evaluation, scoring_only, tmp_path):
    z.save(tmp_path / "norm.nc", scoring_only=scoring_only)
    norm, own = bn.load(tmp_path / "norm.nc"), dev[dev["model"] == "user00"]
    new = evaluation[evaluation["model"] == "user00"].head(2)
    grown = norm.enroll(new)
    assert grown.counts["genuine"]["user00"] == 5
    for again in (own.head(2), own[:-1], new, *[own.round(4)] * (not scoring_only)):
        with pytest.raises(InputError, match="count twice"):
            grown.enroll(again)


@pytest.mark.parametrize("scoring_only", [False, True])
def test_new_integer_scores_are_not_taken_for_repeats(dev, evaluation, scoring_only, tmp_path):
    bn.fit(dev.round(), "z").save(tmp_path / "norm.nc", scoring_only=scoring_only)
    norm = bn.load(tmp_path / "norm.nc")
    for model, later in list(evaluation.round().groupby("model", observed=True))[:12]:
        assert norm.enroll(later.head(3)).counts["genuine"][model] == 6


def test_a_dropped_user_is_not_named_as_an_impostor_either(dev, tmp_path):
    people = dev["probe_subject"].astype(str).replace("impostor0-1", "user03")
    trials = dev.assign(probe_subject=people).query("label == 'genuine' or model != probe_subject")
    norm = bn.fit(trials, "z")
    norm.drop("user03").save(tmp_path / "norm.nc")
    content = (tmp_path / "norm.nc").read_bytes()
    assert b"user03" not in content
    assert pd.util.hash_array(np.array(["user03"], object)).tobytes() not in content
    assert norm.drop("user03").threshold(0.05).fmr.units == 39


def test_a_replayed_model_is_the_one_that_so_few_scores_would_give(norm, dev):
    cohort_only = norm.enroll(dev[dev["label"] == "impostor"], replace=True)
    replayed = norm.scorer.replayed(impostor=True)
    np.testing.assert_allclose(replayed.raw_cuts(2), cohort_only.scorer.raw_cuts(2), atol=1e-5)
    bare = norm.scorer.replayed(impostor=False).held_out()
    np.testing.assert_allclose(bare.value, norm.normalize(bare.score, "?", unknown="average"))
