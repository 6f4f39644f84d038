import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import bayesnorm as bn
from bayesnorm.cli import main
from bayesnorm.errors import UnknownModelError
from bayesnorm.simulation.two_systems import SYSTEMS, TwoSystems

WORLD = TwoSystems(models=20, cohort=12, seed=2)


@pytest.fixture(scope="module")
def parts():
    """Development and evaluation trials of different users, and both kinds of cohort scores."""
    batches = [WORLD.trials(people=25, repeats=1, genuine=5, batch=batch) for batch in range(3)]
    dev, evaluation, probes = (trials for trials, _ in batches)
    first = [half["model"].cat.codes < 12 for half in (dev, evaluation)]
    probes = probes[probes["label"] == "impostor"].drop(columns="label")
    return dev[first[0]], evaluation[~first[1]], pd.concat(x for _, x in batches), probes


def test_logistic_fusion_is_scikit_learns(parts):
    dev, evaluation, *_ = parts
    options = {"systems": SYSTEMS, "covariates": ["duration"], "unknown": "average"}
    result = bn.compare(dev, evaluation, methods=["z"], **options)
    first, second = (np.c_[x[SYSTEMS], np.log(x["duration"])] for x in (dev, evaluation))
    plain = LogisticRegression(class_weight="balanced").fit(100 * first, dev["label"] == "genuine")
    theirs = plain.decision_function(100 * second)  # the scale makes its penalty negligible
    ours = result.systems["face + voice"].llrs["raw"]
    assert np.corrcoef(ours, theirs)[0, 1] > 0.995
    assert np.std(ours) == pytest.approx(np.std(theirs), rel=0.15)


def test_other_people_need_a_cohort_or_leave_to_be_average(parts):
    dev, evaluation, models, probes = (
        x.assign(score=x["face"]).drop(columns=SYSTEMS) for x in parts
    )
    with pytest.raises(UnknownModelError, match=r"cohort_probes.*unknown=\"average\""):
        bn.compare(dev, evaluation)
    cohorts = {"cohort_models": models, "cohort_probes": probes}
    result = bn.compare(dev, evaluation, methods=["t", "s", "as"], **cohorts).systems["score"]
    np.testing.assert_allclose(result.scores["s"], bn.cohort.s_norm(evaluation, **cohorts)["score"])
    assert np.std(result.scores["as"] - result.scores["s"]) > 0.1


def test_from_files_to_decisions_with_the_commands(parts, tmp_path, monkeypatch, capsys):
    def run(command):
        assert main([*command.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    names = "dev", "eval", "models", "probes"
    for name, part in zip(names, parts, strict=True):
        part.assign(voice=-part["voice"]).to_csv(f"{name}.csv", index=False)
    systems = "--systems face voice --distance-systems voice"
    for name in ("dev", "eval"):
        run(f"attach {name}.csv --cohort-models models.csv {systems} -o {name}-attached.csv")
    made = run(f"fit dev-attached.csv {systems} --covariates duration device -o norm.nc")
    assert {"voice_cohort_top", "device"} < set(made["covariates"])
    run("enroll norm.nc probes.csv -o wider.nc")
    run("threshold norm.nc --fmr 10% -o first.nc")
    checked = run(
        "threshold first.nc --extend wider.nc -o t.nc --onnx t.onnx --check eval-attached.csv"
    )
    run("score wider.nc eval-attached.csv --threshold t.nc -o scored.csv")
    run("report norm.nc eval-attached.csv --threshold first.nc --unknown average -o report.html")

    scored = pd.read_csv("scored.csv")
    cohort = {"cohort_models": "models.csv", "systems": SYSTEMS, "distance": {"voice": True}}
    expected = bn.load("wider.nc").normalize(bn.cohort.attach("eval.csv", **cohort))
    np.testing.assert_allclose(scored["normalized"], expected, atol=1e-6)
    assert (
        checked["check"]["fmr"]["errors"] == scored.query("label == 'impostor'")["accepted"].sum()
    )

    cohorts = "--cohort-models models.csv --cohort-probes probes.csv"
    table = pd.DataFrame(run(f"compare dev.csv eval.csv {systems} {cohorts}")["table"])
    assert table["method"].tolist() == ["raw", "z", "f", "ms-llr", "t", "s", "as", "bayes"]
    assert table["cllr"].iloc[-1] < table["cllr"].iloc[0]
