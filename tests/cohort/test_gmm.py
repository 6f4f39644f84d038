import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from bayesnorm import metrics
from bayesnorm.cohort.gmm import DiagonalGmm, symmetric_kl
from bayesnorm.errors import InputError
from bayesnorm.simulation.speakers import GmmSystem

TWO = DiagonalGmm([0.3, 0.7], [[-3, 0], [2, 1]], [[1, 0.5], [2, 0.25]])


@pytest.fixture(scope="module")
def frames():
    return TWO.sample(5000, np.random.default_rng(0))


def test_scikit_learn_recovers_the_samples_and_agrees_on_their_likelihood(frames):
    fitted = GaussianMixture(2, covariance_type="diag", random_state=0).fit(frames)
    order = np.argsort(fitted.weights_)
    np.testing.assert_allclose(fitted.means_[order], TWO.means, atol=0.1)
    np.testing.assert_allclose(fitted.covariances_[order], TWO.variances, rtol=0.15)
    same = DiagonalGmm(fitted.weights_, fitted.means_, fitted.covariances_)
    points = np.vstack([frames, [[500, -500]]])
    np.testing.assert_allclose(same.log_likelihood(points), fitted.score_samples(points))


def test_map_adaptation_by_hand():
    background = DiagonalGmm([1, 1], [[0], [100]], [[1], [1]])
    statistics = background.statistics([[1], [2]]) + background.statistics([[3]])
    np.testing.assert_allclose(background.adapted(statistics, 3).means, [[1], [100]])


@pytest.mark.parametrize("shift", [0.001, 2])
def test_symmetric_kl_of_two_gaussians_is_their_squared_distance(shift):
    first, second = (DiagonalGmm([1], [[mean]], [[4]]) for mean in (0, shift))
    assert symmetric_kl(first, second) == pytest.approx(shift**2 / 4, rel=0.05)


@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_scikit_learn_mixtures_are_accepted_and_left_unchanged(frames, covariance):
    fitted = GaussianMixture(2, covariance_type=covariance, random_state=7).fit(frames)
    moved = DiagonalGmm(TWO.weights, TWO.means + 1, TWO.variances)
    distance = symmetric_kl(fitted, moved)
    assert distance == symmetric_kl(fitted, moved)
    assert distance == pytest.approx(symmetric_kl(TWO, moved), rel=0.1)
    assert fitted.random_state == 7


def test_bad_mixtures_are_refused():
    with pytest.raises(InputError, match="per component"):
        DiagonalGmm([1], [[0], [1]], [[1], [1]])
    with pytest.raises(InputError, match="positive"):
        DiagonalGmm([1], [[0]], [[0]])
    with pytest.raises(InputError, match="score_samples"):
        symmetric_kl(TWO, "ubm.h5")
    with pytest.raises(InputError, match="features"):
        symmetric_kl(TWO, DiagonalGmm([1], [[0]], [[1]]))


def test_the_toy_system_verifies_and_its_impostor_scores_rise_with_adaptation():
    system = GmmSystem(seed=0)
    genuine, before, after = [], [], []
    for _ in range(20):
        voice, password = system.new_voice(), system.new_password(120)
        template = adapted = system.enroll(*(system.speak(voice, password) for _ in range(3)))
        for _ in range(12):
            adapted = system.adapt(adapted, system.speak(voice, password))
        attempts = [system.speak(system.new_voice(), password) for _ in range(20)]
        before.append(system.score([template], attempts))
        after.append(system.score([adapted], attempts))
        genuine.append(system.score([template], [system.speak(voice, password)]))
    assert metrics.eer(genuine=genuine, impostor=before) < 0.15
    threshold = np.quantile(before, 0.98)
    assert metrics.fmr(impostor=after, threshold=threshold) > 0.04
