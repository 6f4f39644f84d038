from dataclasses import FrozenInstanceError, replace

import numpy as np
import pandas as pd
import pytest

import bayesnorm as bn
from bayesnorm.errors import InputError, InsufficientDataError, UnknownModelError
from bayesnorm.normalizers.fit import METHODS
from bayesnorm.simulation.population import System


def plain(impostor, genuine=(9.0, 10.0), model="a"):
    labels = ["impostor"] * len(impostor) + ["genuine"] * len(genuine)
    return pd.DataFrame({"model": model, "label": labels, "score": [*impostor, *genuine]})


def raw_threshold(trials, fmr, **options):
    return bn.fit(trials, "raw").threshold(fmr, assume_independent=True, **options)


@pytest.mark.parametrize("per_model", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_keeps_its_promise_and_reports_it(system, dev, method, per_model):
    threshold = bn.fit(dev, method).threshold(fmr=0.02, per_model=per_model)
    true_fmr = system.fmr(threshold.raw).mean()
    assert 0.004 < true_fmr <= 0.02
    assert threshold.fmr.lower < true_fmr < threshold.fmr.upper <= 0.02
    assert (threshold.fmr.unit, threshold.fmr.units) == ("people", 40)


def test_raw_thresholds_are_exact_to_the_last_bit(norm, threshold):
    raw, capped = threshold.raw.values, threshold.table["capped"]
    below = np.nextafter(raw, -np.inf)
    assert (norm.normalize(raw, norm.models) >= threshold.value).all()
    assert (norm.normalize(below, norm.models) < threshold.value)[~capped].all()
    assert threshold.accepts(raw, norm.models).all()
    assert not threshold.accepts(below, norm.models).any()
    assert not threshold.accepts(np.nan, "user00")
    with pytest.raises(UnknownModelError):
        threshold.accepts(99.0, "stranger")


def test_the_csv_is_all_that_another_system_needs(threshold, evaluation, tmp_path):
    threshold.to_csv(tmp_path / "t.csv")
    table = pd.read_csv(tmp_path / "t.csv", index_col="model")
    looked_up = evaluation["score"].to_numpy() >= table["threshold"][evaluation["model"]].to_numpy()
    np.testing.assert_array_equal(
        looked_up, threshold.accepts(evaluation["score"], evaluation["model"])
    )
    assert set(table["accept_if"]) == {"score >= threshold"}


def test_distances_mirror_similarities(dev, evaluation):
    similar = bn.fit(dev, "z").threshold(0.05)
    distant = bn.fit(dev.assign(score=-dev["score"]), "z", distance=True).threshold(0.05)
    np.testing.assert_allclose(distant.raw, -similar.raw)
    assert distant.accepts(distant.raw, distant.raw["model"]).all()
    assert (
        distant.check(evaluation.assign(score=-evaluation["score"])).fmr.errors
        == similar.check(evaluation).fmr.errors
    )


def test_per_model_evens_out_the_true_rates_and_risk_tracks_them(system, norm):
    pooled, even = norm.threshold(0.05), norm.threshold(0.05, per_model=True)
    true = system.fmr(pooled.raw)
    assert system.fmr(even.raw).std() < true.std() / 1.5
    risk = pooled.risk
    assert np.corrcoef(risk["fmr"], true)[0, 1] > 0.7
    assert ((risk["fmr_lower"] < true) & (true < risk["fmr_upper"])).mean() > 0.8
    assert risk["errors"].sum() == pooled.fmr.errors


def test_named_levels_aim_a_quarter_up_their_range(norm):
    targets = [level.target for level in bn.SECURITY_LEVELS.values()]
    assert targets == [0.00125, 0.00525, 0.01875, 0.035, 0.055]
    assert norm.threshold(level="medium high").value == norm.threshold(0.01875).value


def test_a_target_fnmr(system, norm):
    threshold = norm.threshold(fnmr=0.2)
    later = system.trials(people=2, genuine=200, batch=5)
    assert 0.01 < threshold.check(later).fnmr.estimate < 0.2
    assert "FNMR is at most 20.0%" in threshold.promise


def test_the_bayes_threshold(norm, dev):
    assert norm.threshold(prior=0.01, cost_fnm=10).value == pytest.approx(np.log(9.9))
    with pytest.raises(InputError, match="calibrate=True"):
        bn.fit(dev, "z").threshold(prior=0.01)


def test_unknown_impostors_need_an_explicit_assumption(dev):
    norm = bn.fit(dev.drop(columns="probe_subject"), "z")
    with pytest.raises(InputError, match=r"probe_subject.*assume_independent"):
        norm.threshold(0.05)
    assert norm.threshold(0.05, assume_independent=True).provenance["unit_of_evidence"] == "trials"


def test_refusal_and_labelled_extrapolation(system, norm):
    with pytest.raises(InsufficientDataError, match="40 people cannot support") as refusal:
        norm.threshold(1e-5)
    assert refusal.value.needed > 400
    supported = norm.threshold(1.01 * refusal.value.lowest_supported)
    beyond = norm.threshold(1e-5, extrapolate=True)
    assert beyond.value > supported.value
    assert system.fmr(beyond.raw).mean() < 1e-5
    assert "EXTRAPOLATED" in repr(beyond)
    assert not norm.threshold(0.05, extrapolate=True).extrapolated


@pytest.mark.parametrize(
    "options",
    [{}, {"fmr": 1}, {"fmr": 0.1, "fnmr": 0.1}, {"fmr": 0.1, "confidence": 95}, {"level": "x"}],
)
def test_bad_aims_are_refused(norm, options):
    with pytest.raises(InputError):
        norm.threshold(**options)


def test_fnmr_says_what_it_rests_on(system, threshold):
    single = bn.fit(system.trials(genuine=1), "f").threshold(0.05)
    assert "one genuine score" in single.fnmr_basis
    assert "same sitting" in threshold.fnmr_basis


def test_a_threshold_cannot_be_changed(threshold):
    before = threshold.accepts(3.0, threshold.raw["model"])
    threshold.raw.values[:] = -99
    with pytest.raises(FrozenInstanceError):
        threshold.value = 0
    np.testing.assert_array_equal(threshold.accepts(3.0, threshold.raw["model"]), before)


def test_extending_to_later_models(system, norm, threshold):
    crowd = replace(system, models=400, seed=9)
    newcomers = crowd.trials(people=30, batch=3)
    newcomers["model"] = newcomers["model"].cat.rename_categories(lambda name: f"new-{name}")
    wider = threshold.extend(norm.drop("user01").enroll(newcomers))
    assert 0.002 < crowd.fmr(wider.raw[59:]).mean() <= 0.01
    np.testing.assert_array_equal(wider.raw[:59], threshold.raw.drop_sel(model="user01"))

    with pytest.raises(InputError, match="not the one"):
        threshold.extend(bn.fit(newcomers, "z"))


def test_check_says_held_violated_or_inconclusive(system, threshold, evaluation):
    plenty = threshold.check(system.trials(people=400, batch=2))
    assert (plenty.verdict, plenty.shifted, plenty.findings) == ("held", (), ())
    assert threshold.check(system.trials(people=3, batch=2)).verdict == "inconclusive"
    raised = threshold.check(evaluation.assign(score=evaluation["score"] + 1.5))
    assert raised.verdict == "violated"
    assert raised.shifted == ("impostor", "genuine")


def test_check_notices_development_trials_and_people(system, norm, dev, evaluation):
    lenient = norm.threshold(0.2, confidence=0.999)
    mixed = lenient.check(pd.concat([system.trials(people=400, batch=2), dev.tail(500)]))
    assert (mixed.repeated_trials, mixed.verdict) == (500, "inconclusive")
    again = evaluation["probe_subject"].cat.rename_categories(lambda x: x.replace("r1-", "r0-"))
    same_people = lenient.check(evaluation.assign(probe_subject=again))
    assert (same_people.repeated_trials, same_people.repeated_people) == (0, 40)


def test_integer_scores_are_not_mistaken_for_repeats():
    first, second = (plain(np.random.default_rng(seed).poisson(2, 3000)) for seed in (0, 1))
    threshold = raw_threshold(first, 0.05)
    assert threshold.check(second).repeated_trials == 0
    assert threshold.check(first).repeated_trials == 3000


def test_a_shift_from_n01_to_n11_is_flagged():
    random = np.random.default_rng(0)
    threshold = raw_threshold(plain(random.normal(0, 1, 200_000)), 0.001, confidence=0.51)
    check = threshold.check(plain(random.normal(1, 1, 100_000)))
    assert check.fmr.estimate == pytest.approx(0.018, abs=0.002)
    assert (check.verdict, check.shifted) == ("violated", ("impostor",))


def test_ten_impostor_scores_cannot_support_a_tenth_of_a_percent():
    with pytest.raises(InsufficientDataError, match=r"25\.9%.*2,995"):
        raw_threshold(plain(np.arange(10) / 10), 0.001)


def test_no_errors_in_four_trials_is_an_interval():
    trials = pd.concat([plain(np.linspace(-1, 1, 500)), plain([-0.5, -0.2, 0, 0.1], model="b")])
    risk = raw_threshold(trials, 0.05).risk.sel(model="b")
    assert risk["errors"] == 0
    assert risk["fmr_upper_alone"].item() == pytest.approx(0.527, abs=0.001)
    assert risk["fmr_upper"] > risk["fmr"] > 0


def test_a_float32_score_just_under_the_threshold_is_rejected():
    scores = np.float32(1000) + np.arange(300, dtype=np.float32) / 1024
    threshold = raw_threshold(plain(scores, [2000, 2001]), 0.01)
    assert np.float32(threshold.raw.item()) == scores[-1]
    assert not threshold.accepts(scores, "a").any()


def test_separable_classes_and_missing_scores():
    threshold = raw_threshold(plain([0, 1, 2], [3, 4, 5]), 0.65)
    assert 2 < threshold.raw.item() <= 3
    check = threshold.check(plain([0, 1, np.nan, 3], [2, np.nan, 4, 5]))
    assert (check.fmr.estimate, check.fnmr.estimate, check.failures_to_acquire) == (1 / 3, 1 / 3, 2)


def test_coverage_of_the_default_method():
    """The population is sampled once. Each run enrols new models, tried by new people."""
    systems = [System(models=30, person_share=0.3, shape="heavy", seed=seed) for seed in range(41)]
    population = bn.fit(systems.pop().trials(people=30, repeats=2))
    true_fmr = []
    for system in systems:
        norm = population.enroll(system.trials(people=30, repeats=2), replace=True)
        true_fmr.append(system.fmr(norm.threshold(0.05).raw).mean())
    assert np.mean(np.array(true_fmr) <= 0.05) >= 0.925
    assert np.median(true_fmr) > 0.4 * 0.05


def test_a_verdict_allows_for_which_models_were_tried(system, dev):
    threshold, later = bn.fit(dev, "raw").threshold(0.01), system.trials(people=300, batch=4)
    by_risk = threshold.risk["fmr"].to_series().sort_values().index
    riskiest = threshold.check(later[later["model"].isin(by_risk[-6:])])
    assert riskiest.fmr.lower > 0.01
    assert riskiest.verdict != "violated"
    assert "favour some models" in riskiest.findings[-1]
    with pytest.raises(InputError, match="riskier"):
        threshold.extend(bn.fit(dev, "raw").drop(by_risk[:45]))


def test_saturated_scores_raise_no_false_alarm(dev, evaluation):
    dev, later = (
        trials.assign(score=trials["score"].clip(upper=4)) for trials in (dev, evaluation)
    )
    assert bn.fit(dev, "z").threshold(0.05).check(later).shifted == ()


def test_mirrored_trials_count_once():
    scores = np.random.default_rng(0).standard_normal((80, 80))
    model, person = np.indices(scores.shape).reshape(2, -1)

    def width(matrix):
        trials = {
            "model": model,
            "probe_subject": person,
            "score": (matrix + 9 * np.eye(80)).ravel(),
        }
        rate = bn.fit(trials, "raw").threshold(0.05).fmr
        return rate.upper - rate.lower

    assert width(np.triu(scores) + np.triu(scores, 1).T) > 1.2 * width(scores)
