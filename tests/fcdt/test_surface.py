import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesnorm as bn
from bayesnorm.data import thinning
from bayesnorm.errors import (
    InputError,
    InsufficientDataError,
    OrientationError,
    OutOfRangeError,
)
from bayesnorm.fcdt import surface
from bayesnorm.simulation.adaptation import Site

LENGTH, RATIO = np.meshgrid([120, 200, 340], [3, 8, 24])
SIZES = {"password_length": LENGTH, "training_frames": LENGTH * RATIO}
MIDDLE = {"password_length": 200, "training_frames": 1600}


def test_the_simulator_has_the_fmr_that_it_claims(site):
    trials = site.trials(people=1500, impostors=10, attempts=1, passwords=1)
    trials = trials[trials.label == "impostor"]
    limit = site.threshold(0.05, trials.password_length, trials.training_frames)
    assert (trials.score >= limit).mean() == pytest.approx(0.05, rel=0.15)
    assert site.fmr(limit, trials.password_length, trials.training_frames).mean() == pytest.approx(
        0.05
    )


@given(z=st.floats(-3, 6), skew=st.floats(-2, 2), log_scale=st.floats(-1, 1))
def test_strictness_inverts_the_surface(z, skew, log_scale):
    coefficients = np.array([0.3, 0, 0, 0, 0, 0, log_scale, 0, 0, skew])
    score = surface.threshold(coefficients, np.eye(6)[0], z)
    assert surface.strictness(0.3, log_scale, skew, score) == pytest.approx(z, abs=1e-9)


def test_the_band_covers_the_true_threshold(fcdt, site):
    band, truth = fcdt.band(fmr=0.01, prob=0.99, **SIZES), site.threshold(0.01, *SIZES.values())
    assert ((band.lower < truth) & (truth < band.upper)).all()
    assert np.abs(band.median - truth).max() < 0.5
    assert fcdt.diagnose().ok
    assert fcdt.idata["posterior"]["coefficients"].dims == ("chain", "draw", "site", "term")


def test_copies_of_the_same_people_are_not_more_evidence(fcdt, calibration):
    copies = calibration.loc[calibration.index.repeat(3)]
    first, second = (fit.band(0.02, **MIDDLE) for fit in (fcdt, bn.fit_fcdt(copies)))
    assert second.upper - second.lower == pytest.approx(first.upper - first.lower, rel=0.25)


def test_lack_of_fit_widens_the_band(fcdt, calibration):
    zigzag = 0.3 * np.cos(
        np.pi * calibration.groupby("model", observed=True).training_frames.rank("dense")
    )
    bumpy = bn.fit_fcdt(calibration.assign(score=calibration.score + zigzag))
    assert bumpy.diagnose().details["lack_of_fit"] > 0.15 > fcdt.diagnose().details["lack_of_fit"]
    first, second = (fit.band(0.02, **MIDDLE) for fit in (fcdt, bumpy))
    assert second.upper - second.lower > 1.2 * (first.upper - first.lower)


def test_a_stricter_target_never_gets_a_lower_threshold(fcdt):
    sizes = {"password_length": [[60], [200], [700]], "training_frames": [[120], [1600], [30000]]}
    targets = np.geomspace(0.3, 0.005, 12)
    rules = [fcdt.threshold(target).at(**sizes) for target in targets]
    assert (np.diff(rules, axis=0) > 0).all()
    assert (np.diff([fcdt.band(target, **sizes).median for target in targets], axis=0) > 0).all()


def test_a_surface_that_turns_over_never_loosens(calibration):
    ratio = calibration.training_frames / calibration.password_length
    fcdt = bn.fit_fcdt(calibration.assign(score=calibration.score - np.log(ratio / 7) ** 2))
    sizes = {"password_length": 200, "training_frames": 200 * np.geomspace(1.5, 48, 300)}
    assert (np.diff(fcdt.threshold(0.02).at(**sizes)) >= 0).all()
    assert (np.diff(fcdt.band(0.02, **sizes).median) >= 0).all()


@pytest.mark.parametrize(
    ("edge", "near", "far"),
    [
        ((200, 4800), (200, 7000), (200, 20000)),
        ((200, 600), (200, 400), (200, 100)),
        ((380, 3040), (600, 4800), (2000, 16000)),
    ],
)
def test_outside_the_range_the_band_widens_and_then_refuses(fcdt, rule, edge, near, far):
    length, frames = np.transpose([edge, near])
    band = fcdt.band(0.02, password_length=length, training_frames=frames)
    inside, outside = band.upper - band.lower
    assert outside > 1.2 * inside
    for ask in (rule.at, lambda **sizes: fcdt.band(0.02, **sizes)):
        with pytest.raises(OutOfRangeError, match="far outside the calibrated"):
            ask(password_length=far[0], training_frames=far[1])


