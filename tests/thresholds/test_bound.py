import numpy as np
import pytest
from scipy import stats

import bayesnorm as bn
from bayesnorm.errors import InsufficientDataError
from bayesnorm.thresholds.bound import Tail


def independent(values):
    return Tail(values, None, np.zeros(len(values)))


def crossed(random, people, models, share):
    values = np.sqrt(share) * random.standard_normal((people, 1))
    values = values + np.sqrt(1 - share) * random.standard_normal((people, models))
    return Tail(values.ravel(), *np.indices(values.shape).reshape(2, -1))


def test_independent_trials_give_the_order_statistic_bound():
    allowed = stats.binom.ppf(0.05, 1000, 0.02) - 1
    cut = independent(np.arange(1000.0)).cut(0.02, 0.95)
    assert (np.arange(1000) >= cut).sum() == allowed


@pytest.mark.parametrize("errors", [0, 1, 17, 50])
def test_independent_trials_give_the_clopper_pearson_interval(errors):
    rate = independent(np.arange(50.0)).rate(49.5 - errors)
    exact = stats.binomtest(errors, 50).proportion_ci(0.9)
    assert (rate.errors, rate.lower, rate.upper) == pytest.approx((errors, *exact), abs=1e-6)


def test_ten_scores_refuse_a_tenth_of_a_percent_and_say_what_is_needed():
    with pytest.raises(InsufficientDataError, match=r"25\.9%.*2,995 independent trials") as refusal:
        independent(np.arange(10.0)).cut(0.001, 0.95)
    assert refusal.value.lowest_supported == pytest.approx(1 - 0.05**0.1)
    assert refusal.value.needed == 2995


def test_copies_of_a_trial_add_no_evidence():
    values = np.random.default_rng(0).standard_normal(300)
    copied = Tail(np.repeat(values, 10), np.repeat(np.arange(300), 10), np.zeros(3000))
    assert copied.lowest_supported(0.95) > 0.8 * independent(values).lowest_supported(0.95)
    assert copied.rate(1.5).upper == pytest.approx(independent(values).rate(1.5).upper, rel=0.1)


def test_the_lowest_supported_target_is_answered_and_one_person_supports_nothing():
    tail = crossed(np.random.default_rng(0), 10, 30, 0.3)
    lowest = tail.lowest_supported(0.95)
    assert tail.supports(1.001 * lowest, 0.95)
    assert not tail.supports(0.99 * lowest, 0.95)
    assert not crossed(np.random.default_rng(0), 1, 5000, 0.3).supports(0.05, 0.95)


@pytest.mark.parametrize(("people", "share"), [(13, 0.3), (55, 0.1)])
def test_the_confidence_is_true_without_being_useless(people, share):
    random = np.random.default_rng(people)
    cuts = [crossed(random, people, 60, share).cut(0.05, 0.9) for _ in range(150)]
    true_fmr = stats.norm.sf(cuts)
    assert np.mean(true_fmr <= 0.05) >= 0.9
    assert np.median(true_fmr) > 0.3 * 0.05


def test_a_stricter_aim_never_lowers_the_cut():
    tail = crossed(np.random.default_rng(1), 40, 200, 0.2)
    assert (np.diff([tail.cut(target, 0.95) for target in np.geomspace(0.3, 0.004, 60)]) >= 0).all()
    assert tail.cut(0.02, 0.99) > tail.cut(0.02, 0.95) > tail.cut(0.02, 0.6)


def test_tied_scores_are_rejected_together():
    values = np.repeat([0.0, 1, 2, 3], [800, 150, 45, 5])
    assert 2 < independent(values).cut(0.05, 0.95) <= 3


def test_extrapolation_covers_an_exponential_tail():
    random = np.random.default_rng(0)
    cuts = [
        independent(random.exponential(size=500)).cut(1e-4, 0.95, extrapolate=True)
        for _ in range(100)
    ]
    assert np.mean(stats.expon.sf(cuts) <= 1e-4) >= 0.95
    assert np.median(stats.expon.sf(cuts)) > 5e-6


def with_rare_wolves(random, people):
    """One person in fifty resembles three of 80 models, and gives half the errors at 0.1%."""
    values = 0.8 * random.standard_normal((people, 80, 1))
    values[random.random(people) < 0.02, :3] += 4
    return values + 0.6 * random.standard_normal((people, 80, 3))


def test_wolves_are_allowed_for_when_missed_and_not_charged_twice_when_met():
    random = np.random.default_rng(0)
    truth = np.sort(with_rare_wolves(random, 5000), axis=None)
    studies = (with_rare_wolves(random, 50) for _ in range(150))
    tails = [Tail(x.ravel(), *np.indices(x.shape).reshape(3, -1)[:2]) for x in studies]
    cuts = [tail.cut(0.001, 0.95) for tail in tails if tail.supports(0.001, 0.95)]
    true_fmr = 1 - truth.searchsorted(cuts) / len(truth)
    assert len(cuts) > 140
    assert np.mean(true_fmr <= 0.001) >= 0.93
    assert np.quantile(true_fmr, 0.25) > 0.0001


def test_the_interval_at_a_cut_ends_at_its_target():
    values = with_rare_wolves(np.random.default_rng(3), 50)
    tail = Tail(values.ravel(), *np.indices(values.shape).reshape(3, -1)[:2])
    for target in (0.002, 0.004, 0.02):
        assert 0.85 * target < tail.rate(tail.cut(target, 0.95)).upper < 1.001 * target


@pytest.mark.parametrize("top", [np.inf, 1e300])
def test_wild_values_leave_the_cut_to_the_count(top):
    values = np.random.default_rng(0).standard_normal((50, 200))
    values[0, 0], values[1:20] = top, -np.inf
    tail = Tail(values.ravel(), *np.indices(values.shape).reshape(2, -1))
    cut = tail.cut(0.01, 0.95)
    assert 0 < tail.observed(cut) < tail.rate(cut).upper < 0.0101


def test_wolves_who_are_also_lambs_widen_the_interval_to_their_true_spread():
    random, people = np.random.default_rng(0), 100
    owner, giver = np.nonzero(~np.eye(people, dtype=bool))
    ids = random.integers(2**63, size=people).astype(np.uint64)
    widths = []
    for symmetric in (False, True):
        wolf, lamb = stats.norm.ppf((np.argsort(random.random((2, people))) + 0.5) / people)
        values = 0.5 * (wolf[giver] + (wolf if symmetric else lamb)[owner])
        values += np.sqrt(0.5) * random.standard_normal(len(owner))
        rate = Tail(values, ids[giver], ids[owner], models_sampled=True).rate(1.0)
        widths.append(rate.upper - rate.lower)
    assert widths[1] / widths[0] == pytest.approx(np.sqrt(2), abs=0.15)


def test_the_band_of_independent_trials_lies_between_two_order_statistics():
    trials = {
        "model": ["a"] * 1010,
        "label": ["impostor"] * 1000 + ["genuine"] * 10,
        "score": np.r_[np.arange(1000.0), np.arange(2000.0, 2010)],
    }
    norm = bn.fit(trials, "raw")
    threshold, values = norm.threshold(0.02, assume_independent=True), norm.normalize(trials)[:1000]
    passing = [(values >= cut).sum() for cut in threshold.band]
    np.testing.assert_allclose(passing, stats.binom.ppf([0.95, 0.5, 0.05], 1000, 0.02), atol=1)
    assert threshold.band.upper == threshold.value
