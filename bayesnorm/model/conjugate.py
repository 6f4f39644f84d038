"""The hierarchical model's closed forms, and draws from them. `models/hierarchy.md` derives them.

Given the population, a cell's mean and variance have a normal-inverse-chi-squared posterior, and
they integrate out of the likelihood. The formulas here run on NumPy arrays, with any leading axis
of draws, and on PyTensor variables, so the sampler and the scorer share one copy of them.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from scipy import special

from bayesnorm.arguments import Floats
from bayesnorm.data.moments import GENUINE, IMPOSTOR, Moments, by_label

Array = Any  # a NumPy array or a PyTensor variable
# What a model's impostor scores say of it. Its genuine prior is regressed on these.
TRAITS = ("impostor_mean", "impostor_log_sd")


class Population(NamedTuple):
    """The population's parameters. The last axis is the label, or for a link, the `TRAITS`."""

    mu: Array
    s: Array
    kappa: Array
    nu: Array
    rho: Array
    mean_link: Array = np.zeros(len(TRAITS))
    scale_link: Array = np.zeros(len(TRAITS))

    @classmethod
    def of_posterior(cls, posterior: xr.DataTree | xr.DataArray) -> Self:
        """All draws, with the chains joined. A link that is not there is zero."""
        none = np.zeros(posterior["mu"].shape)
        found = (posterior[name] if name in posterior else none for name in cls._fields)  # noqa: SIM401
        return cls(*(np.reshape(np.asarray(values), (-1, 2)) for values in found))

    def select(self, index: Any) -> Self:
        return type(self)(*(values[index] for values in self))


class CellPrior(NamedTuple):
    """variance ~ nu s^2 / chi-squared(nu); mean ~ Normal(mu, variance / kappa)."""

    mu: Array
    s: Array
    kappa: Array
    nu: Array

    def select(self, index: Any) -> Self:
        return type(self)(*(values[index] for values in self))


class Sums(NamedTuple):
    """A cell's scores once their correlation is taken out."""

    trials: Array
    effective: Array  # as many independent scores would say as much about the mean
    total: Array
    squares: Array

    def by_label(self) -> Self:
        return type(self)(*map(by_label, self))


class CellPosterior(NamedTuple):
    """variance ~ scatter / chi-squared(nu); mean ~ Normal(location, variance / kappa)."""

    location: Array
    kappa: Array
    nu: Array
    scatter: Array

    @property
    def scale(self) -> Array:
        """Scale of the Student-t predictive for a score from a new cluster."""
        return np.sqrt(self.scatter / self.nu * (1 + 1 / self.kappa))

    def log_density(self, score: Array) -> Array:
        """Log of that predictive density."""
        width, power = self.scatter * (1 + 1 / self.kappa), (self.nu + 1) / 2
        peak = special.gammaln(power) - special.gammaln(self.nu / 2) - np.log(np.pi * width) / 2
        return peak - power * np.log1p((score - self.location) ** 2 / width)

    def normal_score(self, score: Array) -> Array:
        """The standard normal deviate with about the same tail probability (Wallace, 1959)."""
        deviate = (score - self.location) / self.scale
        return np.sign(deviate) * self._stretch * np.sqrt(self.nu * np.log1p(deviate**2 / self.nu))

    def from_normal_score(self, normal: Array) -> Array:
        deviate = np.sqrt(self.nu * np.expm1((normal / self._stretch) ** 2 / self.nu))
        return self.location + np.sign(normal) * deviate * self.scale

    @property
    def _stretch(self) -> Array:
        return (8 * self.nu + 1) / (8 * self.nu + 3)

    def select(self, index: Any) -> Self:
        return type(self)(*(values[index] for values in self))

    def by_label(self) -> Self:
        return type(self)(*map(by_label, self))


def cluster_sums(
    rho: Array, size: Array, count: Array, total: Array, squares: Array, within: Array
) -> Sums:
    """What `count` clusters of one size add to their cell."""
    weight = size / (1 + (size - 1) * rho)
    return Sums(size * count, weight * count, weight * total, weight * squares + within / (1 - rho))


def update(prior: CellPrior, sums: Sums) -> CellPosterior:
    """The posterior of each cell. Both arguments hold one value per cell."""
    mu, s, kappa, nu = prior
    strength = kappa + sums.effective
    location = (kappa * mu + sums.total) / strength
    surprise = kappa * mu * (sums.effective * mu - 2 * sums.total) - sums.total**2
    scatter = nu * s**2 + sums.squares + surprise / strength
    return CellPosterior(location, strength, nu + sums.trials, scatter)


def cell_sums(rho: Array, moments: Any) -> Sums:
    """The sums of each cell of `moments`, given each label's correlation."""
    columns = moments.size, moments.count, moments.total, moments.squares, moments.within
    rows = cluster_sums(rho[..., moments.label], *columns)
    return Sums(moments.trials, *map(moments.by_cell, rows[1:]))


