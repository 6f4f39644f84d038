"""Ids are text, held as a pandas Categorical so that each distinct id is processed once."""

import unicodedata
import uuid
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesnorm.arguments import Integers
from bayesnorm.errors import InputError
from bayesnorm.trials.table import as_arrow, is_arrow, is_polars

ONLY_MODEL = "all"  # the model id that is given to scores which come with no ids
_PIECE = 2**15


def as_ids(values: Any, *, missing_ok: bool = False) -> pd.Categorical:
    """Return `values` as a Categorical of text ids.

    The numbers 7 and 7.0 both mean "7". Spaces around an id do not count, nor does the way that
    Unicode composes its accents. A Categorical of such text passes through uncopied; anything else
    gets sorted categories.

    Parameters
    ----------
    values
        One id, or a sequence, array or Series of them. Arrays are flattened.
    missing_ok
        Keep missing and empty ids as missing values. By default they are an error.
    """
    if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
        ids = getattr(values, "array", values)
        if not _is_tidy(ids.categories):
            ids = from_codes(ids.codes, ids.categories)
    else:
        ids = from_codes(*_factorize(values))
    if not missing_ok and len(ids) and ids.codes.min() < 0:
        raise InputError(f"The id at position {ids.codes.argmin()} is missing.")
    return ids


def from_codes(codes: Integers, names: Any) -> pd.Categorical:
    """Return the ids `names[codes]` with sorted categories. Names may repeat; -1 is missing."""
    recode, categories = pd.factorize(_tidy(pd.Index(names)), sort=True)
    narrow = np.append(recode, -1).astype(np.min_scalar_type(-len(categories) - 2))
    return pd.Categorical.from_codes(translated(codes, narrow), categories, validate=False)


