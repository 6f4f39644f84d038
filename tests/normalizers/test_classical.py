"""Each equation of the MS-LLR paper, on numbers small enough to work out on paper."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesnorm as bn
from bayesnorm.errors import InputError
from bayesnorm.model.logistic import fit_logistic
from bayesnorm.normalizers.classical import OPTIONS


def table(**models):
    rows = [
        (model, label, float(score))
        for model, classes in models.items()
        for label, scores in zip(("impostor", "genuine"), classes, strict=True)
        for score in scores
    ]
    return pd.DataFrame(rows, columns=["model", "label", "score"])


# Model a: impostor mean 1 and deviation 1, genuine mean 6 and deviation 2.
# Pooled: impostor mean 0.5 and variance 2.3, genuine mean 5 and variance 3.2.
PAPER = table(a=([0, 1, 2], [4, 6, 8]), b=([-2, 0, 2], [3, 4, 5]))


@pytest.mark.parametrize(
    ("method", "options", "expected"),
    [
        ("raw", {}, 4),
        ("z", {}, 3),
        ("eer", {}, 4 - (1 * 2 + 6 * 1) / 3),
        ("eer-empirical", {}, 4 - 3),
        ("midpoint", {}, 4 - 3.5),
        ("f", {}, 3 / (5.5 - 1)),
        ("f", {"gamma": 0}, 3 / (5 - 1)),
        ("f", {"gamma": 1}, 3 / (6 - 1)),
        ("ms-llr", {}, 9 / 2 - 1.5**2 / 6.4 - np.log(3.2) / 2),
        (
            "ms-llr",
            {
                "gamma1_impostor": 0.4,
                "gamma2_impostor": 0.5,
                "gamma1_genuine": 1,
                "gamma2_genuine": 0.25,
            },
            stats.norm.logpdf(4, 6, np.sqrt(1 + 2.4)) - stats.norm.logpdf(4, 0.7, np.sqrt(1.65)),
        ),
    ],
)
def test_equations_3_to_10(method, options, expected):
    assert bn.fit(PAPER, method, **options).normalize(4.0, "a") == pytest.approx(expected)


def test_equation_1_has_the_right_sign():
    assert bn.fit(table(a=([-1, 0, 1], [1, 2, 3])), "ms-llr").normalize(2.0, "a") == pytest.approx(
        2
    )


def test_equation_5_balances_the_two_rates(dev):
    norm = bn.fit(dev.assign(score=dev["score"].round(1)), "eer-empirical")
    for model, trials in dev.groupby("model", observed=True):
        genuine, impostor = (
            trials.score[trials.label == k].round(1) for k in ("genuine", "impostor")
        )

        def imbalance(cut, genuine=genuine, impostor=impostor):
            return abs((impostor >= cut).mean() - (genuine < cut).mean())

        best = min(map(imbalance, np.unique([*genuine, *impostor])[1:]))
        assert imbalance(-norm.normalize(0.0, model)) == pytest.approx(best)


def test_equation_11_is_a_logit_that_stays_finite_on_the_bounds():
    norm = bn.fit(PAPER, "raw", bounds=(-2, 10))
    assert norm.normalize(4.0, "a") == pytest.approx(0)
    assert norm.normalize(7.0, "a") == pytest.approx(np.log(9 / 3))
    values = norm.normalize([-5, -2, 0, 8, 10, 50], "a")
    assert np.isnan(values[[0, -1]]).all()  # beyond a bound is a failure
    values = values[1:-1]
    assert np.isfinite(values).all()
    assert values[0] < values[1] < values[2] < values[3]


def test_the_literal_quadratic_accepts_garbage_and_the_default_does_not():
    literal = bn.fit(PAPER, "ms-llr", monotone=False)
    assert literal.normalize(-50.0, "a") > 100
    assert bn.fit(PAPER, "ms-llr").normalize(-50.0, "a") < -5
    with pytest.raises(InputError, match="not monotone"):
        literal.threshold(0.1, assume_independent=True)


scores = st.lists(st.integers(-3, 3), max_size=4)


@pytest.mark.parametrize("method", OPTIONS)
@given(impostor=scores, genuine=scores)
def test_degenerate_models_stay_finite_and_in_order(method, impostor, genuine):
    sound = table(**{f"m{shift}": (np.arange(6) - shift, np.arange(6) + 8) for shift in range(3)})
    norm = bn.fit(pd.concat([sound, table(odd=([0, *impostor], genuine))]), method)
    values = norm.normalize([-1e308, -1e6, *np.linspace(-9, 9, 50), 1e6, 1e308], "odd")
    assert np.isfinite(values).all()
    assert (np.diff(values) > 0).all()


@pytest.mark.parametrize("method", ["z", "f", "ms-llr"])
def test_a_large_offset_and_a_small_unit_change_nothing(dev, method):
    moved = dev.assign(score=1e4 + dev["score"] / 1e3)
    expected = bn.fit(dev, method).normalize(dev["score"], dev["model"])
    values = bn.fit(moved, method).normalize(moved["score"], moved["model"])
    np.testing.assert_allclose(values, expected, atol=1e-5)


def test_calibration_finds_the_llr_of_two_gaussians():
    genuine = np.arange(60_000) < 10_000
    values = np.random.default_rng(0).normal(np.where(genuine, 5, 1), 2)
    assert fit_logistic(values, genuine) == pytest.approx((1, -3), rel=0.03)
    slope, offset = fit_logistic(np.array([0.0, 1, 5, 6]), np.array([False, False, True, True]))
    assert 0 < slope < 5
    assert 3 * slope + offset == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("method", OPTIONS)
def test_any_method_calibrates_to_llrs(dev, evaluation, method):
    values = bn.fit(dev, method, calibrate=True).normalize(evaluation["score"], evaluation["model"])
    genuine = (evaluation["label"] == "genuine").to_numpy()
    classes = {"genuine": values[genuine], "impostor": values[~genuine]}
    assert bn.metrics.cllr(**classes) < bn.metrics.min_cllr(**classes) + 0.06


def test_options_are_checked():
    with pytest.raises(InputError, match="takes no options"):
        bn.fit(PAPER, "z", gamma=0.5)
    with pytest.raises(InputError, match="gamma"):
        bn.fit(PAPER, "f", gamma=2)
