"""The figures of a report, drawn from its content: the dictionary that becomes its JSON."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesnorm.plots import style
from bayesnorm.plots.models import MOST_INTERVALS, shrinkage

if TYPE_CHECKING:
    from bayesnorm.normalizers.bayes import BayesNormalizer

Content = dict[str, Any]
_DECADES = 10.0 ** np.arange(-8, 1)
_WIDTH = 5.2
_COLOURS = {"fmr": style.OF_CLASS["impostor"], "fnmr": style.OF_CLASS["genuine"]}
_LEGEND: Content = {"frameon": False, "fontsize": "small"}
_BAND: Content = {"alpha": 0.15, "linewidth": 0}


def panel(height: float = 3.7, left: float = 0.85) -> tuple[Figure, Axes]:
    """One plot, narrow enough for a phone. Fixed margins, in inches, halve the time to draw it."""
    figure, (ax,) = style.panels()
    figure.set_layout_engine(None)
    figure.set_size_inches(_WIDTH, height)
    ax.set_position((left / _WIDTH, 0.55 / height, 1 - (left + 0.2) / _WIDTH, 1 - 0.65 / height))
    return figure, ax


def shared(content: Content) -> dict[str, Figure]:
    """The figures of any kind of fit, by name: the DET, rank plots and predictive checks.

    A figure is left out if the content lacks its numbers.
    """
    drawn = {"det": _det(content)} if content["det"] else {}
    if posterior := content["posterior"]:
        drawn["ranks"] = _ranks(posterior["ranks"])
        checks = posterior["predictive"]
        drawn |= {
            f"predictive{n // 2}": _predictive(checks[n : n + 2]) for n in range(0, len(checks), 2)
        }
    return drawn


def of_normalizer(content: Content, *systems: "BayesNormalizer") -> dict[str, Figure]:
    """The figures that only a normaliser's report has, by name."""
    details = content["diagnostics"]["details"]
    drawn = {"rates": _rates(content), "tails": _tails(details["predictive"])}
    if "calibration" in details:
        drawn["reliability"] = _reliability(details["calibration"]["reliability"])
    if content["shrinkage"] and systems[0].counts["genuine"].any():
        drawn["shrinkage"] = _shrinkage(systems[0])
    return drawn


def _decided(content: Content, trials: str) -> dict[str, float]:
    """The threshold's FMR and FNMR on the "evaluation" or the "development" trials."""
    source = (
        (content["evaluation"] or {}).get("counts")
        if trials == "evaluation"
        else content["threshold"]
    )
    return {rate: source[rate]["estimate"] for rate in _COLOURS if source and source[rate]}


def _rates(content: Content) -> Figure:
    """FMR and FNMR against the threshold."""
    figure, ax = panel(4.3)
    dev, later = content["curves"]["development"], content["curves"]["evaluation"]
    threshold, cuts = content["threshold"], dev["cut"]
    floor, marks = 0.05, []
    for rate, colour in _COLOURS.items():
        for curve, name, dashes in ((later, "evaluation", "-"), (dev, "development", "--")):
            if curve and curve[rate]:
                label = f"{rate.upper()}, {name}"
                ax.plot(curve["cut"], curve[rate]["estimate"], dashes, color=colour, label=label)
        if dev[rate]:
            floor = min(floor, max(0.7 / dev[rate]["trials"], 1e-6))
            marks += [*cuts[(dev[rate]["estimate"] <= 0.6) & (dev[rate]["estimate"] > 0.002)]]
            if band := dev[rate]["band"]:
                ax.fill_between(cuts, band["lower"], band["upper"], color=colour, **_BAND)
    if threshold:
        lines = sorted({threshold["value"], *threshold["groups"].values()})
        marks += lines
        foot = ax.get_xaxis_transform()
        ax.vlines(lines, 0, 1, transform=foot, color=style.INK, linewidth=0.8, label="threshold")
        if threshold["target"] and threshold["attempts"] == 1:
            floor = min(floor, threshold["target"] / 2)
            ax.axhline(threshold["target"], color=style.INK, lw=1, linestyle=":", label="target")
    if marks and (margin := 0.08 * np.ptp(marks)):
        ax.set_xlim(min(marks) - margin, max(marks) + margin)
    style.axes(ax, f"Threshold on the {content['scale']}", "Error rate")
    ax.set(yscale="log", ylim=(floor, 1))
    style.percent_ticks(ax.yaxis, _DECADES)
    ax.set_position(ax.get_position().shrunk(1, 0.88))
    ax.legend(loc="lower right", bbox_to_anchor=(1.03, 1), ncols=3, columnspacing=1, **_LEGEND)
    return figure


