"""Measure EER, Cllr and other error figures of labelled scores.

If the files have a `normalized` column, as `bayesnorm score` writes, that column is judged and the
raw scores' figures stand beside it. Cllr and actual DCF take scores as natural-log likelihood
ratios, unless --lr or the column's name says otherwise, and mean little for other scores.

examples:
  bayesnorm evaluate eval.csv
  bayesnorm evaluate scored.csv --intervals --json
  bayesnorm evaluate scored.csv --by gender nationality --threshold 4.6
  bayesnorm evaluate --genuine genuine.txt --impostor impostor.txt
  bayesnorm evaluate scores.npy --key pairs.txt --by-row
"""

import argparse
import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from bayesnorm.cli import options, reading
from bayesnorm.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from bayesnorm.metrics import Roc
    from bayesnorm.thresholds.evidence import About
    from bayesnorm.thresholds.rates import Rate

FARS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)  # the rates that the IJB face benchmarks quote
SCALES = {"ln": "natural-log", "log10": "base-10 log", "plain": "plain"}
NORMALIZED = "normalized"


def configure(parser: argparse.ArgumentParser) -> None:
    reading.add_score_files(parser)
    add = parser.add_argument
    add("--distance", action="store_true", help="lower raw scores are more genuine")
    add("--lr", choices=SCALES, help="the raw scores are likelihood ratios, on this scale")
    add_measure_options(parser)
    add("--threshold", type=float, help="give the judged column's error rates at this threshold")
    add(
        "--by",
        nargs="+",
        metavar="COLUMN",
        help="give each group's error rates, at --threshold or else at the first --fmr overall",
    )
    add("--attempts", type=int, help="also give FAR and FRR, for logins of so many tries")
    add(
        "--confidence",
        type=options.rate,
        default=0.95,
        help="of each end of the intervals at a threshold, as in check (default: 0.95)",
    )
    add("--new-users", action="store_true", help="FMR's interval is for other users' models too")
    add("--intervals", action="store_true", help="add a 95%% interval for the EER, by person")
    add(
        "--assume-independent",
        action="store_true",
        help="for intervals, take impostor trials without probe_subject as independent",
    )
    options.add_seed(parser, "seed of the intervals")


def add_measure_options(parser: argparse._ActionsContainer) -> None:
    """Add the options that `measure` reads. The command `pairs` has them too."""
    add = parser.add_argument
    add(
        "--fmr",
        type=float,
        nargs="+",
        default=[0.01, 0.001],
        help="give the FNMR at these FMRs (default: 0.01 0.001)",
    )
    add("--p-target", type=float, default=0.01, help="the genuine prior of DCF (default: 0.01)")


def run(arguments: argparse.Namespace) -> None:
    from bayesnorm.trials import check_direction, require_both_classes, require_varied_scores
    from bayesnorm.trials.columns import names_distances, ratio_scale, score_column

    trials = reading.scores(
        arguments, arguments.files, prefer=NORMALIZED, allow_infinite=True, require_model=False
    )
    require_both_classes(trials)
    require_varied_scores(trials)
    name, distance = score_column(trials), arguments.distance
    if names_distances(name):  # under any other name, `Roc` checks the direction
        check_direction(trials, distance=distance)
    raw = measure(trials, arguments, distance=distance, scale=arguments.lr or ratio_scale(name))
    if NORMALIZED in trials and not arguments.score:
        column, distance = NORMALIZED, False
        columns = {NORMALIZED: measure(trials, arguments, NORMALIZED), "raw": raw}
        result = {"judged": NORMALIZED, **columns[NORMALIZED], "raw": raw}
        lines = [f"Judging the column '{NORMALIZED}', with the raw scores beside it"]
    else:
        column, columns = "score", {arguments.score or "score": raw}
        result, lines = {"judged": arguments.score or "score", **raw}, []
    lines.append(as_text(columns))

    at_threshold = arguments.threshold is not None or arguments.by or arguments.attempts is not None
    if at_threshold or arguments.intervals:
        from bayesnorm.metrics.scores import bounded

        trials["score"] = bounded(name, trials["score"])
    if at_threshold:
        threshold = arguments.threshold
        if threshold is None:
            threshold = _threshold_at_first_fmr(result, distance)
            lines.append(f"The threshold is the one at {100 * arguments.fmr[0]:g}% FMR overall.")
        found, text = _at_threshold(trials, column, threshold, distance, arguments)
        result |= found
        lines.append(text)
    if arguments.intervals:
        found, text = _eer_intervals(trials, column, arguments)
        result |= found
        lines.append(text)
    options.emit(arguments, result, "\n".join(lines))


def _threshold_at_first_fmr(result: dict[str, Any], distance: bool) -> float:
    """The most lenient threshold that meets the first --fmr, from the `result` of `measure`."""
    fmr, fnmr = next(iter(result["fnmr_at_fmr"].items()))
    if fnmr is None:
        raise InputError(
            f"There are too few impostor scores for an FMR of {100 * fmr:g}%. Give a "
            "--threshold, or a higher --fmr."
        )
    if distance:
        return math.nextafter(result["accept_below"][fmr], -math.inf)
    return math.nextafter(result["accept_above"][fmr], math.inf)


