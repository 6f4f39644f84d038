"""Each model's own error rates, against simulations in which they are known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import bayesnorm as bn
from bayesnorm.constants import GENUINE_DRIFT
from bayesnorm.simulation.population import System


def assert_bounds_hold(risk, about, true):
    assert np.mean(true > risk[f"{about}_upper"]) < 0.08
    assert np.mean(true < risk[f"{about}_lower"]) < 0.08


@pytest.mark.parametrize("shape", ["gaussian", "heavy"])
def test_the_bounds_on_fmr_hold_and_say_more_than_a_models_own_errors(shape):
    tables = []
    for system in (System(60, shape=shape, seed=seed) for seed in range(8)):
        table = bn.fit(system.trials(people=50), "z").threshold(fmr=0.02).table
        tables.append(table.assign(true=system.fmr(table["threshold"])))
    risk = pd.concat(tables)
    assert_bounds_hold(risk, "fmr", risk["true"])
    assert risk["fmr_upper"].mean() < risk["fmr_upper_alone"].mean() / 2


def test_a_models_own_errors_count_where_tails_differ():
    """All models have one mean and variance. Half are skewed upwards, and half downwards."""
    random, upwards = np.random.default_rng(0), np.arange(100) % 2 == 0
    scores = np.where(upwards, 1, -1)[:, None] * (random.exponential(size=(100, 200)) - 1)
    model, person = (x.ravel().astype(str) for x in np.indices(scores.shape))
    trials = {"model": np.char.zfill(model, 2), "probe_subject": np.char.add("guest", person)}
    trials = pd.DataFrame(trials).assign(label="impostor", score=scores.ravel())
    owners = trials[::200].assign(label="genuine", score=random.normal(5, 1, 100))
    trials = pd.concat([trials, owners.assign(probe_subject=owners["model"])])
    threshold = bn.fit(trials, "z").threshold(fmr=0.04)
    true, risk = upwards * np.exp(-1 - threshold.raw.values), threshold.table
    assert np.mean(true > risk["fmr_upper"]) < 0.05
    assert risk["fmr"][upwards].mean() == pytest.approx(true[upwards].mean(), rel=0.15)
    assert risk["fmr"][~upwards].max() < 0.002


def test_the_bounds_on_fnmr_hold_also_when_scores_fall_by_the_allowance(system, threshold):
    risk, truth = threshold.risk, system.truth
    deviate = (8 * np.log1p(threshold.raw.values / 8) - truth.genuine_mean) / truth.genuine_sd
    for fall in (0, GENUINE_DRIFT):
        assert_bounds_hold(risk, "fnmr", ndtr(deviate.to_numpy() + fall))
    assert (risk["fnmr_lower"] <= risk["fnmr"]).all()
    assert risk["fnmr_upper"].median() < 0.8


def test_later_users_get_bounds_that_hold_and_uncounted_trials_vouch_for_nothing(tmp_path):
    first, later = (System(200, shape="heavy", seed=x, prefix=f"set{x}-") for x in (0, 1))
    norm, cohort = bn.fit(first.trials(people=60), "z"), later.trials(people=60, batch=1)
    norm.threshold(fmr=0.02).save(tmp_path / "threshold.nc")
    norm.save(tmp_path / "light.nc", scoring_only=True)
    for fit, counted in ((norm, True), (bn.load(tmp_path / "light.nc"), False)):
        threshold = bn.load(tmp_path / "threshold.nc").extend(fit.enroll(cohort))
        table = threshold.table.loc[later.truth.index]
        assert_bounds_hold(table, "fmr", later.fmr(table["threshold"]))
        assert (table["fmr_upper_alone"] < 0.5).all() == counted
