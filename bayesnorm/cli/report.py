"""Write one self-contained HTML report on a fit and its threshold, to hand to an auditor.

With no threshold and no target, it sets one at an FMR of 1%, or else the strictest that the data
support. Evaluation scores show whether the promise held. With both --fmr and --fnmr they get one
pass or fail. A violated promise or a fail exits with 3. --json prints the same content.

examples:
  bayesnorm report norm.nc eval.csv --threshold threshold.nc -o report.html
  bayesnorm report norm.nc --level HIGH --title "Door readers, March"
  bayesnorm report norm.nc new-users.csv --unknown average --fmr 1% --fnmr 5% --by gender
"""

import argparse

from bayesnorm.cli import options, reading
from bayesnorm.cli.threshold import add_threshold_options, threshold_options

_TEST = {
    "system": "what was tested: its name and version",
    "tester": "who tested it",
    "dates": "when, and over how many visits",
    "crew": "the people who took part",
    "conditions": "the place, devices and procedure",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help="a saved normaliser or FCDT fit")
    parser.add_argument("files", nargs="*", metavar="FILE", help="evaluation scores")
    parser.add_argument("--threshold", metavar="FILE", help="a threshold saved from that fit")
    parser.add_argument("--title", help="what to call the data")
    options.add_output(parser, "a name ending in .html or .json", default="report.html")
    described = parser.add_argument_group("the test, in free text")
    for name, text in _TEST.items():
        described.add_argument(f"--{name}", metavar="TEXT", help=text)
    add_threshold_options(parser)
    parser.add_argument("--site", help="for an FCDT fit of several sites (default: an unseen one)")
    parser.add_argument(
        "--same-people", action="store_true", help="for an FCDT fit: promise only for its people"
    )
    options.add_unknown(parser)
    reading.add_reading_options(parser)


def run(arguments: argparse.Namespace) -> bool:
    import bayesnorm as bn

    options.check_output(arguments, arguments.fit, arguments.threshold)
    fit, evaluation = bn.load(arguments.fit), None
    if arguments.files:
        evaluation = reading.log(arguments, arguments.files, **reading.systems_of(fit))
    names = (*_TEST, "title", "unknown", "site", "same_people")
    report = bn.report(
        fit,
        evaluation,
        bn.load(arguments.threshold) if arguments.threshold else None,
        arguments.output,
        **options.given(arguments, *names),
        **threshold_options(arguments),
    )
    content = report.to_dict()
    options.emit(arguments, content, f"{report.headline}\nSaved {arguments.output}.")
    check = (content["evaluation"] or {}).get("check") or {}
    return (content["acceptance"] or {}).get("verdict") == "fail" or check.get("alert", False)
