"""The population that explains a set of models best, found without sampling."""

import numpy as np

from bayesnorm.arguments import Floats
from bayesnorm.data.moments import Moments, by_label
from bayesnorm.model.conjugate import Population, log_marginal_likelihood

# By label: mu, and the logarithms of s, kappa, nu and the odds of rho.
_START = np.array([-1, 1, -1, -1, 1, 1, 2.5, 2.5, 0, -1])
_LIMITS = np.repeat([(-20, 20), (-8, 4), (-4, 5), (0.5, 5), (-4, 4)], 2, axis=0)
_STEP = 1e-6


def best_population(
    moments: Moments, class_weight: Floats, prior_sd: float = np.inf
) -> tuple[Population, float]:
    """The mode of the weighted marginal likelihood, and its logarithm there.

    A finite `prior_sd` draws what the data leave open towards a typical matcher's values.
    """
    from scipy.optimize import minimize

    cells = class_weight[moments.cell_label]
    size = cells @ moments.trials
    # Nudging both classes at once gives both of their derivatives, as they share no parameter.
    nudges = _STEP * np.eye(6, 5, -1)[:, :, None]

    def loss(point: Floats) -> tuple[float, Floats]:
        likelihood = log_marginal_likelihood(_population(point.reshape(5, 2) + nudges), moments)
        totals = -by_label(likelihood * cells).sum(axis=1) / size
        pull = (point - _START) / prior_sd**2 / size
        gradient = ((totals[1:] - totals[0]) / _STEP).ravel()
        return totals[0].sum() + pull @ (point - _START) / 2, gradient + pull

    best = minimize(loss, _START, jac=True, bounds=_LIMITS, options={"ftol": 1e-7, "maxiter": 80})
    return _population(best.x.reshape(5, 2)), float(-best.fun * size)


def _population(point: Floats) -> Population:
    mu, *logs = np.moveaxis(point, -2, 0)
    s, kappa, nu, odds = np.exp(logs)
    return Population(mu, s, kappa, nu, odds / (1 + odds))
