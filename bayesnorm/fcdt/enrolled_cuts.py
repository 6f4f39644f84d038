"""Thresholds of their own for enrolled models, cut on the development models' replays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.constants import LATER_STAGE
from bayesnorm.data.columns import sizes_of
from bayesnorm.data.records import Keys, hashed, mixed
from bayesnorm.fcdt.cohorts import Cohorts
from bayesnorm.fcdt.replay import PREDICTION, Replay
from bayesnorm.fcdt.scorer import Surfaces
from bayesnorm.fcdt.surface import coordinates
from bayesnorm.thresholds.cuts import Cuts
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.later_users import replay_cuts
from bayesnorm.thresholds.lookup import Promise
from bayesnorm.thresholds.repeats import SeenTrials
from bayesnorm.thresholds.scorer import RawScore


class _Replays(NamedTuple):
    """The cuts for one size of cohort, at its own stage and, if that is known, at later ones.

    A cohort that does not pay for its own uncertainty, or whose replay cannot support the target,
    may only raise a model's threshold. The surface's promise then still holds.
    """

    same_stage: Cuts
    later: Cuts | None
    raise_only: bool


# Cutting a replay takes a tenth of a second, and every enrolment asks for the same few cuts.
_found: WeakKeyDictionary[Replay, dict[Any, _Replays]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class EnrolledModels:
    """The models that a rule for one `site` can give cuts of their own, as `Enrolled`.

    `stages` are their rows of the fit's `Cohorts`, each with the size of the replayed `cohort` that
    it counts as. `known` has the hashes of all models that the fit has or has dropped.
    """

    surfaces: Surfaces
    site: str
    stages: pd.DataFrame
    known: Keys

    @classmethod
    def of(cls, surfaces: Surfaces, site: str, cohorts: Cohorts) -> Self:
        rows = cohorts.at(site, surfaces).rows
        known = np.r_[rows["model_hash"].to_numpy(), cohorts.forgotten]
        size = np.zeros(0, int)
        if len(rows):
            size = surfaces.replay.size_for(rows["people"].to_numpy(), rows["trials"].to_numpy())
        return cls(surfaces, site, rows.assign(cohort=size)[size > 0], known)

    @cached_property
    def _factorized(self) -> tuple[Integers, np.ndarray]:
        return pd.factorize(self.stages["model"].to_numpy())

    @property
    def codes(self) -> Integers:
        """Each stage's position in `models`."""
        return self._factorized[0]

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each model's `password_length`, largest `cohort`, and `fingerprint`."""
        (codes, names), rows = self._factorized, self.stages
        fingerprint, cohort = np.zeros(len(names), np.uint64), np.zeros(len(names), int)
        numbers = (rows[name].to_numpy() for name in ("stage_key", "low", "high", "cohort"))
        np.add.at(fingerprint, codes, mixed(*numbers))
        np.maximum.at(cohort, codes, rows["cohort"].to_numpy())
        length = np.bincount(codes, rows["password_length"]) / np.bincount(codes)
        columns = {"password_length": length, "cohort": cohort, "fingerprint": fingerprint}
        return pd.DataFrame(columns, pd.Index(names, object, name="model"))

    @property
    def models(self) -> pd.Index:
        return self.table.index

    @property
    def raw_score(self) -> RawScore:
        return RawScore(self.surfaces.axis)

    @property
    def fingerprints(self) -> Keys:
        return self.table["fingerprint"].to_numpy()

    def speaks_for(self, models: pd.Index) -> Flags:
        return pd.Index(hashed(models)).isin(self.known)

    def take(self, rows: Integers) -> Self:
        return replace(self, stages=self.stages[np.isin(self.codes, rows)])

    def seen(self) -> SeenTrials:
        return Cohorts(self.stages).seen()

    def held_out(self) -> Evidence:
        return self.surfaces.scorer(self.site).held_out()


