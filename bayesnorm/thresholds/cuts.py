"""From evidence to the cuts that keep a promise: for everyone, or for each group at once."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri

from bayesnorm.arguments import Flags, Floats
from bayesnorm.constants import COMPARED_RATE, LEAST_GROUP_SD
from bayesnorm.errors import InputError, RefusalError
from bayesnorm.model.pooling import between_variance, pooled
from bayesnorm.thresholds.evidence import About, Evidence, per_attempt, transactions
from bayesnorm.thresholds.groups import MISSING, group_labels, split
from bayesnorm.thresholds.rates import Band


@dataclass(frozen=True)
class Aim:
    """What a threshold is asked for. With no `target`, it promises nothing.

    The target is per transaction of up to so many `attempts`, each of which may be a search of a
    `gallery` of so many models, and for each group `by` those columns. With `one_cut`, all groups
    get the strictest one's cut.
    """

    about: About
    target: float | None
    confidence: float
    by: tuple[str, ...] = ()
    one_cut: bool = False
    attempts: int = 1
    extrapolate: bool = False
    gallery: int = 1

    def __post_init__(self) -> None:
        if self.one_cut and not self.by:
            raise InputError("one_cut is about groups. Name their columns with by= (--by).")
        if self.target is None and (self.by or self.attempts > 1):
            raise InputError("by and attempts need a target, such as fmr=0.01.")
        if self.gallery > 1 and (self.target is None or self.about != "fmr"):
            raise InputError("gallery needs a target for false matches, such as fmr=0.01.")

    @classmethod
    def restore(cls, settings: dict[str, Any]) -> Self:
        aim = cls(**settings)
        return replace(aim, by=tuple(aim.by))

    @property
    def sign(self) -> int:
        """The direction in which a cut makes fewer of the errors that the promise is about."""
        return 1 if self.about == "fmr" else -1

    @property
    def per_model(self) -> float:
        """The rate for one model that keeps the target over a search of the whole gallery."""
        return per_attempt(self.target or 0.0, self.about, self.gallery)

    @property
    def per_comparison(self) -> float:
        """The rate per trial that keeps the target, however alike a transaction's trials are."""
        return per_attempt(self.target or 0.0, self.about, self.attempts * self.gallery)

    def counted(self, evidence: Evidence) -> tuple[Evidence, float]:
        """Transactions and the target if the trials allow; else attempts and their share of it."""
        whole = transactions(evidence, self.attempts)
        if self.attempts == 1 or whole.has(self.about):
            return whole, self.per_model
        return evidence, self.per_comparison

    def plain_cut(self, evidence: Evidence) -> float:
        """The cut at which these very trials meet the target, with no margin."""
        counted, target = self.counted(evidence)
        return counted.quantile(target, self.about)


@dataclass(frozen=True)
class Cuts:
    """A cut for each group, and the `value` for any other trial, which is the highest of all.

    The `small` groups have no promise of their own. The `band` is that of one cut for everyone.
    For later users, `cohort_error` bounds how far a cohort of one person would mislead their cuts.
    Its sign is that of the aim.
    """

    value: float
    by_group: dict[str, float] = field(default_factory=dict)
    small: tuple[str, ...] = ()
    extrapolated: bool = False
    band: Band | None = None
    cohort_error: float = 0.0

    @classmethod
    def restore(cls, settings: dict[str, Any]) -> Self:
        cuts = cls(**settings)
        return replace(cuts, small=tuple(cuts.small), band=cuts.band and Band(*cuts.band))

    def for_groups(self, groups: Iterable[str]) -> list[float]:
        """The cut of each of these groups, and last that of any other trial."""
        return [*(self.by_group.get(name, self.value) for name in groups), self.value]

    def of(self, evidence: Evidence, by: tuple[str, ...]) -> Floats:
        """Each trial's cut."""
        if not self.by_group:
            return np.full(len(evidence), self.value)
        labels = group_labels(evidence.columns, by)
        return np.array(self.for_groups(labels.categories))[labels.codes]

    def allowance(self, people: Any) -> Any:
        """How far the cuts move for later users who share a cohort of so many people.

        The cohort's error is independent of the study's, so the two margins add in quadrature.
        """
        if not (self.band and self.cohort_error):
            return np.zeros(np.shape(people))
        margin = abs(
            (self.band.upper if self.cohort_error > 0 else self.band.lower) - self.band.median
        )
        both = np.sqrt(margin**2 + self.cohort_error**2 / people)
        return np.copysign(both - margin, self.cohort_error)

    def for_cohort(self, people: int) -> Self:
        """The cuts with that `allowance`."""
        more = float(self.allowance(people))
        by_group = {name: cut + more for name, cut in self.by_group.items()}
        return replace(self, value=self.value + more, by_group=by_group, cohort_error=0.0)


