"""Set a threshold whose stated confidence is true, export it, or check it on later scores.

examples:
  bayesnorm threshold norm.nc --fmr 0.1% -o threshold.nc --csv thresholds.csv
  bayesnorm threshold norm.nc --level HIGH --per-model -o threshold.nc
  bayesnorm threshold norm.nc --fmr 1% --by gender nationality --attempts 3 -o threshold.nc
  bayesnorm threshold threshold.nc --check later.csv --unknown average --by device
  bayesnorm threshold threshold.nc --extend enlarged.nc -o wider.nc
"""

import argparse
from pathlib import Path
from typing import Any

from bayesnorm.cli import options, reading
from bayesnorm.cli.options import CHECK_OPTIONS, rate
from bayesnorm.errors import InputError

_AIMS = ("fmr", "level", "fnmr", "prior")
_SETTINGS = (*_AIMS, "cost_fm", "cost_fnm", "confidence", "per_model", "extrapolate", "one_cut")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help="a saved normaliser, or a saved threshold")
    add_threshold_options(parser)
    options.add_output(parser, "where to save the threshold; a .csv name exports it instead")
    parser.add_argument("--csv", metavar="PATH", help="export each model's raw threshold")
    parser.add_argument("--onnx", metavar="PATH", help="export the whole decision for ONNX Runtime")
    parser.add_argument("--extend", metavar="FIT", help="cover models enrolled since, in this fit")
    parser.add_argument("--check", dest="files", nargs="+", metavar="FILE", help="later scores")
    options.add_unknown(parser, default=None)
    reading.add_reading_options(parser)


def add_threshold_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `threshold_options` turns into keywords of `Normalizer.threshold`."""
    group = parser.add_argument_group("the threshold (a rate may end in a percent sign)")
    options.add(group, "fmr", "level")
    group.add_argument("--fnmr", type=rate, help="the highest false-non-match rate")
    group.add_argument(
        "--prior", type=rate, help="the chance of a genuine trial: a Bayes threshold"
    )
    group.add_argument("--cost-fm", type=float, help="with --prior: the cost of a false match")
    group.add_argument("--cost-fnm", type=float, help="with --prior: that of a false non-match")
    options.add(group, "confidence", "by", "attempts")
    options.add_flag(group, "--one-cut", "with --by: give all groups the strictest one's cut")
    options.add_flag(group, "--per-model", "even FMR out across models")
    options.add(group, "assume_independent", "extrapolate")


def threshold_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return options.given(arguments, *_SETTINGS, *CHECK_OPTIONS)


def run(arguments: argparse.Namespace) -> bool:
    import bayesnorm as bn

    outputs = [path for path in (arguments.output, arguments.csv, arguments.onnx) if path]
    for path in outputs:
        options.check_output(arguments, output=path)
    options.require_distinct(outputs, "Two of -o, --csv and --onnx name the same file.")
    if not arguments.files:
        reading.require_no_failure_value(arguments)
    threshold = options.load_as(arguments.fit, bn.Normalizer, bn.Threshold)
    settings = threshold_options(arguments)
    if isinstance(threshold, bn.Normalizer):
        if not settings.keys() & _AIMS:
            raise InputError("Give a target: --fmr 0.01, --level HIGH, --fnmr or --prior.")
        threshold = threshold.threshold(**settings)
    elif settings.keys() & (_SETTINGS if arguments.files else (*_SETTINGS, "by", "attempts")):
        raise InputError(f"{arguments.fit} is a threshold already. Set a new one from the fit.")
    if arguments.extend:
        threshold = threshold.extend(options.load_as(arguments.extend, bn.Normalizer))

    result, lines = threshold.to_dict(), [repr(threshold)]
    if arguments.files:
        later = reading.log(arguments, arguments.files, **reading.systems_of(threshold))
        check = threshold.check(later, **options.given(arguments, *CHECK_OPTIONS, "unknown"))
        result["check"] = check.to_dict()
        lines.append(f"On the later scores, {check!r}")
    for path in filter(None, (arguments.output, arguments.csv)):
        is_table = path == arguments.csv or Path(path).suffix.lower() in (".csv", ".tsv", ".gz")
        (threshold.to_csv if is_table else threshold.save)(path)
    if arguments.onnx:
        threshold.to_onnx(arguments.onnx, unknown=arguments.unknown or "error")
    lines += [f"Saved {path}." for path in outputs]
    options.emit(arguments, result, "\n".join(lines))
    return "check" in result and result["check"]["alert"]
