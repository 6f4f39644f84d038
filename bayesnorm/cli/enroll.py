"""Add models or scores to a saved normaliser or FCDT fit, without sampling.

examples:
  bayesnorm enroll norm.nc newcomers.csv -o norm.nc
  bayesnorm enroll norm.nc retrained.csv --replace -o updated.nc
  bayesnorm enroll norm.nc --drop user007 -o norm.nc
  bayesnorm enroll fcdt.nc cohort.csv -o fcdt.nc
"""

import argparse

from bayesnorm.cli import options, reading
from bayesnorm.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help="a saved normaliser or FCDT fit")
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="scores; with no labels, a cohort's"
    )
    reading.add_reading_options(parser)
    options.add_output(parser, "where to save the new fit", required=True)
    parser.add_argument(
        "--replace", action="store_true", help="forget these models' earlier scores"
    )
    parser.add_argument(
        "--drop", metavar="ID", nargs="+", default=[], help="models or people to erase"
    )
    parser.add_argument("--site", help="of an FCDT fit with several: where the models are")


def run(arguments: argparse.Namespace) -> None:
    import bayesnorm as bn
    from bayesnorm.fcdt import Fcdt
    from bayesnorm.io.files import locked

    if not arguments.files and not arguments.drop:
        raise InputError("Give score files to enrol, or ids to --drop.")
    options.check_output(arguments)
    with locked(arguments.output):  # enrolments into one file take turns
        norm = options.load_as(arguments.fit, bn.Normalizer, Fcdt)
        if arguments.site and not isinstance(norm, Fcdt):
            raise InputError(f"{arguments.fit} is a normaliser, so --site cannot be used.")
        if arguments.drop:
            norm = norm.drop(arguments.drop)
        if arguments.files and isinstance(norm, Fcdt):
            scores = reading.log(arguments, arguments.files)
            norm = norm.enroll(scores, site=arguments.site, replace=arguments.replace)
        elif arguments.files:
            trials = reading.batches(
                arguments, arguments.files, cohort=True, **reading.systems_of(norm)
            )
            norm = norm.enroll(trials, replace=arguments.replace)
        norm.save(arguments.output)
    result = norm.provenance | {"output": arguments.output}
    options.emit(arguments, result, f"{norm!r}\nSaved {arguments.output}.")
