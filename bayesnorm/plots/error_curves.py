"""Error curves. Each call draws one, so calls on the same axes compare methods.

The scores are given as to the function of the same name in `bayesnorm.metrics`. `label` names the
curve in the legend, and further keywords style its line.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from bayesnorm import metrics
from bayesnorm.arguments import some
from bayesnorm.errors import InputError
from bayesnorm.plots import style

# Points of a DET that are closer than this, in normal deviates, look the same.
DET_RESOLUTION = 0.004


def det(
    *,
    genuine: ArrayLike,
    impostor: ArrayLike,
    distance: bool = False,
    band: pd.DataFrame | None = None,
    label: str | None = None,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """The DET curve on normal deviate scales, over `band` from `metrics.det_band` if given."""
    curve = metrics.det(genuine=genuine, impostor=impostor, distance=distance)
    ax = _draw_det(curve, label, ax, line)
    if band is not None:
        colour = ax.lines[-1].get_color()
        ax.fill_between(band["fmr"], band["low"], band["high"], color=colour, alpha=0.18, lw=0)
    return ax


def pooled_det(
    *,
    genuine: Sequence[ArrayLike],
    impostor: Sequence[ArrayLike],
    distance: bool = False,
    label: str | None = None,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """One DET curve for several systems: Fig. 2 b and e of the MS-LLR paper."""
    curve = metrics.pooled_det(genuine=genuine, impostor=impostor, distance=distance)
    return _draw_det(curve, label, ax, line)


def epc(
    *,
    dev_genuine: ArrayLike,
    dev_impostor: ArrayLike,
    genuine: ArrayLike,
    impostor: ArrayLike,
    **options: Any,
) -> Axes:
    """One system's expected performance curve. The options are those of `pooled_epc`."""
    return pooled_epc(
        dev_genuine=[dev_genuine],
        dev_impostor=[dev_impostor],
        genuine=[genuine],
        impostor=[impostor],
        **options,
    )


def pooled_epc(
    *,
    dev_genuine: Sequence[ArrayLike],
    dev_impostor: Sequence[ArrayLike],
    genuine: Sequence[ArrayLike],
    impostor: Sequence[ArrayLike],
    distance: bool = False,
    label: str | None = None,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """One EPC for several systems: Fig. 2 c and f of the MS-LLR paper.

    Alphas of 0 and 1 are left out. One kind of error costs nothing there, and would set the scale.
    """
    curve = metrics.pooled_epc(
        dev_genuine=dev_genuine,
        dev_impostor=dev_impostor,
        genuine=genuine,
        impostor=impostor,
        alphas=np.linspace(0.02, 0.98, 49),
        distance=distance,
    )
    ax = style.axes(ax, "\N{GREEK SMALL LETTER ALPHA}, the weight of FMR on dev", "HTER on eval")
    _draw(ax, curve["alpha"], curve["hter"], label, line)
    ax.set_xlim(0, 1)
    style.percent_ticks(ax.yaxis)
    return ax


def bayes_error(
    *,
    genuine: ArrayLike,
    impostor: ArrayLike,
    distance: bool = False,
    label: str | None = None,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """Normalised Bayes error of natural-log LRs, with its minimum dotted beneath."""
    curve = metrics.bayes_error(genuine=genuine, impostor=impostor, distance=distance)
    ax = style.axes(
        ax, "Prior log odds of a genuine trial", "Bayes error / that of the prior alone"
    )
    ax.axhline(1, color=style.GREY, linewidth=0.8)
    odds = curve["prior_log_odds"]
    actual = _draw(ax, odds, curve["actual"], label, line)
    ax.plot(odds, curve["minimum"], color=actual.get_color(), linestyle=":", linewidth=1)
    ax.set(xlim=(odds.min(), odds.max()), ylim=(0, 1.2))
    ax.set_title("dotted: with perfect calibration", loc="right", fontsize="small")
    return ax


def relative_change(eers: pd.DataFrame, *, baseline: str = "raw", ax: Axes | None = None) -> Axes:
    """Box plots of each method's relative change of EER: Fig. 2 a and d of the MS-LLR paper.

    Parameters
    ----------
    eers : pandas.DataFrame
        A row per system and a column per method, as in `Comparison.eer`. Each system is a dot,
        unless its baseline makes no errors.
    """
    if baseline not in eers or eers.shape[1] < 2:
        raise InputError(f"eers needs the column {baseline!r} and another, and has {some(eers)}.")
    ax = style.axes(ax, "", f"Change of EER from {style.plain(baseline)}")
    methods = eers.drop(columns=baseline)
    changes = metrics.relative_change(methods, baseline=eers[[baseline]]).T
    changes = [change[~np.isnan(change)] for change in changes]
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    labels = [style.plain(name) for name in methods]
    ax.boxplot(changes, tick_labels=labels, showfliers=False, medianprops={"color": style.INK})
    for position, change in enumerate(changes, 1):
        jitter = np.linspace(-0.12, 0.12, len(change) + 2)[1:-1]
        ax.plot(position + jitter, change, "o", color=style.BLUE, markersize=4, alpha=0.7)
    style.percent_ticks(ax.yaxis)
    return ax


def _draw(ax: Axes, x: ArrayLike, y: ArrayLike, label: str | None, line: dict[str, Any]) -> Line2D:
    (drawn,) = ax.plot(x, y, label=None if label is None else style.plain(label), **line)
    style.legend(ax)
    return drawn


def _draw_det(
    curve: pd.DataFrame, label: str | None, ax: Axes | None, line: dict[str, Any]
) -> Axes:
    ax = style.axes(ax, "False match rate", "False non-match rate")
    rates = curve[["fmr", "fnmr"]].to_numpy()
    cells = np.round(style.probit(rates) / DET_RESOLUTION)
    rates = rates[np.append(True, np.diff(cells, axis=0).any(axis=1))]
    # A probit scale has no zero, so the limits come from the points with both rates in view.
    seen = rates[((rates > 0) & (rates < 0.6)).all(axis=1)]
    low = seen.min(axis=0, initial=0.01) * 0.8
    high = np.clip(seen.max(axis=0, initial=0) * 1.2, 0.1, 0.6)
    if ax.get_xscale() == "function":  # an earlier DET is on these axes, and must stay in view
        earlier = np.transpose([ax.get_xlim(), ax.get_ylim()])
        low, high = np.minimum(low, earlier[0]), np.maximum(high, earlier[1])
    style.probit_scales(ax)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    _draw(ax, rates[:, 0], rates[:, 1], label, line)
    return ax