def _at_threshold(
    trials: "pd.DataFrame",
    column: str,
    threshold: float,
    distance: bool,
    arguments: argparse.Namespace,
) -> tuple[dict[str, Any], str]:
    """The error rates at `threshold`, overall and by group, as JSON content and as text.

    A rate gets an interval only if its people are known, or assumed to be independent.
    """
    from bayesnorm.arguments import as_confidence, whole
    from bayesnorm.metrics.roc import as_threshold
    from bayesnorm.thresholds.evidence import LABEL_OF, transactions
    from bayesnorm.thresholds.groups import GroupRates, as_columns, group_labels, split
    from bayesnorm.thresholds.margins import at_threshold
    from bayesnorm.thresholds.rates import percent

    prob, independent = 2 * as_confidence(arguments.confidence) - 1, arguments.assume_independent
    cut = float(as_threshold(threshold))
    margins = at_threshold(trials, trials[column].to_numpy(), cut, distance=distance).assuming(
        assume_independent=independent, models_sampled=arguments.new_users
    )
    known = {"fmr": margins.people_known, "fnmr": (margins.owner != margins.owner[0]).any()}
    counting = margins.assuming(assume_independent=True)  # counts need no knowledge of people
    found: dict[str, Any] = {"threshold": threshold}
    lines = [f"At threshold {threshold:g}:"]

    def add(name: str, title: str, about: "About", rate: "Rate") -> None:
        has_interval = independent or known[about]
        found[name] = rate.estimate
        found[f"{name}_interval"] = rate.to_dict() if has_interval else None
        text = f"{rate}, from {rate.units:,} {rate.unit}"
        if not has_interval:
            text = (
                f"{percent(rate.estimate)} ({rate.errors:,}/{rate.trials:,}); an interval needs "
                "people's ids, or --assume-independent"
            )
        lines.append(f"  {title} {text}")

    for about, errors in zip(LABEL_OF, ("false_matches", "false_non_matches"), strict=True):
        add(about, about.upper(), about, rate := counting.rate(0, about, prob))
        found[errors] = rate.errors
    found["hter"] = (found["fmr"] + found["fnmr"]) / 2
    if arguments.attempts is not None:
        found["attempts"] = attempts = whole("attempts", arguments.attempts, least=1)
        logins = transactions(counting.failures_rejected(), attempts)
        for about, name in zip(LABEL_OF, ("far", "frr"), strict=True):
            title = name.upper() + f" in {attempts} attempts" * (attempts > 1)
            if logins.has(about):
                add(name, title, about, logins.rate(0, about, prob))
            else:
                found |= {name: None, f"{name}_interval": None}
                lines.append(f"  {title} is unknown: too few named people tried that often")
    result = {"at_threshold": found}
    if by := as_columns(arguments.by):
        groups = GroupRates.of(split(margins, group_labels(trials, by)), by, 0, prob)
        result["groups"] = groups.to_dict()
        lines += ["", "By group:", repr(groups)]
    return result, "\n".join(lines)


def _eer_intervals(
    trials: "pd.DataFrame", column: str, arguments: argparse.Namespace
) -> tuple[dict[str, Any], str]:
    from bayesnorm.metrics import difference, interval

    shared = {"seed": arguments.seed, "assume_independent": arguments.assume_independent}
    distance = arguments.distance and column != NORMALIZED
    found = {"eer_interval": interval("eer", trials, column, distance=distance, **shared)}
    if column == NORMALIZED:
        found["eer_minus_raw"] = difference(
            "eer", trials, column, baseline_distance=arguments.distance, **shared
        )
    lines = [
        f"{title}: {one.estimate:.2%}, {one.prob:.0%} interval {one.low:.2%} to {one.high:.2%}, "
        f"from {one.unit}"
        for title, one in zip(("EER", "EER minus raw EER"), found.values(), strict=False)
    ]
    return {key: asdict(one) for key, one in found.items()}, "\n".join(lines)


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

    from bayesnorm.metrics import Roc, cllr, dcf, natural_logs
    from bayesnorm.metrics.roc import roc_of_ratios
    from bayesnorm.metrics.scores import by_class, from_natural_log

    scores, prior = trials[column].to_numpy(), arguments.p_target
    infinite = scores[np.isinf(scores)]
    if len(infinite) and not scale:
        raise InputError(
            f"{trials.attrs['source']}: {len(infinite):,} scores are infinite. If they are "
            "likelihood ratios, pass --lr ln, log10 or plain. If they mark failures, pass "
            f"--failure-value={infinite[0]}."
        )
    scale = scale or "ln"
    if scale == "ln" and not len(infinite):  # the usual case, in which one sort serves everything
        roc = Roc(**by_class(trials, scores), distance=distance)
        actual_cllr, actual_dcf = roc.cllr(), roc.dcf(prior)
    else:
        roc = roc_of_ratios(**by_class(trials, scores), distance=distance)
        llrs = by_class(trials, natural_logs(scores, scale)) | {"distance": distance}
        actual_cllr, actual_dcf = cllr(**llrs), dcf(**llrs, p_target=prior)
    failures = len(trials) - roc.genuine.total - roc.impostor.total
    return {
        "n_genuine": roc.genuine.total,
        "n_impostor": roc.impostor.total,
        "n_models": len(trials["model"].array.categories),
        "n_failures_to_acquire": failures,
        "failure_to_acquire": failures / len(trials),
        "set_aside": trials.attrs.get("set_aside", {}),
        **_rates(roc, arguments.fmr),
        "lr_scale": scale,
        "cllr": actual_cllr,
        "min_cllr": roc.min_cllr(),
        "p_target": prior,
        "dcf": actual_dcf,
        "dcf_threshold": from_natural_log(roc.sign * math.log((1 - prior) / prior), scale),
        "min_dcf": roc.min_dcf(prior),
        "min_dcf_threshold": roc.min_dcf_threshold(prior),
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


def as_text(columns: dict[str, dict[str, Any]]) -> str:
    """Results of `measure` side by side, under the counts of the first."""
    from bayesnorm.display import aligned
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
