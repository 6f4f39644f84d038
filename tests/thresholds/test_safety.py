"""A threshold fails closed, claims no more than it knows, and gives nobody away."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesnorm as bn
from bayesnorm.cli import main
from bayesnorm.errors import InputError, RefusalError
from bayesnorm.simulation.population import System


@pytest.fixture(scope="module")
def z(dev):
    return bn.fit(dev, "z")


def test_a_threshold_is_refused_with_another_fit_or_a_retrained_model(
    z, dev, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    own = dev[dev["model"] == "user00"]
    z.threshold(0.05).save("old.nc")
    z.enroll(own.assign(score=own["score"] + 3), replace=True).save("new.nc")
    bn.fit(dev, "f").save("other.nc")
    own.to_csv("live.csv", index=False)
    for fit, cause in (("other.nc", "not the one"), ("new.nc", "--extend")):
        assert main(["score", fit, "live.csv", "--threshold", "old.nc", "-o", "out.csv"]) == 1
        assert cause in capsys.readouterr().err
    assert main(["threshold", "old.nc", "--extend", "new.nc", "-o", "wider.nc"]) == 0
    assert main(["score", "new.nc", "live.csv", "--threshold", "wider.nc", "-o", "out.csv"]) == 0
    assert not pd.read_csv("out.csv").query("label == 'impostor'")["accepted"].any()


def test_trials_of_another_template_are_refused(dev):
    threshold = bn.fit(dev.assign(training_frames=500), "z").threshold(0.05)
    assert threshold.accepts(dev.assign(training_frames=500)).any()
    with pytest.raises(InputError, match="training_frames"):
        threshold.accepts(dev.assign(training_frames=900))


@pytest.mark.parametrize("aim", [{"fmr": 0.05}, {"fmr": 0.4}, {"prior": 0.999999}])
def test_the_worst_score_never_passes(dev, aim):
    norm = bn.fit(dev.assign(score=(np.maximum(dev["score"] - 3, 0) * 40).round()), "ms-llr")
    threshold = norm.threshold(**aim)
    assert not threshold.accepts(0.0, [*norm.models, "?"], unknown="average").any()
    assert threshold.accepts(900.0, norm.models).all()


def test_an_fnmr_that_the_worst_score_alone_exceeds_is_refused(dev):
    norm = bn.fit(dev.assign(score=np.maximum(dev["score"], 4.5)), "raw")
    with pytest.raises(RefusalError, match="worst score"):
        norm.threshold(fnmr=0.15)


def test_no_model_is_left_wide_open_and_the_capped_ones_are_named():
    system = System(models=300, seed=3)
    trials = system.trials(people=60, repeats=1)
    weak = (trials["model"] == "user007") & (trials["label"] == "genuine")
    trials.loc[weak, "score"] = system.truth["impostor_mean"]["user007"] - 1
    norm = bn.fit(trials, "eer")
    threshold = norm.threshold(0.01)
    assert system.fmr(norm.scorer.raw_cuts(threshold.value)[:-1])[7] > 0.25
    assert system.fmr(threshold.raw)[7] < 0.17
    assert threshold.risk["fmr"].max() < 0.105
    assert "user007" in threshold.to_dict()["capped"]
    assert "cap the FMR" in repr(threshold)


def test_a_model_that_no_score_can_pass_is_named(dev):
    scores = dev["score"] + 7 * (dev["model"] == "user05")
    threshold = bn.fit(dev.assign(score=scores.clip(upper=7)), "z").threshold(0.01)
    assert threshold.to_dict()["never_accepted"] == ["user05"]
    assert "No score can be accepted" in repr(threshold)


def test_a_score_outside_the_bounds_is_never_accepted(dev, tmp_path):
    distances = dev.assign(score=20 - dev["score"])
    threshold = bn.fit(distances, "z", distance=True, bounds=(0, np.inf)).threshold(0.05)
    threshold.save(tmp_path / "t.nc")
    for deployed in (threshold, bn.load(tmp_path / "t.nc")):
        assert deployed.accepts([-1.0, -9999.0, 0.0], "user00").tolist() == [False, False, True]
        assert not deployed.accepts({"model": ["user00"], "score": [-1.0]}).any()
    assert (
        threshold.check(
            distances.assign(score=distances["score"].mask(dev.index < 7, -1))
        ).failures_to_acquire
        == 7
    )
    threshold.to_csv(tmp_path / "t.csv")
    row = pd.read_csv(tmp_path / "t.csv").iloc[0]
    assert (row["accept_if"], row["score_limit"]) == ("score <= threshold", 0)


@pytest.mark.parametrize(
    "coarse", [lambda x: (2 * x + 1000).round(), lambda x: np.log(x.round() + 50)]
)
@pytest.mark.parametrize("method", ["raw", "z"])
def test_float32_gives_the_same_decisions_on_tied_scores(dev, coarse, method):
    trials = dev.assign(score=coarse(dev["score"]))
    threshold = bn.fit(trials, method).threshold(0.05)
    cuts = threshold.raw.to_series()[trials["model"]].to_numpy(np.float32)
    np.testing.assert_array_equal(
        trials["score"].to_numpy(np.float32) >= cuts, threshold.accepts(trials)
    )


@pytest.mark.parametrize(
    "rounded",
    [
        lambda x: x.round(6),
        lambda x: x.round(1),
        lambda x: x.astype("f4"),
        lambda x: x.map("{:.5g}".format).astype(float),
    ],
)
def test_rounded_development_scores_cannot_confirm_a_threshold(
    z, dev, evaluation, rounded, tmp_path
):
    z.threshold(0.2, confidence=0.99).save(tmp_path / "t.nc")
    threshold = bn.load(tmp_path / "t.nc")
    again, fresh = (threshold.check(x.assign(score=rounded(x["score"]))) for x in (dev, evaluation))
    assert again.verdict == "inconclusive"
    assert again.repeated_trials > 7000
    assert fresh.repeated_trials == 0


@pytest.mark.parametrize("scoring_only", [False, True])
def test_enrolled_trials_cannot_confirm_a_threshold(z, scoring_only, tmp_path):
    new = System(models=200, seed=8).trials(people=200, repeats=1, batch=7)
    new["model_subject"] = new["model"]
    new["model"] = new["model"].cat.rename_categories(lambda name: f"new-{name}")
    z.save(tmp_path / "n.nc", scoring_only=scoring_only)
    check = z.threshold(0.05).extend(bn.load(tmp_path / "n.nc").enroll(new)).check(new)
    assert check.fmr.upper < 0.05
    assert (check.verdict, check.repeated_trials > 0) == ("inconclusive", True)


def test_without_sessions_fnmr_allows_for_scores_that_fall_on_later_days():
    system = System(models=400, shape="gaussian", seed=2)
    dev, later = system.trials(people=30, repeats=1), system.trials(people=2, genuine=20, batch=1)
    later["score"] -= 0.5 * (later["label"] == "genuine")
    norm = bn.fit(dev, "ms-llr")
    assert norm.threshold(fnmr=0.3).check(later).fnmr.estimate < 0.3
    strict = norm.threshold(0.005)
    assert strict.check(later).fnmr.estimate < strict.fnmr.upper
    assert "later days" in strict.fnmr_basis
    days = bn.fit(dev.assign(session=np.arange(len(dev)) % 3), "ms-llr").threshold(0.005)
    assert days.fnmr.upper - days.fnmr.estimate < (strict.fnmr.upper - strict.fnmr.estimate) / 2


def test_a_saved_threshold_is_the_same_whoever_the_impostors_were(dev, tmp_path):
    def numbers(trials):
        bn.fit(trials, "raw").threshold(0.05).save(tmp_path / "t.nc")
        with xr.open_datatree(tmp_path / "t.nc", engine="h5netcdf") as tree:
            arrays = [x.values for node in tree.subtree for x in node.data_vars.values()]
        return np.concatenate([x for x in arrays if x.dtype == np.uint64])

    others = dev["probe_subject"].cat.rename_categories(lambda x: x.replace("impostor", "+49"))
    np.testing.assert_array_equal(numbers(dev), numbers(dev.assign(probe_subject=others)))


def test_a_program_finds_every_exported_id(dev, tmp_path):
    ids = ["+1-555-0100", "@alice", "'@alice", "=1+1", "007"]
    names = dict(zip(dev["model"].cat.categories, ids, strict=False))
    trials = dev.assign(model_subject=dev["model"], model=dev["model"].cat.rename_categories(names))
    bn.fit(trials, "z").threshold(0.05).to_csv(tmp_path / "t.csv")
    with (tmp_path / "t.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert set(ids) <= {json.loads(row["model_json"]) for row in rows}
    assert not [row for row in rows if row["model"][0] in "=@"]


@pytest.mark.parametrize(
    ("sign", "bounds", "code"),
    [
        (1, None, None),
        (-1, None, None),
        (-1, (0, np.inf), -1),
        (1, (0, 100), 101),
        (-1, None, -9999),
    ],
)
def test_the_export_decides_as_accepts_does(dev, sign, bounds, code, tmp_path):
    scores = (20 + sign * dev["score"]).mask((dev.index % 50 == 0) & bool(code), code)
    trials = dev.assign(score=scores)
    threshold = bn.fit(trials, "z", distance=sign < 0, bounds=bounds).threshold(0.05)
    threshold.to_csv(tmp_path / "t.csv")
    rows = pd.read_csv(tmp_path / "t.csv", index_col="model").loc[trials["model"]].reset_index()
    passes = sign * (scores - rows["threshold"]) >= 0
    if "score_limit" in rows:
        passes &= sign * (scores - rows["score_limit"]) <= 0
    np.testing.assert_array_equal(passes, threshold.accepts(trials))


def test_an_extrapolated_target_is_not_passed_off_as_a_measured_bound(z):
    assert z.threshold(1e-6, extrapolate=True).fmr.upper > 1e-4
    assert "EXTRAPOLATED" in z.threshold(fnmr=0.06).promise


def test_files_to_deploy_and_dropped_users_give_no_owner_away(dev, tmp_path):
    people = dev["probe_subject"].astype(str).replace("impostor0-1", "user03")
    trials = dev.assign(
        model_subject=dev["model"], probe_subject=people, email=people + "@example.org"
    )
    trials = trials.query("label == 'genuine' or model != probe_subject")
    norm = bn.fit(trials.assign(model=trials["model"].cat.codes), "z")
    norm.save(tmp_path / "light.nc", scoring_only=True)
    owner = pd.util.hash_array(np.array(["user03"], object)).tobytes()
    assert owner not in (tmp_path / "light.nc").read_bytes()
    norm.drop(3).save(tmp_path / "less.nc")
    assert b"user03" not in (tmp_path / "less.nc").read_bytes()


def test_a_failure_code_that_the_fit_never_saw_is_not_enrolled(z):
    trials = {"model": ["a"] * 3, "label": ["impostor"] * 3, "score": [-9999, 0.1, 0.5]}
    assert z.enroll(trials).counts["impostor"]["a"] == 2
