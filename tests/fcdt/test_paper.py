import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from bayesnorm.fcdt import fit_paper_fcdt, znorm_threshold

KNOWN = {
    "1": 2.0,
    "TFA": -9.0,
    "APL": -4e-3,
    "ANF/APL": 0.08,
    "TFA*TFA": 3.0,
    "TFA*APL": 2e-3,
    "TFA*ANF/APL": -0.05,
    "APL*APL": 3e-6,
    "APL*ANF/APL": -5e-5,
    "ANF/APL*ANF/APL": -2e-3,
}


def polynomial(fmr, length, ratio):
    values = {"1": 1, "TFA": fmr, "APL": length, "ANF/APL": ratio}
    return sum(
        coefficient * np.prod(np.broadcast_arrays(*(values[v] for v in term.split("*"))), axis=0)
        for term, coefficient in KNOWN.items()
    )


def trials_at(length, ratio, score):
    columns = {"password_length": length, "training_frames": length * ratio, "score": score}
    return pd.DataFrame({k: v.ravel() for k, v in columns.items()}).assign(
        model="m", label="impostor"
    )


def test_the_literal_method_recovers_a_known_polynomial():
    fmr, length, ratio = np.meshgrid(
        np.linspace(0, 1, 801), np.arange(100, 500, 50), np.arange(3, 13)
    )
    paper = fit_paper_fcdt(trials_at(length, ratio, polynomial(fmr, length, ratio)))
    assert paper.coefficients == pytest.approx(KNOWN, rel=1e-4)
    assert (len(paper.bins), paper.bins.kept.all()) == (80, True)
    found = paper.at(level="HIGH", password_length=230, training_frames=1150)
    assert found == pytest.approx(polynomial(0.00525, 230, 5))


def test_wide_bins_on_the_right_edge_are_left_out():
    ratios = np.r_[np.linspace(3, 12, 90), np.linspace(13, 60, 10)]
    length, ratio = np.meshgrid(np.arange(100, 500, 50), ratios)
    paper = fit_paper_fcdt(trials_at(length, ratio, 1 + 99.0 * (ratio > 12)))
    assert paper.bins.kept.tolist() == ([True] * 9 + [False]) * 8
    assert paper.at(0.01, password_length=200, training_frames=2000) == pytest.approx(1)


@pytest.mark.parametrize("distance", [False, True])
def test_znorm_adds_the_gaussian_quantile(distance):
    trials = pd.DataFrame(
        {"model": list("aaabbb"), "score": [1, 2, 3, 0, 5, 10], "label": "impostor"}
    )
    z = norm.ppf(0.01) if distance else norm.isf(0.01)
    found = znorm_threshold(trials, 0.01, distance=distance)
    assert found.to_dict() == pytest.approx({"a": 2 + z, "b": 5 + 5 * z})
