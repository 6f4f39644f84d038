"""The columns beside a score: other systems' scores, cohort statistics, and the user's own.

In a record, a column of numbers stays as it is, and text becomes its hash.
"""

import json
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.arguments import Floats, some
from bayesnorm.data.partitions import is_dask
from bayesnorm.errors import InputError
from bayesnorm.trials import as_ids, as_trials, check_direction
from bayesnorm.trials.columns import FAILURE_VALUES
from bayesnorm.trials.table import IN_MEMORY, Table
from bayesnorm.trials.values import is_no_number, is_number, mostly, read_numbers

ONE_SYSTEM = ("score",)
COHORT_STATISTICS = ("cohort_mean", "cohort_sd", "cohort_top")
COHORT_SIZE, COHORT_FINGERPRINT = "cohort_size", "cohort_fingerprint"
SIZES = ("password_length", "training_frames")

MOST_SYSTEMS = 16


def cohort_columns(system: str) -> list[str]:
    """The names of the columns that `bayesnorm.cohort.attach` adds for this system."""
    return [name if system == "score" else f"{system}_{name}" for name in COHORT_STATISTICS]


def column_names(option: str, names: str | Sequence[str] | None) -> tuple[str, ...]:
    """One name or several, each given once."""
    listed = () if names is None else (names,) if isinstance(names, str) else names
    if not np.iterable(listed) or not all(isinstance(name, str) for name in listed):
        raise InputError(f"{option} must be a list of column names, not {names!r}.")
    return tuple(dict.fromkeys(listed))


def system_names(systems: str | Sequence[str] | None) -> tuple[str, ...]:
    if len(names := column_names("systems", systems)) > MOST_SYSTEMS:
        raise InputError(f"At most {MOST_SYSTEMS} systems can be fused, not {len(names):,}.")
    return names or ONE_SYSTEM


def by_system(option: str, value: Any, systems: Sequence[str]) -> list[Any]:
    """An option's value for each system, given as one for all or as a dict."""
    if not isinstance(value, Mapping):
        return [value] * len(systems)
    if unknown := value.keys() - set(systems):
        raise InputError(f"{option} names {some(unknown)}, but the systems are {some(systems)}.")
    return [value.get(name) for name in systems]


def reading_systems(systems: Sequence[str]) -> dict[str, Any]:
    """The reading option that keeps these systems' columns."""
    return {} if tuple(systems) == ONE_SYSTEM else {"systems": list(systems)}


def read_table(source: Any, systems: Sequence[str], *, labelled: bool) -> pd.DataFrame:
    """A clean frame with these systems' columns. A dict of single values is one trial."""
    if isinstance(source, Mapping | pd.Series) and not any(map(np.ndim, dict(source).values())):
        source = pd.DataFrame([dict(source)])
    return as_trials(
        source, labelled=labelled, allow_empty=not labelled, **reading_systems(systems)
    )


def scores_and_models(table: Any, distance: bool) -> tuple[pd.Series, pd.Series]:
    """Those of a table of one system's trials, row for row."""
    if are_scores(table):
        raise InputError("Give each score's model too, or one table of trials.")
    trials = read_table(table, ONE_SYSTEM, labelled=False)
    check_direction(trials, distance=distance)
    return trials["score"], trials["model"]


def as_numbers(column: Any, name: str) -> Floats:
    """A column of numbers, or of text as people write numbers."""
    if column.dtype.kind in "biuf":
        is_plain = isinstance(column.dtype, np.dtype)
        return np.asarray(column, float) if is_plain else column.to_numpy(float, na_value=np.nan)
    return read_numbers(_table(column, name), name, decimal_comma=False)


