"""Finding the cohort scores that belong to each trial, and whose they are."""

import numpy as np
import pandas as pd

from bayesnorm.arguments import Integers
from bayesnorm.data.records import model_owners
from bayesnorm.errors import InputError
from bayesnorm.trials import as_ids


def cohort_members(trials: pd.DataFrame, cohort: pd.DataFrame) -> pd.Series:
    """The owner of each row's cohort model."""
    # Only the claim may decide who is left out. Who gave the probe is unknown at test time.
    owners = model_owners(cohort.drop(columns="label", errors="ignore"))
    owners.update(model_owners(trials))
    return cohort["model"].map(owners)


def claimed_rows(
    trials: pd.DataFrame, cohort: pd.DataFrame, name: str, keys: list[str], members: pd.Series
) -> tuple[pd.DataFrame, Integers, Integers]:
    """The arguments of `cohort_moments`, where a group is one value of each of the `keys`."""
    group, cohort_group = np.zeros(len(trials), np.int64), np.zeros(len(cohort), np.int64)
    for key in keys:
        ours, theirs, kinds = _numbered(ids_of(trials, key, "trials"), ids_of(cohort, key, name))
        group = group * kinds + ours
        cohort_group = np.where(theirs < 0, -1, cohort_group * kinds + theirs)
    claimants = as_ids(trials["model"].map(model_owners(trials)))
    claimant, person, _ = _numbered(claimants, as_ids(members, missing_ok=True))
    rows = pd.DataFrame({"group": cohort_group, "person": person, "score": cohort["score"]})
    if (rows := rows.dropna()).empty:
        raise InputError(f"{name} has no impostor scores.")
    return rows, group, claimant


def ids_of(frame: pd.DataFrame, column: str, name: str) -> pd.Categorical:
    if column not in frame or frame[column].isna().any():
        raise InputError(
            f"Every row of {name} needs a {column!r}, to match trials with the cohort."
        )
    return as_ids(frame[column])


def _numbered(ours: pd.Categorical, theirs: pd.Categorical) -> tuple[Integers, Integers, int]:
    """Both in the codes of `ours`, with -1 for an id that it lacks, and the number of codes."""
    recode = np.append(ours.categories.get_indexer(theirs.categories), -1)
    return ours.codes.astype(np.int64), recode[theirs.codes], len(ours.categories)
