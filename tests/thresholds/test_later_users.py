"""What later users bring must not open their accounts, and must not lead to a dead end."""

import warnings

import numpy as np
import pandas as pd
import pytest

import bayesnorm as bn
from bayesnorm.errors import InputError
from bayesnorm.simulation.population import System

LATER = System(models=50, shape="gaussian", seed=8, prefix="later")
FAULTS = {
    "a deviation low": lambda scores: scores - 1,
    "three deviations low": lambda scores: scores - 3,
    "constant": lambda scores: 0 * scores,
    "squeezed": lambda scores: 0.4 * scores,
    "muted every other time": lambda scores: np.where(np.arange(len(scores)) % 2, scores, -6),
    "low and wide": lambda scores: 2.5 * scores - 3,
}


@pytest.fixture(scope="module", params=["bayes", "z"])
def first(request):
    trials = System(models=80, shape="gaussian", seed=7).trials(people=80, repeats=1)
    return bn.fit(trials, request.param)


@pytest.fixture(scope="module")
def cohort():
    return LATER.trials(people=80, repeats=1, batch=1).query("label == 'impostor'")


def true_fmr(threshold):
    return LATER.fmr(threshold.raw.sel(model=LATER.truth.index.to_numpy())).mean()


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_faulty_cohort_lowers_no_cut(first, cohort, fault):
    with pytest.warns(UserWarning, match="set aside"):
        larger = first.enroll(cohort.assign(score=fault(cohort["score"])))
    assert true_fmr(first.threshold(0.01).extend(larger)) < 0.015
    assert true_fmr(larger.threshold(0.01)) < 0.015
    mended = first.threshold(0.01).extend(larger.enroll(cohort))
    assert set(mended.table["standing"]) == {"fitted", "cohort"}


def test_a_fault_shows_where_users_enrol_one_at_a_time(first, cohort):
    larger = first
    with warnings.catch_warnings(action="ignore"):
        for _, own in cohort.groupby("model", observed=True):
            larger = larger.enroll(own.assign(score=own["score"] - 1))
    assert true_fmr(first.threshold(0.01).extend(larger)) < 0.02
    assert (larger.counts["impostor"] == 0).sum() > 35


def test_mended_and_dropped_cohorts_count_against_nobody(first, cohort):
    early, ids = first, LATER.truth.index[:8]
    few = cohort[cohort["model"].isin(ids)]
    with warnings.catch_warnings(action="ignore"):
        for _, own in few.groupby("model", observed=True):
            early = early.enroll(own.assign(score=own["score"] - 1.3))
    for norm in (early.enroll(few, replace=True), early.drop(ids).enroll(few)):
        assert (norm.counts.loc[ids, "impostor"] == 80).all()


def test_unnamed_cohort_scores_serve_their_model_and_are_no_evidence(first, cohort):
    larger = first.enroll(cohort[["model", "score"]])
    before, after = first.threshold(0.01), larger.threshold(0.01)
    assert (after.unit, after.fmr) == ("people", before.fmr)
    pd.testing.assert_frame_equal(after.table, before.extend(larger).table)
    assert larger.threshold(0.01, assume_independent=True).unit == "people"
    alone = larger.drop(first.models)
    with pytest.raises(InputError, match="probe_subject"):
        alone.threshold(0.05)
    assert alone.enroll(cohort, replace=True).threshold(0.05).unit == "people"


def test_a_second_template_is_not_merged_with_the_first(first, cohort, tmp_path):
    one, other = (
        cohort[cohort["model"] == name].assign(model="ann", probe=[f"p{n}" for n in range(80)])
        for name in ("later00", "later01")
    )
    enrolled = first.enroll(one)
    enrolled.save(tmp_path / "scoring.nc", scoring_only=True)
    for norm, again in ((enrolled, other[5:]), (bn.load(tmp_path / "scoring.nc"), other)):
        with pytest.raises(InputError, match="replace=True"):
            norm.enroll(again)
        assert norm.enroll(again, replace=True).counts.loc["ann", "impostor"] == len(again)


def test_an_unknown_user_has_an_interval(norm):
    lower, upper = norm.interval([2.5, 2.5], ["stranger", "user07"], unknown="average")
    assert lower[0] < norm.normalize(2.5, "stranger", unknown="average") < upper[0]
    assert (lower[1], upper[1]) == norm.interval(2.5, "user07")


def test_cuts_on_a_combined_llr_are_not_called_raw(decision):
    with pytest.raises(InputError, match="accepts"):
        decision.raw  # noqa: B018
    assert np.isfinite(decision.table["threshold"]).all()


def test_high_scores_count_however_alike_they_are(first):
    threshold = first.threshold(0.01)
    lamb = {"model": ["lamb"] * 60, "score": np.linspace(3.9, 4.1, 60)}
    assert not threshold.extend(first.enroll(lamb)).accepts(4.0, "lamb")
