"""See the whole job on simulated scores: fit, set a threshold, enrol, check, report.

The files go into a folder, with the commands to repeat each step. No file is ever overwritten.
"""

import argparse
import sys
from itertools import count
from pathlib import Path
from typing import Any

from bayesnorm.cli import options
from bayesnorm.errors import InputError

FOLDER = "bayesnorm-demo"
FILES = (
    *("dev.csv", "eval.csv", "cohort.csv", "march.csv"),
    *("norm.nc", "threshold.nc", "enrolled.nc", "extended.nc", "report.html"),
)
TITLE = "Simulated demo data"
TARGET, PEOPLE, NEWCOMERS, LATER_PEOPLE = 0.01, 40, 100, 300

_STORY = """\
All scores here are simulated. The commands repeat each step inside {folder}.

1. The scores. {models} enrolled users, with three genuine scores each. {people} impostors tried
   them in dev.csv, and {people} others in eval.csv.

2. Fit. Each user's score distributions are learned with help from all the others.
   $ bayesnorm fit dev.csv -o norm.nc

3. Compare with raw scores, on eval.csv. Lower is better.
{comparison}
   $ bayesnorm score norm.nc eval.csv -o scored.csv
   $ bayesnorm evaluate scored.csv

4. Set a threshold for an FMR of 1% on dev.csv, and try it on eval.csv.
{rules}
   The usual rule promises nothing: it aims at the target, and often lands above it.
   Ours: {promise}
   (Only a simulation knows the true FMR.)
   $ bayesnorm threshold norm.nc --fmr 1% -o threshold.nc

5. Enrol {newcomers} more users. Each brings only its scores against a cohort, in cohort.csv.
   Nothing is fitted again, and no earlier user's threshold moves. Their true FMR is {later_fmr}.
   $ bayesnorm enroll norm.nc cohort.csv -o enrolled.nc
   $ bayesnorm threshold threshold.nc --extend enrolled.nc -o extended.nc

6. Check a month's trials of all users. The verdict is "{verdict}".
   $ bayesnorm threshold extended.nc --check march.csv

7. Report.
   $ bayesnorm report enrolled.nc march.csv --threshold extended.nc --title "{title}"

Open {report} in a browser."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FOLDER", help=f"default: {FOLDER}, numbered if that is taken"
    )


def run(arguments: argparse.Namespace) -> None:
    import pandas as pd

    import bayesnorm as bn
    from bayesnorm.simulation.population import System
    from bayesnorm.trials import write_table

    folder = _free_folder(arguments.output)
    system, newcomers = System(), System(NEWCOMERS, seed=1, prefix="newcomer")
    dev, evaluation = bn.simulate(system.models, PEOPLE)
    cohort = newcomers.trials(people=PEOPLE, repeats=1, genuine=0, batch=2)
    month = {"people": LATER_PEOPLE, "repeats": 1, "genuine": 10}
    march = pd.concat([system.trials(**month, batch=3), newcomers.trials(**month, batch=4)])

    print("Fitting simulated scores.", file=sys.stderr)
    norm = bn.fit(dev, progress=True)
    threshold, enrolled = norm.threshold(fmr=TARGET), norm.enroll(cohort)
    extended = threshold.extend(enrolled)
    report = bn.report(enrolled, march, extended, None, title=TITLE)
    result = {
        "simulated": True,
        "folder": folder,
        "files": FILES,
        "comparison": _comparison(norm, evaluation),
        "rules": _rules(system, dev, evaluation, threshold),
        "promise": threshold.promise,
        "newcomers_true_fmr": newcomers.fmr(extended.raw[system.models :]).mean(),
        "verdict": report.to_dict()["evaluation"]["check"]["verdict"],
        "report": folder / FILES[-1],
    }
    for name, trials in zip(FILES, (dev, evaluation, cohort, march), strict=False):
        write_table(trials, folder / name)
    saved: tuple[Any, ...] = norm, threshold, enrolled, extended, report
    for name, made in zip(FILES[-len(saved) :], saved, strict=True):
        made.save(folder / name)
    options.emit(arguments, result, _story(result, system.models))


def _comparison(norm: Any, evaluation: Any) -> dict[str, dict[str, float]]:
    from bayesnorm.metrics import Roc
    from bayesnorm.metrics.scores import by_class

    figures = {}
    scorings = {"raw": evaluation["score"].to_numpy(), "normalized": norm.normalize(evaluation)}
    for name, scores in scorings.items():
        roc = Roc(**by_class(evaluation, scores))
        figures[name] = {"eer": roc.eer(), "min_cllr": roc.min_cllr()}
    return figures


def _free_folder(given: str | None) -> Path:
    """Make the output folder, which must hold none of the demo's files yet."""

    def taken(folder: Path) -> bool:
        paths = [folder / name for name in FILES]
        return folder.is_file() or any(path.exists() or path.is_symlink() for path in paths)

    if given is None:
        names = (Path(FOLDER if number == 1 else f"{FOLDER}-{number}") for number in count(1))
        folder = next(name for name in names if not taken(name))
    elif taken(folder := Path(given).expanduser()):
        raise InputError(f"The demo would overwrite files at {given}. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _rules(system: Any, dev: Any, evaluation: Any, threshold: Any) -> dict[str, dict[str, float]]:
    """Three ways to set a threshold, each judged on the evaluation trials and on the truth."""
    import numpy as np

    import bayesnorm as bn
    from bayesnorm.trials import is_genuine

    usual = np.quantile(dev["score"][~is_genuine(dev)], 1 - TARGET)
    cuts = {
        "raw scores, the usual quantile": threshold.raw * 0 + usual,
        "raw scores, 95% confidence": bn.fit(dev, "raw").threshold(fmr=TARGET).raw,
        "bayesnorm, 95% confidence": threshold.raw,
    }
    genuine, rules = is_genuine(evaluation), {}
    for name, cut in cuts.items():
        by_model = cut.to_series()
        accepted = evaluation["score"].to_numpy() >= by_model[evaluation["model"]].to_numpy()
        rules[name] = {
            "true_fmr": system.fmr(by_model[system.truth.index]).mean(),
            "fmr": accepted[~genuine].mean(),
            "fnmr": 1 - accepted[genuine].mean(),
        }
    return rules


def _story(result: dict[str, Any], models: int) -> str:
    from textwrap import indent

    from bayesnorm.display import aligned
    from bayesnorm.thresholds.rates import percent

    comparison = [("", "EER", "minCllr")] + [
        (name, percent(figures["eer"]), f"{figures['min_cllr']:.3f}")
        for name, figures in result["comparison"].items()
    ]
    rules = [("", "true FMR", "eval FMR", "eval FNMR")] + [
        (name, *map(percent, rates.values())) for name, rates in result["rules"].items()
    ]
    tables: dict[str, Any] = {"comparison": comparison, "rules": rules}
    shown = result | {name: indent(aligned(rows), " " * 5) for name, rows in tables.items()}
    shown["later_fmr"] = percent(result["newcomers_true_fmr"])
    return _STORY.format(**shown, models=models, newcomers=NEWCOMERS, people=PEOPLE, title=TITLE)
