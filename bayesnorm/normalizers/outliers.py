"""How unusual each model's scores are in its population, for the diagnosis and for enrolment."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import fdtr, fdtrc, ndtri, stdtr

from bayesnorm.arguments import Flags, Floats
from bayesnorm.constants import (
    COMPARED_MODELS,
    DESIGN_PERSON_SHARE,
    FEWEST_FOR_SPREAD,
    HIGH_DEVIATE,
    LEAST_POPULATION_FREEDOM,
    LOW_BATCH,
    MOST_VARIANCE_FREEDOM,
    RECENT_COHORTS,
)
from bayesnorm.data.moments import IMPOSTOR, Moments, by_label
from bayesnorm.model.conjugate import (
    Sums,
    cell_posteriors,
    cell_priors,
    cell_sums,
    sample_statistics,
)
from bayesnorm.normalizers.method import Method
from bayesnorm.thresholds.later_users import CohortGuard

_MAD_TO_SD = 1.4826
_TINY = 1e-300


class CellDeviates(NamedTuple):
    """By model and label, normal deviates of the scores' mean and of their spread, or NaN."""

    level: Floats
    width: Floats

    @classmethod
    def of(cls, method: Method, moments: Moments) -> Self:
        population = method.population
        sums = cell_sums(population.rho, moments).by_label()
        mean = sums.total / np.where(sums.trials > 0, sums.effective, np.nan)
        mu, s, kappa, nu = map(by_label, cell_priors(population, Sums(*map(np.ravel, sums))))
        noise = 1 / np.where(sums.trials > 0, sums.effective, np.nan)
        freedom = np.where(sums.trials > 1, sums.trials - 1, np.nan)
        scatter = np.maximum(np.nan_to_num(sums.squares - sums.total * mean), 0)
        between = 1 / kappa
        if method.name != "bayes":  # their scores are not warped, so be robust
            mu, excess = _centre_and_excess(mean, noise * s**2)
            between = excess / s**2
            # The log of a chi-squared variable has a variance near 2 over its degrees of freedom.
            _, excess = _centre_and_excess(np.log(scatter / freedom + _TINY), 2 / freedom)
            nu = 2 / np.clip(excess, 2 / MOST_VARIANCE_FREEDOM, 2 / nu)

        total_freedom = nu + np.nan_to_num(freedom)
        t = (mean - mu) / np.sqrt((nu * s**2 + scatter) / total_freedom * (between + noise))
        level = _normal(stdtr(total_freedom, t), stdtr(total_freedom, -t))
        ratio = scatter / freedom / s**2
        width = _normal(fdtr(freedom, nu, ratio), fdtrc(freedom, nu, ratio))

        return cls(level, width)


def unexplained_cohorts(
    method: Method, enrolled: Moments, added: Moments, earlier: Floats
) -> tuple[Flags, Floats]:
    """Which `added` models' impostor scores fail the `CohortGuard`, and their deviates.

    Deviates are by field of `CellDeviates` and model, and NaN where they are not to be remembered.
    `earlier` has those of the models that were enrolled before, in order.
    """
    usual = enrolled.take(
        np.unique(np.linspace(0, enrolled.models - 1, COMPARED_MODELS).astype(int))
    )
    both = usual.joined(added, usual.models + np.arange(added.models))
    trials, people = (by_label(x)[:, IMPOSTOR] for x in (both.trials, both.clusters))
    is_new, flagged = np.arange(both.models) >= usual.models, np.zeros(added.models, bool)
    kept = np.full((len(earlier), added.models), np.nan)
    if not (trials[is_new].any() and trials[~is_new].any()):
        return flagged, kept
    # The impostors of a cohort, and those of the development, are each one sample of people.
    sampled = sum(1 / np.median(people[rows & (people > 0)]) for rows in (is_new, ~is_new))
    _, _, kappa, nu = (values[IMPOSTOR] for values in method.population[:4])
    shares = (
        DESIGN_PERSON_SHARE / (1 / kappa + sampled),
        DESIGN_PERSON_SHARE**2 / (1 / nu + sampled),
    )
    each = CellDeviates.of(method, both), shares, (1, FEWEST_FOR_SPREAD), earlier, kept
    for found, share, fewest, before, remembered in zip(*each, strict=True):
        own, rows = np.where(trials >= fewest, found[:, IMPOSTOR], np.nan), trials[is_new] >= fewest
        own = standardised(own, own[~is_new])
        deviates, shared = own[is_new][rows], share * sampled + 2 / usual.models
        freedom, lowest = max(usual.models - 1, LEAST_POPULATION_FREEDOM), own[~is_new].min()
        latest = np.r_[before[~np.isnan(before)][-RECENT_COHORTS:], deviates]
        guard = CohortGuard(latest, len(deviates), shared, freedom, lowest)
        flagged[rows] |= guard.unexplained
        # A batch that fails by itself says nothing against the next one.
        if replace(guard, deviates=deviates).batch <= LOW_BATCH:
            remembered[rows] = deviates
    mean, sd = (by_label(x)[:, IMPOSTOR] for x in sample_statistics(added))
    average = cell_posteriors(method.population, Moments.empty(1)).select(IMPOSTOR)
    high = mean + HIGH_DEVIATE * np.nan_to_num(sd) > average.location + HIGH_DEVIATE * average.scale
    return flagged & ~(high & (mean >= average.location)), kept


def _normal(below: Floats, above: Floats) -> Floats:
    """The normal deviate with these tail probabilities, exact on both sides."""
    return np.sign(above - below) * ndtri(np.maximum(np.minimum(below, above), _TINY))


def _centre_and_spread(values: Floats) -> tuple[float, float]:
    known = values[~np.isnan(values)]
    if not len(known):
        return 0.0, 0.0
    centre = float(np.median(known))
    return centre, _MAD_TO_SD * float(np.median(np.abs(known - centre)))


def _centre_and_excess(values: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """By label, the median of `values` and the variance that their `noise` does not explain."""
    centre, spread = np.transpose([_centre_and_spread(column) for column in values.T])
    typical = np.array([_centre_and_spread(column)[0] for column in noise.T])
    return centre, np.maximum(spread**2 - typical, 0)


def standardised(deviates: Floats, usual: Floats | None = None) -> Floats:
    """`deviates` about the `usual` ones, by default themselves. No evidence gives 0.

    A misfit that all models share then marks none of them out.
    """
    centre, spread = _centre_and_spread(deviates if usual is None else usual)
    return np.nan_to_num((deviates - centre) / max(spread, 1))
