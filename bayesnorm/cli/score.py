"""Add normalised scores, and decisions, to score files.

The input's rows and columns stay as they were, and need no labels. A normaliser adds the column
`normalized`; a threshold or an FCDT rule adds `accepted`. A trial with no score is never accepted.

examples:
  bayesnorm score norm.nc eval.csv -o scored.csv
  bayesnorm score norm.nc live.parquet --threshold threshold.nc -o decided.parquet
  bayesnorm score threshold.nc eval.csv
"""

import argparse
import sys
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from bayesnorm.cli import options, reading
from bayesnorm.cli.options import add_unknown
from bayesnorm.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help="a saved fit, threshold or FCDT rule")
    reading.add_score_files(parser)
    options.add_output(parser, "a .csv, .tsv, .csv.gz or .parquet file (default: CSV on stdout)")
    parser.add_argument("--threshold", metavar="FILE", help="a saved threshold or FCDT rule")
    add_unknown(parser)


def run(arguments: argparse.Namespace) -> None:
    from bayesnorm.trials.writing import annotated, is_parquet_name, write_table, write_text

    output = arguments.output
    if arguments.json and not output:
        raise InputError("--json needs -o, because the scores would share standard output.")
    options.check_output(arguments, arguments.fit, arguments.threshold)
    normalizer, threshold = _load(arguments)
    counts: Counter[str] = Counter()
    systems = reading.systems_of(threshold if normalizer is None else normalizer)

    def results_of(trials: "pd.DataFrame") -> dict[str, Any]:
        failed = trials.filter(systems.get("systems", ["score"])).isna().all(axis="columns")
        counts.update(n_trials=len(trials), n_failures_to_acquire=int(failed.sum()))
        results = {}
        if normalizer is not None:
            results["normalized"] = normalizer.normalize(trials, unknown=arguments.unknown)
        if threshold is not None:
            results["accepted"] = threshold.accepts(trials, unknown=arguments.unknown)
            counts.update(n_accepted=int(results["accepted"].sum()))
        return results

    batches = annotated(
        arguments.files,
        results_of,
        numeric_scores=bool(output) and is_parquet_name(output),
        **reading.reading_options(arguments) | systems,
    )
    if not output:
        with suppress(BrokenPipeError):  # the reader, such as head, has seen enough
            write_text(batches, sys.stdout.buffer)
        return
    write_table(batches, output)
    text = f"Wrote {counts['n_trials']:,} trials to {output}"
    if "n_accepted" in counts:
        text += f", {counts['n_accepted']:,} accepted"
    if counts["n_failures_to_acquire"]:
        text += f", {counts['n_failures_to_acquire']:,} with no score"
    options.emit(arguments, {"output": output, **counts}, text + ".")


def _load(arguments: argparse.Namespace) -> tuple[Any, Any]:
    """The normaliser and the threshold, either of which may be absent."""
    from bayesnorm.fcdt import Fcdt
    from bayesnorm.loading import load
    from bayesnorm.normalizers.normalizer import Normalizer
    from bayesnorm.thresholds.threshold import Threshold

    first = options.load_as(arguments.fit, Normalizer, Fcdt, Threshold)
    if isinstance(first, Threshold):
        if arguments.threshold:
            raise InputError(f"{arguments.fit} is a threshold already. Leave out --threshold.")
        return None, first
    if not arguments.threshold:
        if isinstance(first, Fcdt):
            raise InputError(
                f"{arguments.fit} decides nothing yet. Set a rule on it first, with "
                f"`bayesnorm fcdt {arguments.fit} --fmr 1% --rule rule.nc`."
            )
        return first, None
    threshold = load(arguments.threshold)
    if not isinstance(threshold, Threshold):
        raise InputError(
            f"{arguments.threshold} is not a threshold. `bayesnorm threshold` makes one."
        )
    threshold.require_fit(first)
    return None if isinstance(first, Fcdt) else first, threshold
