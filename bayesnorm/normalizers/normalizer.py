"""What every fitted normaliser can do."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import partial
from secrets import token_hex
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesnorm.arguments import FilePath, Floats, as_confidence, fraction, positive, some, whole
from bayesnorm.data.moments import LABELS
from bayesnorm.data.partitions import by_partition, is_dask
from bayesnorm.data.records import hashed
from bayesnorm.data.roster import Unknown
from bayesnorm.display import as_html
from bayesnorm.errors import InputError, UnknownModelError
from bayesnorm.io import storage
from bayesnorm.model.diagnosis import Diagnosis
from bayesnorm.normalizers.diagnosis import diagnose
from bayesnorm.normalizers.enrolment import COUNTS
from bayesnorm.normalizers.later_users import enrolled
from bayesnorm.normalizers.scorer import CurveScorer
from bayesnorm.thresholds.cuts import Aim
from bayesnorm.thresholds.evidence import About
from bayesnorm.thresholds.groups import By, as_columns
from bayesnorm.thresholds.model_threshold import ModelThreshold, set_threshold
from bayesnorm.thresholds.rates import target_of
from bayesnorm.trials.ids import id_index

_SHOWN = ("models", "genuine_trials", "impostor_trials", "impostor_people", "failures_to_acquire")


@dataclass(frozen=True, eq=False, repr=False)
class Normalizer:
    """A fitted map from scores to normalised scores, one curve per enrolled model.

    `bayesnorm.fit` makes one. It never changes: `enroll` and `drop` return new ones.

    Examples
    --------
    >>> norm.normalize([3.1, 0.2], ["user07", "user12"]).shape
    (2,)
    >>> "user07" in norm.drop("user07").models
    False
    """

    kind: ClassVar[str] = "classical-normalizer"

    scorer: CurveScorer
    _origin: dict[str, Any]
    _seen: storage.Revisions = field(default_factory=dict)

    @classmethod
    def of(cls, scorer: CurveScorer, origin: dict[str, Any]) -> Self:
        """A new fit."""
        return cls(
            scorer, origin | {"population": population_hash(scorer.settings()), "updated": False}
        )

    @property
    def method(self) -> str:
        """The name that `fit` was given."""
        return self.scorer.method.name

    @property
    def systems(self) -> tuple[str, ...]:
        """The score columns: ("score",), unless `fit` was given others."""
        return self.scorer.raw_score.systems

    @property
    def columns(self) -> list[str]:
        """The columns that a table needs besides `model`."""
        return self.scorer.raw_score.columns

    @property
    def distance(self) -> bool:
        return self.scorer.raw_score.axis.distance

    @property
    def gives_llr(self) -> bool:
        """Whether normalised scores are natural-log likelihood ratios."""
        return self.scorer.gives_llr

    @property
    def models(self) -> pd.Index:
        """The enrolled models' ids."""
        return self.scorer.models

    @property
    def counts(self) -> pd.DataFrame:
        """Each model's number of impostor and genuine scores."""
        trials = self.scorer.enrolment.models[COUNTS[:2]].to_numpy(int)
        return pd.DataFrame(trials, self.models, LABELS)

    @property
    def population(self) -> str:
        """A hash of all that the models share, which `enroll` and `drop` leave as it is."""
        return self._origin["population"]

    @property
    def provenance(self) -> dict[str, Any]:
        """What this was made from: the data's fingerprint and counts, the seed, the versions."""
        enrolment, totals = self.scorer.enrolment, self.counts.sum()
        models, people = enrolment.models, enrolment.people
        return {
            "method": self.method,
            "fingerprint": f"{models['fingerprint'].to_numpy().sum():016x}",
            "population": self.population,
            "models": len(models),
            "genuine_trials": int(totals["genuine"]),
            "impostor_trials": int(totals["impostor"]),
            "impostor_people": len(people) if people is not None and len(people) else None,
            "failures_to_acquire": int(models["failures"].sum()),
            "set_aside": dict(self._origin["set_aside"]),
            "seed": self._origin["seed"],
            "versions": dict(self._origin["versions"]),
            **{name: self._origin[name] for name in self._origin.keys() & {"last_erasure"}},
        } | self._combined_columns()

    def normalize(
        self, scores: Any, models: ArrayLike | None = None, *, unknown: Unknown = "error"
    ) -> Floats:
        """Normalise raw scores. Higher always means more genuine, also for distances.

        Parameters
        ----------
        scores, models
            Scores in the matcher's units, and the id of the model that each was scored against.
            They broadcast, and Series and DataArrays are paired by label. A score that is missing
            or outside the bounds gives NaN. Dask collections give a lazy result.
            Or one table of trials, which needs no labels. A fit with a cohort, covariates or
            several systems takes only that.
        unknown
            "average" scores a model that was never enrolled as one with no scores of its own.

        Returns
        -------
        numpy.ndarray
            For the Bayesian method, the natural-log likelihood ratio.
        """
        if is_dask(scores):
            light = self._with(replace(self.scorer, enrolment=self.scorer.enrolment.for_scoring()))
            return by_partition(light.normalize, scores, models, float, unknown=unknown)
        return self.scorer.normalize(scores, models, unknown)

    def held_out(self) -> pd.DataFrame:
        """The fitted trials, each scored as if its cluster had been left out of the fit.

        Columns: `model` (a position in `models`), `person` (a hash; 0 if unknown), `genuine`,
        `score`, `normalized`, `residual` (a standard normal deviate if the model is right) and
        `weight` (above 1 where a large set was thinned).
        """
        return self.scorer.held_out_trials.copy()

    def enroll(self, trials: Any, *, replace: bool = False) -> Self:
        """Add models, or more scores of enrolled ones, without fitting the population again.

        Either class may be absent, as may covariates and cohort statistics. Trials with no labels
        and no `probe_subject` are a cohort's, so impostors'. Impostors without a name serve their
        model, but are no evidence for a threshold. Scores given here form new clusters, as another
        sitting does. With `replace`, a model's earlier scores are forgotten, as a retrained
        template needs.

        Warns
        -----
        UnexplainedScoresWarning
            If impostor scores are lower or more alike than the population explains. They then count
            as failures to acquire, and the model is enrolled without them.
        """
        scorer = enrolled(self.scorer, trials, self._origin["seed"], afresh=replace)
        return self._with(scorer, updated=True)

    def drop(self, ids: ArrayLike | set[str]) -> Self:
        """Erase these models or people. The population's parameters stay as they are.

        A person goes with all their models and all their trials as an impostor. So does the owner
        of a model who has no other. Only their share in other models' sums is left, which nothing
        ties to them. Extend your thresholds afterwards, as those hold trials too.
        """
        enrolment, names = self.scorer.enrolment, id_index(ids)
        keys, owners = hashed(names), enrolment.models["owner"].to_numpy()
        impostors = () if enrolment.people is None else enrolment.people
        if len(
            unknown := names[
                ~(names.isin(self.models) | names.isin(impostors) | np.isin(keys, owners))
            ]
        ):
            raise UnknownModelError(f"This fit has no model or person {some(unknown)}.")
        gone = self.models.isin(names) | np.isin(owners, keys)
        if gone.all():
            raise InputError("Dropping every model would leave nothing to normalise.")
        departed = np.union1d(keys, np.setdiff1d(owners[gone], owners[~gone]))
        enrolment = enrolment.take(np.flatnonzero(~gone)).without_people(departed)
        return self._with(replace(self.scorer, enrolment=enrolment), last_erasure=token_hex(8))

    def threshold(
        self,
        fmr: float | None = None,
        *,
        level: str | None = None,
        fnmr: float | None = None,
        prior: float | None = None,
        cost_fm: float = 1.0,
        cost_fnm: float = 1.0,
        confidence: float = 0.95,
        by: By = None,
        one_cut: bool = False,
        attempts: int = 1,
        gallery: int = 1,
        per_model: bool = False,
        assume_independent: bool = False,
        extrapolate: bool = False,
    ) -> ModelThreshold:
        """Set a threshold for one aim: `fmr`, `level`, `fnmr` or `prior`.

        Parameters
        ----------
        fmr
            Against new impostors from the same population, FMR is at most this, with probability
            `confidence`.
        level
            A security level of the FCDT paper, from "VERY-HIGH" to "MEDIUM-LOW", in place of `fmr`.
        fnmr
            The same promise about false non-matches.
        prior, cost_fm, cost_fnm
            The Bayes threshold for this probability of a genuine trial and these costs.
        confidence
            One-sided.
        by
            Columns of the fitted trials that name groups. The promise holds for all at once.
        one_cut
            Give all groups the strictest one's cut, where they may not be treated differently.
        attempts
            The promise is per transaction of up to so many attempts, of which one must pass.
        gallery
            The promise is per search of up to so many models, of which a stranger must match none.
        per_model
            Even FMR out across models, at some cost in FNMR. The promise is still on the average.
        assume_independent
            Needed if the impostors are unknown. It is true only if no person gave two trials.
        extrapolate
            Answer a target beyond the data with an exponential tail, and label the result so.

        Raises
        ------
        InsufficientDataError
            If the data cannot support the target. It says what they do support.
        """
        if sum(aim is not None for aim in (fmr, level, fnmr, prior)) != 1:
            raise InputError("Give exactly one of fmr, level, fnmr and prior, such as fmr=0.01.")
        scorer = self.scorer.impostor_tails if per_model else self.scorer
        about: About = "fmr" if fnmr is None else "fnmr"
        target, value = None, np.nan
        if prior is None:
            target = target_of(fmr, level) if fnmr is None else fraction("fnmr", fnmr)
        elif scorer.gives_llr:
            costs = positive("cost_fm", cost_fm) / positive("cost_fnm", cost_fnm)
            value = float(np.log(costs * (1 / fraction("prior", prior) - 1)))
        else:
            raise InputError(
                "A Bayes threshold needs log-likelihood ratios: use the default method or "
                "calibrate=True, without per_model."
            )
        scope = as_columns(by), one_cut, whole("attempts", attempts, least=1), extrapolate
        threshold = set_threshold(
            first := scorer.with_evidence(),
            Aim(
                about, target, as_confidence(confidence), *scope, whole("gallery", gallery, least=1)
            ),
            value=value,
            method=self.method,
            assume_independent=assume_independent,
            origin=self.provenance,
        )
        return threshold if first is scorer else threshold.extend(self)

    def diagnose(self) -> Diagnosis:
        """Check the fit, and say in plain sentences what to do about each finding."""
        return diagnose(self.scorer)

    def save(self, path: FilePath, *, scoring_only: bool = False) -> None:
        """Write one netCDF file, atomically.

        With `scoring_only`, the file holds no score and nothing about any impostor. It can score
        and enrol, but not set thresholds. Otherwise it is readable by its owner alone.

        Raises
        ------
        InputError
            If that would lose something: another kind of file, a full fit's trials, later
            enrolments, or whatever was saved there since this fit came from it.
        """
        enrolment, origin = self.scorer.enrolment, self._origin
        if scoring_only:
            origin = origin | self._from_trials()
            enrolment = replace(enrolment.for_scoring(), sketch=enrolment.seen().sketch())
        settings = self.scorer.settings() | {"origin": origin}
        groups = replace(self.scorer, enrolment=enrolment).groups()
        storage.save(
            path,
            self.kind,
            settings,
            groups,
            private=not scoring_only,
            seen=self._seen,
            lost=partial(self._lost_from, scoring_only=scoring_only),
        )

    @classmethod
    def restore(cls, settings: dict[str, Any], tree: xr.DataTree) -> Self:
        return cls(CurveScorer.restore(settings, tree), settings["origin"])

    def _from_trials(self) -> dict[str, Any]:
        """What a fit saved for scoring alone must be told, as it has no trials to measure it on."""
        return {}

    def _combined_columns(self) -> dict[str, list[str]]:
        if self.scorer.raw_score.from_matcher:
            return {}
        return {"systems": list(self.systems), "covariates": self.columns[len(self.systems) :]}

    def _with(self, scorer: CurveScorer, **noted: Any) -> Self:
        return replace(self, scorer=scorer, _origin=self._origin | noted, _seen=dict(self._seen))

    def _lost_from(self, old: Any, descends: bool, *, scoring_only: bool) -> str | None:
        """What saving this over the `old` file would lose, as `storage.save` asks."""
        if "evidence" in old and (scoring_only or self.scorer.enrolment.sample is None):
            return "the trials of a full fit"
        if descends or not json.loads(old.attrs["settings"])["origin"].get("updated", True):
            return None
        kept = np.isin(old["models/fingerprint"], self.scorer.fingerprints)
        return None if kept.all() else "later enrolments that this fit lacks or has dropped"

    def __repr__(self) -> str:
        made = self.provenance
        people = f" by {made['impostor_people']:,} people" if made["impostor_people"] else ""
        failed, calibrated = (
            made["failures_to_acquire"],
            self.scorer.calibrated and self.method != "bayes",
        )
        return (
            f"<Normalizer {self.method}{', calibrated' * calibrated}: "
            f"{made['models']:,} models, {made['genuine_trials']:,} genuine trials, "
            f"{made['impostor_trials']:,} impostor trials{people}"
            f"{f', {failed:,} failures to acquire' if failed else ''}>"
        )

    def _repr_html_(self) -> str:
        return as_html(f"Normalizer: {self.method}", self._facts())

    def _facts(self) -> dict[str, object]:
        made, facts = self.provenance, dict[str, object]()
        for name in _SHOWN:
            facts[name.replace("_", " ").capitalize()] = f"{made[name]:,}" if made[name] else None
        for name in ("systems", "covariates"):
            facts[name.capitalize()] = ", ".join(made.get(name, ())) or None
        return facts | {"Gives LLRs": "yes" if self.gives_llr else "no"}


def population_hash(settings: dict[str, Any]) -> str:
    """The hash by which a fit's thresholds know it."""
    return hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]
