"""Checks and type names for the arguments that many functions share."""

import os
from collections.abc import Iterable
from itertools import islice
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayesnorm.errors import InputError

Floats = NDArray[np.float64]
Integers = NDArray[np.integer]
Flags = NDArray[np.bool_]
FilePath = str | os.PathLike[str]


def fraction(name: str, value: object, *, closed: bool = False) -> float:
    """Return `value` if it lies between 0 and 1; `closed` admits both ends."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if 0 < number < 1 or (closed and number in (0, 1)):
            return number
    raise InputError(f"{name} must be a fraction between 0 and 1 (0.01 is 1%), not {value!r}.")


def as_confidence(value: object) -> float:
    """Return a one-sided confidence, which is more than a half."""
    if (confidence := fraction("confidence", value)) <= 0.5:
        raise InputError(f"confidence must be above 0.5, such as 0.95, not {value!r}.")
    return confidence


def positive(name: str, value: object) -> float:
    """Return `value` if it is a finite number above zero."""
    if isinstance(value, Real) and 0 < float(value) < np.inf:
        return float(value)
    raise InputError(f"{name} must be a positive number, not {value!r}.")


def whole(name: str, value: object, *, least: int = 0) -> int:
    """Return `value` if it is a whole number from `least` up."""
    if isinstance(value, Integral) and least <= int(value) < 2**63:
        return int(value)
    raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")


def as_scores(name: str, values: ArrayLike) -> Floats:
    """`values` as float64, in which NaN is a failure to acquire."""
    try:
        scores = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} scores must be numbers: {error}.") from None
    if np.isinf(scores).any():
        raise InputError(f"The {name} scores hold an infinity. Write a missing score as NaN.")
    return scores


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few of `names`, quoted, for a message."""
    shown = [repr(str(name)) for name in islice(names, most + 1)]
    return ", ".join(shown[:most]) + (" and more" if len(shown) > most else "")
