"""Enrolling models and scores after the fit, with the checks that they must pass."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesnorm.arguments import Flags, Floats, some
from bayesnorm.data.axis import unseen_placeholders
from bayesnorm.data.blocks import Blocks, open_blocks
from bayesnorm.data.columns import COHORT_FINGERPRINT, COHORT_SIZE, reading_systems
from bayesnorm.data.records import hashed
from bayesnorm.data.survey import Survey
from bayesnorm.errors import InputError
from bayesnorm.normalizers.enrolment import COHORT_DEVIATE, Enrolment
from bayesnorm.normalizers.outliers import CellDeviates, unexplained_cohorts
from bayesnorm.normalizers.scorer import CurveScorer
from bayesnorm.normalizers.system import System
from bayesnorm.thresholds.later_users import warn_of_unexplained
from bayesnorm.thresholds.repeats import SeenTrials
from bayesnorm.trials.ids import positions


def enrolled(scorer: CurveScorer, trials: Any, seed: int, *, afresh: bool) -> CurveScorer:
    """The scorer with these trials. With `afresh`, they replace their models' earlier ones."""
    earlier, columns = (
        scorer.enrolment,
        [*scorer.raw_score.columns, COHORT_SIZE, COHORT_FINGERPRINT],
    )
    names = scorer.raw_score.systems
    with open_blocks(trials, columns, cohort=True, **reading_systems(names)) as blocks:
        blocks.catalogue.require_fixed_templates()
        systems, surveys = zip(
            *(_surveyed(system, blocks) for system in scorer.systems), strict=True
        )
        added = Enrolment.of(systems, blocks, surveys, seed)
        for system in systems:
            system.adjustment.require_fitted_cohort(cast(Mapping[str, Any], added.columns))
        known = scorer.models[positions(scorer.models, added.models.index) >= 0]
        if len(known) and not afresh:
            _require_more_of_the_same(earlier, added, known)

        flagged, deviates = _judged(systems, earlier, added, known)
        if len(ids := added.models.index[flagged]):
            warn_of_unexplained(ids)
            blocks = blocks.viewed(lambda block: block.without_impostors(hashed(ids), names))
            added = Enrolment.of(systems, blocks, surveys, seed)
    if len(known) and afresh:
        earlier = earlier.take(np.flatnonzero(~scorer.models.isin(known)))
    added = replace(added.as_later(), models=added.models.assign(**deviates))
    return replace(scorer, systems=systems, enrolment=earlier.joined(added, systems))


def _judged(
    systems: Sequence[System], earlier: Enrolment, added: Enrolment, known: pd.Index
) -> tuple[Flags, dict[str, Floats]]:
    """Which added models' impostor scores are unexplained, and the deviates to keep with them."""
    flagged = np.zeros(len(added.models), bool)
    columns: dict[str, Floats] = {}
    for n, system in enumerate(systems):
        names = [f"{COHORT_DEVIATE}{name}{n}" for name in CellDeviates._fields]
        before = earlier.models.reindex(columns=names)
        before = before.drop(known) if len(known) else before
        moments = earlier.curves[n].moments, added.curves[n].moments
        flags, deviates = unexplained_cohorts(system.method, *moments, before.to_numpy(float).T)
        flagged |= flags
        columns |= dict(zip(names, deviates.astype(np.float32), strict=True))
    return flagged, columns


def _surveyed(system: System, blocks: Blocks) -> tuple[System, Survey]:
    """The system, knowing any new failure codes, and a survey of its checked scores."""
    axis = system.method.axis.with_codes(blocks.catalogue.failure_values)
    survey = Survey.of(blocks.of_system(system.name).without(axis.placeholders))
    axis.require_inside(survey.extremes)
    survey.require_direction(blocks, axis.distance)
    axis = axis.with_codes(unseen_placeholders(survey.extremes, axis.standard(survey.extremes)))
    if axis != system.method.axis:
        system = replace(system, method=replace(system.method, axis=axis))
    return system, survey


def _require_more_of_the_same(earlier: Enrolment, added: Enrolment, known: pd.Index) -> None:
    """Scores added to enrolled models must be new ones, of the same templates."""
    before, after = earlier.models.loc[known], added.models.loc[known]
    retrained = (before["training_frames"] - after["training_frames"]).abs() > 0
    if retrained.any():
        raise InputError(
            f"training_frames has changed for model {some(before.index[retrained], 3)}, so its "
            "earlier scores belong to another template. Pass replace=True (--replace)."
        )
    first, second = earlier.evidence(), added.evidence()
    named = len(first) > 0 and first.people_known and second.people_known
    seen = SeenTrials.of(first, by_person=True) if named else earlier.seen()
    identical = not named and (before["fingerprint"] == after["fingerprint"]).all()
    if identical or seen.repeats_among(SeenTrials.of(second, by_person=named)):
        raise InputError(
            "Some of these trials are enrolled already, and would count twice. Give only the new "
            "ones, or all of them with replace=True (--replace)."
        )
    again = (before["probes"] == after["probes"]) & (after["probes"] != 0)
    if earlier.sample is not None and added.sample is not None:
        trials = added.sample[added.sample["trial"] != 0]
        repeated = trials["model"][trials["trial"].isin(earlier.sample["trial"])]
        again |= known.isin(added.models.index[repeated])
    if again.any():
        raise InputError(
            f"Model {some(known[again], 3)} has met these probes before, with other scores, so "
            "these are of another template. Pass replace=True (--replace), or give that template a "
            "model id of its own."
        )
