"""Users who come after the threshold was set. Simulated, so their true FMR is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, ndtri

import bayesnorm as bn
from bayesnorm.cli import main
from bayesnorm.data.axis import Axis
from bayesnorm.errors import InsufficientDataError, UnexplainedScoresWarning, UnknownModelError
from bayesnorm.simulation.population import System
from bayesnorm.simulation.two_systems import SYSTEMS, TwoSystems
from bayesnorm.thresholds.cuts import Aim
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.model_cuts import ENROLLED
from bayesnorm.thresholds.rates import percent
from bayesnorm.thresholds.safeguards import Safeguards
from bayesnorm.thresholds.standings import StandingTrials


@pytest.fixture(scope="module")
def crowd(system):
    return replace(system, models=400, seed=9, prefix="zed")


@pytest.fixture(scope="module")
def enrolment(crowd):
    return crowd.trials(people=30, repeats=1, batch=3)


@pytest.fixture(scope="module")
def lenient(norm):
    return norm.threshold(0.05)


@pytest.mark.parametrize(
    ("standing", "brought"),
    [
        ("enrolled", "score == score"),
        ("cohort", "label == 'impostor'"),
        ("unknown", "label == 'genuine' or probe_subject == 'impostor3-0'"),
    ],
)
def test_the_promise_covers_whatever_a_user_brings(
    norm, lenient, crowd, enrolment, standing, brought
):
    wider = lenient.extend(norm.enroll(enrolment.query(brought)))
    assert set(wider.table["standing"][60:]) == {standing}
    assert 0.01 < crowd.fmr(wider.raw[60:]).mean() <= 0.05
    np.testing.assert_array_equal(wider.raw[:60], lenient.raw)
    stated = lenient.fnmr_by_standing.loc[standing]
    logins = crowd.trials(people=1, genuine=10, batch=4).query("label == 'genuine'")
    assert stated["lower"] <= 1 - wider.accepts(logins).mean() <= stated["upper"]
    assert percent(stated["estimate"]) in repr(lenient)


def test_a_shared_cohorts_error_is_that_of_its_mean_and_spread():
    share, people = 0.3, 400
    matcher = System(models=60, person_share=share, pair_share=0, shape="gaussian")
    cuts = bn.fit(matcher.trials(people=people, repeats=1), "z").threshold(0.01).lookup.rule.cuts
    # One person adds u to the cohort's mean, and about u^2 / 2 to the log of its spread.
    deviation = np.sqrt(share + ndtri(0.99) ** 2 * 2 * share**2 / 4)
    assert cuts["cohort"].cohort_error == pytest.approx(ndtri(0.95) * deviation, rel=0.2)
    assert cuts["fitted"].cohort_error == cuts["unknown"].cohort_error == 0


@pytest.mark.parametrize("people", [10, 30])
def test_that_error_widens_the_margin_by_the_size_of_the_cohort(norm, lenient, crowd, people):
    larger = norm.enroll(replace(crowd, models=1).trials(people=people, repeats=1, genuine=0))
    cuts, raw = lenient.lookup.rule.cuts["cohort"], lenient.extend(larger).raw.sel(model="zed0")
    margin = np.hypot(cuts.value - cuts.band.median, cuts.cohort_error / np.sqrt(people))
    assert larger.normalize(raw.item(), "zed0") == pytest.approx(cuts.band.median + margin)


def test_a_cohort_that_costs_more_than_it_gains_only_caps_a_models_fmr(norm, dev, monkeypatch):
    monkeypatch.setattr("bayesnorm.thresholds.standings.cohort_error", lambda *_: 50.0)
    threshold = norm.threshold(0.05)
    assert "cohort scores alone are served as if they brought nothing" in repr(threshold)
    assert threshold.fnmr_by_standing["estimate"].max() < 0.2

    cohort = dev.query("model == 'user07' and label == 'impostor'")
    lamb = cohort.assign(model="lamb", score=cohort["score"] + 6)
    table = threshold.extend(norm.enroll(pd.concat([cohort.assign(model="plain"), lamb]))).table
    assert table.loc["plain", "standing"] == "cohort"
    assert table.loc["plain", "threshold"] == threshold.lookup.for_unknown[-1]
    assert (lamb["score"] >= table.loc["lamb", "threshold"]).mean() < 0.3


def test_false_matches_that_the_cap_rejects_cost_later_users_nothing():
    """A few models would take most of the false matches, were it not for their caps."""
    random, (model, person) = np.random.default_rng(0), np.indices((100, 300)).reshape(2, -1)
    residual = random.normal(size=len(model))
    frame = bn.read_scores({"model": model, "probe_subject": -1 - person, "score": residual})
    trials = Evidence.of(frame, residual + 2.5 * (model < 3), residual)
    later, aim = StandingTrials(ENROLLED, None, trials), Aim("fmr", 0.002, 0.95)
    uncapped, capped = (
        later.cuts(aim, Safeguards(Axis()), cap, 0.0) for cap in (None, ndtri(0.98))
    )
    true_fmr = 0.97 * ndtr(-capped.value) + 0.03 * min(ndtr(2.5 - capped.value), 0.02)
    assert 0.0005 < true_fmr <= 0.002
    assert capped.value < uncapped.value - 0.3


def test_users_who_bring_a_cohort_to_a_fused_fit_are_not_taken_for_a_shift(fused, decision):
    later = TwoSystems(models=150, seed=2)
    cohort, logins = (
        bn.cohort.attach(trials.assign(model="new" + trials["model"].astype(str)), cohort_models=x)
        for trials, x in (later.trials(people=50, repeats=1, genuine=4, batch=n) for n in (2, 3))
    )
    wider = decision.extend(fused.enroll(cohort[cohort["label"] == "impostor"]))
    check = wider.check(logins)
    assert (check.shifted, check.alert) == ((), False)
    fallen = {
        name: logins[name] - logins[name].std() * (logins["label"] == "genuine") for name in SYSTEMS
    }
    assert wider.check(logins.assign(**fallen)).shifted == ("genuine",)


def test_a_few_thin_users_do_not_hold_up_the_rest(norm, lenient, enrolment):
    thin = (enrolment["model"] == "zed000") & (enrolment["label"] == "impostor")
    table = lenient.extend(norm.enroll(enrolment[~thin])).table
    assert table["standing"].value_counts().to_dict() == {
        "enrolled": 399,
        "fitted": 60,
        "unknown": 1,
    }


def test_a_user_with_nothing_gets_the_exported_cut(lenient, crowd, tmp_path):
    lenient.to_csv(tmp_path / "t.csv")
    (cut,) = pd.read_csv(tmp_path / "t.csv")["threshold_if_unknown"].unique()
    assert lenient.accepts([cut + 1e-9, cut - 1e-9], "?", unknown="average").tolist() == [
        True,
        False,
    ]
    assert 0.01 < crowd.fmr(np.full(400, cut)).mean() <= 0.05


def test_check_takes_unknown_users_without_calling_them_drift(lenient, crowd, tmp_path, capsys):
    later = crowd.trials(people=150, repeats=1, batch=4)
    with pytest.raises(UnknownModelError, match="--unknown average"):
        lenient.check(later)
    check = lenient.check(later, unknown="average")
    assert (check.verdict, check.newcomers, check.shifted) == ("held", 400, ())
    raised = lenient.check(later.assign(score=later["score"] + 1.5), unknown="average")
    assert (raised.verdict, raised.shifted) == ("violated", ("impostor", "genuine"))

    lenient.save(tmp_path / "t.nc")
    later.to_parquet(tmp_path / "later.parquet")
    command = ["threshold", tmp_path / "t.nc", "--check", tmp_path / "later.parquet"]
    assert main([*map(str, command), "--unknown", "average"]) == 0
    assert "5.00%: held" in capsys.readouterr().out


def test_too_few_models_accept_nobody_unknown():
    trials = System(models=2, seed=0).trials(people=900, repeats=1)
    norm = bn.fit(trials, "z")
    threshold = norm.threshold(0.01)
    assert not threshold.accepts(1e6, "?", unknown="average")
    assert "none is accepted" in repr(threshold)
    with pytest.raises(InsufficientDataError, match="new threshold"):
        threshold.extend(norm.enroll(System(prefix="zed").trials().head(20)))


def test_a_few_thin_first_models_do_not_lower_the_bar(dev, crowd, enrolment):
    thin = dev["model"].isin(dev["model"].cat.categories[:7]) & (dev.index % 60 > 2)
    norm = bn.fit(dev[~(thin & (dev["label"] == "impostor"))], "z")
    two = enrolment[enrolment["probe_subject"].isin(["impostor3-0", "impostor3-1"])]
    assert crowd.fmr(norm.threshold(0.02).extend(norm.enroll(two)).raw[60:]).mean() <= 0.02


def test_a_new_threshold_takes_an_untried_model_as_unknown(dev, crowd, enrolment):
    norm = bn.fit(dev, "z").enroll(enrolment[enrolment["label"] == "genuine"])
    assert crowd.fmr(norm.threshold(0.02).raw[60:]).mean() <= 0.02


def test_one_risky_models_trial_does_not_excuse_the_newcomers(lenient, crowd, evaluation):
    later = crowd.trials(people=100, repeats=1, batch=5)
    riskiest = evaluation[evaluation["model"] == lenient.table["fmr"].idxmax()].tail(1)
    check = lenient.check(
        pd.concat([later.assign(score=later["score"] + 0.7), riskiest]), unknown="average"
    )
    assert check.verdict == "violated"


def test_cohort_scores_that_are_far_too_low_do_not_open_an_account(dev, enrolment):
    norm = bn.fit(dev, "z")
    cohort = enrolment.query("model == 'zed000' and label == 'impostor'")
    threshold = norm.threshold(0.01)
    with pytest.warns(UnexplainedScoresWarning, match="zed000"):
        wider = threshold.extend(norm.enroll(cohort.assign(score=cohort["score"] - 5)))
    assert wider.raw.sel(model="zed000") >= threshold.lookup.for_unknown[-1] > threshold.raw.min()
    assert any("zed000" in sentence for sentence in wider.assumptions)
