import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llreval.pav_rocch import PAV, ROCCH
from llreval.quick_eval import tarnon_2_eer_cllr_mincllr
from llreval.utils import tarnon_2_scoreslabels

import bayesnorm as bn
from bayesnorm import metrics
from bayesnorm.errors import InputError, InsufficientDataError, OrientationError

NAN = float("nan")
SMALL = {"impostor": [0, 1, 2, 4], "genuine": [3, 5, 6]}
RANKING = [metrics.eer, metrics.rocch_eer, metrics.min_cllr, metrics.min_dcf]
tied = st.lists(st.integers(0, 6), min_size=1, max_size=25)


def gaussian(seed, genuine=300, impostor=2000, decimals=8):
    rng = np.random.default_rng(seed)
    return {
        "genuine": rng.normal(2, 1.5, genuine).round(decimals),
        "impostor": rng.normal(-1, 1, impostor).round(decimals),
    }


def every_operating_point(genuine, impostor):
    """Exact (FMR, FNMR) by counting, for integer scores."""
    return [
        (
            Fraction(sum(score >= threshold for score in impostor), len(impostor)),
            Fraction(sum(score < threshold for score in genuine), len(genuine)),
        )
        for threshold in range(8)
    ]


@pytest.mark.parametrize(
    ("impostor", "genuine", "expected"),
    [
        ([0, 1, 2, 4], [3, 5, 6], (0.29167, 0.14286, 1.48391, 0.28736)),
        ([1, 1, 1, 1], [1, 1, 1, 1], (0.5, 0.5, 1.17329, 1.0)),
        ([0, 1, 1, 2], [1, 2, 2, 3], (0.25, 0.25, 1.09326, 0.68872)),
        ([0, 1, 2], [3, 4, 5], (0, 0, 1.01152, 0)),
    ],
)
def test_values_of_bob_measure_and_llreval(impostor, genuine, expected):
    figures = (metrics.eer, metrics.rocch_eer, metrics.cllr, metrics.min_cllr)
    found = [figure(genuine=genuine, impostor=impostor) for figure in figures]
    assert found == pytest.approx(expected, abs=6e-6)


def assert_agrees_with_llreval(genuine, impostor):
    scores = {"genuine": genuine, "impostor": impostor}
    ours = [figure(**scores) for figure in (metrics.rocch_eer, metrics.cllr, metrics.min_cllr)]
    assert ours == pytest.approx(tarnon_2_eer_cllr_mincllr(genuine, impostor), abs=1e-6)
    hull = ROCCH(PAV(*tarnon_2_scoreslabels(genuine, impostor)))
    assert metrics.min_dcf(**scores) == pytest.approx(hull.Bayes_error_rate(-np.log(99)) / 0.01)


@pytest.mark.parametrize("decimals", [8, 1, 0])
def test_agrees_with_llreval_however_tied(decimals):
    assert_agrees_with_llreval(**gaussian(decimals, decimals=decimals))


@pytest.mark.parametrize("name", ["xm2vts-sys2", "voxceleb-resnet34l", "keystroke-cmu"])
def test_agrees_with_llreval_on_real_scores(corpus, name):
    trials = bn.read_scores(corpus / name / "eval.csv.gz")
    scores, genuine = trials["score"].to_numpy(), (trials["label"] == "genuine").to_numpy()
    assert_agrees_with_llreval(scores[genuine], scores[~genuine])


@given(tied, tied, st.integers(0, 10))
def test_optima_match_a_search_of_every_threshold(genuine, impostor, tenths):
    roc = metrics.Roc(genuine=genuine, impostor=impostor, check=False)
    points, alpha = every_operating_point(genuine, impostor), Fraction(tenths, 10)
    closest = min(abs(fmr - fnmr) for fmr, fnmr in points)
    candidates = [(fmr + fnmr) / 2 for fmr, fnmr in points if abs(fmr - fnmr) == closest]
    assert min(abs(roc.eer() - candidate) for candidate in candidates) < 1e-12
    least = min(alpha * fmr + (1 - alpha) * fnmr for fmr, fnmr in points)
    assert roc.wer(roc.wer_threshold(tenths / 10), tenths / 10) == pytest.approx(float(least))
    if roc.resolves(tenths / 10):
        lowest = min(fnmr for fmr, fnmr in points if fmr <= alpha)
        assert roc.fnmr_at_fmr(tenths / 10) == pytest.approx(float(lowest))