def find_cuts(evidence: Evidence, aim: Aim, never_pass: Flags | None = None) -> Cuts:
    """The cuts whose true rates are all at most the target, with the aim's confidence.

    `never_pass` marks the trials with the matcher's worst score, which every cut rejects. Raises
    `InsufficientDataError` if the trials of all groups together cannot support the target.
    """
    if never_pass is None or never_pass.sum() < 2:
        return _group_cuts(evidence, aim)
    floor = evidence.value.min() - 1
    found = _group_cuts(evidence.with_values(np.where(never_pass, floor, evidence.value)), aim)
    if min([found.value, *found.by_group.values()]) <= floor:
        raise RefusalError(
            "So many genuine trials have the matcher's worst score, which never passes, that "
            "no threshold can promise this FNMR. Choose a higher one."
        )
    return found


def _group_cuts(evidence: Evidence, aim: Aim) -> Cuts:
    everyone, target = aim.counted(evidence)
    overall = everyone.cut(target, aim.confidence, aim.about, extrapolate=aim.extrapolate)
    extrapolated = not everyone.supports(target, aim.confidence, aim.about)
    band = everyone.band(overall, target, aim.confidence, aim.about)
    if not aim.by:
        return Cuts(overall, extrapolated=extrapolated, band=band)

    groups = split(evidence, group_labels(evidence.columns, aim.by))
    groups = {name: x for name, x in groups.items() if name != MISSING and x.has(aim.about)}
    if not groups:
        raise InputError(f"No trial that counts has a value for by={list(aim.by)}.")
    counted = {name: aim.counted(part) for name, part in groups.items()}

    def supported(names: list[str], confidence: float) -> list[str]:
        return [n for n in names if counted[n][0].supports(counted[n][1], confidence, aim.about)]

    # Bonferroni: the groups that could carry a promise alone share the chance of a miss.
    candidates = supported([*groups], aim.confidence)
    confidence = 1 - (1 - aim.confidence) / max(len(candidates), 1)
    cuts = {
        name: counted[name][0].cut(counted[name][1], confidence, aim.about)
        for name in supported(candidates, confidence)
    }
    small = tuple(name for name in groups if name not in cuts)
    for name, excess in _excess(evidence, groups, aim).items() if small else ():
        if name in small:
            rate = float(ndtr(ndtri(target) - excess))
            pooled_cut = np.nextafter(everyone.quantile(rate, aim.about), aim.sign * np.inf)
            cuts[name] = aim.sign * max(aim.sign * overall, aim.sign * float(pooled_cut))
    if aim.one_cut:
        cuts = dict.fromkeys(cuts, aim.sign * max(aim.sign * cut for cut in cuts.values()))
    value = max(cuts.values()) if aim.one_cut else max(overall, *cuts.values())
    return Cuts(value, {name: cuts[name] for name in groups}, small, extrapolated, band)


def _excess(evidence: Evidence, groups: dict[str, Evidence], aim: Aim) -> dict[str, float]:
    """An upper bound on how far each group's error rate lies above everyone's, in probits.

    The groups' shifts are partially pooled by a normal model, so a group with next to no trials is
    bounded by how much groups differ at all.
    """
    cut = evidence.quantile(COMPARED_RATE, aim.about)
    rates = [part.rate(cut, aim.about, 0.9) for part in groups.values()]
    ends = np.array(
        [(rate.lower, (rate.errors + 0.5) / (rate.trials + 1), rate.upper) for rate in rates]
    )
    lower, middle, upper = ndtri(np.clip(ends, 1e-4, 1 - 1e-4)).T
    shift = middle - ndtri(min(evidence.observed(cut, aim.about), 1 - 1e-4))
    noise = ((upper - lower) / (2 * ndtri(0.95))) ** 2
    precision = 1 / (noise + LEAST_GROUP_SD**2) ** 2
    between = between_variance(shift, noise, precision, least=LEAST_GROUP_SD**2)
    mean, sd = pooled(shift, noise, between)
    bound = mean + ndtri(aim.confidence) * sd
    return dict(zip(groups, bound.tolist(), strict=True))
