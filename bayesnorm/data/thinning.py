"""A weighted sample of many trials, which keeps all those near the errors."""

import numpy as np

from bayesnorm.arguments import Floats, Integers
from bayesnorm.data.records import Keys

# A class with more trials than this is thinned, all but its most error-prone `KEPT_TAIL`.
WHOLE_CLASS = 250_000
KEPT_TAIL = 20_000


def thinned(orderings: list[Floats], kept: float, keys: Keys) -> tuple[Integers, Floats]:
    """The rows to keep, and how many trials each stands for.

    The lowest `kept` of each ordering all stay. Beyond them, the weight doubles whenever the rank
    does. A trial's hash in `keys` decides if it stays, so the order of rows does not matter.
    """
    weight = np.ones(len(keys))
    if len(keys) > kept:
        ranks = (kept * 2 ** np.arange(np.log2(len(keys) / kept))).astype(int)
        weight = 2.0 ** np.min([np.sort(x)[ranks].searchsorted(x) for x in orderings], axis=0)
    rows = np.flatnonzero(keys / 2.0**64 * weight < 1)
    return rows, weight[rows]
