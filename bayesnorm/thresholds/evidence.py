"""Scored trials and who gave them: all that an error rate, a cut or a check rests on."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.constants import GENUINE_DRIFT, RETRIED_SHARE
from bayesnorm.data.records import Keys, encode, hashed, mixed, model_owners, trial_keys
from bayesnorm.errors import InputError, RefusalError
from bayesnorm.model.levelling import NO_ENDS, level_in_place, unlevelled
from bayesnorm.thresholds.bound import Tail
from bayesnorm.thresholds.dependence import Dependence
from bayesnorm.thresholds.rates import Band, Rate
from bayesnorm.trials.ids import ONLY_MODEL

About = Literal["fmr", "fnmr"]
LABEL_OF: dict[About, str] = {"fmr": "impostor", "fnmr": "genuine"}


@dataclass(frozen=True, eq=False)
class Evidence:
    """An immutable table of trials. A trial is accepted when its `value` reaches the cut.

    Attributes
    ----------
    trial, model, owner, person
        Hashes of the trial, its model, the model's owner and whoever gave the probe (0: unknown).
    genuine, weight
        The label, and how many trials the row stands for.
    score, value
        The matcher's score, and what is compared with a cut. NaN is a failure to acquire.
    residual
        The value with the models' differences taken out, which shows people's differences better.
    columns
        The user's other columns.
    assume_independent
        Take each impostor trial as another person's, if the people are unknown.
    models_sampled
        Claims are also about models not seen here, which makes owners a unit of evidence too.
    same_people
        Claims are about new models of these same people, so models alone are the unit.
    drift
        Bounds on FNMR allow for it rising by this much, in probits, on later days.
    ends
        Values level off beyond these, which an extrapolated cut must allow for.
    """

    trial: Keys
    model: Keys
    owner: Keys
    person: Keys
    genuine: Flags
    weight: Floats
    score: Floats
    value: Floats
    residual: Floats
    columns: pd.DataFrame
    _: KW_ONLY
    assume_independent: bool = False
    models_sampled: bool = False
    same_people: bool = False
    drift: float = 0.0
    ends: Sequence[float] = NO_ENDS
    _tails: dict[About, Tail] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        for name, column in self._arrays().items():
            view = np.asarray(column).view()
            view.flags.writeable = False
            object.__setattr__(self, name, view)

    @classmethod
    def of(cls, trials: pd.DataFrame, value: ArrayLike, residual: ArrayLike | None = None) -> Self:
        """A clean frame of labelled trials, each with a `value` that rises with genuineness."""
        records = encode(trials, {})
        model, genuine, score = (records[name].copy() for name in ("model", "genuine", "score"))
        owner = hashed(pd.Index(model_owners(trials)))[trials["model"].array.codes]
        person = np.where(genuine, owner, records["person"])
        value, residual = (
            np.array(x, float) for x in (value, value if residual is None else residual)
        )
        trial, weight = trial_keys(model, genuine, score), np.ones(len(score))
        columns = trials.copy(deep=False)
        return cls(trial, model, owner, person, genuine, weight, score, value, residual, columns)

    def __len__(self) -> int:
        return len(self.value)

    def take(self, rows: Integers | Flags | slice) -> Self:
        """These trials alone."""
        taken = {name: column[rows] for name, column in self._arrays().items()}
        return replace(self, **taken, columns=self.columns.iloc[rows])

    def with_values(self, value: Floats, residual: Floats | None = None) -> Self:
        """The same trials on another scale."""
        return replace(self, value=value, residual=self.residual if residual is None else residual)

    def assuming(self, **design: bool) -> Self:
        """The same trials, with `assume_independent`, `models_sampled` or `same_people` changed."""
        if all(getattr(self, name) == flag for name, flag in design.items()):
            return self
        return replace(self, **design)  # type: ignore[arg-type]

    def by(self, column: str | ArrayLike) -> dict[Any, Self]:
        """The trials of each value of a column, given by name or row by row."""
        keys = self.columns[column].to_numpy() if isinstance(column, str) else np.asarray(column)
        groups = pd.Series(keys).groupby(keys).indices
        return {key: self.take(rows) for key, rows in groups.items()}

    def rows(self, about: About) -> Flags:
        """The scored trials of the class whose errors `about` counts."""
        return (self.genuine == (about == "fnmr")) & ~np.isnan(self.value)

    def has(self, about: About) -> bool:
        return bool(self.rows(about).any())

    @property
    def people_known(self) -> bool:
        """Whether every impostor trial says who gave it."""
        return bool(self.person[self.rows("fmr")].all())

    @property
    def fingerprint(self) -> str:
        """A hash of the trials that is blind to their order."""
        return f"{self.trial.sum():016x}"

    def observed(self, cuts: ArrayLike, about: About = "fmr") -> Any:
        """The error rate counted at each cut. It needs no knowledge of people."""
        return self._tail(about).observed(_facing(np.asarray(cuts, float), about))

    def quantile(self, rate: float, about: About = "fmr") -> float:
        """The strictest cut at which more than `rate` of the class's trials are errors."""
        return float(_facing(self._tail(about).quantile(rate), about))

    def trials(self, about: About = "fmr") -> int:
        return self._tail(about).trials

    def rate(self, cut: float, about: About = "fmr", prob: float = 0.9) -> Rate:
        """The error rate at `cut`, with a central interval by person."""
        rate = self._bounded(about).rate(float(_facing(cut, about)), prob)
        return replace(rate, upper=self._drifted(rate.upper, about, 1))

    def rates(self, cut: float, prob: float = 0.9) -> dict[About, Rate]:
        """The `rate` of each class that has a scored trial."""
        return {about: self.rate(cut, about, prob) for about in LABEL_OF if self.has(about)}

    def failure_to_acquire(self, about: About | None = None, prob: float = 0.9) -> Rate:
        """The share of one class's trials that have no value, or of all, by person."""
        trials = self if about is None else self.take(self.genuine == (about == "fnmr"))
        failed, no_class = np.isnan(trials.value).astype(float), np.zeros(len(trials), bool)
        trials = replace(trials, genuine=no_class, value=failed, residual=failed)
        return trials.assuming(assume_independent=True, models_sampled=False).rate(0.5, "fmr", prob)

    def failures_rejected(self) -> Self:
        """With each failure to acquire as a trial that no cut accepts."""
        value, residual = (np.nan_to_num(x, nan=-1e300) for x in (self.value, self.residual))
        return self.with_values(value, residual)

    def cut(
        self, target: float, confidence: float, about: About = "fmr", *, extrapolate: bool = False
    ) -> float:
        """The cut at which the true rate is at most `target`, with that one-sided confidence.

        Raises `InsufficientDataError` if the trials cannot support it, unless `extrapolate` is set.
        """
        tail = self._bounded(about)
        cut = tail.cut(target, confidence, extrapolate=extrapolate)
        if self.ends[1] < np.inf and not self.supports(target, confidence, about):
            plain = replace(self, value=unlevelled(self.value, self.ends), ends=NO_ENDS)
            far = np.array([plain.cut(target, confidence, about, extrapolate=True)])
            level_in_place(far, *self.ends)
            return float(far[0])
        if (stricter := self._drifted(target, about, -1)) < target:
            cut = tail.cut(stricter, confidence, extrapolate=True)  # `supports` then says so
        return float(_facing(cut, about))

    def band(self, cut: float, target: float, confidence: float, about: About = "fmr") -> Band:
        """Where the true rate is exactly `target`. The safe end is the `cut` found for it."""
        tail = self._bounded(about)
        lax, median = (
            float(_facing(tail.failing_cut(target, x), about)) for x in (confidence, 0.5)
        )
        return Band(*sorted([lax, median, cut]))

    def supports(self, target: float, confidence: float, about: About = "fmr") -> bool:
        """Whether `cut` answers without extrapolating."""
        return self._bounded(about).supports(self._drifted(target, about, -1), confidence)

    def lowest_supported(self, confidence: float, about: About = "fmr") -> float:
        return self._bounded(about).lowest_supported(confidence)

    def dependence(self, fmr: float) -> Dependence:
        """The impostor trials' design, and the correlations that a cut for `fmr` allows for."""
        return self._bounded("fmr").dependence(fmr)

    def require_people(self) -> None:
        """Refuse if impostors may recur without the trials showing it."""
        if not (self.assume_independent or self.people_known):
            raise RefusalError(
                "A confidence statement needs to know who gave each impostor probe, as one "
                "person's trials are correlated. Add a probe_subject column (or derive it from a "
                "path prefix or utt2spk when reading), or pass assume_independent=True "
                "(--assume-independent) if every trial is by another person."
            )

    def _drifted(self, rate: float, about: About, sign: int) -> float:
        return (
            float(ndtr(ndtri(rate) + sign * self.drift)) if about == "fnmr" and self.drift else rate
        )

    def _bounded(self, about: About) -> Tail:
        if about == "fmr":
            self.require_people()
        return self._tail(about)

    def _tail(self, about: About) -> Tail:
        if about not in self._tails:
            if not (rows := self.rows(about)).any():
                raise InputError(f"{about.upper()} needs {LABEL_OF[about]} trials with scores.")
            sign, closed = (1, self.same_people) if about == "fmr" else (-1, False)
            units = (self.model, self.model) if closed else (self.person, self.owner)
            person, owner = (keys[rows] for keys in units)
            # Scores with no ids at all share one model, whose owner stands for everybody.
            no_ids = about == "fnmr" and self.assume_independent and not np.ptp(self.owner)
            tail = self._tails[about] = Tail(
                sign * self.value[rows],
                person if person.all() and not no_ids else None,
                owner,
                self.weight[rows],
                models_sampled=self.models_sampled and about == "fmr" and not closed,
                residuals=sign * self.residual[rows],
            )
            tail.unit = "models" if closed else tail.unit
        return self._tails[about]

    def _arrays(self) -> dict[str, Any]:
        names: Sequence[str] = [item.name for item in fields(self) if not item.kw_only]
        return {name: getattr(self, name) for name in names if name != "columns"}


