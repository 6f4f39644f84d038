from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from bayesnorm.thresholds.copula import Copula, Count
from bayesnorm.thresholds.dependence import Dependence, Groups


def simulated_errors(random, runs, design, rate, person, model, pair):
    """By run, person and model: errors of trials whose deviates have these correlations."""
    people, models, repeats = design
    shared = (
        np.sqrt(person) * random.standard_normal((runs, people, 1))
        + np.sqrt(model) * random.standard_normal((runs, 1, models))
        + np.sqrt(pair - person - model) * random.standard_normal((runs, people, models))
    )
    return random.binomial(
        repeats, special.ndtr((shared + special.ndtri(rate)) / np.sqrt(1 - pair))
    )


@pytest.mark.parametrize(
    ("design", "rate", "correlations"),
    [
        ((40, 10, 3), 0.02, (0, 0, 0.6)),
        ((40, 15, 3), 0.01, (0.1, 0, 0.6)),
        ((13, 50, 2), 0.05, (0.3, 0, 0.7)),
        ((30, 25, 3), 0.005, (0.3, 0, 0.8)),
        ((30, 20, 2), 0.05, (0.1, 0.2, 0.5)),
    ],
)
def test_the_count_is_that_of_correlated_trials(design, rate, correlations):
    random, trials = np.random.default_rng(0), np.prod(design)
    counts = simulated_errors(random, 4000, design, rate, *correlations).sum(axis=(1, 2))
    people, models, _ = design
    together = 1 / np.array([people, models, people * models, people * models, trials])
    cautious = Dependence.of(trials, together, models_sampled=correlations[1] > 0)
    cautious = cautious.at_least(np.array(correlations)[:, None])
    gaussian = replace(cautious, groups=np.ones(3), unseen=False)  # no allowance for wolves

    for errors in np.quantile(counts, [0.02, 0.05, 0.25, 0.5, 0.95], method="lower"):
        count = gaussian.count_at(rate)
        assert count.at_most(errors / trials) == pytest.approx(np.mean(counts <= errors), abs=0.025)
        if errors:
            often = np.mean(counts >= errors)
            assert count.at_least(errors / trials) == pytest.approx(often, abs=0.025)
    few = np.quantile(counts, 0.05, method="lower")
    assert cautious.count_at(rate).at_most(few / trials) > np.mean(counts <= few)


def test_the_estimate_finds_the_true_correlations():
    design, truth = (300, 200, 2), (0.15, 0.25, 0.7)
    errors = simulated_errors(np.random.default_rng(0), 1, design, 0.2, *truth)[0]
    person, model, attempt = np.indices(design).reshape(3, -1)
    pair = person * design[1] + model
    groups = Groups(person, model, pair, pair, np.ones(len(pair)))
    shown = Dependence.of(len(pair), groups.together, models_sampled=True).shown_by(
        *groups.spread(np.flatnonzero(attempt < errors[person, model]))
    )
    assert shown[:, -2] == pytest.approx(truth, abs=0.04)
    assert (np.diff(shown) < 0).all()


@pytest.mark.parametrize("correlation", [0.05, 0.5, 0.95])
def test_the_covariance_is_the_bivariate_normal_one(correlation):
    level = stats.norm.ppf(0.02)
    both = stats.multivariate_normal(cov=[[1, correlation], [correlation, 1]]).cdf([level, level])
    assert Copula(0.02).covariance(correlation) == pytest.approx(both - 0.02**2, rel=0.01)


@pytest.mark.parametrize("trials", [30, 10_000, 10_000_000])
@pytest.mark.parametrize("correlation", [0, 0.001, 0.1, 0.9])
def test_few_nodes_give_the_whole_integral_for_any_number_of_trials(trials, correlation):
    centre, spread = Copula(0.01).probit(np.array([correlation]))
    count = Count(np.ones(1), np.array([float(trials)]), centre, spread)
    deviates = np.linspace(-8, 8, 20_001)
    rates, weights = special.ndtr(centre + spread * deviates), special.softmax(-(deviates**2) / 2)
    for errors in (0, 1, int(0.005 * trials), int(0.01 * trials)):
        expected = weights @ stats.binom.cdf(errors, trials, rates)
        assert count.at_most(errors / trials) == pytest.approx(expected, abs=5e-4)