@given(tied, tied, st.integers(0, 99))
def test_a_weight_is_a_repeated_trial(genuine, impostor, seed):
    rng = np.random.default_rng(seed)
    own, others = rng.integers(1, 4, len(genuine)), rng.integers(1, 4, len(impostor))
    roc = metrics.Roc(genuine=genuine, impostor=impostor, check=False)
    roc.min_cllr()
    weighted = roc.reweighted(genuine=own * 1.0, impostor=others * 1.0)
    repeated = metrics.Roc(
        genuine=np.sort(genuine).repeat(own), impostor=np.sort(impostor).repeat(others), check=False
    )
    for name in ("eer", "rocch_eer", "cllr", "min_cllr", "dcf", "min_dcf"):
        assert getattr(weighted, name)() == pytest.approx(getattr(repeated, name)())
    assert weighted.fnmr_at_fmr(0) == pytest.approx(repeated.fnmr_at_fmr(0))


def test_separable_classes_have_a_finite_threshold():
    assert metrics.eer_threshold(impostor=[0, 1, 2], genuine=[3, 4, 5]) == 2.5


def test_neighbouring_floats_are_still_told_apart():
    assert metrics.eer(impostor=[1.0], genuine=[np.nextafter(1.0, 2)]) == 0


@pytest.mark.parametrize("figure", [*RANKING, metrics.cllr, metrics.det])
@pytest.mark.parametrize("empty", [[], [NAN]])
@pytest.mark.parametrize("missing", ["genuine", "impostor"])
def test_an_absent_class_is_an_error(figure, empty, missing):
    with pytest.raises(InputError, match=f"no {missing} scores"):
        figure(**{**SMALL, missing: empty})


def test_missing_scores_are_failures_to_acquire():
    impostor, genuine = [0, 1, NAN, 3], [2, NAN, 4, 5]
    assert metrics.fmr(impostor=impostor, threshold=2.5) == pytest.approx(1 / 3)
    assert metrics.fnmr(genuine=genuine, threshold=2.5) == pytest.approx(1 / 3)
    assert metrics.failure_to_acquire(genuine=genuine, impostor=impostor) == 0.25


def test_distances_must_be_declared():
    scores = {"impostor": [0.8, 0.9, 1], "genuine": [0.1, 0.2, 0.3]}
    assert metrics.eer(**scores, distance=True) == 0
    assert metrics.eer_threshold(**scores, distance=True) == pytest.approx(0.55)
    with pytest.raises(OrientationError):
        metrics.eer(**scores)
    with pytest.raises(OrientationError):
        metrics.eer(impostor=scores["genuine"], genuine=scores["impostor"], distance=True)


@pytest.mark.parametrize("figure", [*RANKING, metrics.cllr, metrics.dcf])
def test_distances_mirror_similarities(figure):
    scores = gaussian(0, decimals=1)
    mirrored = {name: -values for name, values in scores.items()}
    assert figure(**mirrored, distance=True) == figure(**scores)


def test_a_score_on_the_threshold_is_accepted():
    assert metrics.fmr(impostor=[1, 2, 3, 4], threshold=3) == 0.5
    assert metrics.fmr(impostor=[1, 2, 3, 4], threshold=3, distance=True) == 0.75
    assert metrics.fnmr(genuine=[1, 2, 3, 4], threshold=3, distance=True) == 0.25


def test_a_threshold_just_above_a_float32_score_rejects_it():
    score = np.float32([0.1])
    assert metrics.fmr(impostor=score, threshold=float(np.nextafter(float(score[0]), 1))) == 0


def test_cllr_does_not_overflow():
    assert metrics.cllr(genuine=[1], impostor=[800]) == pytest.approx(577.304, abs=5e-4)


def test_too_few_impostors_for_an_fmr_are_refused():
    with pytest.raises(InsufficientDataError, match=r"25\.9%.*2,995"):
        metrics.fnmr_at_fmr(genuine=[20, 21], impostor=range(10), fmr=0.001)


def test_fnmr_at_fmr_survives_rounding():
    assert metrics.fnmr_at_fmr(genuine=[70.5, 200], impostor=range(100), fmr=0.29) == 0


