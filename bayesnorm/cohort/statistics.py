"""Compute each trial's statistics of cohort scores, and attach them to the trials as columns.

A cohort is a set of other people's models or probes, which shows what impostor scores look like. A
trial's claimant is the owner of its model. The claimant's own cohort scores are left out, so the
enrolled users can serve as the cohort.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats, Integers, some
from bayesnorm.constants import LEAST_COHORT
from bayesnorm.data.columns import (
    COHORT_FINGERPRINT,
    COHORT_SIZE,
    ONE_SYSTEM,
    by_system,
    cohort_columns,
    read_table,
    system_names,
)
from bayesnorm.data.partitions import is_dask
from bayesnorm.data.records import Keys, hashed, model_owners
from bayesnorm.errors import InputError
from bayesnorm.trials import as_ids, read_systems
from bayesnorm.trials.columns import role_of
from bayesnorm.trials.ids import codes_among
from bayesnorm.trials.options import Options

# A spread below this share of the whole cohort's is rounding error.
NEGLIGIBLE = 1e-6


def attach(
    trials: Any,
    *,
    cohort_models: Any,
    systems: Sequence[str] | None = None,
    distance: bool | Mapping[str, bool] = False,
) -> pd.DataFrame:
    """Add each probe's statistics against a cohort, which `bayesnorm.fit` then uses by itself.

    Where T-norm and S-norm subtract and divide by these statistics, the fit learns how far to trust
    each. Attach the same cohort to the trials that are fitted, enrolled and scored.

    Parameters
    ----------
    trials : path or DataFrame
        With `model`, `probe` and the scores. Labels are optional.
    cohort_models : path or DataFrame
        The scores of cohort models (`model`) against the same probes (`probe`). A cohort of people
        who are not enrolled is best. If it holds the claimed person, their models are left out.
        So is the best of the others, which may be the model of whoever gave the probe.
    systems
        The score columns. By default, those that both tables have.
    distance
        Whether lower scores are more genuine: one value, or a dict by system.

    Returns
    -------
    pandas.DataFrame
        The trials with `cohort_mean`, `cohort_sd` and `cohort_top`, the mean of the best tenth (2
        to 300 scores). For a system not called "score", the names start with the system's, as in
        `face_cohort_mean`. They are missing for a probe with under three quarters of the usual
        `cohort_size`, which is a column too. `cohort_fingerprint` names the set of cohort models,
        so that a fit can refuse the statistics of another.

    Examples
    --------
    >>> trials = pd.DataFrame({"model": "ann", "probe": ["p1"], "score": [0.9]})
    >>> cohort = pd.DataFrame({"model": ["c1", "c2", "c3"], "probe": "p1", "score": [1, 2, 6]})
    >>> bn.cohort.attach(trials, cohort_models=cohort)[["cohort_mean", "cohort_top"]]
       cohort_mean  cohort_top
    0          3.0         4.0
    """
    trials, cohort_models = (x.compute() if is_dask(x) else x for x in (trials, cohort_models))
    names = system_names(systems) if systems is not None else _shared_systems(trials, cohort_models)
    frame = read_without_spoofs(read_table, trials, names)
    cohort = read_table(cohort_models, names, labelled=False)
    size, members = _size(frame, cohort), cohort_members(frame, cohort)
    columns: dict[str, Floats] = {}
    for name, lower_is_genuine in zip(names, by_system("distance", distance, names), strict=True):
        if name not in frame:
            continue
        if name not in cohort:
            raise InputError(f"cohort_models has no column {name!r}. Name the systems that it has.")
        sign = -1 if lower_is_genuine else 1
        scored = cohort.assign(score=sign * cohort[name])
        rows, probe, claimant = claimed_rows(frame, scored, "cohort_models", ["probe"], members)
        count, mean, spread, top = _statistics(rows, probe, claimant)
        usable = count >= np.maximum(LEAST_COHORT * size - 2, 2)  # two may leave with the claimant
        found = np.where(usable, [sign * mean, spread, sign * top], np.nan)
        columns.update(zip(cohort_columns(name), found, strict=True))
    which = fingerprint(hashed(cohort["model"].array.categories), len(frame))
    return frame.assign(**columns, **{COHORT_SIZE: float(size), COHORT_FINGERPRINT: which})


def _size(trials: pd.DataFrame, cohort: pd.DataFrame) -> int:
    """Return the median number of cohort rows for a probe, and refuse a probe with under 2."""
    probes = ids_of(trials, "probe", "trials").categories
    rows = ids_of(cohort, "probe", "cohort_models").value_counts().reindex(probes, fill_value=0)
    if (rows < 2).any():
        raise InputError(
            f"cohort_models has under 2 rows for probe {some(probes[rows < 2], 3)}. Score every "
            "probe against the cohort."
        )
    return int(rows.median())


def _statistics(rows: pd.DataFrame, probe: Integers, claimant: Integers) -> Floats:
    """Return the count, mean, standard deviation and top mean of each trial's cohort scores.

    If the claimant is in the cohort, the best of the remaining scores is left out too.
    """
    count, mean, spread = cohort_moments(rows, probe, claimant)
    # Where users are the cohort, a development impostor's own model is in it and an owner's is not.
    # Left in, it would give away the label, which a real outsider's probe never does.
    inside = np.isin(claimant, rows["person"]) & (count > 0)
    best = cohort_moments(rows, probe, claimant, 1)[1] if inside.any() else mean
    left = np.maximum(count - inside, 1)
    rest = mean + inside * (mean - best) / left
    scatter = count * spread**2 - inside * (best - mean) * (best - rest)

    wanted, top = top_count(left), np.empty(len(count))
    for size in np.unique(wanted + inside):
        own = wanted + inside == size
        total = size * cohort_moments(rows, probe[own], claimant[own], size)[1]
        top[own] = (total - (inside * best)[own]) / wanted[own]
    return np.array([count - inside, rest, np.sqrt(np.maximum(scatter, 0) / left), top])


def _shared_systems(trials: Any, cohort: Any) -> tuple[str, ...]:
    """Guess the systems: numeric columns of both tables that vary over one probe's cohort."""
    if not (isinstance(trials, pd.DataFrame) and isinstance(cohort, pd.DataFrame)):
        if len(candidates := tuple(read_systems(cohort, labelled=False))) == 1:
            return ONE_SYSTEM
        trials, cohort = (read_table(x, candidates, labelled=False) for x in (trials, cohort))
        if "score" not in candidates:
            trials = trials.drop(columns="score")  # reading's copy of the first system
    roles = {name: role_of(str(name), Options()) for name in trials if name in cohort}
    numbers = [x for x in roles if {trials[x].dtype.kind, cohort[x].dtype.kind} <= {"f", "i"}]
    shared = [name for name in numbers if roles[name] in (None, "score")]
    if "probe" not in cohort or "model" not in cohort or shared in ([], ["score"]):
        return ONE_SYSTEM
    varies = [
        cohort[shared].groupby(cohort[key], observed=True).std().gt(0).any()
        for key in ("probe", "model")
    ]
    one_probe = cohort["probe"].nunique() == 1
    found = [x for x in shared if varies[0][x] and (x == "score" or one_probe or varies[1][x])]
    return ONE_SYSTEM if [roles[name] for name in found] in ([], ["score"]) else tuple(found)


