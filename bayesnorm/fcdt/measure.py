"""What one site's trials say about the surface, and how surely.

As in the paper, the trials are binned and the surface is fitted to the bins' quantiles. But the
same people fill every bin, so the bins' errors are anything but independent. The whole fit is
therefore repeated without each person, as owner and as impostor at once. That jackknife gives the
estimate's covariance, and for every trial a surface whose shape owes nothing to its two people.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.constants import (
    BIN_TRIALS,
    FEWEST_KEPT_IMPOSTORS,
    JACKKNIFE_GROUPS,
    LEAST_SURFACE_SCALE,
    MEASURED_RATES,
    WHOLE_CLASS,
)
from bayesnorm.data import columns, thinning
from bayesnorm.data.columns import SIZES, sizes_of
from bayesnorm.data.records import Keys, mixed
from bayesnorm.errors import InsufficientDataError
from bayesnorm.fcdt import surface
from bayesnorm.fcdt.grid import require_in_range
from bayesnorm.fcdt.surface import COMMON, LOCATION, PIVOT, SCALE, SKEW, TERMS, Axes
from bayesnorm.fcdt.trials import Impostors, nested_bins
from bayesnorm.thresholds.evidence import Evidence

FEWEST_TRIALS, FEWEST_PEOPLE = 300, 4
UNKNOWN = 25.0  # the variance of an estimate that the site's trials say nothing about


@dataclass(frozen=True, eq=False)
class Measurement:
    """A site's summaries, which are all that a fit keeps of its trials.

    `summary` has the estimated coefficients with their covariance and degrees of freedom. `bins`
    has each bin's quantiles and their misfit. `residuals` and `columns` are a `sample`.
    """

    summary: xr.Dataset
    bins: xr.Dataset
    residuals: xr.Dataset
    columns: xr.Dataset

    def involving(self, keys: Keys) -> Flags:
        """The kept trials whose model, owner or impostor has one of these hashes."""
        return np.any([np.isin(self.residuals[role], keys) for role in ROLES], axis=0)

    def without(self, keys: Keys) -> Self:
        """With none of the trials `involving` these hashes. The summaries stay as they are."""
        stay = ~self.involving(keys)
        others = columns.as_frame(self.columns, len(stay))[stay]
        return replace(
            self, residuals=self.residuals.isel(trial=stay), columns=columns.as_group(others)
        )


def measure(evidence: Evidence, axes: Axes, site: str) -> Measurement:
    """Estimate the surface from the impostor trials of one site's `sized_evidence`."""
    impostors = Impostors.of(evidence)
    require_in_range(*axes.nodes(), impostors.length, impostors.frames)
    place = zip(surface.coordinates(*sizes_of(evidence.columns)), axes.nodes(), strict=True)
    # No rule answers for a genuine trial far beyond all impostor trials.
    evidence = evidence.take(
        np.all([(x >= nodes[0]) & (x <= nodes[-1]) for x, nodes in place], 0) | ~evidence.genuine
    )
    people = _count_people(impostors, site)
    binned = _Binned(impostors, axes)
    group_of, groups = _groups(impostors)
    person, owner = group_of(binned.trials.person), group_of(binned.trials.owner)

    estimate, quantiles, misfit = binned.estimate(np.ones(len(impostors), bool))
    without = [binned.estimate((person != group) & (owner != group)) for group in range(groups)]
    estimates, misfits = (np.array([each[part] for each in without]) for part in (0, 2))
    covariance = (groups - 1) * np.cov(estimates.T, bias=True) + binned.least_covariance()
    variance = (groups - 1) * np.ma.masked_invalid(misfits).var(axis=0).filled(UNKNOWN)

    # The bound already allows for error in the overall level, so only the shape is held out.
    shifts = np.vstack([estimates - estimate, np.zeros(len(TERMS))])
    shifts[:, COMMON] = 0
    person, owner = group_of(evidence.person * impostors.named), group_of(evidence.owner)
    other = np.where(person == owner, -1, owner)
    design = axes.design(*surface.coordinates(*sizes_of(evidence.columns)))
    location, log_scale = (
        sum(
            column * (estimate[term] + shifts[person, term] + shifts[other, term])
            for column, term in zip(design.T, range(len(TERMS))[part], strict=False)
        )
        for part in (LOCATION, SCALE)
    )
    values = surface.strictness(location, log_scale, estimate[SKEW], axes.standard(evidence.value))

    summary = xr.Dataset(
        {
            "estimate": ("term", estimate),
            "covariance": (("term", "other_term"), covariance),
            "freedom": float(min(people, groups) - 1),
            "people": people,
            "trials": len(impostors),
        }
    )
    bins = binned.table(quantiles, misfit, variance)
    return Measurement(summary, bins, *sample(evidence.with_values(values)))