def holds_numbers(column: pd.Series) -> bool:
    """Whether text is that of numbers. Categories are not, nor are ids with leading zeros."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    cells = [cell for cell in _table(column, "").sample("") if not is_no_number(cell)]
    return mostly(is_number, cells) and not any(c[0] == "0" and c[1:2].isdigit() for c in cells)


def _table(column: Any, name: str) -> Table:
    return Table(pd.DataFrame({name: column}), IN_MEMORY, range(len(column)))


MOST_COLUMNS = 32
MOST_LEVELS = 10_000
FIELD = "column:"
_OWN = {"model", "model_subject", "probe", "probe_subject", "label", "score", "normalized"}


def other_columns(trials: pd.DataFrame, needed: Sequence[str] = ()) -> dict[str, Any]:
    """Numbers as floats and text as a Categorical. Text with very many values is left out.

    The `needed` columns do not count towards the limit, and text in them may be that of numbers.
    """
    found: dict[str, Any] = {}
    others = [name for name in trials if name not in (*_OWN, FAILURE_VALUES)]
    for name in dict.fromkeys([*others[:MOST_COLUMNS], *(x for x in others if x in needed)]):
        column = trials[name]
        if column.dtype.kind in "iuf" or (name in needed and holds_numbers(column)):
            found[str(name)] = as_numbers(column, name)
        elif pd.api.types.is_scalar(column.dropna().iloc[0] if column.notna().any() else None):
            ids = as_ids(column, missing_ok=True)
            if len(ids.categories) <= MOST_LEVELS:
                found[str(name)] = ids
    return found


def conformed(records: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`records` with the fields of the first batch. What they lack is missing."""
    if records.dtype == dtype:
        return records
    result = np.empty(len(records), dtype)
    for name in dtype.names or ():
        alike = name in (records.dtype.names or ()) and records.dtype[name] == dtype[name]
        result[name] = records[name] if alike else np.nan if dtype[name].kind == "f" else 0
    return result


def decoded(records: np.ndarray, levels: Mapping[str, pd.Series]) -> pd.DataFrame:
    """The other columns of `records`. `levels` has each text column's values, by hash."""
    columns = {}
    for field in records.dtype.names or ():
        name = field.removeprefix(FIELD)
        if name != field and records.dtype[field].kind == "f":
            columns[name] = records[field]
        elif name != field and name in levels:
            codes = levels[name].index.get_indexer(records[field])
            columns[name] = pd.Categorical.from_codes(codes, pd.Index(levels[name]))
    return pd.DataFrame(columns, pd.RangeIndex(len(records)))


def as_group(columns: pd.DataFrame) -> xr.Dataset:
    """The columns as a netCDF group, whose own names could not hold every user's."""
    arrays, levels = {}, {}
    for number, (name, column) in enumerate(columns.items()):
        ids = None if column.dtype.kind == "f" else as_ids(column, missing_ok=True)
        ids = ids if ids is None else ids.remove_unused_categories()
        arrays[f"column{number}"] = "row", column.to_numpy() if ids is None else ids.codes
        levels[name] = None if ids is None else ids.categories.tolist()
    return xr.Dataset(arrays, attrs={"levels": json.dumps(levels)})


def as_frame(group: Any, rows: int) -> pd.DataFrame:
    """The inverse of `as_group`."""
    columns = {}
    for number, (name, levels) in enumerate(json.loads(group.attrs["levels"]).items()):
        values = group[f"column{number}"].values
        columns[name] = values if levels is None else pd.Categorical.from_codes(values, levels)
    return pd.DataFrame(columns, pd.RangeIndex(rows))


_LABELLING_OPTIONS = {"key", "mated_pairs", "genuine", "impostor"}


def read_log(source: Any, **options: Any) -> pd.DataFrame:
    """A clean frame, which has a `label` column only if something says who gave the probes."""
    source = source.compute() if is_dask(source) else source
    if not options.keys() & _LABELLING_OPTIONS:
        trials = as_trials(source, labelled=False, **options)
        if not trials.filter(["label", "probe_subject"]).notna().any(axis=None):
            return trials.drop(columns=["label", "probe_subject"], errors="ignore")
        if "label" in trials and trials["label"].notna().all():
            return as_trials(trials)  # spares reading a file twice
    return as_trials(source, **options)


def sizes_of(trials: pd.DataFrame) -> tuple[Floats, Floats]:
    """Each trial's password length and training frames."""
    length, frames = (trials[name].to_numpy() for name in SIZES)
    return length, frames


def are_scores(given: Any) -> bool:
    """Whether `given` is plain numbers, rather than a table of trials."""
    if isinstance(given, list | tuple):
        return all(isinstance(x, Real) for x in given)
    if isinstance(given, np.ndarray | pd.Series):
        return given.dtype.kind in "biuf"
    return isinstance(given, Real)
