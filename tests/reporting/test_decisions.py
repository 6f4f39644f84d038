"""A report's figures are those of the threshold's real decisions, counted here one by one."""

import json

import numpy as np
import pytest

import bayesnorm as bn
from bayesnorm.cli import main
from bayesnorm.plots import report as drawings
from tests.pages import Page, first_screen


@pytest.fixture(scope="module")
def z(dev):
    return bn.fit(with_groups(dev), "z")


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    """Figures take most of a report's time, and test_report.py covers them."""
    monkeypatch.setattr(drawings.Figure, "savefig", lambda *_, **__: None)


def with_groups(trials):
    return trials.assign(band=np.where(trials["model"].cat.codes % 2, "<old>", "young"))


def as_newcomers(trials):
    ids = trials[["model", "probe_subject"]].astype(str)
    return trials.assign(**ids.replace("user1", "new1", regex=True))


def errors(threshold, trials, **options):
    accepted, genuine = threshold.accepts(trials, **options), trials["label"] == "genuine"
    return {"fmr": (accepted & ~genuine).sum(), "fnmr": (~accepted & genuine).sum()}


def errors_of(rates):
    return {about: rates[about]["errors"] for about in ("fmr", "fnmr")}


def test_missing_scores_count_as_rejections_and_fail_the_test(z, evaluation):
    threshold, genuine = z.threshold(fmr=0.05), evaluation["label"] == "genuine"
    assert bn.report(z, evaluation, threshold, None, fnmr=0.25).headline.startswith("Pass")
    lost = genuine & (np.arange(len(evaluation)) % 10 < 3)
    trials = evaluation.assign(score=evaluation["score"].mask(lost))
    report = bn.report(z, trials, threshold, None, fnmr=0.25)
    rates, rejected = report.to_dict()["evaluation"]["rates"], errors(threshold, trials)["fnmr"]
    assert rates["failure_to_acquire"]["genuine"]["estimate"] == pytest.approx(0.3)
    assert rates["fnmr"]["upper"] < 0.25
    assert f"FRR: {rejected}/600" in first_screen(report)
    assert report.headline == "Fail: too many genuine users rejected."


def test_a_test_that_is_too_small_to_confirm_a_target_fails(z, evaluation):
    threshold = z.threshold(fmr=0.05)
    counted = threshold.check(evaluation).fnmr.estimate
    report = bn.report(z, evaluation, threshold, None, fnmr=1.05 * counted)
    rows = report.to_dict()["acceptance"]["requirements"]
    assert [row["verdict"] for row in rows] == ["held", "inconclusive"]
    assert report.headline.startswith("Fail: the evaluation does not confirm")


@pytest.mark.parametrize("word", ["Not confirmed", "Not met"])
def test_a_requirements_row_names_the_group_at_fault(z, evaluation, word):
    threshold, trials = z.threshold(fmr=0.1, by="band"), with_groups(evaluation)
    old = (trials["band"] == "<old>") & (trials["label"] == "impostor")
    if word == "Not met":  # a fifth of the old's impostors pass, and none of the young's
        shift = np.where(old, -np.quantile(threshold.margins(trials[old]), 0.8), -100)
        trials["score"] += shift * (trials["label"] == "impostor")
    else:  # only two people try the old
        trials = trials[~old | trials["probe_subject"].isin(["impostor1-10", "impostor1-11"])]
    report = bn.report(z, trials, threshold, None, fnmr=0.9)
    first, second = report.to_dict()["acceptance"]["requirements"]
    (own,) = first["groups"]
    assert (own["group"], second["groups"]) == ("<old>", [])
    assert first["rate"]["lower"] < 0.1 < own["rate"]["upper"]
    assert f"{word} for <old>" in Page(report.html).text


def test_a_row_says_why_fitted_trials_confirm_nothing(z, dev):
    report = bn.report(z, dev, path=None, fmr=0.05, fnmr=0.9, confidence=0.6)
    row = report.to_dict()["acceptance"]["requirements"][0]
    assert (row["verdict"], "also fitted" in row["reason"]) == ("inconclusive", True)


