"""What a Bayesian does with any fit, in the words of whichever ArviZ is installed."""

import warnings
from contextlib import contextmanager

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib import pyplot as plt

from bayesnorm.model.libraries import az

mpl.use("agg")
MODERN = int(az.__version__.split(".")[0]) >= 1
GROUPS = {
    "posterior",
    "sample_stats",
    "prior",
    "prior_predictive",
    "posterior_predictive",
    "observed_data",
    "log_likelihood",
    "log_prior",
}


@contextmanager
def despite_deprecations():
    """ArviZ itself calls what the newest xarray, pandas and Matplotlib deprecate."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        warnings.filterwarnings("ignore", ".* is deprecated", FutureWarning)
        warnings.filterwarnings("ignore", "PyTensor could not link to a BLAS")
        yield


@despite_deprecations()
def run_workflow(data, parameter, observed):
    """Hold `data` to the schema, run ArviZ's tools on it, and return the pointwise LOO."""
    assert type(data) is (xr.DataTree if MODERN else az.InferenceData)
    assert set(data) == GROUPS
    assert all(data[name].attrs["inference_library"] == "nutpie" for name in GROUPS)
    assert np.isfinite(data["sample_stats"]["lp"]).all()
    assert az.summary(data, var_names=[parameter])["r_hat"].astype(float).max() < 1.05
    if MODERN:
        assert np.isfinite(az.psense(data, var_names=[parameter])[parameter]).all()

    predictive = az.plot_ppc_dist if MODERN else az.plot_ppc
    few = {"var_names": [observed], "num_samples" if MODERN else "num_pp_samples": 5}
    for plot, options in (
        (az.plot_trace, {"var_names": [parameter]}),
        (az.plot_rank, {"var_names": [parameter]}),
        (az.plot_energy, {}),
        (predictive, few),
        (predictive, few | {"group": "prior_predictive" if MODERN else "prior"}),
    ):
        plot(data, **options)
        assert any(ax.has_data() for ax in plt.gcf().axes), plot.__name__
        plt.close("all")
    return az.loo(data, pointwise=True)


def pointwise(loo):
    """Each unit's expected log predictive density."""
    return (loo.elpd_i if MODERN else loo.loo_i).to_numpy()
