"""PyMC models and their sampling. Nothing else in the package imports PyMC."""

import warnings

with warnings.catch_warnings():
    # ArviZ 0.23 announces its successor once a day, when PyMC imports it.
    warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
    import arviz  # noqa: F401
