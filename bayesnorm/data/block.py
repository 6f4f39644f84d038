"""All the trials of some models: the unit in which data are reduced, here or on a Dask worker."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats, Integers
from bayesnorm.data.columns import FIELD
from bayesnorm.data.moments import Moments, cell_of
from bayesnorm.data.records import Keys, mixed, trial_keys


class Block:
    """Records of whole models. Trials with no score are counted, and otherwise left out."""

    def __init__(self, records: np.ndarray) -> None:
        self.records = records
        failed = np.isnan(records["score"])
        self.scored = scored = records[~failed] if failed.any() else records
        self.failed = failed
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
        return self._models[0][~self.failed]

    @cached_property
    def cell(self) -> Integers:
        return cell_of(self.model, self.genuine)

    @cached_property
    def trial(self) -> Keys:
        """A hash of each trial's ids, or 0 if it names no probe."""
        named = "trial" in (self.records.dtype.names or ())
        return self.scored["trial"] if named else np.zeros(len(self.score), np.uint64)

    @cached_property
    def clusters(self) -> tuple[Integers, Integers, Floats]:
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
        cluster, _, size = self.clusters
        total = np.bincount(cluster, values)
        return total / size, np.maximum(np.bincount(cluster, values**2) - total**2 / size, 0)

    def moments(self, values: Floats, hidden: Floats | None = None) -> Moments:
        """The statistics of one value per trial, plus any variance that is `hidden` in each."""
        cluster, cell, size = self.clusters
        mean, within = self._cluster_moments(values)
        if hidden is None:
            return Moments.of_clusters(len(self.keys), cell, size, mean, mean**2, within)
        each = np.bincount(cluster, hidden) / size
        sums = mean, mean**2 + each / size, within + each * (size - 1)
        return Moments.of_clusters(len(self.keys), cell, size, *sums)

    def clusters_of(self, values: Floats) -> dict[str, Floats]:
        """The size, mean and scatter of the cluster that each trial belongs to."""
        cluster, _, size = self.clusters
        mean, within = self._cluster_moments(values)
        return {"size": size[cluster], "mean": mean[cluster], "within": within[cluster]}

    def column(self, name: str) -> Floats:
        """The scores of every record, or another column of numbers. NaN if there is none."""
        field = name if name == "score" else FIELD + name
        known = field in (self.records.dtype.names or ())
        return self.records[field] if known else np.full(len(self.records), np.nan)

    def rescored(self, scores: Floats) -> "Block":
        """The same records with these scores."""
        if np.array_equal(scores, self.records["score"], equal_nan=True):
            return self
        records = self.records.copy()
        records["score"] = scores
        return Block(records)

    def without_impostors(self, models: Keys, systems: Sequence[str]) -> "Block":
        """The same records, with these models' impostor trials as failures to acquire."""
        blanked = Block(self.records.copy())
        rows = np.isin(self.records["model"], models) & ~self.records["genuine"]
        for name in {"score", *systems}:
            blanked.column(name)[rows] = np.nan
        return Block(blanked.records)

    def per_model(self) -> pd.DataFrame:
        """Each model's failures to acquire, and a fingerprint that is blind to row order.

        The fingerprint is deployed, so it leaves out who gave the trials. `probes` is one hash of
        all the impostor probes that the model met, or 0 if they have no ids.
        """
        model, records = self._models[0], self.records
        fingerprint = np.zeros(len(self.keys), np.uint64)
        trial = trial_keys(records["model"], records["genuine"], records["score"])
        np.add.at(fingerprint, model, trial)
        failures = np.bincount(model[self.failed], minlength=len(self.keys))
        probes = np.zeros(len(self.keys), np.uint64)
        np.add.at(probes, self.model, self.trial * ~self.genuine)
        columns = {"failures": failures, "fingerprint": fingerprint, "probes": probes}
        return pd.DataFrame(columns, index=self.keys)
