"""Every method that `compare` knows, given the same trials, cohort, systems and covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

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
DevAndEval = tuple[Floats, Floats]  # values for the development and the evaluation trials


@dataclass(frozen=True, eq=False)
class Experiment:
    """The data on which the methods are compared, and each method's scores of it.

    The frames are as `as_trials` gives them. They hold one system, or several `systems` to fuse.
    `distance` and `bounds` are keyed by the system's name.
    """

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
        """The methods that these data allow."""
        tried = [] if self.cohort_models is None else [*COHORT_METHODS]
        if tried and not self.evaluation["model"].isin(self._impostors["model"]).all():
            tried = tried[:1]  # S-norm needs each model's own impostor scores
        return ["raw", "z", "f", "ms-llr", *tried, "bayes"]

    def scored(self, method: str) -> tuple[Floats, Floats, Floats]:
        """The method's development scores, evaluation scores and evaluation LLRs."""
        if method == "bayes":
            dev, later = self.bayes()
            return dev, later, later
        each = [self.normalized(method, name) for name in self.systems]
        if len(each) > 1 or self._terms[0].size:
            dev, later = self.fused(each)
            if method == "ms-llr":  # uncalibrated, it is the sum of the systems' LLRs
                return *self.summed(each), later
            return dev, later, later
        if method in COHORT_METHODS:
            return *each[0], self.fused(each)[1]
        return *each[0], self.normalized(method, self.systems[0], calibrate=True)[1]

    def bayes(self) -> DevAndEval:
        """The LLRs of the Bayesian fit, which fuses the systems and covariates itself."""
        dev, later = map(self._attached, (self.dev, self.evaluation))
        names = ("systems", "covariates", "distance", "bounds", "seed", "progress")
        norm = fit(dev, **{name: getattr(self, name) for name in names})
        if (probes := self.cohort_probes) is not None:
            models = self.cohort_models
            known = (
                models is not None
                and "probe" in probes
                and probes["probe"].isin(models["probe"]).all()
            )
            norm = norm.enroll(self._attached(probes) if known else probes)
        return self._applied(norm, dev, later)

    def normalized(self, method: str, system: str, *, calibrate: bool = False) -> DevAndEval:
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

    def fused(self, each: Sequence[DevAndEval]) -> DevAndEval:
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
    def summed(each: Sequence[DevAndEval]) -> DevAndEval:
        """The sum of the systems' scores, over those systems that a trial has."""
        dev, later = (
            pd.DataFrame(half).sum(min_count=1).to_numpy() for half in zip(*each, strict=True)
        )
        return dev, later

    def _applied(self, norm: Normalizer, dev: pd.DataFrame, later: pd.DataFrame) -> DevAndEval:
        return norm.normalize(dev), norm.normalize(later, unknown=self.unknown)

    def _attached(self, trials: pd.DataFrame) -> pd.DataFrame:
        """The trials with each probe's statistics against the cohort, if there is one."""
        if self.cohort_models is None:
            return trials
        return cohort.attach(
            trials, cohort_models=self.cohort_models, systems=self.systems, distance=self.distance
        )

    def _by_cohort(self, method: str, system: str, trials: pd.DataFrame) -> Floats:
        """One system's scores after T-norm, S-norm or adaptive S-norm."""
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
            # A quarter of the smallest cohort, kept between 5 and 300 and below its whole size.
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
    def _terms(self) -> DevAndEval:
        """The covariates' columns for the logistic regression.

        Without the cohort's own scores, no classical norm can use cohort statistics that came
        attached to the trials. So these are then taken as covariates too.
        """
        attached = [x for name in self.systems for x in cohort_columns(name) if x in self.dev]
        attached *= self.cohort_models is None
        columns = pd.DataFrame(other_columns(self.dev, [*self.covariates, *attached]))
        covariates = learn_covariates(columns, self.covariates, attached)
        dev, later = (
            np.nan_to_num(design(covariates, x, len(x))) for x in (self.dev, self.evaluation)
        )
        return dev, later


def _alone(trials: pd.DataFrame, system: str) -> pd.DataFrame:
    """The trials with this system's scores in the column `score`."""
    return trials if system == "score" else trials.assign(score=trials.get(system, np.nan))
