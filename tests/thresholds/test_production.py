"""Retries, and logs that lack a class or all labels."""

import numpy as np
import pytest

import bayesnorm as bn
from bayesnorm.cli import main
from bayesnorm.errors import UnknownModelError


@pytest.mark.parametrize("repeats", [1, 3])
def test_the_promise_holds_per_transaction(system, repeats):
    norm = bn.fit(system.trials(people=80, repeats=repeats), "z")
    later = system.trials(people=600, repeats=3, genuine=9, batch=1)
    impostors = later[later["label"] == "impostor"]

    def any_of_three(threshold):
        return threshold.accepts(impostors).reshape(-1, 3).any(axis=1).mean()

    assert any_of_three(norm.threshold(0.03)) > 0.04
    threshold = norm.threshold(0.03, attempts=3)
    assert 0.008 < any_of_three(threshold) <= 0.03
    assert ("fmr" in threshold.transactions) == (repeats == 3)
    check = threshold.check(later)
    assert check.far.estimate == any_of_three(threshold)
    assert (check.verdict, check.frr.trials) == ("held", 180)
    assert check.frr.estimate < check.fnmr.estimate
    assert norm.threshold(0.03).check(later, attempts=3).far.estimate > 0.04


def test_tied_scores_do_not_hide_a_transactions_chances():
    scores = np.random.default_rng(0).binomial(1, 0.1, (2000, 6))
    person = np.repeat(np.arange(2000), 6)
    impostors = {
        "model": "a",
        "probe_subject": person,
        "label": "impostor",
        "score": scores.ravel(),
    }
    dev = {
        "model": ["a"] * 99,
        "label": ["genuine"] * 9 + ["impostor"] * 90,
        "score": [1] * 9 + [0] * 90,
    }
    threshold = bn.fit(dev, "raw").threshold(0.2, assume_independent=True)
    check = threshold.check(
        impostors | {"model": ["a"] * 12000, "label": ["impostor"] * 12000}, attempts=3
    )
    assert check.far.estimate == pytest.approx(1 - 0.9**3, abs=0.015)


def test_failures_to_acquire_count_as_rejections_in_frr(threshold, evaluation):
    genuine = (evaluation["label"] == "genuine").to_numpy()
    failed = evaluation.assign(
        score=evaluation["score"].mask(genuine & (evaluation.index % 10 < 3))
    )
    check = threshold.check(failed)
    assert check.failure_to_acquire["genuine"].estimate == 0.3
    assert check.frr.estimate == pytest.approx(1 - threshold.accepts(failed)[genuine].mean())
    assert check.far == check.fmr


def test_a_genuine_only_log_gives_rejections_and_drift_but_no_verdict(threshold, evaluation):
    log = evaluation[evaluation["label"] == "genuine"]
    check = threshold.check(log)
    assert (check.verdict, check.fmr, check.shifted) == ("inconclusive", None, ())
    assert check.fnmr.estimate == pytest.approx(1 - threshold.accepts(log).mean())
    assert "no verdict on FMR" in check.findings[0]
    assert threshold.check(log.assign(score=log["score"] - 2)).shifted == ("genuine",)


def test_an_unlabelled_log_with_new_users(threshold, evaluation, tmp_path, capsys):
    log = evaluation[evaluation["label"] == "genuine"][["model", "score"]]
    log["model"] = log["model"].cat.rename_categories(lambda name: name.replace("user1", "new1"))
    check = threshold.check(log, unknown="average")
    assert (check.verdict, check.fmr, check.fnmr, check.newcomers) == (
        "inconclusive",
        None,
        None,
        10,
    )
    assert check.rejected.estimate == pytest.approx(
        1 - threshold.accepts(log, unknown="average").mean()
    )

    threshold.save(tmp_path / "t.nc")
    log.assign(score=log["score"] - 3).to_csv(tmp_path / "log.csv", index=False)
    assert (
        main(f"threshold {tmp_path}/t.nc --check {tmp_path}/log.csv --unknown average".split()) == 3
    )
    assert "shifted towards rejection" in capsys.readouterr().out


def test_rejections_clearly_above_the_stated_fnmr_give_an_alert(threshold, evaluation):
    log = evaluation[evaluation["label"] == "genuine"][["model", "score"]]
    assert not threshold.check(log).alert
    check = threshold.check(log.assign(score=log["score"] - 3))
    assert check.rejected.lower > threshold.fnmr.upper
    assert (check.alert, check.rejects_too_many, check.verdict) == (True, True, "inconclusive")
    assert "too many are rejected" in repr(check)


def test_deleted_users_rows_are_set_aside_and_counted(norm, threshold, evaluation, tmp_path):
    smaller, gone = threshold.extend(norm.drop("user07")), evaluation["model"] == "user07"
    check = smaller.check(evaluation)
    assert (check.set_aside, check.fmr) == (gone.sum(), smaller.check(evaluation[~gone]).fmr)
    assert f"{gone.sum()} rows were set aside" in check.findings[-1]
    assert smaller.check(evaluation, unknown="average").set_aside == 0
    with pytest.raises(UnknownModelError):
        smaller.check(evaluation, unknown="error")

    smaller.save(tmp_path / "t.nc")
    evaluation.to_csv(tmp_path / "log.csv", index=False)
    assert main(f"threshold {tmp_path}/t.nc --check {tmp_path}/log.csv".split()) == 0


def test_the_promise_holds_per_search_of_a_gallery(system):
    norm = bn.fit(system.trials(people=300, repeats=1), "z")
    strangers = system.trials(people=1000, repeats=1, genuine=0, batch=1)

    def any_of_twenty(threshold):
        return threshold.accepts(strangers).reshape(3, 20, -1).any(axis=1).mean()

    assert any_of_twenty(norm.threshold(0.05)) > 0.3
    threshold = norm.threshold(0.05, gallery=20)
    assert 0.01 < any_of_twenty(threshold) <= 0.05
    assert "per search of 20 models" in threshold.promise
    raised = threshold.check(strangers.assign(score=strangers["score"] + 0.7))
    assert raised.verdict != "held"
    assert any("searches of a full gallery" in finding for finding in raised.findings)
