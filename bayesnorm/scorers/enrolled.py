"""What every `ModelScorer` does in the same way, given its enrolment and its held-out trials."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.data.axis import Axis
from bayesnorm.data.moments import GENUINE, IMPOSTOR, by_label
from bayesnorm.data.records import Keys
from bayesnorm.data.roster import Roster
from bayesnorm.errors import InputError
from bayesnorm.normalizers.enrolment import Enrolment
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.risk import per_model_risk


class Enrolled(ABC):
    """The base of frozen dataclasses that have the fields `enrolment` and `per_model`."""

    enrolment: Enrolment
    per_model: bool

    @property
    @abstractmethod
    def axis(self) -> Axis:
        """That of the scores which raw cuts apply to."""

    @cached_property
    @abstractmethod
    def held_out_trials(self) -> pd.DataFrame:
        """The table that `Normalizer.held_out` describes."""

    @cached_property
    @abstractmethod
    def _evidence(self) -> Evidence: ...

    @abstractmethod
    def _at_cuts(self, raw: Floats) -> tuple[Floats, Floats, float]:
        """The cuts as normal deviates by model and label, and the impostors' kappa and nu."""

    @property
    def distance(self) -> bool:
        return self.axis.distance

    @property
    def models(self) -> pd.Index:
        return self.roster.ids

    @cached_property
    def roster(self) -> Roster:
        return Roster(self.enrolment.models.index)

    @cached_property
    def impostor_tails(self) -> Self:
        """The scorer whose values are deviates of each model's impostor tail."""
        return self.changed(per_model=True)

    @property
    def sample(self) -> pd.DataFrame:
        if self.enrolment.sample is None:
            raise InputError(
                "This fit was saved for scoring alone. Thresholds, diagnostics and reports need "
                "the full fit."
            )
        return self.enrolment.sample

    @property
    def fingerprints(self) -> Keys:
        return self.enrolment.models["fingerprint"].to_numpy()

    def changed(self, **fields: Any) -> Self:
        return replace(self, **fields)  # type: ignore[type-var]

    def enrolled(self) -> pd.DataFrame:
        moments = self.enrolment.moments
        trials, clusters = (by_label(x).astype(int) for x in (moments.trials, moments.clusters))
        columns = {
            "fingerprint": self.fingerprints,
            "training_frames": self.enrolment.models["training_frames"].to_numpy(float),
            "trials": trials[:, IMPOSTOR],
            "clusters": clusters[:, IMPOSTOR],
            "genuine_trials": trials[:, GENUINE],
            "sittings": clusters[:, GENUINE],
        }
        return pd.DataFrame(columns, self.models)

    def take(self, rows: Integers) -> Self:
        return self.changed(enrolment=self.enrolment.take(rows))

    def other_columns(self) -> tuple[Integers, pd.DataFrame]:
        if self.enrolment.sample is None or self.enrolment.columns is None:
            return np.zeros(0, int), pd.DataFrame()
        return self.enrolment.sample["model"].to_numpy(), self.enrolment.columns

    def held_out(self) -> Evidence:
        return self._evidence

    def residuals(self) -> Evidence:
        return self._evidence.with_values(self.held_out_trials["residual"].to_numpy())

    def risk(self, raw: Floats, passed: Flags | None = None) -> pd.DataFrame:
        impostors = pd.DataFrame({"model": 0, "weight": 0.0, "residual": 0.0, "wrong": False}, [])
        if self.enrolment.sample is not None:
            trials = self.held_out_trials
            if passed is None:
                passed = self.axis.sign * (trials["score"].to_numpy() - raw[trials["model"]]) >= 0
            impostors = trials.assign(wrong=passed)[~trials["genuine"]]
        return per_model_risk(self.enrolled(), *self._at_cuts(raw), impostors)

    @cached_property
    def sample_weight(self) -> Floats:
        """Thinned rows stand for exactly the trials that the others do not."""
        weight, label = self.sample["weight"].to_numpy(float), self.sample["genuine"].to_numpy(int)
        thinned, trials = weight > 1, by_label(self.enrolment.moments.trials).sum(axis=0)
        wanted = trials - np.bincount(label[~thinned], None, 2)
        found = np.maximum(np.bincount(label, weight * thinned, 2), 1)
        return np.where(thinned, weight * np.where(wanted > 0, wanted / found, 1)[label], 1)
