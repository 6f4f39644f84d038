"""What a model would look like had it never seen a trial. With sums, that is a subtraction."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.data.moments import Moments, cell_of
from bayesnorm.data.records import mixed
from bayesnorm.model.conjugate import (
    CellPosterior,
    Population,
    Sums,
    cell_priors,
    cell_sums,
    cluster_sums,
    update,
)


@dataclass(frozen=True)
class HeldOut:
    """Trials that `moments` counted, each with the `size`, `mean` and `within` of its cluster.

    An impostor leaves with all their trials against that model, and a genuine trial with its
    session. A model with a single sitting would be left with nothing, so it gives up the one trial.
    """

    trials: pd.DataFrame
    values: Floats
    moments: Moments

    @cached_property
    def model(self) -> Integers:
        return self.trials["model"].to_numpy()

    @cached_property
    def genuine(self) -> Flags:
        return self.trials["genuine"].to_numpy()

    @cached_property
    def label(self) -> Integers:
        return self.genuine.astype(np.intp)

    @cached_property
    def cell(self) -> Integers:
        return cell_of(self.model.astype(np.int64), self.genuine)

    @cached_property
    def siblings(self) -> Floats:
        """How many scores of the same sitting stay behind."""
        only_sitting = self.genuine & (self.moments.clusters[self.cell] == 1)
        return np.where(only_sitting, self.trials["size"] - 1.0, 0)

    def sums(self, rho: Floats) -> Sums:
        """Per trial, the sums of its own cell without it."""
        size, mean, within = self.trials[["size", "mean", "within"]].to_numpy(float).T
        correlation, rest = rho[self.label], self.siblings
        removed = map(self._over_person, cluster_sums(correlation, size, 1, mean, mean**2, within))

        share = 1 / np.maximum(rest, 1)
        rest_mean = mean + (mean - self.values) * share
        rest_within = np.where(rest, within - (self.values - mean) ** 2 * size * share, 0)
        restored = cluster_sums(correlation, rest, 1, rest_mean, rest_mean**2, rest_within)
        parts = zip(cell_sums(rho, self.moments), removed, restored, strict=True)
        return Sums(*(whole[self.cell] - gone + back for whole, gone, back in parts))

    def predictive(self, population: Population) -> tuple[CellPosterior, Floats]:
        """Per trial: the posterior of its cell without it, and its value as of a new sitting.

        Siblings predict a score better than anything will predict a later day's. So a score with
        siblings moves to the same quantile of the predictive for a new sitting.
        """
        sums, rho = self.sums(population.rho), population.rho[self.label]
        priors = cell_priors(population, cell_sums(population.rho, self.moments))
        posterior = update(priors.select(self.cell), sums)
        effective = np.where(self.siblings, sums.effective, 0)
        known = rho * effective  # the share of the sitting's own effect that siblings reveal
        expected = posterior.location + rho * (sums.total - effective * posterior.location)
        variance = 1 - rho * known + (1 - known) ** 2 / posterior.kappa
        departure = (self.values - expected) * np.sqrt((1 + 1 / posterior.kappa) / variance)
        return posterior, np.where(self.siblings, posterior.location + departure, self.values)

    @cached_property
    def _visits(self) -> tuple[Integers, Integers]:
        """Each trial's group of clusters, and one trial of each cluster.

        An impostor who came back in a later enrolment has several clusters against one model.
        """
        person = self.trials["person"].to_numpy()
        alone = self.genuine | (person == 0)
        group = mixed(self.cell, person, np.where(alone, np.arange(len(alone)), -1))
        cluster = mixed(group, *self.trials[["mean", "within"]].to_numpy().T)
        return pd.factorize(group)[0], np.flatnonzero(~pd.Index(cluster).duplicated())

    def _over_person(self, values: Floats) -> Floats:
        group, firsts = self._visits
        return np.bincount(group[firsts], values[firsts]).astype(float)[group]
