import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, norm

from bayesnorm import metrics
from bayesnorm.errors import InputError


def population(seed, people=40, repeats=4, gap=2.5):
    """Everyone tries everyone's model. Scores have variance 1, and half of it is the people's."""
    rng = np.random.default_rng(seed)
    model, subject, _ = np.indices((people, people, repeats)).reshape(3, -1)
    lamb, wolf = rng.normal(0, 0.5, (2, people))
    goat = rng.normal(gap, np.sqrt(0.5), people)
    mean = np.where(model == subject, goat[model], lamb[model] + wolf[subject])
    score = mean + rng.normal(0, np.sqrt(0.5), len(mean))
    label = np.where(model == subject, "genuine", "impostor")
    return pd.DataFrame({"model": model, "probe_subject": subject, "label": label, "score": score})


def test_intervals_cover_where_those_of_independent_trials_do_not():
    truth, runs = norm.sf(1.25), 80
    eer = fmr = naive = 0
    for seed in range(runs):
        trials = population(seed, people=25)
        found = metrics.interval("eer", trials, prob=0.9, draws=100)
        eer += found.low <= truth <= found.high
        found = metrics.interval(metrics.fmr, trials, threshold=1.25, prob=0.9, draws=100)
        fmr += found.low <= truth <= found.high
        naive += abs(found.estimate - truth) < 1.645 * np.sqrt(truth * (1 - truth) / 2400)
    assert 0.8 <= eer / runs < 1
    assert 0.8 <= fmr / runs < 1
    assert naive / runs < 0.5


def test_repeating_trials_adds_no_evidence():
    trials = population(0)
    once, often = (
        metrics.interval("cllr", t, draws=100) for t in (trials, pd.concat([trials] * 9))
    )
    assert often.low == pytest.approx(once.low)
    assert often.high == pytest.approx(once.high, rel=0.03)  # one more error weighs less
    assert once.unit == "40 people"


def test_templates_of_one_owner_are_one_person():
    trials = population(0)
    trials["model"] = "t" + trials["model"].astype(str) + "-" + (trials.index % 2).astype(str)
    assert metrics.interval("eer", trials, draws=50) == metrics.interval(
        "eer", population(0), draws=50
    )


@pytest.mark.parametrize("dropped", [[], ["probe_subject"]])
def test_row_order_does_not_matter(dropped):
    trials = population(1).drop(columns=dropped)
    first, second = (
        metrics.interval("min_cllr", rows, draws=50, assume_independent=True)
        for rows in (trials, trials.sample(frac=1, random_state=0))
    )
    assert (first.low, first.high) == pytest.approx((second.low, second.high))


def test_pairing_finds_a_gain_that_separate_intervals_hide():
    trials = population(2)
    trials["better"] = trials["score"] + 0.1 * (trials["label"] == "genuine")
    before, after = (
        metrics.interval("min_cllr", trials, c, draws=200) for c in ("score", "better")
    )
    change = metrics.difference("min_cllr", trials, "better", draws=200)
    assert after.high > before.estimate
    assert change.estimate == pytest.approx(after.estimate - before.estimate)
    assert change.low < change.estimate < change.high < 0


def test_a_distance_and_its_mirror_image_do_not_differ():
    trials = population(3)
    trials.loc[::7, "score"] = np.nan
    change = metrics.difference("eer", trials, -trials["score"], distance=True, draws=30)
    assert (change.low, change.estimate, change.high) == (0, 0, 0)


def test_no_errors_is_an_interval_and_counts_each_person_once():
    found = metrics.interval("fnmr_at_fmr", population(0, gap=50), fmr=0.01)
    assert (found.estimate, found.low) == (0, 0)
    assert found.high == pytest.approx(1 - 0.025 ** (1 / 40), rel=0.15)
    assert metrics.interval("min_cllr", population(0, gap=50), draws=20).high > 0.05


def test_few_independent_errors_give_about_the_exact_binomial_bound():
    scores = np.r_[np.linspace(-1, 1, 1000), [-2] * 3, np.linspace(2, 3, 197)]
    trials = pd.DataFrame({"label": ["impostor"] * 1000 + ["genuine"] * 200, "score": scores})
    found = metrics.interval("fnmr_at_fmr", trials, fmr=0.1, assume_independent=True)
    exact = binomtest(3, 200).proportion_ci()
    assert (found.low, found.high) == pytest.approx(tuple(exact), rel=0.15)
    with pytest.raises(InputError, match="assume_independent"):
        metrics.interval("fnmr", trials, threshold=0)


def test_a_weighted_sum_of_rates_rests_on_their_two_intervals():
    trials = population(0)
    fmr, fnmr, hter = (metrics.interval(x, trials, threshold=0) for x in ("fmr", "fnmr", "hter"))
    assert metrics.interval("wer", trials, threshold=0, alpha=1) == fmr
    assert (fmr.low + fnmr.low) / 2 < hter.low < hter.high < (fmr.high + fnmr.high) / 2
    dcf = metrics.interval("dcf", trials, p_target=0.5)
    assert (dcf.low, dcf.high) == pytest.approx((2 * hter.low, 2 * hter.high))


def test_one_impostor_who_repeats_is_no_evidence_about_a_model():
    trials = population(0, people=6)
    once, often = (metrics.per_model(t, threshold=1) for t in (trials, pd.concat([trials] * 20)))
    assert (often["fmr_high"] > 0.7 * once["fmr_high"]).all()


def test_no_errors_in_four_trials_of_one_model():
    table = metrics.per_model(population(0, gap=50), threshold=25)
    row = table.loc["7"]
    assert (row["false_non_matches"], row["n_genuine"], row["fnmr_low"]) == (0, 4, 0)
    assert row["fnmr_high"] == pytest.approx(0.527, abs=5e-4)


def test_per_model_counts_by_hand():
    trials = pd.DataFrame(
        {
            "model": list("aaaab"),
            "label": ["impostor", "impostor", "impostor", "genuine", "impostor"],
            "score": [1, 2, np.nan, 1.5, 0],
        }
    )
    table = metrics.per_model(trials, threshold=2)
    np.testing.assert_array_equal(table[["fmr", "fnmr"]], [[0.5, 1], [0, np.nan]])


def test_the_det_band_holds_the_true_curve():
    band = metrics.det_band(population(4), draws=100)
    truth = norm.cdf(norm.isf(band["fmr"]) - 2.5)
    assert ((band["low"] <= truth) & (truth <= band["high"])).mean() > 0.9
    assert (band["high"] - band["low"]).median() < 0.35


def test_unknown_or_few_people_are_refused():
    anonymous = population(0).drop(columns="probe_subject")
    with pytest.raises(InputError, match=r"probe_subject.*assume_independent"):
        metrics.interval("eer", anonymous)
    found = metrics.interval("eer", anonymous, assume_independent=True, draws=20)
    assert "assumed independent" in found.unit
    with pytest.raises(InputError, match="at least 5"):
        metrics.interval("eer", population(0, people=3))
    with pytest.raises(InputError, match="metric must be"):
        metrics.interval("auc", population(0))
    with pytest.raises(InputError, match="threshold"):
        metrics.interval("fmr", population(0))
