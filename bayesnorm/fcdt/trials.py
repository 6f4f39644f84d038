"""The impostor trials that calibrate a threshold surface, and the bins that they fall into."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.data.axis import Axis, find_placeholders
from bayesnorm.data.columns import SIZES, sizes_of
from bayesnorm.data.records import Keys
from bayesnorm.errors import InputError
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.trials import as_ids, as_trials, check_direction, is_genuine
from bayesnorm.trials.columns import declared_codes

# The site of trials that name none, and any site that a fit of several has not seen.
UNNAMED, UNSEEN = "default", "(unseen)"


@dataclass(frozen=True, eq=False)
class Impostors:
    """Scored impostor trials, with higher scores more genuine.

    `person` gave the probe, `owner` owns the `model`, and `key` tells the trial from others. All
    four are hashes. `person` is zero throughout unless every trial says who it was.
    """

    score: Floats
    length: Floats
    frames: Floats
    person: Keys
    owner: Keys
    model: Keys
    key: Keys

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        """Those of some `sized_evidence`."""
        if not evidence.has("fmr"):
            raise InputError("FCDT is calibrated on impostor trials, and none has a score.")
        own = evidence.take(evidence.rows("fmr"))
        ids = own.person * own.people_known, own.owner, own.model, own.trial
        return cls(own.value, *sizes_of(own.columns), *ids)

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: Integers | Flags) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def named(self) -> bool:
        """Whether it is known who gave each probe."""
        return bool(self.person[0])


def sized_trials(source: Any, *, labelled: bool = True) -> pd.DataFrame:
    """Trials in which every score has a password length and a count of training frames."""
    trials = as_trials(source, labelled=labelled, allow_empty=not labelled)
    scored = trials["score"].notna().to_numpy()
    for name in SIZES:
        if name not in trials:
            raise InputError(
                f"FCDT needs a {name} column. If it has another name, pass --column {name}=NAME. "
                "If it is the same in every trial, fill the column with that number."
            )
        sizes = trials[name].to_numpy()[scored]
        if lacking := np.count_nonzero(~((sizes > 0) & (sizes < np.inf))):
            raise InputError(
                f"{name} must be a positive number, and is not in {lacking:,} scored trials. "
                "Fill those in, or leave them out."
            )
    return trials


def sized_evidence(source: Any, axis: Axis) -> Evidence:
    """The trials that have a score, valued so that higher is more genuine."""
    trials = sized_trials(source)
    scores = trials["score"].to_numpy()
    axis.require_inside(scores[~np.isnan(scores) & ~np.isin(scores, axis.placeholders)])
    trials = trials.assign(score=axis.acquired(scores))
    check_direction(trials, distance=axis.distance)
    evidence = Evidence.of(trials, axis.sign * trials["score"])
    return evidence.take(~np.isnan(evidence.value))


def with_placeholders(axis: Axis, sites: Iterable[pd.DataFrame]) -> Axis:
    """`axis`, knowing also the codes that stand for no score in these sites' trials."""
    for trials in sites:
        scores, scored = trials["score"].to_numpy(), trials["score"].notna().to_numpy()
        found = scores[scored], is_genuine(trials)[scored], axis.distance, axis.bounds
        axis = axis.with_codes([*find_placeholders(*found), *declared_codes(trials)])
    return axis


def with_best(axis: Axis, sites: Iterable[pd.DataFrame]) -> Axis:
    """`axis`, knowing the best of these sites' scores."""
    scores = np.concatenate([trials["score"].to_numpy() for trials in sites])
    scores = scores[~np.isnan(scores) & ~np.isin(scores, axis.placeholders)]
    return axis.with_best(scores) if len(scores) else axis


def by_site(source: Any) -> dict[str, pd.DataFrame]:
    """Each site's trials: from a mapping of names to trials, or by a `site` column."""
    if isinstance(source, dict) and source and not {"score", "label"} & set(source):
        return {str(name): sized_trials(source[name]) for name in sorted(source, key=str)}
    trials = sized_trials(source)
    if "site" not in trials:
        return {UNNAMED: trials}
    sites = as_ids(trials["site"])
    rows = pd.Series(sites.codes).groupby(sites.codes).indices
    return dict(sorted((sites.categories[code], trials.iloc[rows[code]]) for code in rows))


def equal_bins(values: Floats, count: int) -> Integers:
    """Up to `count` bins of about equal size, numbered from 0. Equal values share a bin."""
    _, inverse, ties = np.unique(values, return_inverse=True, return_counts=True)
    middle = (ties.cumsum() - ties / 2) / len(values)
    bins = np.arange(len(ties)) if len(ties) <= count else (middle * count).astype(int)
    return np.unique(bins, return_inverse=True)[1][inverse]


def nested_bins(outer: Floats, inner: Floats, outers: int, inners: int) -> Integers:
    """Bins of `outer`, each cut into bins of `inner`, as outer bin * `inners` + inner bin."""
    first = equal_bins(outer, outers)
    bins = first * inners
    for number in range(first.max() + 1):
        bins[first == number] += equal_bins(inner[first == number], inners)
    return bins
