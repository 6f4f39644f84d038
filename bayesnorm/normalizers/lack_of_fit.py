"""How far single models' impostor scores depart from the hierarchy, and the posterior after that.

The hierarchy takes scores as Gaussian, with one correlation for all models, and people as new at
each model. That predicts the next score well, but overstates what is known of one model.
models/hierarchy.md has the equations.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesnorm.arguments import Floats
from bayesnorm.data.moments import GENUINE, IMPOSTOR, Moments, by_label
from bayesnorm.model.conjugate import CellPosterior, Population
from bayesnorm.model.pooling import between_variance, pooled
from bayesnorm.normalizers.arviz_groups import clusters_of
from bayesnorm.normalizers.scorer import CurveScorer
from bayesnorm.thresholds.risk import PROB

_TINY = 1e-9


class _Own(NamedTuple):
    """The plain mean or mean square of each model's impostor scores, beside its posterior.

    All is in units of the posterior's scale, and as the hierarchy has it.
    """

    deviation: Floats  # of the plain estimate from the posterior's
    sampling: Floats  # the variance of the plain estimate
    posterior: Floats  # and that of the posterior
    weight: Floats  # of the model's own scores in the posterior

    def noise(self, design_effect: float) -> Floats:
        """The variance of the `deviation`, were the hierarchy right about the model."""
        return design_effect * np.maximum(self.sampling - self.posterior, _TINY)

    def corrected(self, design_effect: float, between: float) -> tuple[Floats, Floats]:
        """The posterior's shift, and its new variance."""
        shift, sd = pooled(self.deviation, self.noise(design_effect), between)
        return shift, self.posterior * (1 + (design_effect - 1) * self.weight) + sd**2


class LackOfFit(NamedTuple):
    """For the mean and for the variance: a design effect, and the variance of the models' biases.

    The defaults leave a posterior as it is.
    """

    mean_effect: float = 1.0
    mean_between: float = 0.0
    variance_effect: float = 1.0
    variance_between: float = 0.0

    @classmethod
    def of(cls, scorer: CurveScorer) -> Self:
        """Measured on one system's impostor trials, by person."""
        sample, moments = scorer.sample[~scorer.sample["genuine"]], scorer.enrolment.moments
        population, model = scorer.method.population, sample["model"].to_numpy()
        cells = scorer.posterior.select((..., IMPOSTOR))
        mean, variance = _own(population, moments, cells)
        deviate = scorer.method.values(sample["score"].to_numpy()) - cells.location[model]
        deviate /= np.sqrt(cells.scatter / cells.nu)[model]
        square = np.maximum(1 + variance.deviation - 1 / cells.kappa, _TINY)
        # What each trial adds to the plain estimates' errors. Clusters show less of that than there
        # is, as the estimates come from them.
        influences = deviate - mean.deviation[model], deviate**2 / square[model] - 1
        trials, clusters = (by_label(x)[:, IMPOSTOR] for x in (moments.trials, moments.clusters))
        shown = (np.maximum(clusters - 1, 0) / (clusters + lost) for lost in (_TINY, 2))

        weight, cluster = sample["weight"].to_numpy(float), clusters_of(sample)
        person = sample["person"].to_numpy()
        person = pd.factorize(np.where(person, person, cluster.astype(person.dtype)))[0]
        found, of_trials = [], np.bincount(person, weight) / max(weight.sum(), 1)
        for own, influence, share in zip((mean, variance), influences, shown, strict=True):
            # Each trial's part in its cluster's squared sum, less what is due to thinning.
            part = np.bincount(cluster, weight * influence)[cluster] - (weight - 1) * influence
            scatter = np.bincount(person, weight * influence * part)
            most = max(scatter.sum(), 0) + _margin(scatter - scatter.sum() * of_trials)
            effect = (most + 1) / ((share * trials**2) @ own.sampling + 1)
            between = between_variance(own.deviation, own.noise(effect), trials + _TINY, least=0)
            by_person = np.bincount(person, 2 * own.deviation[model] * weight * influence)
            found += [float(effect), float(between + _margin(by_person) / max(trials.sum(), 1))]
        return cls(*found)

    def corrected(
        self, cells: CellPosterior, population: Population, moments: Moments
    ) -> CellPosterior:
        """`cells` are the posteriors of these moments, by any draws, model and label."""
        old, genuine = (cells.select((..., label)) for label in (IMPOSTOR, GENUINE))
        mean, variance = _own(population, moments, old)
        shift, of_mean = mean.corrected(self.mean_effect, self.mean_between)
        stretch, of_variance = variance.corrected(self.variance_effect, self.variance_between)
        square, nu = old.scatter / old.nu, 2 / of_variance
        new = old.location + shift * np.sqrt(square), 1 / of_mean, nu, nu * square * (1 + stretch)
        return CellPosterior(*(np.stack(x, axis=-1) for x in zip(new, genuine, strict=True)))


def _margin(by_person: np.ndarray) -> float:
    """Of an upper bound on a sum, given what each person adds to its error.

    All models met the same people, so more models do not make it any surer.
    """
    return float(ndtri((1 + PROB) / 2) * np.linalg.norm(by_person))


def _own(population: Population, moments: Moments, cells: CellPosterior) -> tuple[_Own, _Own]:
    """For the mean and for the variance, given the posterior of the impostor `cells`."""
    size, square = moments.size, cells.scatter / cells.nu
    kappa, nu, rho = (x[..., IMPOSTOR, None] for x in population[2:5])
    trials = by_label(moments.trials)[:, IMPOSTOR]
    count = np.maximum(trials, _TINY)
    total, squares, pairs = (
        by_label(moments.by_cell(x))[:, IMPOSTOR] / count
        for x in (
            size * moments.total,
            size * moments.squares + moments.within,
            size * (size - 1) * moments.count,
        )
    )
    mean = (total - cells.location) / np.sqrt(square)
    # The mean square about the true mean, which is known only to within 1 / kappa.
    variance = mean**2 + (squares - total**2) / square + 1 / cells.kappa - 1
    mean, variance = mean * (trials > 0), variance * (trials > 0)
    return (
        _Own(mean, (1 + pairs * rho) / count, 1 / cells.kappa, 1 - kappa / cells.kappa),
        _Own(variance, 2 * (1 + pairs * rho**2) / count, 2 / cells.nu, 1 - nu / cells.nu),
    )
