"""Pair pandas and xarray inputs by their index or coordinates, never by position.

In this module a label is an entry of an index, and not the class of a trial.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats, Integers, as_scores, some
from bayesnorm.errors import InputError
from bayesnorm.trials.ids import as_ids

_ADVICE = "Give them the same labels, or pass plain arrays (.to_numpy()) to pair them by position."


def paired_by_label(*arguments: Any) -> list[Any]:
    """Put every labelled argument in the order and shape of the first labelled one.

    Series are matched on their index, DataArrays on their dimensions and coordinates, and anything
    beside a leading DataFrame on its rows or its columns.
    """
    paired = list(arguments)
    if isinstance(paired[0], pd.DataFrame):
        return [paired[0], *(_along_a_side(other, paired[0]) for other in paired[1:])]
    arrays = [i for i, x in enumerate(paired) if _is_data_array(x) and x.ndim]
    if len(arrays) > 1:
        for i, array in zip(arrays, _broadcast([paired[i] for i in arrays]), strict=True):
            paired[i] = array
    indexed = [i for i, x in enumerate(paired) if _index_of(x) is not None]
    if indexed and any(paired[i].ndim > 1 for i in arrays):
        raise InputError(f"A Series cannot be paired with a DataArray's dimensions. {_ADVICE}")
    for i in indexed[1:]:
        if not (i in arrays and indexed[0] in arrays):
            paired[i] = _reindexed(paired[i], _index_of(paired[indexed[0]]))
    return paired


def aligned(columns: Mapping[Any, Any]) -> dict[Any, Any]:
    """Pair the columns of one table by label, and return them as plain arrays."""
    names = sorted(columns, key=lambda name: -getattr(columns[name], "ndim", 0))
    lengths = {len(values) for values in columns.values() if _index_of(values) is not None}
    if len(lengths) > 1 and getattr(columns[names[0]], "ndim", 0) == 1:
        raise InputError(f"The inputs cannot be aligned: their lengths are {sorted(lengths)}.")
    paired = paired_by_label(*(columns[name] for name in names)) if names else []
    return {name: _unlabelled(paired[names.index(name)]) for name in columns}


def align_scores(
    scoring: Any, trials: pd.DataFrame, source: Any, rows: Integers, count: int
) -> Floats:
    """Return one score of `scoring`, as `with_scores` takes it, for each of the `trials`.

    The trials were read from `source`, which has `count` rows, and `rows` are their positions
    there.
    """
    if isinstance(scoring, str):
        if scoring not in trials:
            raise InputError(f"The trials have no column {scoring!r}, only {some(trials, 10)}.")
        return as_scores(repr(scoring), trials[scoring])
    if _is_data_array(scoring) and (scoring.ndim > 1 or scoring.indexes):
        scoring = scoring.to_series()
    values = as_scores("given", scoring).ravel()
    if isinstance(scoring, pd.Series):
        return values[_by_label(scoring.index, trials, source, rows)]
    if len(values) not in (len(trials), count):
        raise InputError(f"There are {len(values):,} scores for {len(trials):,} trials.")
    return values if len(values) == len(trials) else values[rows]


def _by_label(labels: pd.Index, trials: pd.DataFrame, source: Any, rows: Integers) -> Integers:
    """Find the position of each trial among the labels of a Series of scores."""
    is_frame = isinstance(source, pd.DataFrame)
    if is_frame and labels.equals(source.index):
        return rows
    if all(name in trials for name in labels.names):
        return _look_up(_as_id_index(labels.to_frame()), _as_id_index(trials[list(labels.names)]))
    if labels.nlevels > (source.index.nlevels if is_frame else 1):
        raise InputError(f"The scores are labelled by {some(labels.names)}, which the trials lack.")
    if not is_frame:
        return _look_up(
            labels, pd.Index(np.arange(len(rows)) if len(labels) == len(rows) else rows)
        )
    if source.attrs.get("set_aside") and len(labels) > len(source):
        raise InputError(
            f"There are {len(labels):,} scores for {len(source):,} trials. Reading set rows aside "
            "and renumbered the rest, so the labels may not match. Score these very trials."
        )
    if not source.index.is_unique:
        _look_up(source.index, labels)  # refuses, and names a label that repeats
    return _look_up(labels, source.index[rows])


def _is_data_array(values: object) -> bool:
    return hasattr(values, "dims") and hasattr(values, "to_series")


def _look_up(labels: pd.Index, wanted: pd.Index) -> Integers:
    """Find the position of each of `wanted` in `labels`, which must hold each of them once."""
    if not labels.is_unique:
        repeated = some(labels[labels.duplicated()], 3)
        raise InputError(f"The inputs cannot be aligned: the label {repeated} repeats. {_ADVICE}")
    found = labels.get_indexer(wanted)
    if (found < 0).any():
        lacking = some(wanted[found < 0], 3)
        raise InputError(f"The inputs cannot be aligned: one lacks the label {lacking}. {_ADVICE}")
    return found


def _as_id_index(columns: pd.DataFrame) -> pd.MultiIndex:
    """Turn columns of ids into an index in which 7 and "7" are the same."""
    return pd.MultiIndex.from_arrays([as_ids(columns[name], missing_ok=True) for name in columns])


def _unlabelled(values: Any) -> Any:
    if isinstance(values, pd.Series):
        return values.array
    return values.to_numpy() if _is_data_array(values) else values


def _index_of(values: Any) -> pd.Index | None:
    if _is_data_array(values) and values.ndim == 1:
        return values.indexes.get(values.dims[0])
    return values.index if isinstance(values, pd.Series) else None


def _rows_for(labels: pd.Index, wanted: pd.Index) -> Any:
    return slice(None) if labels.equals(wanted) else _look_up(labels, wanted)


def _reindexed(values: Any, index: pd.Index) -> Any:
    rows = _rows_for(_index_of(values), index)
    return values.iloc[rows] if isinstance(values, pd.Series) else values[rows]


def _broadcast(arrays: list[Any]) -> tuple[Any, ...]:
    import xarray as xr

    first = arrays[0]
    try:
        for i, array in enumerate(arrays[1:], 1):
            shared = {name: first.indexes[name] for name in array.indexes if name in first.indexes}
            moved = {name: x for name, x in shared.items() if not x.equals(array.indexes[name])}
            arrays[i] = array.sel(moved)
        return xr.broadcast(*xr.align(*arrays, join="exact"))
    except (KeyError, ValueError, pd.errors.InvalidIndexError) as error:
        raise InputError(f"The DataArrays' coordinates cannot be matched. {_ADVICE}") from error


def _along_a_side(values: Any, table: pd.DataFrame) -> Any:
    """Shape `values` to broadcast along the side of `table` whose labels they have."""
    if isinstance(values, pd.DataFrame):
        values = values.iloc[_rows_for(values.index, table.index)]
        one = values.shape[1] == 1
        return values if one else values.iloc[:, _rows_for(values.columns, table.columns)]
    if not isinstance(values, pd.Series | pd.Index):
        return values
    labels = values if isinstance(values, pd.Index) else values.index
    rows, columns = labels is table.index, labels is table.columns
    if rows == columns:
        rows, columns = labels.equals(table.index), labels.equals(table.columns)
    if rows == columns:
        raise InputError(
            f"The labels do not say if they are the table's rows or columns. {_ADVICE}"
        )
    return values.to_numpy()[:, None] if rows else values.to_numpy()[None, :]
