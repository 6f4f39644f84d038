"""Fit a verifier for a login service to embeddings, or check a saved one on later users.

The embeddings need each sample's subject, and each person's samples in the order of recording. A
fit also writes a report. A check that gives an alert exits with 3.

examples:
  bayesnorm verifier faces.npz --fmr 1% -o verifier.nc
  bayesnorm verifier voices.npy --subjects labels.txt --fmr 5% --gallery 20 --attempts 3
  bayesnorm verifier march.npz --check verifier.nc --report march.html
"""

import argparse
from pathlib import Path

from bayesnorm.cli import options
from bayesnorm.cli.pairs import add_sample_options, samples_of
from bayesnorm.errors import InputError

_SETTINGS = ("fmr", "level", "confidence", "attempts", "gallery", "metric")


def configure(parser: argparse.ArgumentParser) -> None:
    add_sample_options(parser)
    options.add(parser, "fmr", "level", "confidence", "by", "attempts", "gallery")
    options.add_output(parser, "where to save the verifier (default: verifier.nc)")
    add = parser.add_argument
    add("--report", metavar="PATH", help="a .html or .json name (default: beside the verifier)")
    add("--check", metavar="VERIFIER", help="check this saved verifier on the embeddings")
    options.add_seed(parser, "seed of the folds and the replay")


def run(arguments: argparse.Namespace) -> bool:
    import bayesnorm as bn
    from bayesnorm.io.storage import require_replaceable
    from bayesnorm.reporting.page import check_path

    settings = options.given(arguments, *_SETTINGS)
    if arguments.check and (settings or arguments.output):
        raise InputError(
            "--check takes a verifier as it is. Leave out -o and the target's options."
        )
    output = None if arguments.check else arguments.output or "verifier.nc"
    report = arguments.report or (output and str(Path(output).with_suffix(".html")))
    paths = [path for path in (output, report) if path]
    options.require_distinct(paths, "-o and --report name the same file.")
    for path in paths:
        inputs = arguments.embeddings, arguments.subjects, arguments.ids, arguments.samples
        options.check_output(arguments, *inputs, output=path)
    if report:
        check_path(report)

    trials, scope = None, {"by": arguments.by, "seed": arguments.seed}
    if output:
        require_replaceable(output, "verifier")
        verifier = bn.fit_verifier(samples_of(arguments), **settings, **scope)
        verifier.save(output)
    else:
        verifier = options.load_as(arguments.check, bn.Verifier)
        trials = verifier.trials(samples_of(arguments), **scope)
    result, lines = verifier.to_dict(), [repr(verifier)]
    if trials is not None:
        check = verifier.threshold.check(trials, by=arguments.by)
        result["check"] = check.to_dict()
        lines.append(f"On the later users, {check!r}")
    if report:
        bn.report(verifier, trials, path=report, by=arguments.by)
    options.emit(arguments, result, "\n".join([*lines, *(f"Saved {path}." for path in paths)]))
    return "check" in result and result["check"]["alert"]