def _facing(cut: Any, about: About) -> Any:
    """A cut as a tail sees it, and back. Genuine values are negated, as they err by being low."""
    return cut if about == "fmr" else np.nextafter(np.negative(cut), np.inf)


def transactions(evidence: Evidence, attempts: int) -> Evidence:
    """Each person's trials at each model, dealt at random into sets and valued by their best.

    An owner's attempts come from one `session`, where that is known. A class is left out if its
    people are unknown or tried too seldom, or if its trials are a thinned sample.
    """
    if attempts == 1:
        return evidence
    sitting = np.zeros(len(evidence), np.int64)
    if "session" in evidence.columns:
        sitting = pd.factorize(evidence.columns["session"])[0] * evidence.genuine
    key = mixed(evidence.model + evidence.genuine, evidence.person, sitting)
    # One probe scored at several stages of adaptation is not several attempts.
    if "training_frames" in evidence.columns:
        key = mixed(key, evidence.columns["training_frames"].to_numpy(float))
    order = np.lexsort((evidence.value, key))  # so that the order of rows does not matter
    order = order[np.lexsort((np.random.default_rng(0).random(len(key)), key[order]))]
    _, first, pair, size = np.unique(key[order], True, True, True)
    position, size, genuine = np.arange(len(key)) - first[pair], size[pair], evidence.genuine[order]

    used = position < size - size % attempts
    whole = (evidence.person[order] != 0) & (evidence.weight[order] == 1)
    for own in (genuine, ~genuine):
        if own.any() and not (whole[own].all() and np.mean(size[own] >= attempts) >= RETRIED_SHARE):
            used &= ~own
    sets = order[used].reshape(-1, attempts)
    value, residual = (np.fmax.reduce(x[sets], axis=1) for x in (evidence.value, evidence.residual))
    return replace(evidence.take(sets[:, 0]), value=value, residual=residual)


def per_attempt(target: float, about: About, attempts: int) -> float:
    """The rate per attempt that keeps a transaction's at `target`, however alike its attempts are.

    Independent attempts are the worst case for false matches, and identical ones for the rest.
    """
    if about == "fnmr" or attempts == 1:
        return target
    return float(-np.expm1(np.log1p(-target) / attempts))


def genuine_drift(sittings: pd.Series) -> float:
    """The `drift` to allow for, given the sittings of each model that has genuine scores.

    The scores of one sitting cannot show how later days differ, and nor can scores with no ids.
    """
    return 0.0 if sittings[sittings.index != ONLY_MODEL].median() > 1 else GENUINE_DRIFT
