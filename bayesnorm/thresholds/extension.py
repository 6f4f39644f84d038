"""A look-up by model, after models were enrolled, changed or dropped."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesnorm.arguments import Flags, Integers, some
from bayesnorm.errors import InputError, InsufficientDataError
from bayesnorm.thresholds.by_model import USUAL, ModelLookup, trial_counts
from bayesnorm.thresholds.lookup import LIKE_MIX
from bayesnorm.thresholds.model_cuts import FITTED, REFERENCES, UNKNOWN, as_known
from bayesnorm.thresholds.scorer import ModelScorer
from bayesnorm.trials.ids import positions


def changes(lookup: ModelLookup, scorer: ModelScorer) -> tuple[Integers, Flags]:
    """For each model of `scorer`: its row in `lookup` or -1, and whether its scores are others."""
    known, rows = lookup.models.index, np.arange(len(scorer.models))
    if scorer.models[: len(known)].equals(known):  # as after plain enrolment
        rows[len(known) :] = -1
    else:
        rows[:] = positions(scorer.models, known)
    fingerprints = lookup.models["fingerprint"].to_numpy()[rows]
    return rows, (rows < 0) | (fingerprints != scorer.fingerprints)


def reduced(lookup: ModelLookup, kept: Integers, *, promised: bool) -> ModelLookup:
    """The models in these rows alone, which must not be riskier than all were."""
    if len(kept) == len(lookup.models):
        return lookup
    table = lookup.models.iloc[kept]
    weights = np.zeros(len(lookup.models))
    weights[kept] = trial_counts(table, lookup.about) * (table["standing"] == FITTED)
    mixes = lookup.mixes(weights)
    small = lookup.rule.cuts["fitted"].small
    if promised and any(mix > LIKE_MIX for name, mix in mixes.items() if name not in small):
        raise InputError(
            "The models that are left are riskier than the average that was promised. Set a new "
            "threshold on this normaliser."
        )
    by_group = lookup.by_group[positions(lookup.by_group.index, table.index) >= 0]
    combiner = lookup.combiner and lookup.combiner.take(table.index)
    return replace(lookup, models=table, by_group=by_group, combiner=combiner)


def enlarged(lookup: ModelLookup, newcomers: ModelScorer) -> ModelLookup:
    """With a row for each of the `newcomers`, by what it brings."""
    rule, combiner = lookup.rule, lookup.combiner
    standings = rule.standings(newcomers.enrolled())
    if (standings == UNKNOWN).all() and "unknown" not in rule.cuts:
        raise InsufficientDataError(
            "The development data cannot support this target for a model with so few scores as "
            f"{some(newcomers.models, 3)}. Enrol more of its scores."
            if "enrolled" in rule.cuts
            else "The first models are too few to promise this target for others. Set a new "
            "threshold on the enlarged normaliser."
        )
    parts = [(lookup.models, lookup.by_group)]
    for standing in np.unique(standings):
        rows = np.flatnonzero(standings == standing)
        alike = newcomers if len(rows) == len(standings) else newcomers.take(rows)
        cuts, by_group = rule.tables(alike, standing)
        usual = dict(zip(REFERENCES, rule.newcomer_references, strict=True))
        usual |= dict.fromkeys(USUAL, np.nan) | {"relative_risk": 1.0}
        risk = alike.risk(cuts["threshold"].to_numpy())
        parts.append((pd.concat([risk, cuts, pd.DataFrame(usual, cuts.index)], axis=1), by_group))
        if combiner and (known := as_known(alike, standing).combiner):
            combiner = combiner.updated(known)
    models, by_group = (pd.concat(tables) for tables in zip(*parts, strict=True))
    return replace(lookup, models=models, by_group=by_group, combiner=combiner)