@pytest.mark.parametrize(
    ("design", "terms"),
    [
        ({"lengths": (198, 202)}, "level frames frames^2 scale scale:frames skew"),
        ({"repetitions": (8,)}, "level length length^2 scale scale:length skew"),
        ({"lengths": (200, 200), "repetitions": (8,)}, "level scale skew"),
    ],
)
def test_data_fit_the_smaller_model_that_they_support(site, design, terms):
    fcdt = bn.fit_fcdt(site.trials(people=40, **design))
    band = fcdt.band(0.02, prob=0.99, **MIDDLE)
    assert fcdt.terms == tuple(terms.split())
    assert band.lower < site.threshold(0.02, 200, 1600) < band.upper
    assert fcdt.diagnose().warnings


@pytest.mark.usefixtures("fresh_draws")
def test_row_order_offset_unit_and_direction_change_nothing(calibration, fcdt, rule):
    other = calibration.sample(frac=1, random_state=0).drop(columns="model_subject")
    turned = bn.fit_fcdt(other.assign(score=500 - 40 * other.score), distance=True)
    ours, theirs = fcdt.band(0.02, **SIZES), turned.band(0.02, **SIZES)
    np.testing.assert_allclose((500 - theirs.lower) / 40, ours.upper, atol=1e-5)
    turned_rule = turned.threshold(0.02)
    np.testing.assert_allclose((500 - turned_rule.at(**SIZES)) / 40, rule.at(**SIZES), atol=1e-5)
    assert turned_rule.accepts([0, 500], **MIDDLE).tolist() == [True, False]


def test_a_large_set_keeps_a_sample_of_its_residuals_and_the_same_rule(
    calibration, rule, monkeypatch
):
    monkeypatch.setattr(thinning, "WHOLE_CLASS", 3000)
    monkeypatch.setattr(thinning, "KEPT_TAIL", 3000)
    thinned = bn.fit_fcdt(calibration).threshold(0.02)
    np.testing.assert_allclose(thinned.at(**SIZES), rule.at(**SIZES), atol=0.03)
    assert 0 < thinned.check(calibration).repeated_trials < len(calibration) / 2


def test_whole_number_scores_keep_the_promise(site, calibration):
    rule = bn.fit_fcdt(calibration.assign(score=calibration.score.round())).threshold(0.02)
    assert site.fmr(np.ceil(rule.at(**SIZES)) - 0.5, *SIZES.values()).mean() < 0.02


def test_few_people_are_refused_unless_the_claim_is_about_them():
    fcdt = bn.fit_fcdt(Site(pair=0.4).trials(people=5, passwords=30))
    with pytest.raises(InsufficientDataError, match=r"5 people.*same_people=True"):
        fcdt.threshold(0.002)
    closed, extended = (
        fcdt.threshold(0.01, same_people=True),
        fcdt.threshold(0.002, extrapolate=True),
    )
    assert (closed.unit, closed.units, closed.extrapolated) == ("models", 150, False)
    assert extended.extrapolated
    assert extended.at(**MIDDLE) > closed.at(**MIDDLE)


def test_unknown_impostors_need_an_explicit_assumption(calibration):
    fcdt = bn.fit_fcdt(calibration.drop(columns="probe_subject"))
    for ask in (lambda: fcdt.threshold(0.02), lambda: fcdt.band(0.02, **MIDDLE)):
        with pytest.raises(InputError, match="probe_subject"):
            ask()
    assert fcdt.threshold(0.02, assume_independent=True).unit == "trials"


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda t: t.drop(columns="training_frames"), InputError, "training_frames column"),
        (lambda t: t.assign(password_length=np.nan), InputError, "password_length"),
        (lambda t: t.assign(score=-t.score), OrientationError, "distance"),
        (lambda t: t[t.label == "genuine"], InputError, "impostor trials"),
        (lambda t: t.assign(score=1.0), InputError, "the same"),
        (lambda t: t.head(600), InsufficientDataError, "4 owners"),
    ],
)
def test_unusable_trials_are_named(calibration, spoil, error, message):
    with pytest.raises(error, match=message):
        bn.fit_fcdt(spoil(calibration))


def test_fits_and_rules_are_immutable_and_short(fcdt, rule):
    for each in (fcdt, rule):
        assert len(repr(each)) < 80
        with pytest.raises(dataclasses.FrozenInstanceError):
            each.distance = True
    fcdt.idata["posterior"]["coefficients"].values[:] = 0
    assert fcdt.idata["posterior"]["coefficients"].any()
