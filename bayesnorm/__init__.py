"""Bayesian score normalisation and thresholds that hold, for biometric verification.

Names load on first use, so importing the package costs nothing.
"""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

_SUBMODULES = ("cohort", "errors", "fcdt", "metrics", "plots")
_HOMES = {
    "BayesnormError": "errors",
    "ClassPriors": "model.priors",
    "Normalizer": "normalizers.normalizer",
    "Priors": "model.priors",
    "SECURITY_LEVELS": "thresholds.rates",
    "Threshold": "thresholds.threshold",
    "Template": "verifier.template",
    "Verifier": "verifier.verifier",
    "build_model": "normalizers.fit",
    "compare": "comparison",
    "fit": "normalizers.fit",
    "fit_fcdt": "fcdt.fcdt",
    "fit_verifier": "verifier.fit",
    "load": "loading",
    "plan": "planning",
    "read_scores": "trials",
    "report": "reporting.reports",
    "score_embeddings": "embeddings.pairs",
    "simulate": "simulation.population",
}

__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