def _det(content: Content) -> Figure:
    """The DET curves of the fit and of raw scores, with the threshold's operating point."""
    figure, ax = panel(4.3)
    det = content["det"]
    curve, raw = content["curves"][det["trials"]], det["raw_curve"]
    style.probit_scales(style.axes(ax, "Impostors accepted (FMR)", "Genuine rejected (FNMR)"))
    fmr, fnmr = curve["fmr"], curve["fnmr"]
    ax.plot(raw["fmr"]["estimate"], raw["fnmr"]["estimate"], color=style.GREY, label="raw scores")
    ax.plot(fmr["estimate"], fnmr["estimate"], color=style.BLUE, label=content.get("scale", "FCDT"))
    if fmr["band"]:
        edges = (np.append(r["band"]["lower"], r["band"]["upper"][::-1]) for r in (fmr, fnmr))
        ax.fill(*edges, color=style.BLUE, **_BAND)
    low = np.clip([0.8 / fmr["trials"], 0.8 / fnmr["trials"]], [1e-5, 1e-3], 0.02)
    high = np.array([0.6, np.clip(det["raw"]["eer"] * 6, 0.5, 0.9)])
    point = np.array([*_decided(content, det["trials"]).values()])
    if len(point) == 2 and 0 < point.min() <= point.max() < 1:
        ax.plot(*point, "o", color=style.INK, label="decisions of this threshold")
        low, high = np.minimum(low, 0.7 * point), np.maximum(high, np.sqrt(point))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    style.legend(ax, "upper right")
    return figure


def _ranks(rows: list[Content]) -> Figure:
    """A row of histograms for each parameter, with a colour for each chain."""
    figure, ax = panel(left=2.3)
    for height, row in enumerate(reversed(rows)):
        counts = np.array(row["counts"])
        chains, bins = counts.shape
        ax.hlines(height + 0.6, 0, chains, color=style.INK, linewidth=0.5, zorder=3)
        for chain, tops in enumerate(height + 0.6 * np.minimum(counts / counts.mean(), 1.6)):
            edges, colour = chain + np.linspace(0.04, 0.96, bins + 1), style.SERIES[chain % 6]
            ax.stairs(tops, edges, baseline=height, fill=True, color=colour, alpha=0.6)
    names = [style.plain(row["parameter"]) for row in reversed(rows)]
    ax.set_yticks(np.arange(len(rows)) + 0.3, names, fontsize="small")
    ax.set_xticks(np.arange(chains) + 0.5, [str(chain + 1) for chain in range(chains)])
    ax.set(xlabel="Ranks of each chain's draws", xlim=(0, chains), ylim=(0, len(rows)))
    ax.grid(False)
    return figure


def _predictive(checks: list[Content]) -> Figure:
    """Histograms of the data, over the bands of data simulated from the posterior."""
    figure, ax = panel()
    peak = 0.0
    for check in checks:
        colour = style.OF_CLASS[
            "impostor" if check["variable"].startswith("impostor") else "genuine"
        ]
        edges = check["edges"]
        real, lower, upper = (check[x] / np.diff(edges) for x in ("observed", "lower", "upper"))
        ax.stairs(upper, edges, baseline=lower, fill=True, color=colour, alpha=0.25, linewidth=0)
        ax.stairs(
            real, edges, baseline=None, color=colour, lw=1.3, label=style.plain(check["title"])
        )
        peak = max(peak, real.max(), upper.max())
    style.axes(ax, "Standard units", "Density").set_ylim(0, 1.25 * peak)
    style.legend(ax, "upper right")
    return figure


def _shrinkage(norm: "BayesNormalizer") -> Figure:
    """The shrinkage plot, of few enough models that each gets its interval."""
    figure, ax = panel()
    rows = np.flatnonzero(norm.counts["genuine"])
    shown = rows[style.spread_out(norm.scorer.posterior.location[rows, 1], MOST_INTERVALS)]
    shrinkage(norm.drop(norm.models.delete(shown)), ax=ax)
    return figure


def _reliability(bins: Content) -> Figure:
    """The LLRs that the fit states, against the log ratios counted among those trials."""
    figure, ax = panel()
    style.axes(ax, "Stated log-likelihood ratio", "Counted log ratio")
    ax.axline((0, 0), slope=1, color=style.INK, linewidth=0.8)
    ax.plot(bins["stated"], bins["observed"], "o-", color=style.GREEN, markersize=4)
    ax.set(xlim=(-9, 9), ylim=(-9, 9))
    return figure


def _tails(tails: Content) -> Figure:
    """The predicted share of held-out scores in each tail, against the counted share."""
    figure, ax = panel()
    style.axes(ax, "Predicted share of held-out scores", "Counted share")
    for label, shares in tails.items():
        colour, side = style.OF_CLASS[label], "lowest" if label == "genuine" else "highest"
        predicted, observed = np.array(shares["predicted"]), np.array(shares["observed"])
        seen = observed > 0
        ax.plot(predicted[seen], observed[seen], color=colour, label=f"{side} {label} scores")
        for test in shares["tests"]:
            ax.vlines(
                test["predicted"], test["lower"], test["upper"], color=colour, alpha=0.4, lw=3
            )
    limits = min(min(shares["predicted"]) for shares in tails.values()), 0.6
    ax.plot(limits, limits, color=style.INK, linewidth=0.8)
    ax.set(xscale="log", yscale="log", xlim=limits[::-1], ylim=limits)
    ticks = _DECADES[:: 2 if limits[0] < 1e-6 else 1]
    style.percent_ticks(ax.xaxis, ticks[ticks > 2 * limits[0]])
    style.percent_ticks(ax.yaxis, ticks)
    style.legend(ax, "upper right")
    return figure
