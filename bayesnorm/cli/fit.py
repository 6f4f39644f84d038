"""Fit a normaliser to labelled development scores.

Statistics that `bayesnorm attach` has added are used without being named.

examples:
  bayesnorm fit dev.csv -o norm.nc
  bayesnorm fit dev.csv --systems face finger --distance-systems finger --covariates duration
"""

import argparse

from bayesnorm.cli import options, reading


def configure(parser: argparse.ArgumentParser) -> None:
    reading.add_score_files(parser, "labelled development scores")
    options.add_output(parser, "where to save the fit", default="norm.nc")
    parser.add_argument(
        "--method",
        default="bayes",
        help="bayes (default), raw, z, f, ms-llr, eer, eer-empirical or midpoint",
    )
    options.add(parser, "systems", "covariates")
    options.add_distance(parser)
    options.add(parser, "bounds")
    parser.add_argument(
        "--calibrate",
        action=argparse.BooleanOptionalAction,
        help="end with logistic calibration (default: for bayes alone)",
    )
    options.add_seed(parser, "the sampler's seed")
    parser.add_argument(
        "--scoring-only",
        action="store_true",
        help="save nothing about trials or impostors; such a fit cannot set thresholds",
    )


def run(arguments: argparse.Namespace) -> None:
    import bayesnorm as bn
    from bayesnorm.io.storage import require_replaceable
    from bayesnorm.normalizers.bayes import BayesNormalizer

    options.check_output(arguments)
    require_replaceable(arguments.output, "normalizer")
    norm = bn.fit(
        reading.batches(arguments, arguments.files),
        arguments.method,
        systems=arguments.systems,
        covariates=arguments.covariates,
        seed=arguments.seed,
        distance=options.distance(arguments),
        bounds=arguments.bounds,
        calibrate=arguments.calibrate,
        progress=True,
    )
    norm.save(arguments.output, scoring_only=arguments.scoring_only)
    result, lines = norm.provenance | {"output": arguments.output}, [repr(norm)]
    if isinstance(norm, BayesNormalizer):
        result["convergence"] = vars(norm.convergence)
        lines.append(f"Converged: {norm.convergence}.")
    if isinstance(norm, BayesNormalizer) and "systems" in norm.provenance:
        result["weights"] = norm.weights.to_dict()
        lines.append(f"Scoring needs the columns model, {', '.join(norm.columns)}.")
    lines += [f"Set aside: {count:,} {why}." for why, count in result["set_aside"].items()]
    options.emit(arguments, result, "\n".join([*lines, f"Saved {arguments.output}."]))
