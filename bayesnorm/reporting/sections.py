"""The numbers behind a report's sections: error curves, models at risk and posterior checks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri

from bayesnorm.arguments import Floats
from bayesnorm.normalizers.diagnosis.calibration import weighted_roc
from bayesnorm.thresholds.evidence import LABEL_OF, About, Evidence

PROB = 0.9  # of the posterior's intervals and bands
MODELS_LISTED = 10
_CURVE_POINTS = 80
_EXACT_POINTS = 10  # at which a curve's band is computed and not interpolated
_TINY = 1e-15  # stands for a rate of zero under a logarithm
_RANK_BINS, _PARAMETERS_RANKED = 10, 8
_HISTOGRAM_BINS = 24


def _measurable(evidence: Evidence) -> list[About]:
    """The error rates for which there are trials."""
    return [about for about in LABEL_OF if evidence.has(about)]


def counts(evidence: Evidence, cut: float) -> dict[str, Any]:
    """FMR and FNMR at `cut` with their counts, and without intervals."""
    found: dict[str, Any] = {"fmr": None, "fnmr": None}
    for about in _measurable(evidence):
        share, trials = float(evidence.observed(cut, about)), evidence.trials(about)
        found[about] = {"estimate": share, "errors": round(share * trials), "trials": trials}
    return found


def curve(evidence: Evidence, prob: float | None = None) -> dict[str, Any]:
    """FMR and FNMR at a series of cuts.

    With `prob`, each gets a pointwise band of the intervals that thresholds use, unless the people
    behind the trials are unknown.
    """
    series = []
    for about in _measurable(evidence):
        reach = -ndtri(0.5 / evidence.trials(about))
        own = [evidence.quantile(x, about) for x in ndtr(np.linspace(-reach, reach, _CURVE_POINTS))]
        series += [*own, np.nextafter(own[0], _no_errors(about))]
    cuts = np.unique(series)
    found: dict[str, Any] = {"cut": cuts, "fmr": None, "fnmr": None}
    bounded = evidence.assume_independent or evidence.people_known
    for about in _measurable(evidence):
        observed = evidence.observed(cuts, about)
        band = _band(evidence, about, cuts, prob) if prob and bounded else None
        found[about] = {"estimate": observed, "trials": evidence.trials(about), "band": band}
    return found


def det(
    trials: Mapping[str, Evidence | None], raw: Callable[[Evidence], Floats], *, llr: bool
) -> dict[str, Any] | None:
    """The DET section, for the first of the named sets of `trials` that has both classes.

    `raw` gives a set's raw scores, which are shown for comparison.
    """
    for name, shown in trials.items():
        if shown and len(_measurable(shown)) == len(LABEL_OF):
            plain = shown.with_values(raw(shown))
            return {
                "trials": name,
                "normalized": _measures(shown, llr=llr),
                "raw": _measures(plain, llr=False),
                "raw_curve": curve(plain),
            }
    return None


def _measures(evidence: Evidence, *, llr: bool) -> dict[str, float | None]:
    """EER and minCllr, and Cllr if the values are LLRs."""
    scored = evidence.take(~np.isnan(evidence.value))
    roc = weighted_roc(scored.value, scored.genuine, scored.weight)
    return {"eer": roc.eer(), "min_cllr": roc.min_cllr(), "cllr": roc.cllr() if llr else None}


def _no_errors(about: About) -> float:
    """The cut at which this rate is zero."""
    return np.inf if about == "fmr" else -np.inf


def _band(evidence: Evidence, about: About, cuts: Floats, prob: float) -> dict[str, Any]:
    """One rate's interval at each of the `cuts`.

    An interval's ends are smooth in the observed rate, so most are interpolated from a few.
    """
    shares = [0, *np.geomspace(min(1 / evidence.trials(about), 0.1), 0.5, _EXACT_POINTS), 0.9, 1]
    observed = evidence.observed(cuts, about)
    anchors = {_no_errors(about), *(evidence.quantile(share, about) for share in shares)}
    exact = [evidence.rate(cut, about, prob) for cut in sorted(anchors, reverse=about == "fmr")]
    at, *ends = np.log(np.maximum([(r.estimate, r.lower, r.upper) for r in exact], _TINY)).T
    lower, upper = (np.exp(np.interp(np.log(observed + _TINY), at, end)) for end in ends)
    # With few errors, the bound also depends on how near the other trials come to the cut.
    few = np.flatnonzero(observed * evidence.trials(about) < 3)
    for row in few[:: 1 if about == "fmr" else -1][:_EXACT_POINTS]:
        upper[row] = evidence.rate(cuts[row], about, prob).upper
    return {
        "lower": np.minimum(lower, observed),
        "upper": np.maximum(upper, observed),
        "prob": prob,
        "unit": exact[0].unit,
        "units": exact[0].units,
    }


def worst_counted(errors: pd.Series, trials: pd.Series) -> pd.Index:
    """The models with the highest counted FMR, after shrinkage towards the overall rate.

    Each gains one error in as many trials as an error takes on average, so that one false match in
    one trial does not outrank thirty in a hundred.
    """
    shrunk = (errors + 1) / (trials + trials.sum() / max(errors.sum(), 1))
    return shrunk[errors > 0].sort_index().nlargest(MODELS_LISTED).index


def false_matches(margins: Evidence, ids: Any) -> pd.DataFrame:
    """Each model's false matches and impostor trials, as the columns `errors` and `trials`.

    `margins` holds each trial's value minus its cut, and `ids` names each trial's model.
    """
    rows = margins.rows("fmr")
    counts = {"errors": margins.weight * (margins.value >= 0), "trials": margins.weight}
    table = pd.DataFrame(counts)[rows].groupby(np.asarray(ids, object)[rows]).sum()
    return table.round().astype(int)


def counted(margins: Evidence, ids: Any, source: str) -> dict[str, Any] | None:
    """The models with most false matches. `source` is "development" or "evaluation"."""
    if not margins.has("fmr"):
        return None
    table = false_matches(margins, ids)
    worst = table.loc[worst_counted(table["errors"], table["trials"])]
    worst = worst.assign(estimate=worst["errors"] / worst["trials"])
    return {
        "trials": source,
        "tried": len(table),
        "without_errors": int((table["errors"] == 0).sum()),
        "models": worst.rename_axis("model").reset_index().to_dict("records"),
    }


def ranks(posteriors: Mapping[str, xr.Dataset]) -> list[dict[str, Any]]:
    """The rank plots of the parameters whose chains agree least.

    Each counts every chain's draws in each tenth of the pooled ranks. A key of `posteriors` is put
    before the names of its parameters.
    """
    rows: list[dict[str, Any]] = []
    for prefix, posterior in posteriors.items():
        for name, variable in posterior.items():
            for index in np.ndindex(variable.shape[2:]):
                draws = variable[(..., *index)]
                place = ", ".join(
                    str(draws[dim].item()) for dim in variable.dims[2:] if dim in draws.coords
                )
                if np.ptp(values := draws.to_numpy()):
                    label = f"{prefix}{name}" + f" ({place})" * bool(place)
                    rows.append({"parameter": label, "counts": _rank_counts(values)})
    return sorted(rows, key=lambda row: -np.std(row["counts"]) / np.mean(row["counts"]))[
        :_PARAMETERS_RANKED
    ]


def predictive(
    observed: xr.Dataset, replicated: xr.Dataset, names: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Each variable's observed histogram, and the band of its posterior predictive replicates.

    `names` maps the variables to check to their titles on the page.
    """
    rows = []
    for name, title in names.items():
        if name not in observed:
            continue
        real = observed[name].to_numpy().ravel()
        drawn = replicated[name].to_numpy().reshape(-1, real.size)[:, ~np.isnan(real)]
        real = real[~np.isnan(real)]
        # The outer bins are open, so that no outlier is lost or flattens the rest.
        low, high = np.quantile(drawn, [0.002, 0.998])
        edges = np.linspace(low, high, min(_HISTOGRAM_BINS, 6 + len(real) // 10) + 1)
        shares = [
            np.bincount(edges[1:-1].searchsorted(x), minlength=len(edges) - 1) / len(x)
            for x in (real, *drawn)
        ]
        lower, upper = np.quantile(shares[1:], [(1 - PROB) / 2, (1 + PROB) / 2], axis=0)
        found = {"edges": edges, "observed": shares[0], "lower": lower, "upper": upper}
        rows.append({"variable": name, "title": title, "count": len(real), "prob": PROB} | found)
    return rows


def _rank_counts(draws: np.ndarray) -> list[list[int]]:
    bins = draws.ravel().argsort().argsort().reshape(draws.shape) * _RANK_BINS // draws.size
    return [np.bincount(chain, minlength=_RANK_BINS).tolist() for chain in bins]
