"""Compare the normalisers on your scores: fit on DEV, judge on EVAL.

Prints the MS-LLR paper's Table 1 with the Bayesian model beside the others, then Cllr and paired
intervals. Each DEV EVAL pair is a system, or one system per score column.

examples:
  bayesnorm compare dev.csv eval.csv --figures figures
  bayesnorm compare face/dev.csv face/eval.csv voice/dev.csv voice/eval.csv
  bayesnorm compare --dev dev-gen.txt dev-imp.txt --eval eval-gen.txt eval-imp.txt
  bayesnorm compare dev.csv eval.csv --systems face finger --covariates duration
  bayesnorm compare dev.csv others.csv --cohort-models models.csv --cohort-probes probes.csv
"""

import argparse
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesnorm.cli import options, reading
from bayesnorm.errors import InputError

if TYPE_CHECKING:
    from bayesnorm.comparison import Comparison


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", metavar="DEV EVAL", help="pairs of score files")
    add("--dev", nargs="+", metavar="FILE", help="a dev set in several files")
    add("--eval", nargs="+", metavar="FILE", help="its evaluation set")
    add(
        "--methods",
        metavar="NAMES",
        help="methods of fit, or t, s and as (default: all that apply)",
    )
    options.add(parser, "systems", "covariates", "cohort_models")
    add("--cohort-probes", nargs="+", metavar="FILE", help="the models scored against a cohort")
    options.add_unknown(parser)
    add("--figures", metavar="FOLDER", help="write the paper's figures there, as PNG")
    options.add(parser, "bounds", help="the scores' limits")
    options.add_distance(parser)
    add(
        "--assume-independent",
        action="store_true",
        help="give intervals without probe_subject, taking impostor trials as independent",
    )
    options.add_seed(parser, "seed of the fits and intervals")
    options.add_output(parser, "write every figure of merit to this CSV")
    reading.add_reading_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from bayesnorm.comparison import compare
    from bayesnorm.trials.writing import require_room_for_comparison, write_table

    cohorts = arguments.cohort_models, arguments.cohort_probes
    options.check_output(arguments, arguments.dev, arguments.eval, *cohorts)
    if arguments.output:
        require_room_for_comparison(arguments.output)
    dev, evaluation = _read(arguments)
    if arguments.figures:
        Path(arguments.figures).expanduser().mkdir(parents=True, exist_ok=True)
    comparison = compare(
        dev,
        evaluation,
        methods=re.split(r"[,\s]+", arguments.methods.strip()) if arguments.methods else None,
        systems=arguments.systems,
        covariates=arguments.covariates,
        cohort_models=reading.cohort(arguments, arguments.cohort_models),
        cohort_probes=reading.cohort(arguments, arguments.cohort_probes),
        unknown=arguments.unknown,
        seed=arguments.seed,
        bounds=arguments.bounds and tuple(arguments.bounds),
        distance=options.distance(arguments),
        assume_independent=arguments.assume_independent,
        progress=True,
    )
    table = comparison.table.reset_index()
    if arguments.output:
        write_table(table, arguments.output, private=False)
    figures = _write_figures(comparison, arguments.figures) if arguments.figures else []
    paired = [
        verdict | {"interval": verdict["interval"] and asdict(verdict["interval"])}
        for verdict in comparison.verdicts
    ]
    result = {"table": table.to_dict("records"), "paired": paired, "figures": figures}
    result["trials"] = comparison.counts
    options.emit(arguments, result, "\n".join([repr(comparison), *(f"Wrote {f}" for f in figures)]))


def _read(arguments: argparse.Namespace) -> tuple[Any, Any]:
    """The development and the evaluation trials, as `compare` takes them."""
    from bayesnorm.comparison.protocol import paired_systems

    files = arguments.files
    pairs = [([dev], [other]) for dev, other in zip(files[::2], files[1::2], strict=False)]
    pairs += [(arguments.dev, arguments.eval)] if arguments.dev else []
    if not pairs or len(files) % 2 or bool(arguments.dev) != bool(arguments.eval):
        raise InputError("Give score files in pairs: DEV EVAL, or --dev FILES --eval FILES.")
    if options.given(arguments, "systems", "covariates", "cohort_models", "cohort_probes"):
        if len(pairs) > 1:
            raise InputError("With systems, covariates or a cohort, give one pair: DEV EVAL.")
        dev, evaluation = (reading.scores(arguments, half) for half in pairs[0])
        return dev, evaluation
    # Systems are named by folder, or else by file, or else by number: the first that is unique.
    paths = [Path(dev[0]).absolute() for dev, _ in pairs]
    namings = [path.parent.name for path in paths], [path.name for path in paths]
    numbered = [f"{number} {path.name}" for number, path in enumerate(paths, 1)]
    names = next((names for names in namings if len(set(names)) == len(paths)), numbered)
    devs, evaluations = {}, {}
    for pair, prefix in zip(pairs, names, strict=True):
        systems = paired_systems(*pair, **reading.reading_options(arguments))
        for column, (dev, evaluation) in systems.items():
            name = column if len(pairs) == 1 else prefix + f" {column}" * (len(systems) > 1)
            devs[name], evaluations[name] = dev, evaluation
    return devs, evaluations


def _write_figures(comparison: "Comparison", folder: str) -> list[Path]:
    from bayesnorm.plots import save

    written = [Path(folder, "summary.png")]
    save(comparison.summary_figure(), written[0])
    for number, system in enumerate(comparison.systems, 1):
        safe = re.sub(r"\W+", "-", system)[:40]
        written.append(Path(folder, f"distributions-{number}-{safe}.png"))
        save(comparison.distributions_figure(system), written[-1])
    return written
