"""Users who come after the threshold was set. Simulated, so their true FMR is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayesnorm as bn
from bayesnorm.cli import main
from bayesnorm.errors import InsufficientDataError, UnexplainedScoresWarning, UnknownModelError
from bayesnorm.simulation.population import System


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


def test_the_less_is_known_the_stricter_the_cut(lenient):
    values = [cuts.value for cuts in lenient.lookup.rule.cuts.values()]
    assert len(values) == 4
    assert values == sorted(values)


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