class _Binned:
    """Trials sorted by bin and score, so that the quantiles of any subset need no more sorting."""

    def __init__(self, impostors: Impostors, axes: Axes) -> None:
        x, y = surface.coordinates(impostors.length, impostors.frames)
        varying = sum(axes.used[1:3])
        count = int(np.clip((len(x) / BIN_TRIALS) ** (1 / max(varying, 1)), 3, 8))
        bins = nested_bins(x, y, *(count if used else 1 for used in axes.used[1:3]))
        order = np.lexsort((y, x, impostors.owner, impostors.person, impostors.score, bins))
        self.trials, self.bin = impostors[order], np.unique(bins, return_inverse=True)[1][order]
        self.score = axes.standard(self.trials.score)
        self.design = axes.design(x[order], y[order])
        self.sizes = np.bincount(self.bin)
        self.centres = np.stack([self._mean(column) for column in self.design.T], axis=1)
        self._positions = self._mean(x[order]), self._mean(y[order])
        self.bin_levels = MEASURED_RATES[
            : np.clip(np.sum(MEASURED_RATES * np.median(self.sizes) >= 5), 3, 6)
        ]
        self.levels = MEASURED_RATES[: max(5, np.sum(MEASURED_RATES * len(x) >= 20))]
        self._location, self._scale = (self._directions(self.centres[:, :n]) for n in (6, 3))

    def estimate(self, kept: Flags) -> tuple[Floats, Floats, Floats]:
        """From the `kept` trials: the coefficients, then every quantile and its misfit.

        The bins' quantiles come first, by bin and level. The quantiles of all trials follow.
        """
        score, sizes = self.score[kept], np.bincount(self.bin[kept], minlength=len(self.sizes))
        quantiles = _quantiles(score, sizes, self.bin_levels)
        z = surface.probit(self.bin_levels)
        slope, height = np.polyfit(z - PIVOT, quantiles.T, 1)
        estimate = np.zeros(len(TERMS))
        estimate[LOCATION] = self._regress(self._location, height, sizes)
        estimate[SCALE] = self._regress(
            self._scale, np.log(np.maximum(slope, LEAST_SURFACE_SCALE)), sizes
        )

        # One bin holds too few trials to show the far tail. All of them together do.
        scale = np.exp(self.design[:, :3] @ estimate[SCALE])[kept]
        residual = (score - (self.design @ estimate[LOCATION])[kept]) / scale
        pooled = _quantiles(np.sort(residual), np.array([len(score)]), self.levels)[0]
        t = surface.probit(self.levels) - PIVOT
        shape = np.c_[np.ones(len(t)), t, np.sqrt(1 + t * t) - 1]
        shift, stretch, curve = np.linalg.lstsq(shape, pooled)[0]
        stretch = max(stretch, LEAST_SURFACE_SCALE)
        skew = curve / stretch
        estimate[COMMON] += shift * scale.mean(), np.log(stretch), skew

        fitted = surface.threshold(estimate, self.centres[:, None], z)
        in_bins = np.where(sizes[:, None] > 0, quantiles - fitted, np.nan)
        overall = (pooled - shift - stretch * surface.bend(t, skew)) * scale.mean()
        return estimate, quantiles, np.r_[in_bins.ravel(), overall]

    def least_covariance(self) -> Floats:
        """What a jackknife of few people can miss: the noise of the trials themselves.

        Directions in which this site's bins do not vary are marked as unknown.
        """
        covariance = np.zeros((len(TERMS), len(TERMS)))
        for part, directions in ((LOCATION, self._location), (SCALE, self._scale)):
            design = self.centres[:, : len(directions)] @ directions
            known = directions @ np.linalg.inv(design.T * self.sizes @ design) @ directions.T
            unknown = np.eye(len(directions)) - directions @ directions.T
            covariance[part, part] = known + UNKNOWN * unknown
        covariance[SKEW, SKEW] = 10 / len(self.score)
        return covariance

    def table(self, quantiles: Floats, misfit: Floats, variance: Floats) -> xr.Dataset:
        """A row for each quantile. Those of all trials together have no position."""
        none = np.full(len(self.levels), np.nan)
        x, y = (np.r_[np.repeat(values, len(self.bin_levels)), none] for values in self._positions)
        columns = {
            "x": x,
            "y": y,
            "fmr": np.r_[np.tile(self.bin_levels, len(self.sizes)), self.levels],
            "height": np.r_[quantiles.ravel(), none],
            "misfit": misfit,
            "variance": variance + 1 / len(self.score),
        }
        return xr.Dataset({name: ("row", values) for name, values in columns.items()})

    def _mean(self, values: Floats) -> Floats:
        return np.bincount(self.bin, values) / self.sizes

    def _directions(self, design: Floats) -> Floats:
        """An orthonormal basis of the coefficients that these bins identify."""
        weighted = design * np.sqrt(self.sizes / self.sizes.sum())[:, None]
        _, variation, directions = np.linalg.svd(weighted, full_matrices=False)
        return directions[variation > 0.01].T

    def _regress(self, directions: Floats, values: Floats, sizes: Integers) -> Floats:
        design = self.centres[:, : len(directions)] @ directions * np.sqrt(sizes)[:, None]
        return directions @ np.linalg.lstsq(design, values * np.sqrt(sizes))[0]