def test_groups_newcomers_and_levels_are_counted_at_their_own_cuts(z, evaluation):
    trials, options = as_newcomers(with_groups(evaluation)), {"unknown": "average"}
    report = bn.report(z, trials, path=None, fmr=0.05, by="band", **options)
    content, threshold = report.to_dict(), z.threshold(fmr=0.05, by="band")
    assert errors_of(content["evaluation"]["counts"]) == errors(threshold, trials, **options)
    for row in content["evaluation"]["groups"]["groups"]:
        own = trials[trials["band"] == row["group"]]
        assert errors_of(row) == errors(threshold, own, **options)
    new = trials[trials["model"].str.startswith("new")]
    _, unknown = content["standings"]
    assert (unknown["group"], unknown["models"]) == ("unknown", 10)
    assert errors_of(unknown) == errors(threshold, new, **options)
    worst = content["risk"]["counted"]["models"][0]
    own = new[new["model"] == worst["model"]]
    assert worst["errors"] == errors(threshold, own, **options)["fmr"]
    laxest = z.threshold(level="MEDIUM-LOW", by="band")
    assert errors_of(content["levels"][-1]["evaluation"]) == errors(laxest, trials, **options)
    assert "FMR disparity" in Page(report.html).text
    assert "<old>" not in report.html


def test_groups_that_only_the_evaluation_names_get_rates_but_no_promise(z, evaluation):
    trials = with_groups(evaluation).rename(columns={"band": "device"})
    report = bn.report(z, trials, path=None, by="device")
    assert len(report.to_dict()["evaluation"]["groups"]["groups"]) == 2
    assert "The promise is not about these groups" in Page(report.html).text


def test_transactions_lead_where_logins_allow_retries(z, evaluation):
    report = bn.report(z, evaluation, path=None, fmr=0.05, attempts=3)
    impostors = evaluation.query("label == 'impostor'")
    accepted = impostors.assign(passed=z.threshold(fmr=0.05, attempts=3).accepts(impostors))
    logins = accepted.groupby(["model", "probe_subject"], observed=True)["passed"].any()
    assert f"FAR in 3 attempts: {logins.sum()}/2,400" in first_screen(report)


def test_a_log_without_labels_shows_rejections_and_no_error_rate(z, evaluation):
    log = evaluation.query("label == 'genuine'")[["model", "score"]]
    threshold = z.threshold(fmr=0.05)
    report = bn.report(z, log, threshold, None)
    content = report.to_dict()
    assert f"{(~threshold.accepts(log)).sum()}/600 in the log" in first_screen(report)
    assert content["evaluation"]["counts"] == {"fmr": None, "fnmr": None}
    assert content["det"]["trials"] == "development"


def test_evened_out_models_are_ranked_by_their_counts(z, evaluation):
    threshold = z.threshold(fmr=0.05, per_model=True)
    listed = bn.report(z, evaluation, threshold, None).to_dict()["risk"]["models"]
    impostors = evaluation.query("label == 'impostor'")
    later = impostors[threshold.accepts(impostors)]["model"].astype(str).value_counts()
    most = threshold.table["errors"].add(later, fill_value=0).nlargest(10)
    assert [row["errors"] + row["evaluation_errors"] for row in listed] == most.tolist()


def test_a_fused_fit_is_reported_from_its_table(dev, evaluation):
    def two(trials):
        noise = np.random.default_rng(len(trials)).normal(size=(2, len(trials)))
        columns = {"finger": trials["score"] + 2 * noise[0], "quality": noise[1]}
        return trials.assign(**columns).rename(columns={"score": "face"})

    fused = bn.fit(two(dev), systems=["face", "finger"], covariates=["quality"])
    threshold, trials = fused.threshold(fmr=0.05), two(evaluation)
    report = bn.report(fused, trials, threshold, None)
    content = report.to_dict()
    assert errors_of(content["evaluation"]["counts"]) == errors(threshold, trials)
    assert len(content["posterior"]["predictive"]) == 8
    assert "combines the systems face, finger. It allows for quality" in Page(report.html).text


def test_the_command_describes_the_test_and_exits_with_a_fail(z, evaluation, tmp_path, capsys):
    z.save(fit := tmp_path / "norm.nc")
    as_newcomers(evaluation).to_csv(later := tmp_path / "later.csv", index=False)
    command = ["report", str(fit), str(later), "-o", str(tmp_path / "report.html"), "--fmr", "5%"]
    assert main(command) == 1
    assert "--unknown average" in capsys.readouterr().err
    command += ["--unknown", "average", "--tester", "A lab", "--json"]
    assert main([*command, "--fnmr", "0.1%"]) == 3
    assert json.loads(capsys.readouterr().out)["test"]["tester"] == "A lab"
    assert main([*command, "--fnmr", "50%"]) == 0


def test_the_bob_files_go_from_fit_to_a_checked_report(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dev, test = (str(corpus / "formats" / f"bob-{half}-4col.txt") for half in ("dev", "test"))
    assert main(["fit", dev, "-o", "norm.nc"]) == 0
    assert main(["report", "norm.nc", test, "--unknown", "average", "-o", "report.json"]) == 0
    check = json.loads((tmp_path / "report.json").read_text())["evaluation"]["check"]
    assert check["verdict"] != "violated"
    assert check["fnmr"]["estimate"] < 1
