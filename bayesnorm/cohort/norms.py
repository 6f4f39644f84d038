"""The classical score normalisations: T-, ZT-, S-, H- and D-norm."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats, some
from bayesnorm.cohort.gmm import symmetric_kl
from bayesnorm.cohort.statistics import (
    claimed_rows,
    cohort_members,
    cohort_moments,
    ids_of,
    read_without_spoofs,
)
from bayesnorm.errors import InputError, UnknownModelError
from bayesnorm.trials import as_ids, as_trials, check_direction, is_genuine
from bayesnorm.trials.columns import SCORE_COLUMN


def t_norm(
    trials: Any, *, cohort_models: Any, top: int | None = None, distance: bool = False
) -> pd.DataFrame:
    """Test normalisation: standardise each score by its probe's scores against other models.

    It removes what a probe adds to all its scores, such as noise and duration.

    Parameters
    ----------
    trials : path or DataFrame
        With `model`, `probe` and `score`. Labels are optional.
    cohort_models : path or DataFrame
        The scores of cohort models (`model`) against the same probes (`probe`). Models of the
        claimed person are left out, trial by trial, so the enrolled models can be the cohort.
    top : int, optional
        Use only each probe's `top` best cohort scores.
    distance : bool
        Whether lower scores are more genuine, in every input.

    Returns
    -------
    pandas.DataFrame
        The trials, with `score` normalised so that higher is more genuine, and the input's scores
        as `raw_score`.
    """
    frame, cohort = _read(trials, distance), _read(cohort_models, distance)
    return _result(frame, _by_probe(frame, cohort, top), distance)


def zt_norm(
    trials: Any,
    *,
    cohort_probes: Any,
    cohort_models: Any,
    cohort_cross: Any,
    distance: bool = False,
) -> pd.DataFrame:
    """Z-norm, then T-norm against a cohort that is Z-normalised too.

    Parameters
    ----------
    cohort_probes : path or DataFrame
        The scores of the enrolled models (`model`) against cohort probes. Genuine rows, and rows
        whose `probe_subject` owns the model, are left out.
    cohort_cross : path or DataFrame
        The same for the cohort models: their scores against the cohort probes.

    The rest is as in `t_norm`.
    """
    frame, cohort = _read(trials, distance), _read(cohort_models, distance)
    own = _by_model(frame, _read(cohort_probes, distance), "cohort_probes")
    cohort = cohort[ids_of(cohort, "probe", "cohort_models").isin(ids_of(frame, "probe", "trials"))]
    others = _by_model(cohort, _read(cohort_cross, distance), "cohort_cross")
    return _result(frame, _by_probe(frame.assign(score=own), cohort.assign(score=others)), distance)


def s_norm(
    trials: Any,
    *,
    cohort_probes: Any,
    cohort_models: Any,
    top: int | None = None,
    distance: bool = False,
) -> pd.DataFrame:
    """Symmetric normalisation: the mean of a score's Z-norm and its T-norm.

    The parameters are those of `t_norm` and `zt_norm`. With `top`, it is `adaptive_s_norm`.
    """
    frame = _read(trials, distance)
    by_model = _by_model(frame, _read(cohort_probes, distance), "cohort_probes", top=top)
    by_probe = _by_probe(frame, _read(cohort_models, distance), top)
    return _result(frame, (by_model + by_probe) / 2, distance)


def adaptive_s_norm(
    trials: Any, *, cohort_probes: Any, cohort_models: Any, top: int, distance: bool = False
) -> pd.DataFrame:
    """S-norm from only the `top` best cohort scores of the model, and the `top` best of the probe.

    It suits a mixed cohort, much of which is unlike any one trial.
    """
    return s_norm(
        trials, cohort_probes=cohort_probes, cohort_models=cohort_models, top=top, distance=distance
    )


def h_norm(
    trials: Any, *, cohort_probes: Any, channel: str = "handset", distance: bool = False
) -> pd.DataFrame:
    """Handset normalisation: Z-norm from the cohort probes that share the trial's channel.

    `channel` names the column, in both inputs, that holds the probe's handset or channel. The rest
    is as in `zt_norm`.
    """
    frame = _read(trials, distance)
    scores = _by_model(frame, _read(cohort_probes, distance), "cohort_probes", channel)
    return _result(frame, scores, distance)


def d_norm(
    trials: Any, *, models: Mapping[Any, Any], background: Any, samples: int = 5000, seed: int = 0
) -> pd.DataFrame:
    """Distance normalisation: divide by the symmetric KL distance from model to background.

    A GMM far from the background gives log-likelihood ratios of larger size, whoever speaks. D-norm
    removes that with no impostor data (Ben, Blouet and Bimbot, 2002).
    The result is like that of `t_norm`.

    Parameters
    ----------
    trials : path or DataFrame
        Their scores are log-likelihood ratios of model to background, per frame.
    models : mapping
        Each model's id and its GMM: a `DiagonalGmm`, or a fitted scikit-learn `GaussianMixture`.
    background : GMM
    samples : int
        Frames drawn from each GMM to estimate a distance.
    """
    frame = _read(trials, distance=False)
    gmms = dict(zip(as_ids(list(models)), models.values(), strict=True))
    used = frame["model"].cat
    if unknown := [name for name in used.categories if name not in gmms]:
        raise UnknownModelError(f"models has no GMM for {some(unknown)}.")
    distances = np.array(
        [symmetric_kl(gmms[n], background, samples=samples, seed=seed) for n in used.categories]
    )
    if len(same := used.categories[distances < 1e-12]):
        raise InputError(f"The GMM of {some(same)} is the background itself. Adapt it first.")
    return _result(frame, frame["score"].to_numpy() / distances[used.codes], distance=False)


def _read(source: Any, distance: bool) -> pd.DataFrame:
    """Read trials, and negate distances so that higher is more genuine."""
    frame = read_without_spoofs(as_trials, source)
    check_direction(frame, distance=distance)
    return frame.assign(score=-frame["score"]) if distance else frame


def _result(frame: pd.DataFrame, scores: Floats, distance: bool) -> pd.DataFrame:
    """Return the trials with the new `scores`, and with the input's scores as `raw_score`."""
    given = -frame["score"] if distance else frame["score"]
    # An earlier normaliser's column would be judged in place of the new scores.
    frame = frame.drop(columns="normalized", errors="ignore")
    frame.attrs.pop(SCORE_COLUMN, None)  # the new scores are neither distances nor ratios
    return frame.assign(score=scores, raw_score=frame.get("raw_score", given))