def compact(ids: pd.Categorical) -> pd.Categorical:
    """Sort the categories of `ids`, and drop those that do not occur."""
    used = np.zeros(len(ids.categories) + 1, bool)
    used[ids.codes[:: len(ids) // 200_000 + 1]] = True  # a sample usually holds them all
    if not used[:-1].all():
        used[ids.codes] = True
    if used[:-1].all() and ids.categories.is_monotonic_increasing:
        return ids
    return from_codes(ids.codes, ids.categories.where(used[:-1]))


def concatenate(parts: Sequence[pd.Categorical]) -> pd.Categorical:
    """Join `parts` end to end, several times faster than pandas' `union_categoricals`."""
    starts = np.cumsum([0, *(len(part.categories) for part in parts)], dtype=np.int32)
    codes = [
        np.where(part.codes < 0, -1, part.codes + start)
        for part, start in zip(parts, starts, strict=False)
    ]
    names = parts[0].categories.append([part.categories for part in parts[1:]])
    return from_codes(np.concatenate(codes), names)


def positions(names: pd.Index, among: pd.Index) -> Integers:
    """Return the position of each of `names` in `among`, or -1 if it is not there."""
    return pc.index_in(_arrow(names), _arrow(among)).fill_null(-1).to_numpy().astype(np.int32)


def codes_among(ids: pd.Categorical, among: pd.Categorical) -> Integers:
    """Return the code that each of `ids` has in `among`.

    An id that is missing or is not there gets -2, so it never equals the -1 of a missing id.
    """
    found = positions(ids.categories, among.categories)
    table = np.append(np.where(found < 0, -2, found), -2).astype(among.codes.dtype)
    return translated(ids.codes, table)


def translated(codes: Integers, table: Integers) -> Integers:
    """Return `table[codes]` in pieces that fit the processor's cache, which is twice as fast."""
    result = np.empty(len(codes), table.dtype)
    for start in range(0, len(codes), _PIECE):
        table.take(codes[start : start + _PIECE], out=result[start : start + _PIECE], mode="wrap")
    return result


def row_codes(columns: Sequence[pd.api.extensions.ExtensionArray]) -> Integers:
    """Number the rows, so that two have the same number only if they agree in all `columns`."""
    codes, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        part = column.codes if isinstance(column, pd.Categorical) else column.factorize()[0]
        count = int(part.max(initial=0)) + 2
        if size * count >= 2**63:
            codes, distinct = pd.factorize(codes)
            size = len(distinct)
        codes, size = codes * count + part + 1, size * count
    return codes


def count_ids(trials: pd.DataFrame, name: str) -> int:
    """Count the categories of an id column. A column that is absent has none."""
    return len(trials[name].array.categories) if name in trials else 0


def _factorize(values: Any) -> tuple[Integers, Any]:
    if is_polars(values):
        values = values.to_arrow()
    if is_arrow(values):
        values = as_arrow(pd.Series(values, copy=False))
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _factorize_arrow(values)
    if isinstance(values, pd.arrays.NumpyExtensionArray):
        values = values.to_numpy()
    if not isinstance(getattr(values, "dtype", None), pd.api.extensions.ExtensionDtype):
        values = np.asarray(values, dtype=None if hasattr(values, "dtype") else object).ravel()
        if values.dtype.kind == "U":
            values = pd.arrays.ArrowExtensionArray(pa.array(values))
        elif values.dtype.kind in "iu" and len(values) and values.min() >= 0:
            size = int(values.max()) + 1
            if size <= len(values):  # a table of the small integers is quicker than hashing
                used = np.zeros(size, bool)
                used[values] = True
                return (np.cumsum(used, dtype=np.int32) - 1)[values], np.flatnonzero(used)
    try:
        return pd.factorize(values)
    except TypeError as error:
        raise InputError(f"Ids must be text or numbers ({error}).") from error


def _factorize_arrow(values: pa.Array | pa.ChunkedArray) -> tuple[Integers, Any]:
    values = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
    is_uuid = getattr(values.type, "extension_name", None) == "arrow.uuid"
    if is_uuid:
        values = values.cast(values.type.storage_type)
    try:
        encoded = values.dictionary_encode().combine_chunks()
    except pa.ArrowException:
        raise InputError(f"Ids must be text or numbers, not {values.type}.") from None
    names = encoded.dictionary.to_pandas(integer_object_nulls=True)
    if is_uuid:
        names = [uuid.UUID(bytes=name) for name in names]
    codes = encoded.indices
    return (codes.cast(pa.int32()).fill_null(-1) if codes.null_count else codes).to_numpy(), names


def _is_tidy(names: pd.Index) -> bool:
    return names.inferred_type == "string" and _tidy(names).equals(names)


def _tidy(names: pd.Index) -> pd.Index:
    """Turn names into text with no outer spaces, in Unicode's NFC. An empty name is missing."""
    if isinstance(names, pd.CategoricalIndex):
        names = names.astype(object)
    if names.dtype.kind in "iu":
        text = pa.array(names).cast(pa.large_string())
    elif names.inferred_type == "string":
        text = _arrow(names)
    else:
        # Iterating over a NumPy array keeps each float's own precision.
        each = names.to_numpy() if names.dtype.kind == "f" else names.tolist()
        text = pa.array([_as_text(name) for name in each], pa.large_string())
    text = pc.utf8_trim_whitespace(text)
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pa.array([name and unicodedata.normalize("NFC", name) for name in text.to_pylist()])
    return pd.Index(pc.if_else(pc.equal(text, ""), None, text).to_pandas())


def _as_text(name: Any) -> str | None:
    if pd.isna(name):
        return None
    if isinstance(name, float | np.floating) and name.is_integer():
        if abs(float(name)) >= 2 / float(np.finfo(type(name)).eps):
            raise InputError(
                f"The id {name} is a float too large to be exact, so different ids may have merged."
                " Load the ids from their source as text or as integers."
            )
        return str(int(name))
    if isinstance(name, Decimal):  # a database pads its numbers with zeros to their column's scale
        return str(int(name)) if name == name.to_integral_value() else f"{name:f}".rstrip("0")
    if not isinstance(name, bytes):
        return str(name)
    try:
        return name.decode()
    except UnicodeError:  # binary ids, such as UUIDs that have lost their type
        return str(uuid.UUID(bytes=name)) if len(name) == 16 else name.hex()


def _arrow(names: pd.Index) -> Any:
    return pa.array(names, pa.large_string(), from_pandas=True)


def id_index(ids: Any) -> pd.Index:
    """Return the distinct ids in one id, a set or a sequence of them."""
    return compact(as_ids([*ids] if isinstance(ids, set | frozenset) else ids)).categories
