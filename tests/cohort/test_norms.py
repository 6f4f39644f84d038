from statistics import fmean, pstdev

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesnorm as bn
from bayesnorm import cohort
from bayesnorm.errors import InputError, OrientationError, UnknownModelError
from benchmarks.cohorts import SYSTEMS, eer_after, simulate


def table(models, probes, scores, **columns):
    rows = pd.DataFrame({"model": list(models)}).merge(
        pd.DataFrame({"probe": list(probes), **columns}), how="cross"
    )
    return rows.assign(score=np.ravel(scores).astype(float))


TRIAL = table("a", "p", [7])
MODELS = table("wxyz", "p", [0, 0, 2, 2])  # mean 1, deviation 1
PROBES = table("a", "qrst", [1, 1, 5, 5])  # mean 3, deviation 2


def test_t_norm_and_s_norm_by_hand():
    result = cohort.t_norm(TRIAL, cohort_models=MODELS)
    assert (result["score"].item(), result["raw_score"].item()) == (6, 7)
    both = cohort.s_norm(TRIAL, cohort_models=MODELS, cohort_probes=PROBES)
    assert both["score"].item() == (6 + 2) / 2


def test_adaptive_s_norm_by_hand():
    result = cohort.adaptive_s_norm(
        TRIAL,
        cohort_models=table("wxyz", "p", [-50, 2, 0, -9]),
        cohort_probes=table("a", "qrst", [5, -20, 1, 0]),
        top=2,
    )
    assert result["score"].item() == (6 + 2) / 2


def test_zt_norm_by_hand():
    # Z-norm takes the trial to 2, and the cohort's scores to (4 - 1) / 1 and (4 - 6) / 2.
    result = cohort.zt_norm(
        TRIAL,
        cohort_probes=PROBES,
        cohort_models=table("xy", "p", [4, 4]),
        cohort_cross=table("xy", "qr", [[0, 2], [4, 8]]),
    )
    assert result["score"].item() == (2 - 1) / 2


def test_h_norm_by_hand():
    trials = table("a", "pu", [7, 7], line=["mobile", "fixed"])
    probes = table("a", "qrstv", [0, 2, 1, 5, 99], line=[*["fixed"] * 2, *["mobile"] * 2, "radio"])
    assert cohort.h_norm(trials, cohort_probes=probes, channel="line")["score"].tolist() == [2, 6]
    with pytest.raises(InputError, match="1 scores for model 'a' and line 'radio'"):
        cohort.h_norm(trials.assign(line="radio"), cohort_probes=probes, channel="line")


def test_d_norm_divides_by_the_squared_distance_of_gaussians():
    background, near, far = (cohort.DiagonalGmm([1], [[mean]], [[1]]) for mean in (0, 1, 2))
    trials = table("12", "p", [8, 8])
    result = cohort.d_norm(trials, models={1: near, "2": far}, background=background)
    assert result["score"].tolist() == pytest.approx([8, 2], rel=0.05)
    with pytest.raises(UnknownModelError, match="'2'"):
        cohort.d_norm(trials, models={1: near}, background=background)
    with pytest.raises(InputError, match="background itself"):
        cohort.d_norm(trials, models={1: near, 2: background}, background=background)


def test_a_cohort_of_equal_scores_divides_by_no_zero():
    assert cohort.t_norm(TRIAL, cohort_models=MODELS.assign(score=0.1))["score"].item() == 6.9
    models = table("xyz", "pq", [[0.1, 0], [0.1, 3], [0.1, 6]])
    result = cohort.t_norm(table("a", "pq", [0.2, 4]), cohort_models=models)
    assert result["score"].tolist() == pytest.approx(np.array([0.1, 1]) / np.sqrt(6))


def test_top_above_the_cohorts_size_is_an_error():
    with pytest.raises(InputError, match=r"4 scores for probe 'p'.*top=5"):
        cohort.t_norm(TRIAL, cohort_models=MODELS, top=5)


