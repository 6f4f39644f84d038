"""Add each probe's statistics against a cohort to a file of trials.

`fit` then learns how far to trust them. Attach the same cohort to what you enrol, score and check.

examples:
  bayesnorm attach dev.csv --cohort-models cohort.csv -o dev-attached.csv
  bayesnorm attach live.parquet --cohort-models cohort.parquet --systems face finger -o out.parquet
"""

import argparse

from bayesnorm.cli import options, reading

_LABELLING = ("key", "by_row", "mated_pairs", "genuine", "impostor")


def configure(parser: argparse.ArgumentParser) -> None:
    reading.add_score_files(parser, "trials with a probe column; labels are optional")
    add_cohort_models(parser, required=True)
    parser.add_argument(
        "--systems", nargs="+", metavar="COLUMN", help="needed for several score columns"
    )
    reading.add_distance(parser)
    options.add_output(parser, "a .csv, .tsv, .csv.gz or .parquet file", required=True)


def add_cohort_models(parser: argparse.ArgumentParser, *, required: bool) -> None:
    parser.add_argument(
        "--cohort-models",
        nargs="+",
        metavar="FILE",
        required=required,
        help="the cohort's models scored against the same probes",
    )


def read_cohort(arguments: argparse.Namespace, files: list[str] | None) -> object:
    """A cohort's scores, read as the trials are but for the options that label them."""
    from bayesnorm.trials import read_scores

    given = reading.reading_options(arguments) | {"systems": arguments.systems}
    how = {name: value for name, value in given.items() if name not in _LABELLING}
    return read_scores(files, labelled=False, **how) if files else None


def run(arguments: argparse.Namespace) -> None:
    import bayesnorm as bn
    from bayesnorm.data.columns import read_log
    from bayesnorm.trials import write_table

    options.check_output(arguments, arguments.cohort_models)
    how = reading.reading_options(arguments) | {"systems": arguments.systems}
    trials = bn.cohort.attach(
        read_log(arguments.files or None, **how),
        cohort_models=read_cohort(arguments, arguments.cohort_models),
        systems=arguments.systems or ["score"],
        distance=reading.distance(arguments),
    )
    if arguments.systems and "score" not in arguments.systems:
        trials = trials.drop(columns="score")  # reading's copy of the first system
    write_table(trials, arguments.output)
    result = {"output": arguments.output, "n_trials": len(trials)}
    options.emit(arguments, result, f"Wrote {len(trials):,} trials to {arguments.output}.")