def cell_priors(population: Population, sums: Sums, cells: Any = None, math: Any = np) -> CellPrior:
    """The prior of each cell. A genuine cell's follows the traits of its model's impostor cell.

    `cells` are the `Moments` of the sums, which only a PyTensor graph needs to give.
    """
    cells = Moments.empty(len(sums.trials) // 2) if cells is None else cells
    label = cells.cell_label
    prior = CellPrior(*population[:4]).select((..., label))
    own = update(prior, sums)
    traits = own.location - prior.mu, math.log(own.scatter / own.nu / prior.s**2) / 2
    mean, log_sd = (trait[..., cells.impostor_cell] * label for trait in traits)
    shift, stretch = (
        link[..., 0, None] * mean + link[..., 1, None] * log_sd
        for link in (population.mean_link, population.scale_link)
    )
    return prior._replace(mu=prior.mu + shift, s=prior.s * math.exp(math.tanh(stretch)))


def cell_posteriors(population: Population, moments: Any) -> CellPosterior:
    """The posterior of each cell of `moments`."""
    sums = cell_sums(population.rho, moments)
    return update(cell_priors(population, sums, moments), sums)


def log_marginal_likelihood(population: Population, moments: Moments) -> Floats:
    """Log marginal likelihood of each cell, plus log(pi) / 2 for each of its trials.

    That of a genuine cell is conditional on its model's impostor scores.
    """
    scales = log_scale_ratio(population, moments)
    gammas = log_gamma_ratio(population.nu, moments.cell_label, moments.trials)
    determinants = moments.count * log_determinant(population.rho, moments.label, moments.size)
    return scales + gammas - moments.by_cell(determinants) / 2


def log_gamma_ratio(
    nu: Array, label: Array, trials: Array, gammaln: Any = special.gammaln
) -> Array:
    """The part of that likelihood that depends on a cell's label and number of trials alone."""
    return gammaln((nu[..., label] + trials) / 2) - gammaln(nu / 2)[..., label]


def log_scale_ratio(population: Population, moments: Any, math: Any = np) -> Array:
    """The part that compares the scales of a cell's prior and posterior."""
    sums, log = cell_sums(population.rho, moments), math.log
    prior = cell_priors(population, sums, moments, math)
    posterior = update(prior, sums)
    scatters = prior.nu * log(prior.nu * prior.s**2) - posterior.nu * log(posterior.scatter)
    return (scatters - log(posterior.kappa / prior.kappa)) / 2


def log_determinant(rho: Array, label: Array, size: Array, math: Any = np) -> Array:
    """The log determinant of the correlation matrix of a cluster with this label and size."""
    return (size - 1) * math.log(1 - rho)[..., label] + math.log(1 + (size - 1) * rho[..., label])


def mean_and_sd(posterior: CellPosterior, random: np.random.Generator) -> tuple[Floats, Floats]:
    """One draw of each cell's true mean and deviation."""
    sd = np.sqrt(posterior.scatter / random.chisquare(posterior.nu))
    return posterior.location + sd / np.sqrt(posterior.kappa) * random.standard_normal(sd.shape), sd


def new_models(
    population: Population, design: Moments, random: np.random.Generator
) -> tuple[Moments, Floats, Floats]:
    """New models with the clusters of `design`: their statistics, and true means and deviations.

    There is one set for each draw of `population`. Sufficient statistics have known distributions,
    so the cost does not grow with the trials.
    """
    draws = population.mu.shape[:-1]
    total, squares, within = np.zeros((3, *draws, len(design.cell)))
    true_mean, true_sd = np.zeros((2, *draws, 2 * design.models))
    drawn = replace(design, total=total, squares=squares, within=within)
    for label in (IMPOSTOR, GENUINE):  # in this order, as impostor scores set the genuine prior
        rows, cells = design.label == label, (..., design.cell_label == label)
        so_far = replace(drawn, count=design.count * (design.label < label))
        prior = cell_posteriors(population, so_far).select(cells)
        true_mean[cells], true_sd[cells] = mean_and_sd(prior, random)

        mean, sd = true_mean[..., design.cell[rows]], true_sd[..., design.cell[rows]]
        rho, count, size = population.rho[..., [label]], design.count[rows], design.size[rows]
        between = sd**2 * (rho + (1 - rho) / size)  # the variance of one cluster's mean
        total[..., rows] = random.normal(count * mean, np.sqrt(count * between))
        scatter = random.gamma(np.maximum(count - 1, 0) / 2, 2 * between)
        squares[..., rows] = total[..., rows] ** 2 / np.maximum(count, 1) + scatter
        within[..., rows] = random.gamma(count * (size - 1) / 2, 2 * sd**2 * (1 - rho))
    return drawn, true_mean, true_sd


def sample_statistics(moments: Moments) -> tuple[Floats, Floats]:
    """Each cell's sample mean and standard deviation; NaN where it has too few scores."""
    trials = moments.trials
    mean = moments.by_cell(moments.size * moments.total) / np.where(trials > 0, trials, np.nan)
    scatter = moments.by_cell(moments.size * moments.squares + moments.within) - trials * mean**2
    return mean, np.sqrt(np.maximum(scatter, 0) / np.where(trials > 1, trials - 1, np.nan))
