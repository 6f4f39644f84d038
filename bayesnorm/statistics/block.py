"""All the trials of some models: the unit in which data are reduced, here or on a Dask worker."""

from functools import cached_property

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats, Integers
from bayesnorm.statistics.conjugate import Sums, cell_sums, cluster_sums
from bayesnorm.statistics.moments import Moments, cell_of
from bayesnorm.statistics.records import mixed, trial_keys


class Block:
    """Records of whole models. Trials with no score are counted, and otherwise left out."""

    def __init__(self, records: np.ndarray) -> None:
        self.records = records
        failed = np.isnan(records["score"])
        scored = records[~failed] if failed.any() else records
        self._failed = failed
        self.score, self.genuine = np.ascontiguousarray(scored["score"]), scored["genuine"]
        self.person, self.cluster_key = scored["person"], scored["cluster"]

    @cached_property
    def _models(self) -> tuple[Integers, np.ndarray]:
        return pd.factorize(np.ascontiguousarray(self.records["model"]), sort=True)

    @property
    def keys(self) -> np.ndarray:
        """The models' hashes, ascending."""
        return self._models[1]

    @cached_property
    def model(self) -> Integers:
        """Each trial's position in `keys`."""
        return self._models[0][~self._failed]

    @cached_property
    def cell(self) -> Integers:
        return cell_of(self.model, self.genuine)

    @cached_property
    def _clusters(self) -> tuple[Integers, Integers, Floats]:
        """Each trial's cluster, and each cluster's cell and size."""
        alone = self.cluster_key == 0
        cluster = np.empty(len(alone), np.intp)
        key = mixed((self.keys[self.model] + self.genuine)[~alone], self.cluster_key[~alone])
        shared, cluster[~alone] = np.unique(key, return_inverse=True)
        cluster[alone] = len(shared) + np.arange(alone.sum())
        size = np.bincount(cluster).astype(float)
        cell = np.empty(len(size), np.intp)
        cell[cluster] = self.cell
        return cluster, cell, size

    def _cluster_moments(self, values: Floats) -> tuple[Floats, Floats]:
        cluster, _, size = self._clusters
        total = np.bincount(cluster, values)
        return total / size, np.maximum(np.bincount(cluster, values**2) - total**2 / size, 0)

    def moments(self, values: Floats) -> Moments:
        """The statistics of `values`, of which there is one per trial."""
        _, cell, size = self._clusters
        return Moments.of_clusters(len(self.keys), cell, size, *self._cluster_moments(values))

    def held_out_sums(self, values: Floats, moments: Moments, rho: Floats, rows: Integers) -> Sums:
        """For each trial in `rows`, the sums of its cell without that trial's cluster.

        A model with a single cluster of genuine scores gives up only the trial itself.
        """
        cluster, cell = self._clusters[0][rows], self.cell[rows]
        size = self._clusters[2][cluster]
        mean, within = (column[cluster] for column in self._cluster_moments(values))
        correlation, value = rho[cell % 2], values[rows]
        removed = cluster_sums(correlation, size, 1, mean, mean**2, within)

        rest = np.where(self.genuine[rows] & (size == moments.trials[cell]), size - 1, 0)
        share = 1 / np.maximum(rest, 1)
        rest_mean = mean + (mean - value) * share
        rest_within = np.where(rest, within - (value - mean) ** 2 * size * share, 0)
        restored = cluster_sums(correlation, rest, 1, rest_mean, rest_mean**2, rest_within)
        parts = zip(cell_sums(rho, moments), removed, restored, strict=True)
        return Sums(*(whole[cell] - gone + back for whole, gone, back in parts))

    def ledger(self) -> pd.DataFrame:
        """Per model: its failures to acquire, and a fingerprint that ignores row order."""
        model, records = self._models[0], self.records
        fingerprint = np.zeros(len(self.keys), np.uint64)
        trial = trial_keys(records["model"], records["genuine"], records["score"])
        np.add.at(fingerprint, model, mixed(trial + records["person"]))
        failures = np.bincount(model[self._failed], minlength=len(self.keys))
        return pd.DataFrame({"failures": failures, "fingerprint": fingerprint}, index=self.keys)
