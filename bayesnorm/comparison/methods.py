"""Every method that `compare` knows, given the same trials, cohort, systems and covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesnorm import cohort
from bayesnorm.arguments import Floats
from bayesnorm.data.columns import ONE_SYSTEM, cohort_columns, other_columns
from bayesnorm.data.covariates import design, learn_covariates
from bayesnorm.data.roster import Unknown
from bayesnorm.errors import InputError
from bayesnorm.model.logistic import fit_fusion
from bayesnorm.normalizers.fit import fit
from bayesnorm.normalizers.normalizer import Normalizer
from bayesnorm.trials import is_genuine

COHORT_METHODS = ("t", "s", "as")
Halves = tuple[Floats, Floats]  # of the development trials and of the evaluation ones


@dataclass(frozen=True, eq=False)
class Contest:
    """Clean frames of one system, or of several to fuse. `distance` and `bounds` are by name."""

    dev: pd.DataFrame
    evaluation: pd.DataFrame
    systems: Sequence[str] = ONE_SYSTEM
    covariates: Sequence[str] = ()
    cohort_models: pd.DataFrame | None = None
    cohort_probes: pd.DataFrame | None = None
    distance: dict[str, bool] = field(default_factory=dict)
    bounds: dict[str, Any] = field(default_factory=dict)
    unknown: Unknown = "error"
    seed: int = 0
    progress: bool = False

    @property
    def methods(self) -> list[str]:
        """Those that have all that they need."""
        tried = [] if self.cohort_models is None else [*COHORT_METHODS]
        if tried and not self.evaluation["model"].isin(self._impostors["model"]).all():
            tried = tried[:1]  # S-norm needs each model's own impostor scores
        return ["raw", "z", "f", "ms-llr", *tried, "bayes"]

    def scored(self, method: str) -> tuple[Floats, Floats, Floats]:
        """The method's scores of both halves, and its LLRs of the evaluation trials."""
        if method == "bayes":
            dev, later = self.bayes()
            return dev, later, later
        each = [self.normalized(method, name) for name in self.systems]
        if len(each) > 1 or self._terms[0].size:
            dev, later = self.fused(each)
            if method == "ms-llr":  # whose plain form is the sum of the systems' LLRs
                return *self.summed(each), later
            return dev, later, later
        if method in COHORT_METHODS:
            return *each[0], self.fused(each)[1]
        return *each[0], self.normalized(method, self.systems[0], calibrate=True)[1]

    def bayes(self) -> Halves:
        dev, later = map(self._attached, (self.dev, self.evaluation))
        options: dict[str, Any] = {
            x: getattr(self, x) for x in ("distance", "bounds", "seed", "progress")
        }
        norm = fit(dev, systems=self.systems, covariates=self.covariates, **options)
        if (probes := self.cohort_probes) is not None:
            known = self.cohort_models is not None and "probe" in probes
            known = known and probes["probe"].isin(cast(Any, self.cohort_models)["probe"]).all()
            norm = norm.enroll(self._attached(probes) if known else probes)
        return self._applied(norm, dev, later)

    def normalized(self, method: str, system: str, *, calibrate: bool = False) -> Halves:
        """One system's scores after a classical norm."""
        dev, later = (_alone(trials, system) for trials in (self.dev, self.evaluation))
        distance = bool(self.distance.get(system))
        if method in COHORT_METHODS:
            return self._by_cohort(method, system, dev), self._by_cohort(method, system, later)
        bounds = self.bounds.get(system)
        norm = fit(
            dev, method, distance=distance, bounds=bounds, seed=self.seed, calibrate=calibrate
        )
        if self.cohort_probes is not None:
            norm = norm.enroll(_alone(self.cohort_probes, system))
        return self._applied(norm, dev, later)

    def fused(self, each: Sequence[Halves]) -> Halves:
        """Class-balanced logistic regression on the systems' scores and the covariates' terms.

        A trial that lacks a system gets the median impostor's score for it.
        """
        dev, later = (np.column_stack(half) for half in zip(*each, strict=True))
        genuine = is_genuine(self.dev)
        usual = np.nanmedian(dev[~genuine], axis=0)
        dev, later = (
            np.column_stack(
                [np.where(np.isnan(x) & ~np.isnan(x).all(axis=1)[:, None], usual, x), terms]
            )
            for x, terms in zip((dev, later), self._terms, strict=True)
        )
        scored = ~np.isnan(dev[:, 0])
        weights, offset = fit_fusion(dev[scored], genuine[scored], rising=len(each))
        return dev @ weights + offset, later @ weights + offset

    @staticmethod
    def summed(each: Sequence[Halves]) -> Halves:
        dev, later = (
            pd.DataFrame(half).sum(min_count=1).to_numpy() for half in zip(*each, strict=True)
        )
        return dev, later

    def _applied(self, norm: Normalizer, dev: pd.DataFrame, later: pd.DataFrame) -> Halves:
        return norm.normalize(dev), norm.normalize(later, unknown=self.unknown)

    def _attached(self, trials: pd.DataFrame) -> pd.DataFrame:
        if self.cohort_models is None:
            return trials
        options: dict[str, Any] = {"systems": self.systems, "distance": self.distance}
        return cohort.attach(trials, cohort_models=self.cohort_models, **options)

    def _by_cohort(self, method: str, system: str, trials: pd.DataFrame) -> Floats:
        if self.cohort_models is None:
            raise InputError(f"Method {method!r} needs cohort_models (--cohort-models FILE).")
        models, probes = (_alone(x, system) for x in (self.cohort_models, self._impostors))
        options: dict[str, Any] = {
            "cohort_models": models,
            "distance": bool(self.distance.get(system)),
        }
        if method == "t":
            return cohort.t_norm(trials, **options)["score"].to_numpy()
        if method == "as":
            sizes = (
                x.groupby(key, observed=True)["score"].count()
                for x, key in ((models, "probe"), (probes, "model"))
            )
            fewest = min(size[size > 0].min() for size in sizes)
            options["top"] = int(max(min(max(fewest // 4, 5), 300, fewest - 1), 2))
        return cohort.s_norm(trials, cohort_probes=probes, **options)["score"].to_numpy()

    @cached_property
    def _impostors(self) -> pd.DataFrame:
        """Each model's scores against the cohort or, failing that, its development impostors."""
        own = self.dev[~is_genuine(self.dev)]
        if (probes := self.cohort_probes) is None:
            return own
        shared = own.columns.intersection(probes.columns)
        rest = own.loc[~own["model"].isin(probes["model"]), shared]
        return pd.concat([probes[shared], rest]) if len(rest) else probes[shared]

    @cached_property
    def _terms(self) -> Halves:
        """Statistics that came attached are terms too, as no classical norm can use them."""
        attached = [x for name in self.systems for x in cohort_columns(name) if x in self.dev]
        attached *= self.cohort_models is None
        columns = pd.DataFrame(other_columns(self.dev, [*self.covariates, *attached]))
        covariates = learn_covariates(columns, self.covariates, attached)
        dev, later = (
            np.nan_to_num(design(covariates, x, len(x))) for x in (self.dev, self.evaluation)
        )
        return dev, later


def _alone(trials: pd.DataFrame, system: str) -> pd.DataFrame:
    return trials if system == "score" else trials.assign(score=trials.get(system, np.nan))
