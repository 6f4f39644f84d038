"""`evaluate`, `bn.metrics` and a threshold's check give the same trials the same intervals."""

import json

import numpy as np
import pytest

import bayesnorm as bn
from bayesnorm.cli import main


@pytest.mark.parametrize(("sign", "new_users"), [(1, False), (-1, False), (1, True)])
def test_evaluate_metrics_and_check_agree(dev, evaluation, tmp_path, capsys, sign, new_users):
    distance = sign < 0
    fit = bn.fit(dev.assign(score=sign * dev["score"]), "raw", distance=distance)
    threshold = fit.threshold(fmr=0.1)
    team = np.where(evaluation["model"].cat.codes % 2, "odd", "even")
    trials = evaluation.assign(score=sign * evaluation["score"], team=team)
    trials.loc[::50, "score"] = np.nan
    if new_users:
        trials[["model", "probe_subject"]] = "new" + trials[["model", "probe_subject"]].astype(str)
    check = threshold.check(trials, by="team", attempts=2, unknown="average")
    cut = float(threshold.lookup.for_unknown[-1] if new_users else threshold.raw[0])

    trials.to_parquet(path := tmp_path / "scores.parquet")
    flags = [f"--threshold={cut!r}", "--by", "team", "--attempts", "2", "--json"]
    flags += ["--distance"] * distance + ["--new-users"] * new_users
    assert main(["evaluate", str(path), *flags]) == 0
    printed = json.loads(capsys.readouterr().out)
    for name in ("fmr", "fnmr", "far", "frr"):
        assert printed["at_threshold"][f"{name}_interval"] == getattr(check, name).to_dict()
    assert printed["groups"] == check.groups.to_dict()

    options = {"threshold": cut, "distance": distance}
    for name in ("fmr", "fnmr"):
        found = bn.metrics.interval(name, trials, new_users=new_users, **options)
        rate = getattr(check, name)
        assert (found.low, found.high, found.prob) == pytest.approx(
            (rate.lower, rate.upper, rate.prob)
        )


def test_a_models_fmr_has_the_interval_that_a_check_gives_it(dev, evaluation):
    threshold = bn.fit(dev, "raw").threshold(fmr=0.1)
    trials = evaluation[evaluation["model"].cat.codes < 3]
    checked = threshold.check(trials, by="model").groups.table[["fmr_lower", "fmr_upper"]]
    table = bn.metrics.per_model(trials, threshold=float(threshold.raw[0]))
    np.testing.assert_allclose(table[["fmr_low", "fmr_high"]], checked)