def _by_probe(trials: pd.DataFrame, cohort: pd.DataFrame, top: int | None = None) -> Floats:
    """T-normalise: standardise each score by its probe's scores against the cohort's models."""
    members = cohort_members(trials, cohort)
    return _standardized(trials, cohort, "cohort_models", ["probe"], members, top)


def _by_model(
    trials: pd.DataFrame, cohort: pd.DataFrame, name: str, *keys: str, top: int | None = None
) -> Floats:
    """Z-normalise: standardise each score by its model's scores against the cohort's probes."""
    if "label" in cohort:
        cohort = cohort[~is_genuine(cohort)]
    members = cohort.get("probe_subject", pd.Series(index=cohort.index, dtype=object))
    return _standardized(trials, cohort, name, ["model", *keys], members, top)


def _standardized(
    trials: pd.DataFrame,
    cohort: pd.DataFrame,
    name: str,
    keys: list[str],
    members: pd.Series,
    top: int | None,
) -> Floats:
    """Standardise each score by the cohort scores that share its `keys`, less its claimant's."""
    if top is not None and not (isinstance(top, Integral) and top >= 2):
        raise InputError(f"top must be a whole number of at least 2, not {top!r}.")
    rows, group, claimant = claimed_rows(trials, cohort, name, keys, members)
    count, mean, spread = cohort_moments(rows, group, claimant, top)
    scores = trials["score"].to_numpy()
    short = np.flatnonzero((count < (top or 2)) & ~np.isnan(scores))
    if len(short):
        where = " and ".join(f"{key} {str(trials[key].iloc[short[0]])!r}" for key in keys)
        need = f"top={top} needs that many: lower it, or" if top else "It takes at least 2:"
        raise InputError(
            f"{name} has {count[short[0]]} scores for {where}, not counting the claimant's. "
            f"{need} add cohort scores."
        )
    return (scores - mean) / spread
