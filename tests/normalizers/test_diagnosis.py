import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesnorm as bn
from bayesnorm.data import thinning
from bayesnorm.model.diagnosis import Convergence, Diagnosis, Finding, sampling_finding
from bayesnorm.normalizers.combiner import Subset
from bayesnorm.normalizers.diagnosis.calibration import weighted_roc
from bayesnorm.normalizers.weights import Fusion
from bayesnorm.simulation.population import System


@pytest.fixture(scope="module")
def diagnosis(norm):
    return norm.diagnose()


@pytest.fixture(scope="module")
def gaussian():
    return System(models=60, shape="gaussian").trials()


def warnings_of(norm):
    return {finding.check: finding for finding in norm.diagnose().warnings}


def with_scores(trials, rows, scores):
    return trials.assign(score=trials["score"].mask(rows, scores))


def test_a_well_specified_fit_passes_every_check(diagnosis):
    assert diagnosis.ok
    passed = {finding.check for finding in diagnosis if finding.level == "ok"}
    assert passed >= {"sampling", "impostor_tail", "genuine_tail", "misfit"}
    (calibration,) = (finding for finding in diagnosis if finding.check == "calibration")
    assert calibration.message.startswith("No clear miscalibration")
    assert "one sitting cannot show" in calibration.message
    assert "identities" not in {finding.check for finding in diagnosis}
    assert json.loads(json.dumps(diagnosis.to_dict(), allow_nan=False))["ok"]


@pytest.mark.parametrize(("models", "people"), [(10, 40), (100, 13), (2000, 13)])
@pytest.mark.parametrize("person_share", [0, 0.3])
def test_neither_clusters_nor_many_models_raise_an_alarm(models, people, person_share):
    system = System(models, shape="gaussian", person_share=person_share)
    assert not warnings_of(bn.fit(system.trials(people=people), "z"))


@pytest.mark.parametrize("method", ["bayes", "z"])
def test_a_model_with_swapped_labels_is_named(dev, method):
    swapped = (dev["label"] == "genuine") ^ (dev["model"] == "user07")
    trials = dev[["model", "score"]].assign(label=np.where(swapped, "genuine", "impostor"))
    finding = warnings_of(bn.fit(trials, method))["labels"]
    assert finding.models == ("user07",)
    assert "'user07'" in finding.message


@pytest.mark.parametrize("factor", [0, 6])
def test_a_model_with_stuck_or_wild_scores_is_named(gaussian, factor):
    rows = (gaussian["model"] == "user11") & (gaussian["label"] == "impostor")
    trials = with_scores(gaussian, rows, gaussian["score"] * factor)
    finding = warnings_of(bn.fit(trials, "z"))["misfit"]
    assert finding.models == ("user11",)
    assert "spread of impostor scores" in finding.message


def test_a_template_of_the_wrong_person_is_noted(gaussian):
    rows = (gaussian["model"] == "user03") & (gaussian["label"] == "genuine")
    diagnosis = bn.fit(with_scores(gaussian, rows, 0.0), "z").diagnose()
    assert any("user03" in finding.models for finding in diagnosis)


@pytest.mark.parametrize("method", ["bayes", "z"])
def test_a_heavy_impostor_tail_is_caught(gaussian, method):
    rows = (gaussian["label"] == "impostor") & (np.arange(len(gaussian)) % 97 == 0)
    trials = with_scores(gaussian, rows, gaussian["score"] + 6)
    assert "heavier tail" in warnings_of(bn.fit(trials, method))["impostor_tail"].message


def test_one_genuine_score_per_model_leaves_gamma_to_the_prior(system, diagnosis):
    assert "genuine gamma" in warnings_of(bn.fit(system.trials(genuine=1)))["parameters"].message
    assert not any("genuine gamma" in finding.message for finding in diagnosis)


def test_contraction_is_measured_against_the_prior(norm, diagnosis):
    rows = {(row["name"], row["label"]): row for row in diagnosis.details["parameters"]}
    draws = norm.idata["posterior"]["gamma"].sel(hypothesis="genuine")
    row = rows["gamma", "genuine"]
    assert row["contraction"] == pytest.approx(
        1 - float(draws.var()) / stats.beta.var(*row["prior"])
    )
    # One sitting per model says nothing of the correlation inside a sitting.
    assert abs(rows["rho", "genuine"]["contraction"]) < 0.15


def test_sensitivity_foretells_a_refit_with_a_stronger_prior(dev):
    def fitted(power):
        priors = {"genuine": {"mu": (2.0, 0.05 / np.sqrt(power))}}
        norm = bn.fit(dev, priors=priors, warp=False)
        return norm, norm.idata["posterior"]["mu"].sel(hypothesis="genuine")

    (norm, before), (_, after) = fitted(1), fitted(1.1)
    diagnosis = norm.diagnose()
    shifts = {
        (x["name"], x["of"]): x["shift"] for x in diagnosis.details["sensitivity"]["parameters"]
    }
    moved = float((after.mean() - before.mean()) / before.std())
    assert shifts["mu", "genuine"] == pytest.approx(moved / 0.1, rel=0.35)
    assert "mu (genuine)" in warnings_of(norm)["sensitivity"].message


