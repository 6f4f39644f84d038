import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta

import bayesnorm as bn
from bayesnorm.data.records import model_owners
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.trials import as_trials


def symmetric_trials(seed):
    scores = np.random.default_rng(seed).standard_normal((80, 80))
    model, person = np.indices(scores.shape).reshape(2, -1)
    scores = np.triu(scores) + np.triu(scores, 1).T + 9 * np.eye(80)
    return as_trials({"model": model, "probe_subject": person, "score": scores.ravel()})


def test_independent_trials_give_the_binomial_bound_on_both_sides():
    scores = np.r_[np.arange(100.0), np.arange(100.0) + 90]
    labels = np.repeat(["impostor", "genuine"], 100)
    trials = as_trials({"model": np.tile(np.arange(100), 2), "label": labels, "score": scores})
    evidence = Evidence.of(trials, scores).assuming(assume_independent=True)
    for about in ("fmr", "fnmr"):
        rate = evidence.rate(95, about)
        assert (rate.errors, rate.upper) == (5, pytest.approx(beta.ppf(0.95, 6, 95), rel=1e-3))
    with pytest.raises(ValueError, match="read-only"):
        evidence.value[0] = 1


def test_a_fit_and_a_check_find_the_same_owners():
    trials = as_trials(
        {
            "model": ["a1", "a1", "a2", "b1", "b1"],
            "model_subject": ["a", "a", "a", "b", "b"],
            "probe_subject": ["a", "x", "y", "b", "x"],
            "score": [3.0, 0.1, 0.2, 2.0, 0.3],
        }
    )
    assert model_owners(trials).to_dict() == {"a1": "a", "a2": "a", "b1": "b"}
    fitted = bn.fit(trials, "raw").scorer.held_out()
    assert set(fitted.owner) == set(Evidence.of(trials, trials["score"]).owner)
    assert len(set(fitted.owner)) == 2


def test_the_report_and_the_check_pair_mirrored_trials_alike():
    norm, later = bn.fit(symmetric_trials(0), "raw"), symmetric_trials(1)
    threshold = norm.threshold(0.06)
    rate = threshold.check(later).fmr
    curve = bn.report(norm, later, threshold, None).to_dict()["curves"]["evaluation"]["fmr"]
    lower, upper = (
        np.interp(rate.estimate, curve["estimate"][::-1], curve["band"][end][::-1])
        for end in ("lower", "upper")
    )
    assert upper - lower == pytest.approx(rate.upper - rate.lower, rel=0.1)


def test_other_columns_survive_a_fit_an_enrolment_and_a_file(dev, evaluation, tmp_path):
    def marked(trials):
        return trials.assign(
            **{"a/b": np.where(trials["score"] > 1, "hi", "lo")}, twice=2 * trials["score"]
        )

    newcomers = marked(evaluation.head(500).assign(model="new", probe_subject="x"))
    bn.fit(iter([marked(dev[:3000]), marked(dev[3000:])]), "z").enroll(newcomers).save(
        tmp_path / "n.nc"
    )
    evidence = bn.load(tmp_path / "n.nc").scorer.held_out()
    np.testing.assert_array_equal(evidence.columns["twice"], 2 * evidence.score)
    groups = evidence.by("a/b")
    assert groups["lo"].score.max() <= 1 < groups["hi"].score.min()
    assert len(evidence) == len(dev) + 500


def test_alike_models_have_alike_risks_however_few_trials_one_has():
    scores = np.random.default_rng(0).standard_normal((50, 400))
    model, person = np.indices(scores.shape).reshape(2, -1)
    impostors = pd.DataFrame(
        {"model": model, "probe_subject": person + 99, "score": scores.ravel()}
    )
    lone = pd.DataFrame({"model": [50], "probe_subject": [99], "score": [2.0]})
    genuine = pd.DataFrame(
        {"model": range(51), "probe_subject": range(51), "score": 5 + scores[0, :51]}
    )
    threshold = bn.fit(pd.concat([impostors, lone, genuine]), "raw").threshold(0.01)
    assert threshold.risk["fmr"].max() < 0.02


def test_a_caller_cannot_change_a_thresholds_table(threshold):
    before = threshold.raw.values
    table = threshold.table
    table["threshold"] = -99.0
    np.testing.assert_array_equal(threshold.raw, before)
