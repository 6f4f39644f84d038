import numpy as np
import pandas as pd
import pytest

import bayesnorm as bn
from bayesnorm.errors import InputError, UnknownModelError
from bayesnorm.simulation.population import System

GRID = np.linspace(-1, 6, 15)


def test_an_enrolled_model_scores_close_to_a_refit(norm, dev):
    late = dev["model"].isin(["user05", "user17"])
    without = bn.fit(dev[~late])
    enrolled = without.enroll(dev[late])
    for model in ("user05", "user17"):
        ours, refit = enrolled.normalize(GRID, model), norm.normalize(GRID, model)
        np.testing.assert_allclose(ours[2:], refit[2:], atol=0.3, rtol=0.05)
    np.testing.assert_array_equal(
        enrolled.normalize(GRID, "user00"), without.normalize(GRID, "user00")
    )
    assert "user05" not in without.models
    assert enrolled.provenance["fingerprint"] == norm.provenance["fingerprint"]


def test_scores_enrolled_in_two_batches_count_as_in_one(norm, dev):
    mine = dev[dev["model"] == "user09"]
    first = mine["probe_subject"].astype(str) < "impostor0-2"
    rebuilt = norm.drop("user09").enroll(mine[first]).enroll(mine[~first])
    np.testing.assert_allclose(
        rebuilt.normalize(GRID, "user09"), norm.normalize(GRID, "user09"), atol=1e-4
    )
    assert rebuilt.counts.loc["user09"].tolist() == [120, 3]


def test_a_later_batch_is_a_new_sitting(norm):
    def sitting(scores):
        return pd.DataFrame({"model": "new", "label": "genuine", "score": scores})

    scores = np.linspace(4, 6, 40)
    once, twice = norm.enroll(sitting(scores)), norm.enroll(sitting(scores[::2]))
    twice = twice.enroll(sitting(scores[1::2]))
    weights = [n.model_parameters("new")["gamma1"].sel(label="genuine") for n in (once, twice)]
    assert weights[0] + 0.05 < weights[1]


def test_evidence_enrolled_in_pieces_is_that_of_one_fit(dev):
    norm = bn.fit(dev, "z")
    impostor = dev["label"] == "impostor"
    late = impostor & ((dev["probe_subject"] == "impostor0-3") | (dev.index % 30 == 0))
    pieces = bn.fit(dev[~late], "z").enroll(dev[late])
    held_out = [fit.held_out().sort_values("score")["normalized"] for fit in (norm, pieces)]
    np.testing.assert_allclose(*held_out, atol=1e-9)


def test_replace_forgets_the_old_template(norm, dev):
    other = dev[dev["model"] == "user01"].assign(model="user02").drop(columns="probe_subject")
    replaced, fresh = norm.enroll(other, replace=True), norm.enroll(other.assign(model="fresh"))
    np.testing.assert_array_equal(
        replaced.normalize(GRID, "user02"), fresh.normalize(GRID, "fresh")
    )
    pd.testing.assert_frame_equal(replaced.counts.sort_index(), norm.counts)


def test_mistakes_in_enrolment_are_refused(norm, dev, evaluation):
    with pytest.raises(InputError, match="count twice"):
        norm.enroll(pd.concat([dev, evaluation]))
    with pytest.raises(InputError, match="count twice"):
        norm.enroll(dev[dev["model"] == "user01"])
    framed = bn.fit(dev.assign(training_frames=100), "z")
    adapted = dev.head(2).assign(training_frames=200)
    with pytest.raises(InputError, match="replace=True"):
        framed.enroll(adapted)
    assert framed.enroll(adapted, replace=True).counts.loc["user00"].tolist() == [0, 2]


def test_drop_forgets_a_model_and_its_trials(norm):
    smaller = norm.drop(["user00", "user30"])
    np.testing.assert_array_equal(smaller.normalize(GRID, "user31"), norm.normalize(GRID, "user31"))
    assert len(smaller.held_out()) == 58 * 123
    with pytest.raises(UnknownModelError, match="user30"):
        smaller.normalize(1.0, "user30")
    with pytest.raises(UnknownModelError, match="user30"):
        smaller.drop("user30")


@pytest.mark.parametrize(("method", "tolerance"), [("z", 1e-9), ("ms-llr", 0.02), ("bayes", 0.25)])
def test_holding_out_by_subtraction_agrees_with_a_refit(dev, method, tolerance):
    norm = bn.fit(dev, method)
    wolf = dev[dev["label"] == "impostor"].groupby("probe_subject", observed=True)["score"].mean()
    theirs = dev["probe_subject"] == wolf.idxmax()
    trials = dev[theirs].nlargest(40, "score")
    refit = bn.fit(dev[~theirs], method).normalize(trials["score"], trials["model"])
    held_out = norm.held_out().set_index("score")["normalized"][trials["score"]]
    np.testing.assert_allclose(held_out, refit, atol=tolerance, rtol=tolerance / 3)
    assert held_out.mean() > norm.normalize(trials["score"], trials["model"]).mean()


def test_a_genuine_score_leaves_with_its_session(dev):
    mine = dev.index[(dev["model"] == "user04") & (dev["label"] == "genuine")]
    trials = dev.assign(session=np.where(dev.index == mine[2], "later", "first"))
    score = dev["score"][mine[0]]
    held_out = bn.fit(trials, "midpoint").held_out().set_index("score")["normalized"][score]
    refit = bn.fit(trials.drop(mine[:2]), "midpoint")
    assert held_out == pytest.approx(refit.normalize(score, "user04"))


def test_scores_of_one_sitting_predict_the_fnmr_of_later_ones():
    system = System(models=300, seed=6)
    threshold = bn.fit(system.trials(people=15, repeats=1, genuine=10)).threshold(fnmr=0.05)
    later = pd.concat([system.trials(people=1, batch=batch) for batch in range(1, 11)])
    later = later[later["label"] == "genuine"]
    rejected = 1 - threshold.accepts(later["score"], later["model"]).mean()
    assert rejected == pytest.approx(threshold.fnmr.estimate, abs=0.008)
