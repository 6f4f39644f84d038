"""What `threshold.risk` and `model_parameters` say of single models, against their true values.

A study's impostors are drawn from a population whose scores are all known, and that gives each
model's true FMR, mean and scale. Later genuine trials stand in for its true FNMR. A rate counted in
few trials moves in steps, and is often 0. So lower bounds, and those of FNMR, are rounded outwards
to a whole number of errors. The upper bounds of FMR are not.
"""

import numpy as np

import bayesnorm as bn
from benchmarks.claims import Claim, fitted

TARGETS = (0.01, 0.05)


def claims(name, seed):
    parts, norm = fitted("study", name, seed)
    truth = parts["truth"].astype({"model": str})
    yield from _parameters(norm, truth[truth["label"] == "impostor"])
    for target in TARGETS:
        try:
            threshold = norm.threshold(fmr=target)
        except bn.InsufficientDataError:
            continue
        yield from _rates(threshold, truth, f"at {target:.0%}")


def _claim(what, stated, held):
    return Claim(what, stated, held.sum(), len(held))


def _parameters(norm, impostors):
    """The parameters are a mean and a deviation on the warped axis, in the matcher's units."""
    found, method = norm.model_parameters().sel(label="impostor").to_pandas(), norm.scorer.method
    warped = impostors.assign(score=method.values(impostors["score"].to_numpy()))
    by_model = warped.groupby("model")["score"]
    mean, sd = (x[found.index].to_numpy() for x in (by_model.mean(), by_model.std(ddof=0)))
    scale = (method.scores(mean + sd) - method.scores(mean - sd)) / 2
    for what, true in {"mean": method.scores(mean), "scale": scale}.items():
        inside = (found[f"{what}_lower"] <= true) & (true <= found[f"{what}_upper"])
        yield _claim(f"A model's impostor {what} is in its interval", 0.9, inside)


def _rates(threshold, truth, at):
    risk, genuine = threshold.risk.to_pandas(), truth["label"] == "genuine"
    wrong = truth.assign(wrong=threshold.accepts(truth) != genuine)
    for about, rows in {"fmr": ~genuine, "fnmr": genuine}.items():
        counts = wrong[rows].groupby("model")["wrong"].agg(["sum", "size"]).reindex(risk.index)
        errors, trials = counts.dropna()["sum"], counts.dropna()["size"]
        if not len(trials):
            continue
        expected = risk.loc[trials.index].mul(trials, axis=0)
        held = {f"over {about}_lower": errors >= np.floor(expected[f"{about}_lower"])}
        if about == "fmr":
            held |= {f"under {x}": errors <= expected[x] for x in ("fmr_upper", "fmr_upper_alone")}
        else:
            held["under fnmr_upper"] = errors <= np.ceil(expected["fnmr_upper"])
        for where, inside in held.items():
            yield _claim(f"A model's {about.upper()} {at} is {where}", 0.95, inside)
        what = f"Errors {at}, over those that risk.{about} expects"
        yield Claim(what, 1.0, errors.sum(), expected[about].sum())
