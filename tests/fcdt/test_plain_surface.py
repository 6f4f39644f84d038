import numpy as np
import pytest

from bayesnorm.model import surface
from models import fcdt as plain


@pytest.mark.parametrize("sites", [1, 3])
def test_the_sampled_model_is_the_plain_one_after_a_change_of_variables(sites):
    rng = np.random.default_rng(0)
    factor = rng.normal(0, 0.05, (sites, 10, 14))
    given = {
        "estimate": rng.normal(0, 0.3, (sites, 10)).round(6),
        "covariance": (factor @ factor.mT).round(9),
        "freedom": np.arange(sites) + 6.0,
        "misfit": rng.normal(0, 0.1, 8).round(6),
        "misfit_variance": np.full(8, 0.004),
        "in_tail": np.arange(8) > 4,
    }
    fast = surface.build(surface.model_data(**given))
    slow = plain.build(**given)
    outputs = [fast.logp(), *fast.replace_rvs_by_values([fast["coefficients"], fast["typical"]])]
    fast_at, slow_at = (
        model.compile_fn(wanted, inputs=model.value_vars, mode="FAST_COMPILE")
        for model, wanted in ((fast, outputs), (slow, slow.logp()))
    )
    start = {name: np.zeros_like(value) for name, value in fast.initial_point().items()}
    shapes = {name: value.shape for name, value in slow.initial_point().items()}

    def flat(point):
        return np.concatenate(fast_at(point)[1:], axis=None)

    differences = []
    for _ in range(3):
        point = {name: rng.normal(-1, 1, value.shape) for name, value in start.items()}
        moves = [
            flat(point | {name: point[name] + nudge.reshape(point[name].shape)}) - flat(point)
            for name in ("step", "typical_step")
            for nudge in np.eye(point[name].size)
        ]
        logp, point["coefficients"], point["typical"] = fast_at(point)
        plain_logp = slow_at({name: point[name].reshape(shape) for name, shape in shapes.items()})
        differences.append(logp - np.linalg.slogdet(moves)[1] - plain_logp)
    assert np.ptp(differences) < 1e-6


def test_the_plain_estimate_agrees_with_the_package(fcdt, calibration):
    measured = plain.measure(plain.prepare(calibration))
    draws = np.random.default_rng(0).multivariate_normal(
        measured["estimate"][0], measured["covariance"][0], 4000
    )
    expected = np.quantile(plain.threshold(draws.T, 0, 0, 0.01), [0.05, 0.5, 0.95])
    band = fcdt.band(0.01, password_length=200, training_frames=1600)
    assert list(band) == pytest.approx(expected, abs=0.07)