def read_without_spoofs(read: Callable[..., pd.DataFrame], *arguments: Any) -> pd.DataFrame:
    """Call `read` for trials that need no labels, but set spoofs aside if there are labels.

    Reading without labels turns a spoof's label into a missing one. The spoof would then lose its
    mark in the result, or pass for an impostor in a cohort.
    """
    trials = read(*arguments, labelled=False)
    if "label" in trials and trials["label"].isna().any():
        return read(*arguments, labelled=True)
    return trials


def cohort_members(trials: pd.DataFrame, cohort: pd.DataFrame) -> pd.Series:
    """Return the person who owns the model in each row of the cohort."""
    # Only the claim may decide who is left out. Who gave the probe is unknown at test time.
    owners = model_owners(cohort.drop(columns="label", errors="ignore"))
    owners.update(model_owners(trials))
    return cohort["model"].map(owners)


def claimed_rows(
    trials: pd.DataFrame, cohort: pd.DataFrame, name: str, keys: list[str], members: pd.Series
) -> tuple[pd.DataFrame, Integers, Integers]:
    """Return the `cohort`, `group` and `claimant` that `cohort_moments` takes.

    A trial and a cohort row are in the same group if they agree in all the `keys` columns.
    `members` has the person behind each cohort row, and `name` is the cohort's name in errors.
    """
    group, cohort_group = np.zeros(len(trials), np.int64), np.zeros(len(cohort), np.int64)
    for key in keys:
        ours = ids_of(trials, key, "trials")
        theirs, kinds = codes_among(ids_of(cohort, key, name), ours), len(ours.categories)
        group = group * kinds + ours.codes
        cohort_group = np.where(theirs < 0, -1, cohort_group * kinds + theirs)
    claimants = as_ids(trials["model"].map(model_owners(trials)))
    person = codes_among(as_ids(members, missing_ok=True), claimants).astype(np.int64)
    rows = pd.DataFrame({"group": cohort_group, "person": person, "score": cohort["score"]})
    if (rows := rows.dropna()).empty:
        raise InputError(f"{name} has no impostor scores.")
    return rows, group, claimants.codes.astype(np.int64)


