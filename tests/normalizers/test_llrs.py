"""LLRs against known truths: with no ids, after a drift, far out, and their intervals."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesnorm as bn
from bayesnorm.model.levelling import NO_ENDS
from bayesnorm.normalizers.calibration import fallen, one_sitting
from bayesnorm.normalizers.weights import Fusion


def fitted_like(norm, trials):
    """A fit that borrows the draws of another, which saves sampling."""
    return bn.fit(trials, posterior=norm.idata, warp=False)


def cllr(norm, trials):
    llrs, genuine = norm.normalize(trials), (trials["label"] == "genuine").to_numpy()
    return bn.metrics.cllr(genuine=llrs[genuine], impostor=llrs[~genuine])


@pytest.mark.parametrize(
    ("genuine", "impostor", "scores"),
    [
        ([(1, stats.norm(3.25))], stats.norm(), (0.5, 2.75)),
        ([(1, stats.norm(4, 2))], stats.norm(), (0, 3.25)),
        ([(1, stats.gamma(22))], stats.gamma(9), (11, 19)),
        ([(0.2, stats.norm(1.5)), (0.8, stats.norm(4))], stats.norm(), (-0.5, 3)),
    ],
)
def test_with_no_ids_the_llr_converges_to_the_truth(norm, genuine, impostor, scores):
    def spread(distribution, count):
        return distribution.ppf((np.arange(count) + 0.5) / count)

    count, scores = 40_000, np.linspace(*scores, 30)
    own = [spread(part, round(share * count)) for share, part in genuine]
    labels = np.repeat(["genuine", "impostor"], count)
    trials = {"score": np.concatenate([*own, spread(impostor, count)]), "label": labels}
    found = fitted_like(norm, pd.DataFrame(trials)).normalize(pd.DataFrame({"score": scores}))
    truth = np.log(sum(share * part.pdf(scores) for share, part in genuine) / impostor.pdf(scores))
    np.testing.assert_allclose(found, truth, atol=0.2)


def test_a_drift_is_allowed_for_unless_sessions_show_its_size(system, norm, dev, monkeypatch):
    later = system.trials(people=20, genuine=20, batch=1)
    lower = later.assign(score=later["score"] - 1.5 * (later["label"] == "genuine"))
    days = pd.concat(
        [dev.assign(session="1"), later.query("label == 'genuine'").assign(session="2")]
    )
    with_sessions = fitted_like(norm, days)
    assumed, without = norm.diagnose().details["calibration"], with_sessions.diagnose().details
    assert assumed["cllr_without_drift"] < assumed["cllr"] < assumed["cllr_after_large_drift"]
    assert "cllr_without_drift" not in without["calibration"]

    monkeypatch.setattr("bayesnorm.normalizers.calibration.DRIFTS", [(0.0, 1.0)])
    trusting = bn.fit(dev)
    assert cllr(norm, lower) < 0.9 * cllr(trusting, lower)
    assert cllr(norm, later) < 1.1 * cllr(trusting, later)
    np.testing.assert_array_equal(
        fitted_like(norm, days).normalize(later), with_sessions.normalize(later)
    )


def test_all_systems_fall_together_by_their_own_deviations(fused):
    scorer, rows = fused.scorer, one_sitting(fused.scorer)
    before, after = (fallen(scorer, rows, fall).ratios for fall in (0, 2))
    for first, second, system in zip(before, after, scorer.systems, strict=True):
        population, fall = system.method.population, (first.place - second.place)
        between = population.s[1] / np.sqrt(population.kappa[1])
        np.testing.assert_allclose(fall[~np.isnan(first.llr)], 2 * between)


def test_llrs_level_off_where_the_trials_end_and_still_rise(norm):
    """The fit has 180 genuine trials, and 2,400 pairs of impostor and model."""
    plain = replace(norm, scorer=replace(norm.scorer, fusion=Fusion()))
    scores = np.linspace(-30, 60, 2000)
    before, after = (x.normalize(scores, "user07") for x in (plain, norm))
    inside = (-np.log(180) < before) & (before < np.log(2400 / 3))
    np.testing.assert_array_equal(after[inside], before[inside])
    assert (np.diff(after) > 0).all()
    assert before.max() > 25
    assert after.max() < np.log(2400 / 3) + 5
    assert after.min() > -np.log(180) - 5


@pytest.mark.parametrize("aim", [{"fmr": 0.01}, {"fmr": 1e-6}, {"fnmr": 1e-3}])
def test_levelling_moves_no_cut_even_an_extrapolated_one(norm, aim):
    plain = replace(norm, scorer=replace(norm.scorer, fusion=Fusion()))
    assert plain.scorer.held_out().ends == NO_ENDS
    cuts = [x.threshold(**aim, extrapolate=True).raw for x in (norm, plain)]
    np.testing.assert_allclose(*cuts, atol=0.02)


def test_the_interval_holds_the_llr_however_far_out(norm):
    scores = np.linspace(-10, 25, 70)
    (lower, upper), llrs = norm.interval(scores, "user07"), norm.normalize(scores, "user07")
    assert ((lower <= llrs) & (llrs <= upper)).all()
    assert ((lower < llrs) & (llrs < upper)).mean() > 0.9


def test_the_interval_has_the_uncertainty_of_the_fusion_weights(fused, later_table):
    """An offset whose deviation is 20 swamps all else, so the interval is that of a normal."""
    covariances = [0 * own for own in fused.scorer.fusion.covariances]
    covariances[len(fused.systems)][-1, -1] = 20**2
    subsets = [replace(subset, ends=NO_ENDS) for subset in fused.scorer.fusion.subsets]
    fusion = replace(fused.scorer.fusion, subsets=subsets, covariances=covariances)
    trials = later_table.dropna(subset=list(fused.systems)).iloc[:20]
    lower, upper = replace(fused, scorer=replace(fused.scorer, fusion=fusion)).interval(trials)
    assert np.median(upper - lower) == pytest.approx(2 * 1.645 * 20, rel=0.1)