def _quantiles(runs: Floats, sizes: Integers, levels: Floats) -> Floats:
    """The values that each of `levels` exceeds, in sorted runs of these sizes laid end to end."""
    last = np.maximum(sizes[:, None] - 1, 0)
    within = np.clip((1 - levels) * (sizes[:, None] + 1 / 3) - 2 / 3, 0, last)
    position = np.minimum((sizes.cumsum() - sizes)[:, None] + within, len(runs) - 1)
    below, above = runs[np.floor(position).astype(int)], runs[np.ceil(position).astype(int)]
    return below + position % 1 * (above - below)


def _count_people(impostors: Impostors, site: str) -> int:
    """The owners or the impostors, whichever are fewer."""
    roles = [impostors.owner, impostors.person] if impostors.named else [impostors.owner]
    people = min(len(np.unique(role)) for role in roles)
    if people < FEWEST_PEOPLE or len(impostors) < FEWEST_TRIALS:
        raise InsufficientDataError(
            f"FCDT needs {FEWEST_TRIALS} impostor trials, {FEWEST_PEOPLE} owners of models and "
            f"{FEWEST_PEOPLE} impostors at least. Site {site!r} has {len(impostors):,} trials, and "
            f"{people:,} people in the rarer of those roles.",
            needed=FEWEST_PEOPLE if people < FEWEST_PEOPLE else FEWEST_TRIALS,
            unit="people" if people < FEWEST_PEOPLE else "trials",
        )
    return people


def _groups(trials: Impostors) -> tuple[Callable[[Keys], Integers], int]:
    """Deal the people out to the groups that the jackknife drops in turn. Nobody is in group -1."""
    owners, impostors = np.unique(trials.owner), np.unique(trials.person[trials.person > 0])
    both = np.intersect1d(owners, impostors)
    # Each role is dealt in turn, so that no group holds most of the owners or of the impostors.
    dealt = pd.Index(np.r_[both, np.setdiff1d(owners, both), np.setdiff1d(impostors, both)])
    groups = min(len(dealt), JACKKNIFE_GROUPS)
    group = np.r_[np.arange(len(dealt)) % groups, -1]
    return lambda people: group[dealt.get_indexer(people)], groups


ROLES = ("model", "owner", "person")
_FIELDS = ("key", "model", "owner", "person", "genuine", "weight", "score", "strictness")


def sample(evidence: Evidence) -> tuple[xr.Dataset, xr.Dataset]:
    """The trials to keep, and their other columns.

    A large class is thinned by value. Replayed cohorts need all of a person's scores, so those of
    each model's first impostors stay too, as `in_cohort`, with no `weight` if they were thinned.
    """
    impostor = ~evidence.genuine
    person = evidence.person * (evidence.people_known | evidence.genuine)
    keys, kept = (
        mixed(evidence.trial, person),
        thinning.always_kept(np.bincount(evidence.genuine, None, 2)),
    )
    weight = thinning.sample_weights([evidence.value], evidence.genuine, kept, keys)

    place = (keys >> np.uint64(63)).astype(np.int32)  # a genuine trial may have either cohort
    place[impostor] = _places(evidence.take(impostor))
    fitting = np.bincount(place[impostor]).cumsum().searchsorted(WHOLE_CLASS, "right")
    in_cohort = impostor & (place < max(int(fitting), FEWEST_KEPT_IMPOSTORS))

    values = evidence.trial, evidence.model, evidence.owner, person, evidence.genuine, weight
    arrays = dict(zip(_FIELDS, (*values, evidence.score, evidence.value), strict=True))
    arrays |= {"place": place, "in_cohort": in_cohort}
    arrays |= {name: evidence.columns[name].to_numpy(float) for name in SIZES}
    rows = np.flatnonzero((weight > 0) | in_cohort)
    rows = rows[np.argsort(keys[rows], kind="stable")]
    others = columns.other_columns(evidence.columns.drop(columns=list(SIZES)).iloc[rows])
    trials = xr.Dataset({name: ("trial", array[rows]) for name, array in arrays.items()})
    return trials, columns.as_group(pd.DataFrame(others))


def as_evidence(samples: Iterable[tuple[xr.Dataset, xr.Dataset]]) -> Evidence:
    """Every kept row of these samples. People are the unit, as impostors and as owners."""
    table = pd.concat(
        [
            columns.as_frame(others, trials.sizes["trial"]).assign(
                **{f"_{name}": trials[name].values for name in (*_FIELDS, "place", "in_cohort")},
                **{name: trials[name].values for name in SIZES},
            )
            for trials, others in samples
        ],
        ignore_index=True,
    )
    arrays = [table.pop(f"_{name}").to_numpy() for name in _FIELDS]
    given: list[Any] = [*arrays, arrays[-1], table]
    return Evidence(*given).assuming(models_sampled=True)


def _places(impostors: Evidence) -> Integers:
    """Number each model's impostors from 0, in an order that differs from model to model."""
    who = impostors.person if impostors.people_known else impostors.trial
    pairs, first = np.unique(mixed(impostors.model, who), return_index=True)
    places = pd.Series(first).groupby(impostors.model[first], sort=False).cumcount().to_numpy()
    return places[pairs.searchsorted(mixed(impostors.model, who))]
