"""Thresholds of their own for enrolled models, cut on the development models' replays."""

from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats, Integers
from bayesnorm.data.records import mixed
from bayesnorm.errors import InsufficientDataError
from bayesnorm.fcdt import stages
from bayesnorm.fcdt.cohorts import Cohorts
from bayesnorm.fcdt.lookup import GridLookup, OwnCuts
from bayesnorm.fcdt.replay import PREDICTION, Replay
from bayesnorm.fcdt.scorer import Surfaces
from bayesnorm.fcdt.setting import drift
from bayesnorm.fcdt.surface import coordinates
from bayesnorm.fcdt.trials import sizes_of
from bayesnorm.thresholds.cuts import Aim, Cuts, find_cuts
from bayesnorm.thresholds.evidence import Evidence

# With this much more in log frames, a third, the cohort's scores are wholly of an earlier stage.
_LATER = 0.29


class Promise(NamedTuple):
    """What a rule was asked for, what it takes the people to be, and the surface's `cuts`."""

    aim: Aim
    assume_independent: bool
    same_people: bool
    cuts: Cuts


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


def extended(
    lookup: GridLookup, promise: Promise, cohorts: Cohorts, surfaces: Surfaces
) -> GridLookup:
    """`lookup` with the models of `cohorts`, and those of its own that the fit never had."""
    new, old = _with_models(lookup, promise, cohorts, surfaces), lookup.own
    if old is None:
        return new
    known = np.r_[cohorts.rows["model_hash"].to_numpy(), cohorts.forgotten]
    if not (others := ~old.models["hash"].isin(known).to_numpy()).any():
        return new
    parts = [OwnCuts(old.models[others], old.offsets[others]), *filter(None, [new.own])]
    models, offsets = pd.concat([x.models for x in parts]), [x.offsets for x in parts]
    return replace(new, own=OwnCuts(models, np.concatenate(offsets)))


def _with_models(
    lookup: GridLookup, promise: Promise, cohorts: Cohorts, surfaces: Surfaces
) -> GridLookup:
    """`lookup` for these models alone. Those whose scores are unchanged keep their cuts."""
    rows = cohorts.rows
    if len(rows):
        size = surfaces.replay.size_for(rows["people"].to_numpy(), rows["trials"].to_numpy())
        rows = rows.assign(cohort=size)[size > 0]
    if not len(rows):
        return replace(lookup, own=None)
    codes, names = pd.factorize(rows["model"].to_numpy())
    fingerprint = np.zeros(len(names), np.uint64)
    numbers = (rows[name].to_numpy() for name in ("stage_key", "low", "high", "cohort"))
    np.add.at(fingerprint, codes, mixed(*numbers))
    cohort = np.zeros(len(names), int)
    np.maximum.at(cohort, codes, rows["cohort"].to_numpy())
    length = np.bincount(codes, rows["password_length"]) / np.bincount(codes)
    columns = {"password_length": length, "cohort": cohort, "fingerprint": fingerprint}
    columns["hash"] = np.zeros_like(fingerprint)
    columns["hash"][codes] = rows["model_hash"].to_numpy()
    models = pd.DataFrame(columns, pd.Index(names, object, name="model"))

    changed = np.ones(len(names), bool)
    if lookup.own is None:
        offsets = np.zeros((len(names), len(lookup.groups) + 1, len(lookup.cuts.y)))
    else:
        before = pd.Index(lookup.own.models["fingerprint"]).get_indexer(fingerprint)
        changed, offsets = before < 0, lookup.own.offsets[before]
    if changed.any():
        chosen = np.flatnonzero(changed[codes])
        chosen = chosen[np.argsort(codes[chosen], kind="stable")]
        given = Cohorts(rows.iloc[chosen]), codes[chosen], length[changed]
        offsets[changed] = _offsets(*given, lookup, promise, surfaces)
    findings = _with_fnmr(lookup, promise, int(np.bincount(cohort).argmax()), surfaces)
    return replace(lookup, own=OwnCuts(models, offsets), findings=findings)