def offsets_of(
    enrolled: EnrolledModels,
    promise: Promise,
    groups: Sequence[str],
) -> Floats:
    """How far each model's cuts lie from the surface's, by model, group and node of y.

    At each node, a model takes the stage whose cohort scores tell most about that node.
    """
    surfaces, length = enrolled.surfaces, enrolled.table["password_length"].to_numpy()
    order = np.argsort(enrolled.codes, kind="stable")
    cohorts, model = Cohorts(enrolled.stages.iloc[order]), enrolled.codes[order]
    replay, scorer = surfaces.replay, surfaces.scorer(enrolled.site)
    nodes = scorer.grid.y
    mean, sd = (x[:, None] for x in cohorts.summaries(enrolled.site, surfaces))
    y = coordinates(*sizes_of(cohorts.rows))[1]
    above = np.minimum(nodes.searchsorted(y), len(nodes) - 1)
    gap = np.maximum(nodes - nodes[above, None], 0)
    later = np.minimum(gap / LATER_STAGE, 1)
    # A model with fewer frames than its cohort met has been trained afresh.
    share = np.clip(1 + (nodes - nodes[np.maximum(above - 1, 0), None]) / LATER_STAGE, 0, 1)

    level, spread, worth = np.zeros((3, *gap.shape))
    ends = np.zeros((len(y), 2, len(groups) + 1))
    raise_only = np.zeros(len(y), bool)
    for size, rows in cohorts.rows.groupby("cohort").indices.items():
        pooling, found = replay.at(size).pooling, _replays(replay, size, promise)
        level[rows], spread[rows] = pooling.predict(mean[rows], sd[rows], gap[rows])
        ends[rows] = [
            each.for_groups(groups) for each in (found.same_stage, found.later or found.same_stage)
        ]
        # A cohort below all of the development's is more likely a bad recording than a safe model.
        raise_only[rows] = found.raise_only | (mean[rows, 0] < pooling.lowest)
        if not found.later:  # no development model shows how long a cohort's scores last
            share[rows] *= 1 - later[rows]
        explained = pooling.weight[0] ** 2 * pooling.between + 1e-9
        worth[rows] = share[rows] * explained * np.exp(-2 * pooling.decay[0] * gap[rows])

    starts = np.flatnonzero(np.diff(model, prepend=-1))
    most = np.maximum.reduceat(worth, starts).repeat(np.diff(starts, append=len(y)), axis=0)
    best = np.maximum.reduceat(np.where(worth == most, np.arange(len(y))[:, None], 0), starts)
    cell, sizes = (best, np.arange(len(nodes))), (length[:, None], np.outer(length, np.exp(nodes)))
    offsets = []
    for layer, general in enumerate(promise.cuts.for_groups(groups)):
        same, stale = ends[best, 0, layer], ends[best, 1, layer]
        deviate = level[cell] + spread[cell] * (same + later[cell] * (stale - same))
        # No cut may accept half of the model's cohort, or half of all impostors.
        value = replay.deviates.strictness(np.maximum(deviate, np.maximum(mean[best, 0], 0)))
        value = np.maximum(value, np.where(raise_only[best], general, -np.inf))
        offsets.append(
            share[cell] * (scorer.scores(value, *sizes) - scorer.scores(general, *sizes))
        )
    return np.stack(offsets, axis=1)


def replayed_shifts(replay: Replay, size: int, promise: Promise) -> tuple[Evidence, Floats]:
    """The genuine trials under cohorts of `size`, and how much stricter each one's cut then is.

    The trials are valued by their strictness, as the shifts are.
    """
    found, trials, by = _replays(replay, size, promise), replay.at(size).same_stage, promise.aim.by
    trials = trials.take(trials.genuine)
    level, spread, strictness = (trials.columns[name].to_numpy() for name in PREDICTION)
    own = replay.deviates.strictness(level + spread * found.same_stage.of(trials, by))
    shift = np.maximum(own - promise.cuts.of(trials, by), 0 if found.raise_only else -np.inf)
    return trials.with_values(strictness), shift


def _replays(replay: Replay, size: int, promise: Promise) -> _Replays:
    known, key = _found.setdefault(replay, {}), (size, promise.aim, promise.unit)
    if key in known:
        return known[key]
    replayed, aim = replay.at(size), promise.aim
    design = {
        "assume_independent": promise.unit == "trials",
        "same_people": promise.unit == "models",
    }
    stages = [x and x.assuming(**design) for x in (replayed.same_stage, replayed.later)]
    error = replay.cohort_error(replayed, aim)
    bounds = [replay_cuts(x, aim, error=error) if x else None for x in stages]
    bounds = [cuts and cuts.for_cohort(size) for cuts in bounds]
    found = _Replays(promise.cuts, promise.cuts, raise_only=True)
    if bounds[0]:
        general = replay.deviates.of(np.array(promise.cuts.value))
        pays = replayed.pooling.rest() * bounds[0].value < general
        # A model's own cut that would not beat the general one is used only to raise that cut.
        # The general cut then keeps the promise, so the own one needs no margin for confidence.
        if not pays:
            middle = replace(aim, confidence=0.5)
            bounds = [
                replay_cuts(x, middle) if x and bound else None
                for x, bound in zip(stages, bounds, strict=True)
            ]
        found = _Replays(bounds[0] or promise.cuts, bounds[1], raise_only=not pays)
    known[key] = found
    return found
