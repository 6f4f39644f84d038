"""The error figures that `evaluate` and `pairs` print, each with the threshold behind it."""

import argparse
import math
from typing import TYPE_CHECKING, Any

from bayesnorm.display import aligned
from bayesnorm.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from bayesnorm.arguments import Floats
    from bayesnorm.metrics import Roc

FARS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)  # those that the IJB face benchmarks quote
SCALES = {"ln": "natural-log", "log10": "base-10 log", "plain": "plain"}


def add_options(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add(
        "--fmr",
        type=float,
        nargs="+",
        default=[0.01, 0.001],
        help="give the FNMR at these FMRs (default: 0.01 0.001)",
    )
    add("--p-target", type=float, default=0.01, help="the genuine prior of DCF (default: 0.01)")


def measure(
    trials: "pd.DataFrame",
    arguments: argparse.Namespace,
    column: str = "score",
    *,
    distance: bool = False,
    scale: str | None = None,
) -> dict[str, Any]:
    """The counts and figures of one column. `scale` is given if it holds likelihood ratios."""
    import numpy as np

    from bayesnorm.metrics import Roc, natural_logs
    from bayesnorm.metrics.roc import roc_of_ratios
    from bayesnorm.trials import is_genuine

    scores, rows = trials[column].to_numpy(), is_genuine(trials)
    genuine, impostor = scores[rows], scores[~rows]
    infinite = scores[np.isinf(scores)]
    if len(infinite) and not scale:
        raise InputError(
            f"{trials.attrs['source']}: {len(infinite):,} scores are infinite. If they are "
            "likelihood ratios, pass --lr ln, log10 or plain. If they mark failures, pass "
            f"--failure-value={infinite[0]}."
        )
    scale, llrs = scale or "ln", None
    if scale == "ln" and not len(infinite):
        roc = Roc(genuine=genuine, impostor=impostor, distance=distance)
    else:
        roc = roc_of_ratios(genuine, impostor, distance)
        llrs = natural_logs(genuine, scale), natural_logs(impostor, scale)
    failures = len(trials) - roc.genuine.total - roc.impostor.total
    return {
        "n_genuine": roc.genuine.total,
        "n_impostor": roc.impostor.total,
        "n_models": len(trials["model"].array.categories),
        "n_failures_to_acquire": failures,
        "failure_to_acquire": failures / len(trials),
        "set_aside": trials.attrs.get("set_aside", {}),
        **_rates(roc, arguments.fmr),
        **_costs(roc, arguments.p_target, scale, llrs),
    }


def _rates(roc: "Roc", fmrs: list[float]) -> dict[str, Any]:
    fnmrs = {fmr: roc.fnmr_at_fmr(fmr) for fmr in sorted({*fmrs, *FARS}) if roc.resolves(fmr)}
    side = "accept_below" if roc.sign < 0 else "accept_above"
    return {
        "eer": roc.eer(),
        "eer_threshold": roc.eer_threshold(),
        "rocch_eer": roc.rocch_eer(),
        "fnmr_at_fmr": {fmr: fnmrs.get(fmr) for fmr in fmrs},
        "tar_at_far": {far: 1 - fnmrs[far] for far in FARS if far in fnmrs},
        side: {fmr: roc.last_rejected(fmr) for fmr in fnmrs},
    }


def _costs(
    roc: "Roc", prior: float, scale: str, llrs: "tuple[Floats, Floats] | None"
) -> dict[str, Any]:
    """`llrs` are the two classes as natural logs, where `roc` does not hold them so."""
    from bayesnorm.metrics import cllr, dcf
    from bayesnorm.metrics.ratios import from_natural_log

    given: Any = llrs and {"genuine": llrs[0], "impostor": llrs[1], "distance": roc.sign < 0}
    return {
        "lr_scale": scale,
        "cllr": cllr(**given) if given else roc.cllr(),
        "min_cllr": roc.min_cllr(),
        "p_target": prior,
        "dcf": dcf(**given, p_target=prior) if given else roc.dcf(prior),
        "dcf_threshold": from_natural_log(roc.sign * math.log((1 - prior) / prior), scale),
        "min_dcf": roc.min_dcf(prior),
        "min_dcf_threshold": roc.min_dcf_threshold(prior),
    }


def as_text(columns: dict[str, dict[str, Any]]) -> str:
    """Results of `measure` side by side, under the counts of the first."""
    from bayesnorm.thresholds.rates import percent

    results = list(columns.values())
    first, last = results[0], results[-1]
    genuine, impostor = first["n_genuine"], first["n_impostor"]
    lines = [f"{genuine:,} genuine and {impostor:,} impostor scores"]
    if first["n_models"] > 1:
        lines[0] += f", {first['n_models']:,} models"
    if failures := first["n_failures_to_acquire"]:
        total = genuine + impostor + failures
        share = f"{percent(failures / total)} ({failures:,}/{total:,})"
        lines.append(f"Failures to acquire: {share}, left out of the figures")
    lines += [f"Set aside ({reason}): {count:,}" for reason, count in first["set_aside"].items()]
    cells = [_cells(figures) for figures in columns.values()]
    rows = [["", *(title for name in columns for title in (name, "threshold"))]]
    rows += [[name, *(x for own in cells for x in own.get(name, ["", ""]))] for name in cells[0]]
    whose = "scores" if first["lr_scale"] == last["lr_scale"] else "raw scores"
    note = f"Cllr and DCF take the {whose} as {SCALES[last['lr_scale']]} likelihood ratios."
    return "\n".join([*lines, "", aligned(rows), "", note])


def _cells(figures: dict[str, Any]) -> dict[str, list[str]]:
    """Each figure's value and threshold, by its title."""
    from bayesnorm.thresholds.rates import percent

    side = "below" if "accept_below" in figures else "above"

    def at(fmr: float, rate: float | None) -> list[str]:
        if rate is None:
            return ["too few trials", ""]
        return [percent(rate), f"{side} {figures[f'accept_{side}'][fmr]:.6g}"]

    def cost(name: str) -> list[str]:
        return [f"{figures[name]:.4f}", f"{figures[f'{name}_threshold']:.6g}"]

    return {
        "EER": [percent(figures["eer"]), f"{figures['eer_threshold']:.6g}"],
        "ROCCH-EER": [percent(figures["rocch_eer"]), ""],
        **{f"FNMR at {100 * f:g}% FMR": at(f, rate) for f, rate in figures["fnmr_at_fmr"].items()},
        **{
            f"TAR at FAR {far:.0e}".replace("-0", "-"): [f"{tar:.2%}", at(far, tar)[1]]
            for far, tar in figures["tar_at_far"].items()
        },
        "Cllr": [f"{figures['cllr']:.4f}", ""],
        "minCllr": [f"{figures['min_cllr']:.4f}", ""],
        f"DCF at prior {figures['p_target']:g}": cost("dcf"),
        "minDCF": cost("min_dcf"),
    }