def test_wer_is_equation_13():
    # At 3.5, one impostor in four passes and one genuine score in three fails.
    assert metrics.wer(**SMALL, threshold=3.5, alpha=0.9) == pytest.approx(0.9 / 4 + 0.1 / 3)
    assert metrics.hter(**SMALL, threshold=3.5) == pytest.approx(7 / 24)


def test_dcf_by_hand():
    # The Bayes threshold is log(0.8 x 10 / 0.2) = 3.69; the better trivial decision costs 0.2.
    costs = {"p_target": 0.2, "c_fa": 10}
    assert metrics.dcf(**SMALL, **costs) == pytest.approx((0.2 / 3 + 8 / 4) / 0.2)
    assert metrics.min_dcf(**SMALL, **costs) == pytest.approx(1 / 3)


def test_true_llrs_lose_almost_nothing_to_calibration():
    rng = np.random.default_rng(0)
    llrs = {"genuine": rng.normal(2, 2, 50_000), "impostor": rng.normal(-2, 2, 50_000)}
    curve = metrics.bayes_error(**llrs, prior_log_odds=[-2, 0, 2])
    assert curve["actual"][1] == pytest.approx(2 * 0.158655, abs=0.01)
    assert (curve["actual"] - curve["minimum"]).between(0, 0.01).all()


def test_det_by_hand():
    curve = metrics.det(impostor=[0, 1, 1, 2], genuine=[1, 2, 2, 3])
    assert curve["fmr"].tolist() == [1, 0.75, 0.25, 0, 0]
    assert curve["fnmr"].tolist() == [0, 0, 0.25, 0.75, 1]


def test_epc_chooses_on_dev_and_judges_on_eval():
    curve = metrics.epc(
        dev_impostor=SMALL["impostor"],
        dev_genuine=SMALL["genuine"],
        impostor=[0, 3, 3, 5],
        genuine=[4, 9],
        alphas=3,
    )
    assert curve["threshold"].tolist() == [2.5, 2.5, 4.5]
    assert curve["hter"].tolist() == [0.375, 0.375, (0.25 + 0.5) / 2]


def test_pooling_sums_counts_over_systems_of_any_scale():
    pooled = metrics.pooled_epc(
        dev_impostor=[[0, 1], [100, 200]],
        dev_genuine=[[3, 4], [400]],
        impostor=[[0, 2.5], [0, 0, 0, 0, 350, 350]],
        genuine=[[1, 3, 3], [500]],
        alphas=[0.5],
    )
    assert (pooled["fmr"][0], pooled["fnmr"][0]) == (3 / 8, 1 / 4)


def test_pooled_det_of_a_system_and_its_rescaling_is_its_hull():
    scores = gaussian(1)
    pooled = metrics.pooled_det(**{name: [x, 50 * x + 7] for name, x in scores.items()})
    hull = metrics.Roc(**scores).hull()
    vertices = set(zip(hull.fmr, hull.fnmr, strict=True))
    assert len(vertices) / 2 < len(set(pooled["fmr"]))
    assert set(zip(pooled["fmr"], pooled["fnmr"], strict=True)) <= vertices


def test_relative_change():
    change = metrics.relative_change([0.0044, 0.1], baseline=[0.0115, 0])
    np.testing.assert_allclose(change, [-0.617391, NAN], atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.eer(genuine=[np.inf], impostor=[0]), "infinity"),
        (lambda: metrics.eer(genuine=["high"], impostor=[0]), "must be numbers"),
        (lambda: metrics.hter(**SMALL, threshold=NAN), "threshold"),
        (lambda: metrics.wer(**SMALL, threshold=1, alpha=50), "alpha"),
        (lambda: metrics.min_dcf(**SMALL, p_target=1), "p_target"),
        (lambda: metrics.pooled_det(**SMALL), "one array per system"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_inputs_are_left_as_they_were():
    genuine, impostor = np.array([0.3, 0.1]), np.array([0.9, 0.8])
    metrics.eer(genuine=genuine, impostor=impostor, distance=True)
    assert (genuine.tolist(), impostor.tolist()) == ([0.3, 0.1], [0.9, 0.8])


def test_memory_is_linear_in_millions_of_trials():
    scores = gaussian(0, genuine=500_000, impostor=3_000_000)
    dev = {f"dev_{name}": values for name, values in scores.items()}
    tracemalloc.start()
    metrics.min_cllr(**scores), metrics.cllr(**scores), metrics.epc(**dev, **scores)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 6 * 8 * 3_500_000
