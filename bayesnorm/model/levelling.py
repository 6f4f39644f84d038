"""How an LLR levels off beyond the `ends` of its evidence. It still rises, as a fourth root.

For 50 nats that is close to a logarithm. Roots are quicker, and round alike in every runtime.
"""

from collections.abc import Sequence

import numpy as np

from bayesnorm.arguments import Floats
from bayesnorm.constants import UNSEEN_ERRORS
from bayesnorm.io.onnx import Value
from bayesnorm.jit import jit

NO_ENDS = (-np.inf, np.inf)
_FARTHEST = 1e30  # keeps a fourth power finite


def ends_of(genuine: float, impostor: float) -> list[float]:
    """The LLRs beyond which so many trials are too few to show an error rate as low as is claimed.

    At most one in R of the wrong class passes a true ratio of R.
    """
    return np.round([-np.log1p(genuine), np.log1p(impostor / UNSEEN_ERRORS)], 3).tolist()


@jit
def level_in_place(llr: Floats, low: float, high: float) -> None:
    for i in range(np.uint64(len(llr))):
        inside = min(max(llr[i], low), high)
        beyond = llr[i] - inside
        llr[i] = inside + np.copysign(2 * np.sqrt(np.sqrt(2 * abs(beyond) + 1)) - 2, beyond)


def levelled_in(llr: Value, ends: Sequence[float]) -> Value:
    """`level_in_place`, as nodes of an ONNX graph."""
    inside = llr.clipped(*ends)
    beyond = llr - inside
    root = (beyond.then("Abs") * 2.0 + 1.0).then("Sqrt").then("Sqrt")
    return inside + beyond.then("Sign") * (root * 2.0 - 2.0)


def unlevelled(llr: Floats, ends: Sequence[float]) -> Floats:
    """The inverse of `level_in_place`."""
    inside = np.clip(llr, ends[0], ends[1])
    root = np.minimum(np.abs(llr - inside), _FARTHEST) / 2 + 1
    return inside + np.copysign(root**4 - 1, llr - inside) / 2
