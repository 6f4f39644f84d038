"""The MS-LLR paper's protocol: fit each normaliser on dev, and judge it on the evaluation set."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesnorm.arguments import some
from bayesnorm.comparison.methods import Experiment
from bayesnorm.comparison.result import Comparison, SystemScores
from bayesnorm.data.columns import (
    COHORT_STATISTICS,
    ONE_SYSTEM,
    by_system,
    column_names,
    read_table,
    reading_systems,
    system_names,
)
from bayesnorm.data.roster import Unknown
from bayesnorm.errors import BayesnormError, InputError, UnknownModelError
from bayesnorm.metrics.scores import by_class
from bayesnorm.trials import as_trials, check_orientation, read_systems, require_both_classes

Bounds = tuple[float, float]


def compare(
    dev: Any,
    evaluation: Any,
    *,
    methods: Sequence[str] | None = None,
    systems: Sequence[str] | None = None,
    covariates: Sequence[str] | None = None,
    cohort_models: Any = None,
    cohort_probes: Any = None,
    unknown: Unknown = "error",
    seed: int = 0,
    bounds: Bounds | Mapping[str, Bounds] | None = None,
    distance: bool | Mapping[str, bool] = False,
    assume_independent: bool = False,
    progress: bool = False,
) -> Comparison:
    """Fit each normaliser on `dev` and judge it on `evaluation`, giving all the same information.

    Parameters
    ----------
    dev, evaluation : path, DataFrame or dict
        Labelled trials. To judge several systems one by one, give several score columns, or a dict
        from each system's name to its trials.
    methods
        Methods of `fit`, and "t", "s" and "as" for T-norm, S-norm and adaptive S-norm. Raw scores
        always come first, and the last gets paired intervals. By default "z", "f", "ms-llr", the
        cohort norms if there is a cohort, and "bayes".
    systems, covariates
        As in `fit`. Every other method normalises each system, and then fuses them and the
        covariates by logistic regression.
    cohort_models : path or DataFrame
        A cohort's models scored against the trials' probes, as `bayesnorm.cohort.attach` takes it.
    cohort_probes : path or DataFrame
        The trials' models scored against a cohort's probes. Every method enrols these, so the
        evaluation may be of other people than the development.
    unknown
        "average" scores an evaluation model that has no scores of its own as an average one.
    bounds, distance
        As in `fit`: one value for all the systems, or a dict by system.
    assume_independent
        Give intervals without `probe_subject`, taking each impostor trial as a different person's.

    Examples
    --------
    >>> list(bn.compare(dev, later, methods=["z", "f"]).eer)
    ['raw', 'z', 'f']
    """
    names, others = system_names(systems), column_names("covariates", covariates)
    jointly = (
        systems is not None or others or cohort_models is not None or cohort_probes is not None
    )
    if jointly:
        pairs = {
            " + ".join(names): tuple(read_table(x, names, labelled=True) for x in (dev, evaluation))
        }
    else:
        pairs = dict(paired_systems(dev, evaluation))
    known = names if jointly else tuple(pairs)
    given = {
        x: dict(zip(known, by_system(x, value, known), strict=True))
        for x, value in (("distance", distance), ("bounds", bounds))
    }
    shared: dict[str, Any] = {"unknown": unknown, "seed": seed, "progress": progress}
    if cohort_models is not None:
        shared["cohort_models"] = read_table(cohort_models, names, labelled=False)
    if cohort_probes is not None:
        shared["cohort_probes"] = as_trials(cohort_probes, cohort=True, **reading_systems(names))

    found, chosen = {}, column_names("methods", methods)
    for name, (first, second) in pairs.items():
        own = given if jointly else {x: {"score": values[name]} for x, values in given.items()}
        shared |= own
        experiment = Experiment(first, second, names, others, **shared)
        chosen = tuple(dict.fromkeys(["raw", *(experiment.methods if methods is None else chosen)]))
        if len(chosen) < 2:
            raise InputError("Name at least one method to compare with raw scores.")
        if progress:
            print(f"Fitting {name}", file=sys.stderr)
        try:
            found[name] = _scored(experiment, chosen)
        except BayesnormError as error:
            error.args = (f"System {name!r}: {error}",) if len(pairs) > 1 else error.args
            raise
    return Comparison(found, chosen, seed, assume_independent)


def _scored(experiment: Experiment, methods: Sequence[str]) -> SystemScores:
    """Check that the evaluation is a fair test, and score it with every method."""
    dev, evaluation = experiment.dev, experiment.evaluation
    require_both_classes(evaluation)
    if np.array_equal(np.sort(dev["score"]), np.sort(evaluation["score"]), equal_nan=True):
        raise InputError(
            "dev and evaluation hold the same scores, which would flatter every normaliser. "
            "Evaluate on trials that were not fitted."
        )
    for name in evaluation.columns.intersection(experiment.systems):
        scores = by_class(evaluation, evaluation[name].to_numpy())
        check_orientation(**scores, distance=bool(experiment.distance[name]))
    enrolled = [x["model"] for x in (dev, experiment.cohort_probes) if x is not None]
    new = evaluation["model"][~evaluation["model"].isin(pd.concat(enrolled))].unique()
    if len(new) and experiment.unknown == "error":
        raise UnknownModelError(
            f"Model {some(new, 3)} is in the evaluation alone. Give its scores against a cohort as "
            "cohort_probes (--cohort-probes FILE), or take it as an average model with "
            'unknown="average" (--unknown average).'
        )
    results = zip(*map(experiment.scored, methods), strict=True)
    dev_scores, scores, llrs = (dict(zip(methods, x, strict=True)) for x in results)
    if experiment.systems != ONE_SYSTEM:  # so that a failure is a trial that lacks every system
        dev, evaluation = (
            dev.assign(score=dev_scores["raw"]),
            evaluation.assign(score=scores["raw"]),
        )
    return SystemScores(dev, evaluation, dev_scores, scores, llrs)


def paired_systems(
    dev: Any, evaluation: Any, **options: Any
) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
    """Each system's dev and evaluation trials, read with the options of `read_scores`."""
    devs, evaluations = _systems(dev, options), _systems(evaluation, options)
    if len(devs) == len(evaluations) == 1:
        evaluations = dict(zip(devs, evaluations.values(), strict=True))
    if unpaired := devs.keys() ^ evaluations.keys():
        raise InputError(f"Only one of dev and evaluation has the system {some(sorted(unpaired))}.")
    return {name: (devs[name], evaluations[name]) for name in devs}


def _systems(source: Any, options: dict[str, Any]) -> dict[str, pd.DataFrame]:
    """Each system's trials. A dict of arrays is one table of trials, not several systems."""
    if isinstance(source, Mapping) and source and all(map(_holds_trials, source.values())):
        return {str(name): as_trials(trials, **options) for name, trials in source.items()}
    systems = read_systems(source, **options)
    if "score" in systems:
        systems.pop("raw_score", None)  # A cohort norm keeps its input in this column.
    return {name: x for name, x in systems.items() if not name.endswith(COHORT_STATISTICS)}


def _holds_trials(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_holds_trials, value))
    return isinstance(value, str | os.PathLike | Mapping) or hasattr(value, "columns")
