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
import gc
import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from bayesnorm.cli import figures, options, reading
from bayesnorm.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

NORMALIZED = "normalized"
PROB = 0.95


def configure(parser: argparse.ArgumentParser) -> None:
    reading.add_score_files(parser)
    add = parser.add_argument
    add("--distance", action="store_true", help="lower raw scores are more genuine")
    add("--lr", choices=figures.SCALES, help="the raw scores are likelihood ratios, on this scale")
    figures.add_options(parser)
    add("--threshold", type=float, help="give the judged column's error rates at this threshold")
    add(
        "--by",
        nargs="+",
        metavar="COLUMN",
        help="give each group's error rates, at --threshold or else at the first --fmr overall",
    )
    add("--intervals", action="store_true", help="add a 95%% interval for the EER, by person")
    add(
        "--assume-independent",
        action="store_true",
        help="for intervals, take impostor trials without probe_subject as independent",
    )
    add("--seed", type=int, default=0, help="seed of the intervals (default: 0)")


def run(arguments: argparse.Namespace) -> None:
    gc.disable()  # this makes few objects, and sweeping pandas' modules would add a tenth
    try:
        _evaluate(arguments)
    finally:
        gc.enable()


def _evaluate(arguments: argparse.Namespace) -> None:
    from bayesnorm.trials import check_direction, require_both_classes, require_varied_scores
    from bayesnorm.trials.columns import names_distances, ratio_scale, score_column

    trials = reading.read_score_files(
        arguments, prefer=NORMALIZED, allow_infinite=True, require_model=False
    )
    require_both_classes(trials)
    require_varied_scores(trials)
    name, distance = score_column(trials), arguments.distance
    if names_distances(name):  # for any other name, the figures make the same check
        check_direction(trials, distance=distance)
    raw = figures.measure(
        trials, arguments, distance=distance, scale=arguments.lr or ratio_scale(name)
    )
    if NORMALIZED in trials and not arguments.score:
        column, distance = NORMALIZED, False
        columns = {NORMALIZED: figures.measure(trials, arguments, NORMALIZED), "raw": raw}
        result = {"judged": NORMALIZED, **columns[NORMALIZED], "raw": raw}
        lines = [f"Judging the column '{NORMALIZED}', with the raw scores beside it"]
    else:
        column, columns = "score", {arguments.score or "score": raw}
        result, lines = {"judged": arguments.score or "score", **raw}, []
    lines.append(figures.as_text(columns))

    if arguments.threshold is not None or arguments.by or arguments.intervals:
        from bayesnorm.metrics.ratios import bounded

        trials["score"] = bounded(name, trials["score"])
    if arguments.threshold is not None or arguments.by:
        threshold = arguments.threshold
        if threshold is None:
            threshold = _threshold_at_first_fmr(result, distance)
            lines.append(
                f"The threshold is the one at {100 * arguments.fmr[0]:g}% FMR over all groups."
            )
        found, text = _at_threshold(trials, column, threshold, distance, arguments)
        result |= found
        lines.append(text)
    if arguments.intervals:
        found, text = _eer_intervals(trials, column, arguments)
        result |= found
        lines.append(text)
    options.emit(arguments, result, "\n".join(lines))


def _threshold_at_first_fmr(result: dict[str, Any], distance: bool) -> float:
    fmr, fnmr = next(iter(result["fnmr_at_fmr"].items()))
    if fnmr is None:
        raise InputError(
            f"There are too few impostor scores for an FMR of {100 * fmr:g}%. Give --by a "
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
    """The error rates, with intervals as far as the trials say who gave them, and by group."""
    from bayesnorm.metrics.roc import as_threshold
    from bayesnorm.thresholds.evidence import LABEL_OF, Evidence
    from bayesnorm.thresholds.groups import GroupRates, as_columns, group_labels, split
    from bayesnorm.thresholds.rates import percent

    sign, independent = -1 if distance else 1, arguments.assume_independent
    cut = sign * float(as_threshold(threshold))
    evidence = Evidence.of(trials, sign * trials[column].to_numpy())
    known = {"fmr": evidence.people_known, "fnmr": (evidence.owner != evidence.owner[0]).any()}
    counting = evidence.assuming(assume_independent=True)  # counts need no knowledge of people
    rates: dict[str, Any] = {"threshold": threshold}
    lines = [f"At threshold {threshold:g}:"]
    for about, errors in zip(LABEL_OF, ("false_matches", "false_non_matches"), strict=True):
        rate, has_interval = counting.rate(cut, about, PROB), independent or known[about]
        rates |= {about: rate.estimate, errors: rate.errors}
        rates[f"{about}_interval"] = rate.to_dict() if has_interval else None
        text = f"{rate}, from {rate.units:,} {rate.unit}"
        if not has_interval:
            text = (
                f"{percent(rate.estimate)} ({rate.errors:,}/{rate.trials:,}); an interval needs "
                "people's ids, or --assume-independent"
            )
        lines.append(f"  {about.upper()} {text}")
    result = {"at_threshold": rates | {"hter": (rates["fmr"] + rates["fnmr"]) / 2}}
    if by := as_columns(arguments.by):
        parts = split(evidence.assuming(assume_independent=independent), group_labels(trials, by))
        groups = GroupRates.of(parts, by, cut, PROB)
        result["groups"] = groups.to_dict()
        lines += ["", f"By group, with {PROB:.0%} intervals:", repr(groups)]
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
        f"{title}: {one.estimate:.2%}, 95% interval {one.low:.2%} to {one.high:.2%}, "
        f"from {one.unit}"
        for title, one in zip(("EER", "EER minus raw EER"), found.values(), strict=False)
    ]
    return {key: asdict(one) for key, one in found.items()}, "\n".join(lines)
