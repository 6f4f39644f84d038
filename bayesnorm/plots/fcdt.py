"""The FCDT paper's pictures, drawn with their uncertainty."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from bayesnorm.arguments import Floats
from bayesnorm.plots import style

if TYPE_CHECKING:
    from bayesnorm.fcdt import Fcdt

RATIO = "Training frames / password length"
_MARGIN = 1.25  # how far beyond the calibrated range to draw


def threshold_curves(
    fcdt: "Fcdt",
    fmr: Sequence[float] = (0.05, 0.01, 0.002),
    *,
    password_length: float | None = None,
    prob: float = 0.9,
    ax: Axes | None = None,
    site: str | None = None,
    assume_independent: bool = False,
) -> Axes:
    """Threshold against training frames, a band for each target: the paper's Fig. 2.

    The password length is by default the middle of the calibrated range. Grey marks frames outside
    that range. `site` and `assume_independent` are as in `fcdt.band`.
    """
    ax = style.axes(ax, "Training frames", "Threshold")
    length = password_length or float(f"{np.sqrt(np.prod(fcdt.calibrated['password_length'])):.2g}")
    frames = length * _span(fcdt, "frames_per_length")
    band_at = partial(fcdt.band, prob=prob, site=site, assume_independent=assume_independent)
    for target in fmr:
        band = band_at(target, password_length=length, training_frames=frames)
        (line,) = ax.plot(frames, band.median, label=f"FMR {100 * target:g}%")
        ax.fill_between(frames, band.lower, band.upper, color=line.get_color(), alpha=0.18, lw=0)
    low, high = length * np.array(fcdt.calibrated["frames_per_length"])
    for outside in ((frames[0], low), (high, frames[-1])):
        ax.axvspan(*outside, color=style.GREY, alpha=0.15, lw=0)
    ax.set(xscale="log", xlim=frames[[0, -1]])
    ax.set_title(f"Password length {length:g}, {100 * prob:g}% bands", fontsize="medium")
    _plain_ticks(ax.xaxis)
    style.legend(ax)
    return ax


def threshold_surface(
    fcdt: "Fcdt",
    fmr: float = 0.01,
    *,
    prob: float = 0.9,
    ax: Axes | None = None,
    site: str | None = None,
    assume_independent: bool = False,
) -> Axes:
    """Contours of the threshold over the width of its band: the paper's Figs. 5 and 6.

    Dots are the bins that were fitted. `site` and `assume_independent` are as in `fcdt.band`.
    """
    ax = style.axes(ax, RATIO, "Password length")
    ratio, length = np.meshgrid(_span(fcdt, "frames_per_length"), _span(fcdt, "password_length"))
    band = fcdt.band(
        fmr,
        password_length=length,
        training_frames=length * ratio,
        prob=prob,
        site=site,
        assume_independent=assume_independent,
    )
    width = ax.contourf(ratio, length, band.upper - band.lower, cmap="Blues", alpha=0.55)
    ax.figure.colorbar(width, ax=ax, label=f"Width of the {100 * prob:g}% band")
    if np.ptp(band.median) > 0:
        contours = ax.contour(
            ratio, length, band.median, colors=style.INK, linewidths=0.9, linestyles="solid"
        )
        ax.clabel(contours, fontsize="small")
    bins = fcdt.bins.drop_duplicates(["password_length", "training_frames"])
    lengths = bins["password_length"]
    ax.plot(bins["training_frames"] / lengths, lengths, ".", color=style.VERMILION, markersize=4)
    ax.set(xscale="log", yscale="log")
    ax.set_title(f"Threshold for FMR {100 * fmr:g}%", fontsize="medium")
    ax.grid(False)
    _plain_ticks(ax.xaxis)
    _plain_ticks(ax.yaxis)
    return ax


def fmr_across_adaptation(
    rates: pd.DataFrame,
    target: float | None = None,
    *,
    xlabel: str = "Attempts since enrolment",
    ax: Axes | None = None,
) -> Axes:
    """Each rule's FMR at each stage of adaptation, with intervals: the paper's Fig. 7.

    `rates` has the columns `rule`, `stage`, `fmr`, `lower` and `upper`, as the result of
    `fcdt.simulate_closed_loop` does.
    """
    ax = style.axes(ax, xlabel, "FMR")
    rules = list(rates.groupby("rule", sort=False))
    # The last rule is the one of interest, and keeps its colour however many it is compared with.
    for (rule, rows), other in zip(rules, cycle(style.SERIES[1:])):
        colour = style.BLUE if rule == rules[-1][0] else other
        ax.plot(rows["stage"], rows["fmr"], "o-", ms=4, color=colour, label=style.plain(rule))
        ax.fill_between(rows["stage"], rows["lower"], rows["upper"], color=colour, alpha=0.13, lw=0)
    if target is not None:
        ax.axhline(target, color=style.INK, linestyle="--", linewidth=1, label="target")
    # Few people give intervals that reach far up, and would flatten the curves.
    ax.set_ylim(0, min(ax.get_ylim()[1], 2 * max(rates["fmr"].max(), target or 0)) or None)
    style.percent_ticks(ax.yaxis)
    style.legend(ax, "upper left")
    return ax


def _span(fcdt: "Fcdt", name: str) -> Floats:
    """Values to draw at, across the calibrated range of `name` and a little beyond."""
    low, high = fcdt.calibrated[name]
    return np.geomspace(low / _MARGIN, high * _MARGIN, 60)


def _plain_ticks(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers, not powers of ten."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 4, 6, 8))
    )
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(NullFormatter())
