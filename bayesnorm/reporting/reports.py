"""`bayesnorm.report`, for every kind of fit."""

from typing import Any

from bayesnorm.arguments import FilePath
from bayesnorm.errors import InputError
from bayesnorm.fcdt.fit import Fcdt
from bayesnorm.normalizers.normalizer import Normalizer
from bayesnorm.reporting.page import Report, check_path


def report(
    fit: Normalizer | Fcdt,
    evaluation: Any = None,
    threshold: Any = None,
    path: FilePath | None = "report.html",
    *,
    title: str | None = None,
    **options: Any,
) -> Report:
    """Write one self-contained page on a fit and its threshold, to hand to an auditor.

    Parameters
    ----------
    fit
        A normaliser or an FCDT fit.
    evaluation
        Labelled trials that were not fitted, on which the threshold is checked.
    threshold
        One that was set on `fit`. Without it, one is set from `options` or, if those name no
        target, at an FMR of 1% or else the strictest that the data support. Where no promise can be
        made, the report says why and shows the rest.
    path
        Ending in .html, or in .json for the same content as JSON. None writes nothing.
    title
        What to call the data.
    **options
        Those of `fit.threshold`, such as `fmr`, `confidence` and `assume_independent`.

    Returns
    -------
    Report
        With `save(path)` and `to_dict()`.
    """
    if path is not None:
        check_path(path, evaluation)
    if isinstance(fit, Normalizer):
        from bayesnorm.reporting import normalizer

        made = normalizer.build(fit, evaluation, threshold, title=title, **options)
    elif isinstance(fit, Fcdt):
        from bayesnorm.reporting import fcdt

        made = fcdt.build(fit, evaluation, threshold, title=title, **options)
    else:
        raise InputError(
            f"A report needs a normaliser or an FCDT fit, not a {type(fit).__name__}. Make one "
            "with fit, or open one with load."
        )
    if path is not None:
        made.save(path)
    return made
