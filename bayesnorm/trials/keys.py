"""Trials by their ids: finding repeats, and joining a key to its scores."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesnorm.arguments import Integers
from bayesnorm.trials.columns import missing_column
from bayesnorm.trials.ids import concatenate
from bayesnorm.trials.table import Table, locate, quote, row_error

# A probe may be numbered within its subject or session, and be scored again after adaptation.
_IDENTITY = (
    "model",
    "probe",
    "enrolment",
    "side",
    "probe_subject",
    "session",
    "password_length",
    "training_frames",
)


def require_no_repeats(trials: pd.DataFrame, tables: Sequence[Table]) -> None:
    """Raise if a probe was scored twice against one model."""
    if "probe" not in trials:
        return
    codes = _combine([trials[name].array for name in _IDENTITY if name in trials])
    named = np.flatnonzero(trials["probe"].array.codes >= 0)
    codes = codes[named]
    ordered = np.sort(codes)
    if (ordered[1:] == ordered[:-1]).any():
        again = pd.Index(codes).duplicated().argmax()
        first = (codes == codes[again]).argmax()
        table, position = locate(tables, trials.index[named[first]])
        raise row_error(
            tables,
            trials.index[named[again]],
            f"{_describe(trials, named[again])} repeats {table.place(position)}. "
            "Remove one, or pass --column probe= if that column does not identify probes.",
        )


def join_key(
    scores: pd.DataFrame, tables: Sequence[Table], key: pd.DataFrame, key_tables: Sequence[Table]
) -> pd.DataFrame:
    """The scores that the key lists, in their own order, with the key's other columns."""
    for frame, table in ((scores, tables[0]), (key, key_tables[0])):
        if "probe" not in frame:
            raise missing_column(table, "probe")
    shared = [name for name in ("model", "probe", "side") if name in scores and name in key]
    require_no_repeats(key[shared], key_tables)
    codes = _combine([concatenate([scores[name].array, key[name].array]) for name in shared])
    in_key = pd.Index(codes[len(scores) :]).get_indexer(codes[: len(scores)])

    scored = np.zeros(len(key) + 1, bool)
    scored[in_key] = True
    if lacking := len(key) - int(scored[:-1].sum()):
        row = int(scored.argmin())
        raise row_error(
            key_tables,
            row,
            f"{_describe(key, row)} has no score in {tables[0].source} ({lacking:,} of the key's "
            f"{len(key):,} trials have none). Score them, or remove them from the key.",
        )
    joined = scores[in_key >= 0]
    key = key.iloc[in_key[in_key >= 0]].set_axis(joined.index)
    if "label" in joined and "label" in key and (differ := joined["label"] != key["label"]).any():
        raise row_error(tables, differ.idxmax(), "the label contradicts the key's. Correct one.")
    return pd.concat([joined, key.drop(columns=joined.columns, errors="ignore")], axis="columns")


def _combine(columns: Sequence[pd.api.extensions.ExtensionArray]) -> Integers:
    """One integer a row, equal where all `columns` are equal."""
    codes, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        part = column.codes if isinstance(column, pd.Categorical) else pd.factorize(column)[0]
        count = int(part.max(initial=0)) + 2
        if size * count >= 2**63:
            codes, distinct = pd.factorize(codes)
            size = len(distinct)
        codes, size = codes * count + part + 1, size * count
    return codes


def _describe(trials: pd.DataFrame, row: int) -> str:
    trial = trials.iloc[row]
    model = trial.get("enrolment", trial["model"])
    return f"the trial of model {quote(model)} and probe {quote(trial['probe'])}"
