"""Single models' intervals where the hierarchy is wrong, against simulations with known truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesnorm as bn
from bayesnorm.normalizers.lack_of_fit import LackOfFit

MODELS, PEOPLE, REPEATS = 300, 40, 3
SD = np.exp(np.random.default_rng(1).normal(0, 0.2, MODELS))


def scorer_of(rho, effects):
    """A classical fit has the same posterior of each model, and needs no sampling."""
    shared, own = effects((MODELS, PEOPLE, 1)), effects((MODELS, PEOPLE, REPEATS))
    rho = np.reshape(rho, (-1, 1, 1))
    scores = SD[:, None, None] * (np.sqrt(rho) * shared + np.sqrt(1 - rho) * own)
    model, person, _ = (x.ravel().astype(str) for x in np.indices(scores.shape))
    trials = {"model": np.char.zfill(model, 3), "probe_subject": np.char.add("guest", person)}
    trials = pd.DataFrame(trials).assign(label="impostor", score=scores.ravel())
    owners = trials[:: PEOPLE * REPEATS].assign(label="genuine", score=5 + effects(MODELS))
    return bn.fit(pd.concat([trials, owners.assign(probe_subject=owners["model"])]), "z").scorer


def coverage(scorer, lack):
    """Of the true deviations by 90% intervals."""
    cells = lack.corrected(scorer.posterior, scorer.method.population, scorer.enrolment.moments)
    rank = stats.chi2.cdf(cells.scatter[:, 0] / (SD / scorer.method.axis.unit) ** 2, cells.nu[:, 0])
    return np.mean(abs(rank - 0.5) < 0.45)


def test_next_to_nothing_changes_where_the_hierarchy_is_right():
    scorer = scorer_of(0.5, np.random.default_rng(0).standard_normal)
    lack = LackOfFit.of(scorer)
    assert (lack.mean_effect, lack.variance_effect) == pytest.approx((1, 1), abs=0.1)
    assert lack.variance_between < 0.005
    assert 0.87 < coverage(scorer, lack) < coverage(scorer, LackOfFit()) + 0.04


def test_the_design_effect_is_that_of_the_kurtosis():
    """A Laplace variable's square has a variance of 5, where a Gaussian's has 2."""
    scorer = scorer_of(0, lambda size: np.random.default_rng(0).laplace(0, 0.5**0.5, size))
    lack = LackOfFit.of(scorer)
    assert lack.variance_effect == pytest.approx(2.5, rel=0.15)
    assert coverage(scorer, LackOfFit()) < 0.8 < 0.86 < coverage(scorer, lack) < 0.95


def test_models_may_differ_in_how_alike_a_persons_scores_are():
    random = np.random.default_rng(0)
    scorer = scorer_of(random.uniform(0.5, 0.95, MODELS), random.standard_normal)
    assert coverage(scorer, LackOfFit()) < 0.6
    assert 0.85 < coverage(scorer, LackOfFit.of(scorer)) < 0.95


def test_a_thinned_sample_shows_the_same_design_effects():
    random = np.random.default_rng(0)
    scorer = scorer_of(0.5, random.standard_normal)
    thinned = scorer.sample[random.random(len(scorer.sample)) < 0.25].assign(weight=4.0)
    lack = LackOfFit.of(replace(scorer, enrolment=replace(scorer.enrolment, sample=thinned)))
    assert (lack.mean_effect, lack.variance_effect) == pytest.approx((1, 1), abs=0.2)


def test_a_fit_saved_for_scoring_gives_the_same_intervals(fused, tmp_path):
    fused.save(tmp_path / "light.nc", scoring_only=True)
    light, last = bn.load(tmp_path / "light.nc"), fused.systems[-1]
    xr.testing.assert_allclose(light.model_parameters(), fused.model_parameters())
    xr.testing.assert_allclose(light.system(last).zoo(), fused.system(last).zoo())
