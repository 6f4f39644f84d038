"""Add each probe's statistics against a cohort to a file of trials.

`fit` then learns how far to trust them. Attach the same cohort to what you enrol, score and check.

examples:
  bayesnorm attach dev.csv --cohort-models cohort.csv -o dev-attached.csv
  bayesnorm attach live.parquet --cohort-models cohort.parquet --systems face finger -o out.parquet
"""

import argparse

from bayesnorm.cli import options, reading


def configure(parser: argparse.ArgumentParser) -> None:
    reading.add_score_files(parser, "trials with a probe column; labels are optional")
    options.add(parser, "cohort_models", required=True)
    options.add(parser, "systems", help="needed for several score columns")
    options.add_distance(parser)
    options.add_output(parser, "a .csv, .tsv, .csv.gz or .parquet file", required=True)


def run(arguments: argparse.Namespace) -> None:
    import bayesnorm as bn
    from bayesnorm.trials import write_table

    options.check_output(arguments, arguments.cohort_models)
    trials = bn.cohort.attach(
        reading.log(arguments, arguments.files),
        cohort_models=reading.cohort(arguments, arguments.cohort_models),
        systems=arguments.systems or ["score"],
        distance=options.distance(arguments),
    )
    if arguments.systems and "score" not in arguments.systems:
        trials = trials.drop(columns="score")  # the reader copied the first system there
    write_table(trials, arguments.output)
    result = {"output": arguments.output, "n_trials": len(trials)}
    options.emit(arguments, result, f"Wrote {len(trials):,} trials to {arguments.output}.")
