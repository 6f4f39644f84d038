"""Nothing that is saved after `drop` holds the person's id, its hash, or their scores."""

import numpy as np
import pandas as pd
import pytest

import bayesnorm as bn
from bayesnorm.cli import main
from bayesnorm.data.records import hashed
from bayesnorm.errors import UnknownModelError

PERSON = "annabel@example.org"


def traces(trials, ids):
    """The bytes of these ids and of their hashes, and those of the scores of their trials."""
    theirs = trials.filter(["model", "probe_subject", "model_subject"]).isin(ids).any(axis=1)
    scores = trials.loc[theirs].filter(["score", "face", "voice"]).stack().dropna().to_numpy()
    named = [*(name.encode() for name in ids), *(key.tobytes() for key in hashed(pd.Index(ids)))]
    return named, [score.tobytes() for score in scores[:200]]


def saved(made, path, **options):
    path.unlink(missing_ok=True)
    made.save(path, **options)
    return path.read_bytes()


def found(needles, content):
    return sum(needle in content for needle in needles)


def renamed(trials, old, new):
    columns = trials.filter(["model", "probe_subject", "model_subject"]).astype(str)
    return trials.assign(**columns.replace(old, new))


def roles(dev):
    """By role: trials in which `PERSON` has it, and the ids that must go with them."""
    both = renamed(dev, ["user07", "impostor0-3"], PERSON)
    both = both[(both["label"] == "genuine") | (both["model"] != both["probe_subject"])]
    owner = renamed(dev, ["user07", "user08"], ["phone", "tablet"])
    owner["probe_subject"] = owner["probe_subject"].replace(["phone", "tablet"], PERSON)
    owner["model_subject"] = owner["model"].replace(["phone", "tablet"], PERSON)
    return {
        "user and impostor": (both, [PERSON]),
        "impostor alone": (renamed(dev, "impostor0-3", PERSON), [PERSON]),
        "owner of two models": (owner, [PERSON, "phone", "tablet"]),
    }


@pytest.mark.parametrize("role", ["user and impostor", "impostor alone", "owner of two models"])
def test_a_person_leaves_no_trace_in_a_fit_or_its_threshold(dev, role, tmp_path):
    trials, ids = roles(dev)[role]
    norm, path = bn.fit(trials, "z"), tmp_path / "saved.nc"
    threshold, (named, scores) = norm.threshold(0.05), traces(trials, ids)
    assert found(named, saved(norm, path))
    assert found(scores, saved(threshold, path))

    smaller = norm.drop(PERSON)
    extended = bn.load(path).extend(smaller)
    for made in (smaller, extended, smaller.threshold(0.05)):
        assert found(named + scores, saved(made, path)) == 0
    assert found(named + scores, saved(smaller, path, scoring_only=True)) == 0
    np.testing.assert_array_equal(extended.raw, threshold.raw.sel(model=smaller.models.to_numpy()))


def test_that_holds_with_several_systems(fused, decision, table, tmp_path):
    ids = ["user03", "impostor0-14"]
    smaller, (named, scores) = fused.drop(ids), traces(table, ids)
    assert found(scores, saved(fused, tmp_path / "fit.nc")) == len(scores)
    for made in (smaller, decision.extend(smaller)):
        assert found(named + scores, saved(made, tmp_path / "fit.nc")) == 0
    assert smaller.threshold(0.05).units == decision.units - 1


def test_that_holds_for_fcdt(fcdt, rule, calibration, adapted, tmp_path):
    models, path = adapted["model"].unique()[:2], tmp_path / "saved.nc"
    cohort = renamed(adapted[adapted["model"].isin(models)], models[0], PERSON)
    enrolled = fcdt.enroll(cohort)
    volunteer = calibration.query("label == 'impostor'")["probe_subject"].iloc[0]
    named, scores = traces(cohort, [PERSON])[0], traces(calibration, [volunteer])[1]
    named.append(hashed(pd.Index([volunteer])).tobytes())
    assert found(named, saved(enrolled, path)) == len(named)

    smaller = enrolled.drop([PERSON, volunteer])
    assert found(named + scores, saved(smaller, path)) == 0
    extended = rule.extend(enrolled).extend(bn.load(path))
    assert found(named + scores, saved(extended, path)) == 0
    assert extended.check(calibration).verdict == "inconclusive"  # it still knows the others
    assert extended.models.index.tolist() == [models[1]]


def test_the_command_erases_in_place(dev, tmp_path):
    bn.fit(renamed(dev, "impostor0-3", PERSON), "z").save(path := tmp_path / "norm.nc")
    assert main(["enroll", str(path), "--drop", PERSON, "-o", str(path)]) == 0
    assert PERSON.encode() not in path.read_bytes()
    with pytest.raises(UnknownModelError, match="no model or person"):
        bn.load(path).drop(PERSON)


def test_the_command_updates_a_rule_in_place(fcdt, rule, calibration, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    volunteer = calibration.query("label == 'impostor'")["probe_subject"].iloc[0]
    fcdt.drop(volunteer).save("fit.nc")
    scores = traces(calibration, [volunteer])[1]
    assert found(scores, saved(rule, tmp_path / "rule.nc"))
    assert main(["fcdt", "rule.nc", "--extend", "fit.nc", "--rule", "rule.nc"]) == 0
    assert found(scores, (tmp_path / "rule.nc").read_bytes()) == 0
