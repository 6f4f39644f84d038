"""Which of the population's parameters the data informed, and which are still the prior."""

from typing import Any

import numpy as np

from bayesnorm.arguments import Floats
from bayesnorm.data.moments import LABELS, Moments, by_label
from bayesnorm.model.diagnosis import Finding
from bayesnorm.model.priors import LOGNORMAL
from bayesnorm.normalizers.hierarchical import BayesMethod

# The share of the prior's variance that the data must remove.
LEAST_CONTRACTION = 0.3

_BETA = ("gamma", "rho")
_MEANINGS = {
    "mu": "the average model's mean",
    "spread": "the scores' total spread",
    "gamma": "the weight of a model's first score",
    "nu": "how alike the models' variances are",
    "rho": "the correlation inside a cluster",
}
_CLUSTER_COLUMNS = {"impostor": "probe_subject", "genuine": "session"}


def check(method: BayesMethod, moments: Moments) -> tuple[list[Finding], list[dict[str, Any]]]:
    """The findings, and a row for each parameter of each class."""
    posterior = method.idata["posterior"]
    rows = [
        _row(name, label, posterior[name].to_numpy()[..., side].ravel(), prior[:, side])
        for side, label in enumerate(LABELS)
        for name, prior in method.priors.items()
    ]
    findings = [_finding(moments, row) for row in rows if not row["informed"]]
    informed = f"The data informed all {len(rows)} parameters of the population."
    return findings or [Finding("parameters", "ok", informed)], rows


def _row(name: str, label: str, draws: Floats, prior: Floats) -> dict[str, Any]:
    a, b = prior
    before = a * b / (a + b) ** 2 / (a + b + 1) if name in _BETA else b**2
    contraction = float(1 - np.var(np.log(draws) if name in LOGNORMAL else draws) / before)
    lower, median, upper = np.quantile(draws, [0.05, 0.5, 0.95]).tolist()
    return {
        "name": name,
        "label": label,
        "meaning": _MEANINGS[name],
        "median": median,
        "lower": lower,
        "upper": upper,
        "prior": prior.tolist(),
        "contraction": contraction,
        "informed": contraction >= LEAST_CONTRACTION,
    }


def _finding(moments: Moments, row: dict[str, Any]) -> Finding:
    name, label = row["name"], row["label"]
    fact = (
        f"The {label} {name} ({row['meaning']}, {row['median']:.2g}) comes mostly from its prior."
    )
    if name == "gamma" and by_label(moments.trials)[:, LABELS.index(label)].max() < 2:
        return Finding(
            "parameters",
            "warning",
            f"{fact} One {label} score per model cannot show how far models differ. Collect a "
            "second for some models, or set the prior from a similar system (priors=).",
        )
    remedy = f"More models, or more {label} scores of each, would inform it."
    if name == "rho":
        remedy = (
            f"To learn it, give {label} scores in several clusters per model, marked by a "
            f"{_CLUSTER_COLUMNS[label]} column."
        )
    return Finding("parameters", "note", f"{fact} {remedy}")
