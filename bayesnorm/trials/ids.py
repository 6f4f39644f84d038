"""Ids are text, held as a pandas Categorical."""

from typing import Any

import numpy as np
import pandas as pd

from bayesnorm.errors import InputError


def as_ids(values: Any, *, missing_ok: bool = False) -> pd.Categorical:
    """Return `values` as a Categorical of text: the numbers 7 and 7.0 both mean "7".

    A Categorical of text passes through uncopied. Anything else gets sorted categories.
    """
    if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
        ids = values if isinstance(values, pd.Categorical) else values.array
        if ids.categories.inferred_type != "string":
            ids = from_codes(ids.codes, ids.categories)
    else:
        if not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
            values = np.asarray(values, dtype=None if hasattr(values, "dtype") else object).ravel()
        ids = from_codes(*pd.factorize(values))
    if not missing_ok and len(ids) and ids.codes.min() < 0:
        raise InputError(f"The id at position {ids.codes.argmin()} is missing.")
    return ids


def from_codes(codes: np.ndarray, names: Any) -> pd.Categorical:
    text = [
        str(int(n)) if isinstance(n, float) and n.is_integer() else str(n) for n in names.tolist()
    ]
    recode, categories = pd.factorize(pd.Index(text, dtype=str), sort=True)
    return pd.Categorical.from_codes(np.append(recode, -1)[codes], categories, validate=False)
