"""The look that all plots share. It is set on each axes, never in Matplotlib's global state."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from bayesnorm.arguments import FilePath, Floats, Integers
from bayesnorm.errors import InputError
from bayesnorm.io.files import first_bytes, replacing

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, VERMILION, GREEN = "#0072B2", "#D55E00", "#009E73"
ORANGE, PURPLE, SKY = "#E69F00", "#CC79A7", "#56B4E9"
GREY, INK = "#8C8C8C", "#222222"
OF_CLASS = {"impostor": VERMILION, "genuine": BLUE}
SERIES = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, INK, GREY)

PANEL_INCHES = (5.2, 4.0)
LONGEST_LABEL = 40
RATE_TICKS = (1e-6, 1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95)


def panels(rows: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    """A figure that is not registered with pyplot, and its axes in reading order."""
    width, height = PANEL_INCHES
    figure = Figure((width * columns, height * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False).flat)
    for ax in grid:
        ax.set_prop_cycle(color=SERIES)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="#E6E6E6", linewidth=0.7)
        ax.set_axisbelow(True)
    return figure, grid


def axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    """The caller's axes or new ones, labelled."""
    ax = panels()[1][0] if ax is None else ax
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax


def plain(text: object) -> str:
    """A user's text as a label that shows as typed: not mathtext, and not hidden from legends."""
    shown = "".join(char if char.isprintable() else " " for char in str(text))
    if len(shown) > LONGEST_LABEL:
        shown = shown[: LONGEST_LABEL - 1] + "\N{HORIZONTAL ELLIPSIS}"
    shown = shown.replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + shown if shown.startswith("_") else shown


def legend(ax: Axes, loc: str = "best") -> None:
    """A legend, if anything has a label."""
    if ax.get_legend_handles_labels()[0]:
        shown = ax.legend(loc=loc, fontsize="small", edgecolor="none")  # type: ignore[call-overload]
        for handle in filter(None, shown.legend_handles):
            handle.set_alpha(max(handle.get_alpha() or 1, 0.6))
            if isinstance(handle, Line2D):
                handle.set_markersize(5)


def percent_ticks(axis: Axis, ticks: Iterable[float] | None = None) -> None:
    """Show an axis of fractions as percentages."""
    if ticks is not None:
        axis.set_major_locator(FixedLocator(list(ticks)))
        axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda rate, _: f"{round(100 * rate, 10):g}%"))


def probit_scales(ax: Axes) -> None:
    """Put both axes on the normal deviate scale, on which Gaussian scores give a straight DET."""
    ax.set_xscale("function", functions=(probit, ndtr))
    ax.set_yscale("function", functions=(probit, ndtr))
    percent_ticks(ax.xaxis, RATE_TICKS)
    percent_ticks(ax.yaxis, RATE_TICKS)


def probit(rate: ArrayLike) -> Floats:
    return ndtri(np.clip(rate, 1e-12, 1 - 1e-12))


def spread_out(values: ArrayLike, most: int) -> Integers:
    """The positions of at most `most` values, evenly spaced in rank from lowest to highest."""
    order = np.argsort(np.asarray(values), kind="stable")
    return order[np.linspace(0, len(order) - 1, min(most, len(order))).round().astype(int)]


def save(figure: Figure, path: FilePath) -> None:
    """Write `figure` whole or not at all, in the format of the path's suffix."""
    with replacing(path, first_bytes(4)) as scratch:
        if scratch.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
            raise InputError(f"Cannot write a figure as {path}: use .png, .svg or .pdf.")
        figure.savefig(scratch, dpi=130)