def ids_of(frame: pd.DataFrame, column: str, name: str) -> pd.Categorical:
    """Return a column of ids that must be complete. `name` is the frame's name in errors."""
    if column not in frame or frame[column].isna().any():
        raise InputError(
            f"Every row of {name} needs a {column!r}, to match trials with the cohort."
        )
    return as_ids(frame[column])


def top_count(cohort: Any) -> Any:
    """Return how many scores of a cohort of this size are the top ones: a tenth, from 2 to 300."""
    return np.minimum(np.clip(cohort // 10, 2, 300), cohort)


def cohort_moments(
    cohort: pd.DataFrame, group: Integers, claimant: Integers, top: int | None = None
) -> tuple[Integers, Floats, Floats]:
    """Return the count, mean and standard deviation of each trial's cohort scores.

    Parameters
    ----------
    cohort : DataFrame
        `group` and `person` as whole numbers, and `score`. A negative `person` claims no trial.
    group, claimant : array
        For each trial, the group that it takes its scores from, and whose scores it leaves out.
    top : int, optional
        Use only so many of the highest scores, after leaving the claimant's out.

    Leaving out is a subtraction from running sums, so the cost is that of sorting the cohort even
    when every trial has its own claimant in it.
    """
    cohort = cohort.sort_values(["group", "score"], ascending=[True, False], ignore_index=True)
    groups = cohort.groupby("group")
    cohort["rank"] = groups.cumcount()
    cohort["centre"] = groups["score"].transform("median")
    cohort["sum"] = cohort["score"] - cohort["centre"]
    cohort["squares"] = cohort["sum"] ** 2
    running = cohort.groupby("group")[["sum", "squares"]].cumsum().to_numpy()

    own = cohort[cohort["person"].isin(claimant)]
    if top is not None:
        # Each of the claimant's scores that leaves the top makes room for the next one down.
        own = own[own["rank"] - own.groupby(["group", "person"]).cumcount() < top]
    claims = pd.MultiIndex.from_arrays([group, claimant])
    left_out = own.assign(count=1).groupby(["group", "person"])[["count", "sum", "squares"]].sum()
    left_out = left_out.reindex(claims, fill_value=0).to_numpy()

    ordered, absent = cohort["group"].to_numpy(), left_out[:, 0].astype(np.intp)
    start = ordered.searchsorted(group)
    count = ordered.searchsorted(group, side="right") - start - absent
    if top is not None:
        count = np.minimum(count, top)
    last = np.maximum(start + count + absent - 1, 0)
    shift, square = (running[last] - left_out[:, 1:]).T / np.maximum(count, 1)
    spread = np.sqrt(np.maximum(square - shift**2, 0))
    return count, cohort["centre"].to_numpy()[last] + shift, _usable(spread, cohort)


def _usable(spread: Floats, cohort: pd.DataFrame) -> Floats:
    """Replace a spread of zero, from equal scores, with the cohort's typical spread.

    A tiny floor would instead turn the slightest excess over those scores into a certain accept.
    """
    scores = cohort["score"]
    if scores.min() == scores.max():
        return np.ones_like(spread)
    overall, within = scores.std(ddof=0), cohort.groupby("group")["score"].std(ddof=0)
    within = within[within > NEGLIGIBLE * overall]
    typical = within.median() if len(within) else overall
    return np.where(spread > NEGLIGIBLE * overall, spread, typical)


def fingerprint(members: Keys, rows: int) -> pd.Categorical:
    """Return a column that names a cohort by the hashes of its `members`, in any order."""
    name = f"cohort-{np.unique(members).sum():016x}"
    return pd.Categorical.from_codes(np.zeros(rows, np.int8), [name])