def test_the_claimant_is_left_out_on_both_sides():
    models = pd.concat([MODELS, table("a", "p", [7])])
    probes = table("a", "qrstu", [1, 1, 5, 5, 40], probe_subject=list("wxyza"))
    result = cohort.s_norm(TRIAL, cohort_models=models, cohort_probes=probes)
    assert result["score"].item() == pytest.approx(4)


def test_the_true_speaker_stays_in_the_cohort():
    trial = TRIAL.assign(probe_subject="z", label="impostor")
    models = MODELS.assign(probe_subject="z", label=["impostor"] * 3 + ["genuine"])
    assert cohort.t_norm(trial, cohort_models=models)["score"].item() == 6


@given(st.integers(0, 999), st.sampled_from([None, 2, 3, 5]))
def test_leaving_out_matches_a_plain_loop(seed, top):
    rng = np.random.default_rng(seed)
    trials = table("abcdefgh", "pqr", rng.normal(1e6, 1, 24)).sample(frac=1, random_state=seed)
    trials["model_subject"] = trials["model"].map(dict(zip("abcdefgh", "AAABBCDE", strict=True)))
    expected = []
    for trial in trials.itertuples():
        others = (trials["probe"] == trial.probe) & (trials["model_subject"] != trial.model_subject)
        best = sorted(trials["score"][others], reverse=True)[:top]
        expected.append((trial.score - fmean(best)) / pstdev(best))
    found = cohort.t_norm(trials, cohort_models=trials, top=top)["score"]
    assert found.tolist() == pytest.approx(expected, rel=1e-6)


def test_distances_come_out_as_similarities():
    trial, models = (
        t.assign(score=10 - t["score"]) for t in (TRIAL, table("xyz", "p", [0, 2, -9]))
    )
    result = cohort.t_norm(trial, cohort_models=models, top=2, distance=True)
    assert (result["score"].item(), result["raw_score"].item()) == (6, 3)
    labelled = table("ab", "p", [0.1, 0.9]).assign(label=["genuine", "impostor"])
    with pytest.raises(OrientationError):
        cohort.t_norm(labelled, cohort_models=models)


def test_missing_scores_stay_missing_and_leave_the_cohort():
    models = pd.concat([MODELS, table("v", "p", [np.nan])])
    result = cohort.t_norm(table("a", "pq", [7, np.nan]), cohort_models=models)
    np.testing.assert_array_equal(result["score"], [6, np.nan])


def test_spoofs_are_no_part_of_a_cohort():
    probes = table("a", "qrstu", [1, 1, 5, 5, 40], label=[*["impostor"] * 4, "spoof"])
    assert cohort.s_norm(TRIAL, cohort_models=MODELS, cohort_probes=probes)["score"].item() == 4


def test_unmatched_inputs_are_named():
    with pytest.raises(InputError, match="trials needs a 'probe'"):
        cohort.t_norm(TRIAL.drop(columns="probe"), cohort_models=MODELS)
    with pytest.raises(InputError, match="0 scores for probe 'other'"):
        cohort.t_norm(TRIAL.assign(probe="other"), cohort_models=MODELS)


@pytest.mark.parametrize(
    ("system", "norms"),
    [
        ("enrolment channel", ["D"]),
        ("probe channel", ["T"]),
        ("length and channel", ["ZT", "S"]),
        ("two handsets", ["H"]),
        ("four accents", ["adaptive S"]),
    ],
)
def test_each_norm_lowers_the_eer_under_its_own_variation(system, norms):
    run = simulate(SYSTEMS[system], seed=100, people=40, probe_frames=100)
    for norm in norms:
        assert eer_after(norm, *run) < 0.85 * eer_after("raw", *run)


def test_the_output_goes_on_into_a_fit():
    trials, inputs = simulate(SYSTEMS["probe channel"], seed=0, people=10, cohort=10)
    normalized = cohort.t_norm(trials, cohort_models=inputs["cohort_models"])
    scores = bn.fit(normalized, method="z").normalize(normalized["score"], normalized["model"])
    assert scores[normalized["label"] == "impostor"].mean() == pytest.approx(0, abs=1e-9)
