"""Checks on a whole set of trials, for the callers that need them."""

import numpy as np
import pandas as pd

from bayesnorm.arguments import Flags, Floats
from bayesnorm.errors import InputError, OrientationError


def is_genuine(trials: pd.DataFrame) -> Flags:
    """Which rows of a frame from `as_trials` are genuine."""
    return trials["label"].array.codes == 1


def require_both_classes(trials: pd.DataFrame) -> None:
    """Raise unless at least one trial of each class has a score."""
    genuine, scored = is_genuine(trials), ~np.isnan(trials["score"].to_numpy())
    for name, rows in (("genuine", genuine), ("impostor", ~genuine)):
        if not (rows & scored).any():
            raise InputError(
                f"{_source(trials)}: no {name} trial has a score, and both classes are needed. "
                "Check the labels, or pass the files of both classes together."
            )


def require_varied_scores(trials: pd.DataFrame) -> None:
    """Raise if every score is the same."""
    scores = trials["score"]
    if (lowest := scores.min()) == scores.max():
        raise InputError(
            f"{_source(trials)}: every score is {lowest:g}, so the scores are constant. "
            "Check that the right column holds them (--score)."
        )


def check_orientation(*, genuine: Floats, impostor: Floats, distance: bool = False) -> None:
    """Raise `OrientationError` if genuine scores lie on the wrong side of impostor scores."""
    genuine, impostor = genuine[~np.isnan(genuine)], impostor[~np.isnan(impostor)]
    if len(genuine) and len(impostor):
        gap = np.median(genuine) - np.median(impostor)
        if gap > 0 if distance else gap < 0:
            raise OrientationError(
                "Genuine scores lie on the wrong side of impostor scores: either distance= "
                "(--distance) is wrong for these scores, or the labels are swapped."
            )


def _source(trials: pd.DataFrame) -> str:
    return trials.attrs.get("source", "The trials")
