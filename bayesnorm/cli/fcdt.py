"""Set thresholds that follow password length and training frames, for models that adapt.

The score files need password_length and training_frames columns, and may have a site column. In
their place, give one saved FCDT fit or rule.

examples:
  bayesnorm fcdt dev.csv -o fcdt.nc
  bayesnorm fcdt fcdt.nc --level HIGH --rule rule.nc --csv table.csv --at 250 1500
  bayesnorm fcdt dev.csv --fmr 0.5% --check eval.csv --report fcdt.html
  bayesnorm fcdt fcdt.nc --add-site berlin sample.csv --fmr 1% -o pooled.nc
  bayesnorm fcdt rule.nc --extend enrolled.nc --rule wider.nc
  bayesnorm fcdt --demo --report demo.html
"""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesnorm.cli import options, reading
from bayesnorm.cli.options import CHECK_OPTIONS
from bayesnorm.errors import InputError

if TYPE_CHECKING:
    from bayesnorm.fcdt import Fcdt, FcdtRule

_SETTINGS = ("fmr", "level", "confidence", "site", "same_people", "extrapolate", "one_cut")
_OF_FITS = ("distance", "bounds")
_OUTPUTS = ("output", "rule", "csv", "onnx", "report")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="score files, or a saved .nc fit or rule")
    options.add_output(parser, "where to save the fit")
    add("--rule", metavar="PATH", help="where to save the rule for the target")
    add("--csv", "--table", metavar="PATH", help="export the rule as a table")
    add("--onnx", metavar="PATH", help="export the decision as an ONNX graph")
    add("--at", nargs=2, type=float, metavar=("LENGTH", "FRAMES"), help="print one threshold")
    add("--check", nargs="+", metavar="FILE", help="later scores to check the rule on")
    add("--extend", metavar="FIT", help="give the models enrolled in this fit their own thresholds")
    add("--report", metavar="PATH", help="write an HTML report")
    add("--add-site", nargs=2, metavar=("NAME", "FILE"), help="add a site from a sample of trials")
    add("--demo", action="store_true", help="run online adaptation on a simulated GMM-UBM system")
    options.add(parser, "distance", "bounds")
    add("--chains", type=int, help="the sampler's chains (default: 4)")
    add("--target-accept", type=float, help="the sampler's target acceptance rate")
    options.add_seed(parser, "seed of the sampler and the demo")

    group = parser.add_argument_group("the rule (a rate may end in a percent sign)")
    options.add(group.add_mutually_exclusive_group(), "fmr", "level")
    options.add(group, "confidence")
    group.add_argument("--site", help="of several sites (default: the added one, or an unseen one)")
    options.add(group, "by", "attempts")
    options.add_flag(group, "--one-cut", "with --by: give all groups the strictest one's rule")
    options.add_flag(
        group, "--same-people", "promise only for the people in these files, with new passwords"
    )
    options.add(group, "assume_independent", "extrapolate")
    reading.add_reading_options(parser)


def run(arguments: argparse.Namespace) -> bool:

    _check_arguments(arguments)
    result: dict[str, Any] = {}
    lines: list[str] = []
    loop = None
    if arguments.demo:
        loop = _demo(arguments, result, lines)
        fcdt, rule, later = loop.fcdt, loop.rule, loop.trials
    else:
        later = arguments.check and reading.log(arguments, arguments.check)
        fcdt, rule = _open(arguments)
    if fcdt:
        diagnosis = fcdt.diagnose()
        result |= {"sites": fcdt.sites, "terms": fcdt.terms, "calibrated": fcdt.calibrated}
        result["diagnosis"] = diagnosis.to_dict()
        lines += [repr(fcdt), repr(diagnosis)]
        # Saved before the target is tried, so that a refusal does not cost the fit.
        if arguments.output:
            fcdt.save(arguments.output)
        if not rule and (arguments.fmr is not None or arguments.level):
            rule = fcdt.threshold(**_settings(arguments))
    if rule:
        _use(rule, later, arguments, result, lines)
    if arguments.report and fcdt:
        from bayesnorm.reporting.reports import report

        independent = arguments.assume_independent
        report(
            fcdt, later, rule, arguments.report, closed_loop=loop, assume_independent=independent
        )
    lines += [f"Saved {path}." for name in _OUTPUTS if (path := getattr(arguments, name))]
    options.emit(arguments, result, "\n".join(lines))
    return "check" in result and result["check"]["alert"]


def _check_arguments(arguments: argparse.Namespace) -> None:
    if arguments.demo == bool(arguments.files):
        raise InputError("Give score files or a saved fit, or else --demo.")
    if arguments.demo:
        unused = ("check", "add_site", *_OF_FITS, "site", "same_people", "extrapolate")
        _forbid(arguments, "--demo makes its own data", *unused, "by", "attempts", "one_cut")
    if _is_saved(arguments):
        _forbid(arguments, "A saved file knows its scores' direction and bounds", *_OF_FITS)
        if not (arguments.check or arguments.add_site):
            reading.require_no_failure_value(arguments)
    else:
        _forbid(arguments, "Only a saved rule can be extended", "extend")
    outputs = [path for name in _OUTPUTS if (path := getattr(arguments, name))]
    options.require_distinct(outputs, "Two outputs name the same file.")
    inputs = arguments.check, (arguments.add_site or [])[1:]
    for path in outputs:
        options.check_output(arguments, *inputs, output=path, updates=_is_saved(arguments))
    if arguments.output:
        from bayesnorm.io.storage import require_replaceable

        require_replaceable(arguments.output, "fcdt")
    if arguments.report:
        from bayesnorm.reporting.page import check_path

        check_path(arguments.report)
    if not _is_saved(arguments) and not arguments.demo:
        _require_target(arguments)