def _offsets(
    cohorts: Cohorts,
    model: Integers,
    length: Floats,
    lookup: GridLookup,
    promise: Promise,
    surfaces: Surfaces,
) -> Floats:
    """At each node a model takes the stage whose cohort tells most. Rows come sorted by `model`."""
    replay, scorer, nodes = surfaces.replay, surfaces.scorer(lookup.site), lookup.cuts.y
    mean, sd = (x[:, None] for x in cohorts.summaries(lookup.site, surfaces))
    y = coordinates(*sizes_of(cohorts.rows))[1]
    above = np.minimum(nodes.searchsorted(y), len(nodes) - 1)
    gap = np.maximum(nodes - nodes[above, None], 0)
    later = np.minimum(gap / _LATER, 1)
    # A model with fewer frames than its cohort met has been trained afresh.
    share = np.clip(1 + (nodes - nodes[np.maximum(above - 1, 0), None]) / _LATER, 0, 1)

    level, spread, worth = np.zeros((3, *gap.shape))
    ends = np.zeros((len(y), 2, len(lookup.groups) + 1))
    raise_only = np.zeros(len(y), bool)
    for size, rows in cohorts.rows.groupby("cohort").indices.items():
        pooling, found = replay.at(size).pooling, _replays(replay, size, promise)
        level[rows], spread[rows] = pooling.predict(mean[rows], sd[rows], gap[rows])
        ends[rows] = [
            _layers(each, lookup) for each in (found.same_stage, found.later or found.same_stage)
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
    for layer, general in enumerate(_layers(promise.cuts, lookup)):
        same, stale = ends[best, 0, layer], ends[best, 1, layer]
        deviate = level[cell] + spread[cell] * (same + later[cell] * (stale - same))
        # However little a cohort counts, half of it, or of all impostors, must never pass.
        value = replay.deviates.strictness(np.maximum(deviate, np.maximum(mean[best, 0], 0)))
        value = np.maximum(value, np.where(raise_only[best], general, -np.inf))
        offsets.append(
            share[cell] * (scorer.scores(value, *sizes) - scorer.scores(general, *sizes))
        )
    return np.stack(offsets, axis=1)


def _layers(cuts: Cuts, lookup: GridLookup) -> list[float]:
    return [*(cuts.by_group.get(name, cuts.value) for name in lookup.groups), cuts.value]


def _replays(replay: Replay, size: int, promise: Promise) -> _Replays:
    known, key = _found.setdefault(replay, {}), (size, *promise[:-1])
    if key not in known:
        replayed = replay.at(size)
        same_stage, later = (
            _cuts(trials, replay, size, promise) for trials in (replayed.same_stage, replayed.later)
        )
        general = replay.deviates.of(np.array(promise.cuts.value))
        if same_stage is None:
            known[key] = _Replays(promise.cuts, promise.cuts, raise_only=True)
        else:
            pays = bool(replayed.pooling.rest() * same_stage[1].value < general)
            known[key] = _Replays(same_stage[pays], later[pays] if later else None, not pays)
    return known[key]


def _cuts(
    trials: Evidence | None, replay: Replay, size: int, promise: Promise
) -> tuple[Cuts, Cuts] | None:
    """The cuts that just meet the target, and those that keep the promise; None if unsupported."""
    if trials is None:
        return None
    design = {name: getattr(promise, name) for name in ("assume_independent", "same_people")}
    evidence, aim = trials.assuming(**design), promise.aim
    try:
        middle, bound = (find_cuts(evidence, x) for x in (replace(aim, confidence=0.5), aim))
    except InsufficientDataError:
        return None
    # All models will share a cohort, whose chance adds to that of the development people.
    shared = replay.shared_error(replay.at(size), middle.value, aim.confidence)
    return middle, _widened(bound, middle, shared, aim)


def _widened(bound: Cuts, middle: Cuts, shared: float, aim: Aim) -> Cuts:
    """`bound`, with the `shared` error added in quadrature to each cut's margin."""

    def widened(cut: float, centre: float) -> float:
        margin = max(cut - centre, 0)
        return cut - margin + float(np.hypot(margin, shared))

    by_group = {
        name: widened(cut, middle.by_group.get(name, cut)) for name, cut in bound.by_group.items()
    }
    value = max([widened(bound.value, middle.value), *by_group.values()])
    return replace(
        bound, value=value, by_group=dict.fromkeys(by_group, value) if aim.one_cut else by_group
    )


def _with_fnmr(
    lookup: GridLookup, promise: Promise, size: int, surfaces: Surfaces
) -> dict[str, Any]:
    """The look-up's findings, with the FNMR of models that have a cohort of the usual `size`."""
    known = lookup.findings.get("fnmr_by_stage", [])
    if not known or any(row["cohort"] == size for row in known):
        return lookup.findings
    replay, scorer, by = surfaces.replay, surfaces.scorer(lookup.site), promise.aim.by
    found, replayed = _replays(replay, size, promise), replay.at(size)
    trials = replayed.same_stage.take(replayed.same_stage.genuine)
    sizes, general = sizes_of(trials.columns), promise.cuts.of(trials, by)
    level, spread, strictness = (trials.columns[name].to_numpy() for name in PREDICTION)
    own = replay.deviates.strictness(level + spread * found.same_stage.of(trials, by))
    limits = lookup.at(*sizes, group=lookup.labels(trials.columns))
    shift = np.maximum(own - general, 0 if found.raise_only else -np.inf)
    margin = strictness - scorer.strictness(limits, *sizes) - shift
    rows = stages.fnmr_by_stage(
        replace(trials, value=margin, drift=drift(trials)), promise.aim, size
    )
    return lookup.findings | {"fnmr_by_stage": [x for x in known if not x["cohort"]] + rows}
