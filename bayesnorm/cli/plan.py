"""Say how many impostors, and trials of each, a target FMR needs.

examples:
  bayesnorm plan --fmr 0.1%
  bayesnorm plan --fmr 0.01% --models 500 --repeats 2
  bayesnorm plan --fmr 0.01% --pilot norm.nc
"""

import argparse

from bayesnorm.cli import options
from bayesnorm.cli.options import rate


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fmr", type=rate, required=True, help="the target, such as 0.001 or 0.1%%"
    )
    options.add(parser, "confidence", default=0.95)
    parser.add_argument("--pilot", metavar="FIT", help="a saved fit to a smaller study")
    group = parser.add_argument_group("assumptions (default: the pilot's, or as shown)")
    group.add_argument("--models", type=int, help="how many models each impostor tries (100)")
    group.add_argument("--repeats", type=int, help="how often they try each (3)")
    group.add_argument("--person-share", type=rate, help="of variance, from the impostor (0.3)")
    group.add_argument("--pair-share", type=rate, help="from impostor and model together (0.5)")


def run(arguments: argparse.Namespace) -> None:
    import bayesnorm as bn

    pilot = options.load_as(arguments.pilot, bn.Normalizer) if arguments.pilot else None
    names = ("confidence", "models", "repeats", "person_share", "pair_share")
    study = bn.plan(arguments.fmr, pilot=pilot, **options.given(arguments, *names))
    options.emit(arguments, study.to_dict(), repr(study))
