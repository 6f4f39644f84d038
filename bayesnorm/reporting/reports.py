"""`bayesnorm.report`, for every kind of fit."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesnorm.arguments import FilePath
from bayesnorm.data.roster import Unknown
from bayesnorm.errors import InputError
from bayesnorm.fcdt.fcdt import Fcdt
from bayesnorm.fcdt.rule import FcdtRule
from bayesnorm.normalizers.normalizer import Normalizer
from bayesnorm.reporting.page import Report, check_path
from bayesnorm.reporting.request import Request
from bayesnorm.thresholds.groups import By
from bayesnorm.thresholds.threshold import Threshold
from bayesnorm.verifier.verifier import Verifier

if TYPE_CHECKING:
    from bayesnorm.fcdt.closed_loop import ClosedLoop

TEST = ("system", "tester", "dates", "crew", "conditions")
_NUMBERS = ("fmr", "level", "fnmr", "prior", "cost_fm", "cost_fnm", "confidence", "attempts")
_SCOPE = ("by", "site", "gallery")
_FLAGS = ("one_cut", "per_model", "same_people", "assume_independent", "extrapolate")


def report(
    fit: Normalizer | Fcdt | Verifier,
    evaluation: Any = None,
    threshold: Threshold | FcdtRule | None = None,
    path: FilePath | None = "report.html",
    *,
    fmr: float | None = None,
    level: str | None = None,
    fnmr: float | None = None,
    prior: float | None = None,
    cost_fm: float | None = None,
    cost_fnm: float | None = None,
    confidence: float | None = None,
    by: By = None,
    one_cut: bool = False,
    attempts: int | None = None,
    gallery: int | None = None,
    per_model: bool = False,
    site: str | None = None,
    same_people: bool = False,
    assume_independent: bool = False,
    extrapolate: bool = False,
    unknown: Unknown = "error",
    title: str | None = None,
    system: str | None = None,
    tester: str | None = None,
    dates: str | None = None,
    crew: str | None = None,
    conditions: str | None = None,
    closed_loop: "ClosedLoop | None" = None,
) -> Report:
    """Write one self-contained page on a fit and its threshold, to hand to an auditor.

    Parameters
    ----------
    fit
        A normaliser, an FCDT fit or a verifier.
    evaluation
        Trials that were not fitted, on which the threshold is checked. A log of one class, or with
        no labels, gives what rates it can. For a verifier, later users' embeddings with their
        subjects, as a dict or file, or what `Verifier.trials` makes of those.
    threshold
        One that was set on `fit`. Without it, one is set from the keywords or, if those name no
        target, at an FMR of 1% or else the strictest that the data support. Where no promise can be
        made, the report says why and shows the rest.
    path
        Ending in .html, or in .json for the same content as JSON. None writes nothing.
    fmr, level, fnmr
        The target, as in `fit.threshold`. Given one for each rate, the threshold is set for the FMR
        and the evaluation gets one pass or fail. Beside a `threshold`, give the other rate's alone.
    by, attempts
        Columns whose groups get rates of their own, and the attempts of a transaction. A threshold
        that is set here keeps its promise for those too.
    prior, cost_fm, cost_fnm, per_model
        As in `Normalizer.threshold`.
    site, same_people
        As in `Fcdt.threshold`.
    confidence, gallery, one_cut, assume_independent, extrapolate
        As in both.
    unknown
        "average" judges models that were never enrolled at the cut for a user with no trials.
    title, system, tester, dates, crew, conditions
        Free text: a name for the data, what was tested, by whom, when, on which people, and how.
    closed_loop
        For an FCDT fit, a simulation whose stages to show in place of the evaluation's.

    Examples
    --------
    >>> made = bn.report(norm, later, path=None, fmr=0.05, fnmr=0.3, tester="Acceptance lab")
    >>> made.to_dict()["acceptance"]["verdict"]
    'pass'
    """
    given = locals()
    options = {name: given[name] for name in (*_NUMBERS, *_SCOPE) if given[name] is not None}
    options |= {name: True for name in _FLAGS if given[name]}
    test = {name: None if given[name] is None else str(given[name]) for name in TEST}
    if isinstance(fit, Verifier) and not isinstance(evaluation, pd.DataFrame | None):
        evaluation = fit.trials(evaluation, by=by)
    request = Request(evaluation, unknown, title, test, options)
    if path is not None:
        check_path(path, evaluation)
    if isinstance(fit, Normalizer):
        from bayesnorm.reporting import normalizer

        made = normalizer.build(fit, threshold, request)
    elif isinstance(fit, Fcdt):
        from bayesnorm.reporting import fcdt

        made = fcdt.build(fit, threshold, request, closed_loop)
    elif isinstance(fit, Verifier):
        from bayesnorm.reporting import fcdt

        made = fcdt.build(fit.fcdt, threshold or fit.threshold, request, None, fit)
    else:
        raise InputError(
            f"A report needs a normaliser, an FCDT fit or a verifier, not a {type(fit).__name__}. "
            "Make one with fit, or open one with load."
        )
    if path is not None:
        made.save(path)
    return made