@pytest.mark.parametrize("method", ["bayes", "z"])
def test_one_person_under_two_ids_is_named(method):
    system = System(models=40, separation=7)
    again = system.trials(batch=1).query("model == 'user07' and label == 'genuine'")
    trials = pd.concat([system.trials(), again.assign(probe_subject="twin", label="impostor")])
    finding = warnings_of(bn.fit(trials, method))["identities"]
    assert finding.models == ("user07",)
    assert "'user07' and 'twin', in 3 of 3 trials" in finding.message


def test_a_steady_look_alike_is_noted_and_a_wolf_is_not():
    trials = System(models=15, shape="gaussian", person_share=0).trials(repeats=12)
    owners = trials.query("label == 'genuine'").groupby("model", observed=True)["score"].mean()
    near = owners.clip(lower=3)[trials["model"]].to_numpy()
    person = trials["probe_subject"] == "impostor0-3"
    for rows, named in ((person & (trials["model"] == "user11"), True), (person, False)):
        pairs = bn.fit(with_scores(trials, rows, near), "z").diagnose().details["identities"]
        assert [(x["model"], x["person"]) for x in pairs] == [("user11", "impostor0-3")] * named


def test_the_look_alikes_of_voxceleb_are_named(corpus):
    pairs = bn.fit(corpus / "voxceleb-resnet34l/dev.csv.gz", "z").diagnose().details["identities"]
    assert [{x["model"], x["person"]} for x in pairs] == [{"id11089", "id10912"}]


@pytest.mark.parametrize(("slope", "offset"), [(4, 0), (0.25, 0), (1, 3)])
def test_miscalibrated_llrs_are_caught_with_their_remedy(norm, slope, offset):
    fusion = Fusion([Subset([0], [slope], offset)])
    diagnosis = replace(norm, scorer=replace(norm.scorer, fusion=fusion)).diagnose()
    assert [finding.check for finding in diagnosis.warnings] == ["calibration"]
    assert diagnosis.details["calibration"]["slope"] == pytest.approx(1 / slope, rel=0.25)


def test_classical_methods_get_the_checks_that_apply(gaussian):
    assert set(bn.fit(gaussian, "z").diagnose().details) == {"predictive", "models", "identities"}
    calibrated = bn.fit(gaussian, "z", calibrate=True).diagnose()
    assert calibrated.ok
    assert calibrated.details["calibration"]["slope"] == pytest.approx(1, abs=1e-3)


def test_thinned_evidence_gives_the_same_picture(gaussian, monkeypatch):
    whole = bn.fit(gaussian, "ms-llr").diagnose().details
    monkeypatch.setattr(thinning, "WHOLE_CLASS", 1000)
    monkeypatch.setattr(thinning, "KEPT_TAIL", 500)
    norm = bn.fit(gaussian, "ms-llr")
    assert len(norm.held_out()) < len(gaussian) / 2
    thinned = norm.diagnose().details
    assert thinned["models"] == whole["models"]
    assert thinned["calibration"]["cllr"] == pytest.approx(whole["calibration"]["cllr"], rel=0.03)
    shares = [found["predictive"]["impostor"]["tests"][1]["estimate"] for found in (whole, thinned)]
    assert shares[1] == pytest.approx(shares[0], rel=0.2)


def test_weights_count_as_repeated_trials():
    random = np.random.default_rng(0)
    genuine, weight = np.arange(300) < 100, random.integers(1, 5, 300)
    values = random.normal(2 * genuine - 1)
    repeated = {
        "genuine": values[genuine].repeat(weight[genuine]),
        "impostor": values[~genuine].repeat(weight[~genuine]),
    }
    roc = weighted_roc(values, genuine, weight)
    assert roc.cllr() == pytest.approx(bn.metrics.cllr(**repeated))
    assert roc.min_cllr() == pytest.approx(bn.metrics.min_cllr(**repeated))


def test_missing_classes_and_unknown_people_are_noted(gaussian):
    trials = gaussian[(gaussian["model"] != "user00") | (gaussian["label"] == "impostor")]
    notes = {f.check: f for f in bn.fit(trials.drop(columns="probe_subject"), "f").diagnose()}
    assert notes["no_genuine"].models == ("user00",)
    assert "probe_subject" in notes["people"].message


def test_a_poor_sample_is_a_warning():
    assert sampling_finding(Convergence(1.2, 50, 30, 4000)).level == "warning"


def test_a_diagnosis_shows_the_worst_first_and_text_as_text():
    diagnosis = Diagnosis((Finding("a", "ok", "Fine."), Finding("b", "warning", "<script>")))
    assert repr(diagnosis).splitlines()[:2] == [
        "<Diagnosis> 1 warning, 0 notes, 1 check passed",
        "  warning  <script>",
    ]
    assert "<script>" not in diagnosis._repr_html_()