def _require_target(arguments: argparse.Namespace) -> None:
    if arguments.fmr is None and not arguments.level:
        uses = ("rule", "csv", "onnx", "at", "check", "by", "attempts", *_SETTINGS)
        _forbid(arguments, "There is no target, such as --fmr 0.01 or --level HIGH", *uses)


def _forbid(arguments: argparse.Namespace, reason: str, *names: str) -> None:
    """Raise an error that gives `reason`, if any of these options was given."""
    for name in names:
        if getattr(arguments, name):
            raise InputError(f"{reason}, so --{name.replace('_', '-')} cannot be used.")


def _is_saved(arguments: argparse.Namespace) -> bool:
    return len(arguments.files) == 1 and Path(arguments.files[0]).suffix.lower() == ".nc"


def _settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `Fcdt.threshold`. A site that was just added is the default."""
    added = {"site": arguments.add_site[0]} if arguments.add_site else {}
    return added | options.given(arguments, *_SETTINGS, *CHECK_OPTIONS)


def _open(arguments: argparse.Namespace) -> tuple["Fcdt | None", "FcdtRule | None"]:
    """The fit, new or saved, or else a saved rule."""
    from bayesnorm.fcdt import Fcdt, FcdtRule, fit_fcdt

    sampling = {name: getattr(arguments, name) for name in ("seed", "chains", "target_accept")}
    sampling["progress"] = sys.stderr.isatty()
    if not _is_saved(arguments):
        flags = {name: getattr(arguments, name) for name in ("distance", "assume_independent")}
        flags["bounds"] = arguments.bounds and tuple(arguments.bounds)
        fcdt = fit_fcdt(reading.scores(arguments, arguments.files), **flags, **sampling)
    elif isinstance(fcdt := options.load_as(arguments.files[0], Fcdt, FcdtRule), FcdtRule):
        reason = f"{arguments.files[0]} is a rule and not a fit"
        _forbid(arguments, reason, "output", "report", "add_site", *_SETTINGS)
        if not arguments.check:
            _forbid(arguments, reason, "by", "attempts")
        if arguments.extend:
            return None, fcdt.extend(options.load_as(arguments.extend, Fcdt))
        return None, fcdt
    else:
        _forbid(arguments, f"{arguments.files[0]} is a fit and not a rule", "extend")
        _require_target(arguments)
    if arguments.add_site:
        name, sample = arguments.add_site
        fcdt = fcdt.add_site(name, reading.scores(arguments, sample), **sampling)
    return fcdt, None


def _use(
    rule: "FcdtRule",
    later: Any,
    arguments: argparse.Namespace,
    result: dict[str, Any],
    lines: list[str],
) -> None:
    """Query, check and save the rule as asked, and add the outcome to `result` and `lines`."""
    result["rule"] = rule.to_dict()
    lines += [f"Rule: {rule}.", *(f"  {line}" for line in rule.costs())]
    if len(rule.models):
        lines.append(f"{len(rule.models):,} enrolled models have thresholds of their own.")
    if arguments.at:
        length, frames = arguments.at
        result["threshold"] = limit = rule.at(password_length=length, training_frames=frames)
        side = "at most" if rule.distance else "at least"
        lines.append(f"At length {length:g} and {frames:g} frames, accept scores {side} {limit!r}.")
    if later is not None:
        check = rule.check(later, **options.given(arguments, *CHECK_OPTIONS))
        result["check"] = check.to_dict()
        lines.append(f"On the later scores, {check!r}")
    if arguments.rule:
        rule.save(arguments.rule)
    if arguments.csv:
        rule.to_csv(arguments.csv)
    if arguments.onnx:
        rule.to_onnx(arguments.onnx)


def _demo(arguments: argparse.Namespace, result: dict[str, Any], lines: list[str]) -> Any:
    """Run the closed-loop simulation, and add its table to `result` and `lines`."""
    from bayesnorm.display import aligned
    from bayesnorm.fcdt import simulate_closed_loop
    from bayesnorm.thresholds.rates import percent, target_of

    default = None if arguments.fmr is not None else "MEDIUM-HIGH"
    target = target_of(arguments.fmr, arguments.level or default)
    print("Simulating a GMM-UBM system, and adapting its models three times...", file=sys.stderr)
    confidence = 0.95 if arguments.confidence is None else arguments.confidence
    loop = simulate_closed_loop(target, confidence=confidence, seed=arguments.seed)
    result["closed_loop"] = {"growth": loop.growth(), "rates": loop.rates.to_dict("records")}
    rows = [["FMR after attempts", *map(str, loop.rates["stage"].unique()), "growth", "last FNMR"]]
    for name, growth in loop.growth().items():
        own = loop.rates[loop.rates["rule"] == name]
        last = percent(own["fnmr"].iloc[-1])
        rows.append([name, *map(percent, own["fmr"]), f"x{growth:.2f}", last])
    title = f"Simulated online adaptation, 10% of attempts by impostors, target {100 * target:g}%"
    lines += [title, "", aligned(rows), ""]
    return loop
