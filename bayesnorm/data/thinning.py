"""A weighted sample of many trials, which keeps all those near the errors."""

from collections.abc import Sequence

import numpy as np

from bayesnorm.arguments import Flags, Floats
from bayesnorm.constants import KEPT_TAIL, WHOLE_CLASS
from bayesnorm.data.moments import GENUINE, IMPOSTOR
from bayesnorm.data.records import Keys


def sample_weights(
    orderings: Sequence[Floats], genuine: Flags, kept: Sequence[float] | Floats, keys: Keys
) -> Floats:
    """How many trials each one stands for, which is 0 for those left out.

    In each of the `orderings`, the highest impostor and lowest genuine trials all stay, up to the
    number `kept` for their label. Beyond them, the weight doubles whenever the rank does. A trial's
    hash in `keys` decides if it stays, so the order of rows does not matter.
    """
    weight = np.ones(len(keys))
    for label, sign in ((IMPOSTOR, -1), (GENUINE, 1)):
        own, most = np.flatnonzero(genuine == label), kept[label]
        if len(own) > most:
            ranks = (most * 2 ** np.arange(np.log2(len(own) / most))).astype(int)
            signed = (sign * values[own] for values in orderings)
            weight[own] = 2.0 ** np.min([np.sort(x)[ranks].searchsorted(x) for x in signed], axis=0)
    return weight * (keys / 2.0**64 * weight < 1)


def always_kept(trials: np.ndarray, blocks: int = 1) -> Floats:
    """The `kept` for each of so many blocks, given all their `trials` by label."""
    return np.where(trials > WHOLE_CLASS, KEPT_TAIL / blocks, np.inf)
