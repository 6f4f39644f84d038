import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import bayesnorm as bn
from bayesnorm.cli import main
from bayesnorm.errors import InputError, InsufficientDataError, UnknownModelError
from bayesnorm.reporting import sections
from tests.pages import Page, first_screen


@pytest.fixture(scope="module")
def report(norm, evaluation, threshold):
    return bn.report(norm, evaluation, threshold, None)


@pytest.fixture(scope="module")
def z(dev):
    return bn.fit(dev, "z")


def anonymous(trials):
    return trials.drop(columns="probe_subject")


def test_the_first_screen_has_the_promise_its_cost_and_the_verdict(report, threshold, evaluation):
    first = first_screen(report)
    accepted = threshold.accepts(evaluation["score"], evaluation["model"])
    impostor = (evaluation["label"] == "impostor").to_numpy()
    assert threshold.promise in first
    assert f"FMR: {accepted[impostor].sum()}/7,200 in the evaluation" in first
    assert f"FNMR: {(~accepted[~impostor]).sum()}/600 in the evaluation" in first
    assert "/180" not in first
    assert f"({threshold.fnmr.errors}/180)" in Page(report.html).text
    assert threshold.check(evaluation).verdict.capitalize() in first
    assert "from 40 people" in first


def test_the_page_needs_no_script_and_no_network(report):
    page = Page(report.html)
    assert "script" not in page.tags
    assert sum(address.startswith("data:image/svg") for address in page.addresses) == 8
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    assert not re.search(r"url\(|@import", report.html)


def test_levels_are_the_thresholds_of_those_names(report, norm, evaluation):
    levels = report.to_dict()["levels"]
    assert [level["name"] for level in levels] == list(bn.SECURITY_LEVELS)
    threshold = norm.threshold(level="HIGH")
    assert levels[1]["value"] == threshold.value
    assert levels[1]["fmr"] == threshold.fmr.to_dict()
    assert levels[1]["evaluation"]["fnmr"]["errors"] == threshold.check(evaluation).fnmr.errors


def test_the_det_and_the_risks_match_direct_counts(report, norm, threshold, evaluation):
    content, genuine = report.to_dict(), (evaluation["label"] == "genuine").to_numpy()
    raw = evaluation["score"].to_numpy()
    llr = norm.normalize(raw, evaluation["model"])
    for name, scores in (("raw", raw), ("normalized", llr)):
        expected = bn.metrics.eer(genuine=scores[genuine], impostor=scores[~genuine])
        assert content["det"][name]["eer"] == pytest.approx(expected)
    curve = content["curves"]["evaluation"]
    accepted = llr[:, None] >= curve["cut"]
    assert curve["fmr"]["estimate"] == pytest.approx(accepted[~genuine].mean(axis=0))
    assert curve["fnmr"]["estimate"] == pytest.approx(1 - accepted[genuine].mean(axis=0))
    worst = content["risk"]["models"][0]
    assert worst["model"] == threshold.risk["fmr"].idxmax()
    tried = raw[~genuine & (evaluation["model"] == worst["model"])]
    assert worst["evaluation_errors"] == (tried >= worst["threshold"]).sum()


def test_the_posterior_checks_hold_every_draw_and_follow_the_data(report, norm):
    found = report.to_dict()["posterior"]
    assert all(np.sum(row["counts"], axis=1).tolist() == [1000] * 4 for row in found["ranks"])
    assert len(found["predictive"]) == 4
    for check in found["predictive"]:
        observed = np.array(check["observed"])
        assert observed.sum() == pytest.approx(1)
        assert np.mean((check["lower"] <= observed) & (observed <= check["upper"])) > 0.65


def test_a_stuck_chain_heads_the_rank_plots():
    draws = np.random.default_rng(0).normal(size=(2, 4, 500))
    draws[1, 2] += 9
    sampled = xr.Dataset(
        {name: (("chain", "draw"), x) for name, x in zip("ab", draws, strict=True)}
    )
    worst = sections.ranks({"": sampled})[0]
    assert (worst["parameter"], worst["counts"][2]) == ("b", [0] * 7 + [100, 200, 200])


def test_the_page_explains_its_intervals_once_and_claims_no_conformance(report):
    text = Page(report.html).text
    assert text.count("Why 95% and 90%?") == 1
    assert "claims conformance with neither" in text
    assert "Who tested it" in report.to_dict()["standards"]["missing"]
    assert "<iframe sandbox" in report._repr_html_()


def test_interpolated_bands_follow_the_exact_intervals(norm):
    evidence = norm.scorer.held_out()
    curve = sections.curve(evidence, 0.9)
    for rate in ("fmr", "fnmr"):
        exact = [evidence.rate(cut, rate).upper for cut in curve["cut"][::12]]
        assert curve[rate]["band"]["upper"][::12] == pytest.approx(exact, rel=0.15)


def test_defaults_write_a_page_at_one_percent_and_report_stays_callable(z, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bn.report(z)
    assert "this report set one at an FMR of 1.00%" in Path("report.html").read_text("utf-8")
    bn.report(z, path="report.json")
    content = json.loads(Path("report.json").read_text(), parse_constant=pytest.fail)
    assert (content["schema"], content["schema_version"]) == ("bayesnorm.report.normalizer", 1)
    assert content["threshold"]["target"] == 0.01


def test_the_manual_names_every_key(report):
    manual = (Path(__file__).parents[2] / "docs" / "report.md").read_text("utf-8")
    assert [key for key in report.to_dict() if f"`{key}`" not in manual] == []


def test_few_people_get_the_strictest_target_that_they_support(system):
    norm = bn.fit(system.trials(people=5, repeats=1), "raw")
    with pytest.raises(InsufficientDataError) as refusal:
        norm.threshold(fmr=0.01)
    report = bn.report(norm, path=None)
    content, lowest = report.to_dict(), refusal.value.lowest_supported
    assert lowest <= content["threshold"]["target"] < 1.3 * lowest
    assert content["levels"][0]["refusal"]["lowest_supported"] >= lowest
    assert "strictest that the data support" in report.html
    assert "Refused" in report.html


def test_a_refused_target_still_gives_a_report(z, evaluation):
    report = bn.report(z, evaluation, path=None, fmr=1e-6)
    content = report.to_dict()
    assert content["threshold"] is None
    assert f"{content['refusal']['needed']:,} people" in Page(report.html).text
    assert content["levels"][-1]["value"] is not None


def test_unknown_impostors_get_no_promise_and_no_bands(dev, evaluation):
    norm = bn.fit(anonymous(dev), "f")
    report = bn.report(norm, anonymous(evaluation), path=None)
    content = report.to_dict()
    assert report.headline.startswith("No promise")
    assert "assume_independent" in report.html
    assert "assume_independent" not in first_screen(report)
    assert all(level["refusal"] for level in content["levels"])
    assert content["curves"]["development"]["fmr"]["band"] is None
    assert len(content["risk"]["models"]) == 10
    assumed = bn.report(norm, anonymous(evaluation), path=None, assume_independent=True)
    assert "FMR from 7,200 trials" in Page(assumed.html).text


def test_a_violated_promise_is_the_headline(z, evaluation):
    report = bn.report(z, evaluation.assign(score=evaluation["score"] + 1.5), path=None)
    assert "violate" in report.headline
    assert "shifted towards acceptance" in report.html


@pytest.mark.parametrize("cut_down", [anonymous, lambda trials: trials.query("label == 'genuine'")])
def test_evaluation_trials_that_allow_no_verdict_are_still_counted(z, evaluation, cut_down):
    report = bn.report(z, cut_down(evaluation), path=None)
    assert "Not checked" in first_screen(report)
    assert report.to_dict()["evaluation"]["check"] is None
    assert report.to_dict()["evaluation"]["counts"]["fnmr"]["trials"] == 600


def test_distances_give_the_same_report(dev, evaluation):
    flipped = [trials.assign(score=-trials["score"]) for trials in (dev, evaluation)]
    ours = bn.report(bn.fit(flipped[0], "ms-llr", distance=True), flipped[1], path=None).to_dict()
    plain = bn.report(bn.fit(dev, "ms-llr"), evaluation, path=None).to_dict()
    assert ours["det"]["raw"] == pytest.approx(plain["det"]["raw"])
    errors = [[m["evaluation_errors"] for m in c["risk"]["models"]] for c in (ours, plain)]
    assert errors[0] == errors[1]


def test_the_literal_ms_llr_has_a_report_without_a_threshold(dev):
    report = bn.report(bn.fit(dev, "ms-llr", monotone=False), path=None)
    assert "monotone=True" in report.html


def test_ids_and_titles_stay_text(norm):
    ids = ["<script>alert(1)</script>", "$x_{$", "{{ 7*7 }}", '"><img src=x>', "_ユーザー"]
    trials = bn.simulate(5)[0]
    names = dict(zip(trials["model"].cat.categories, ids, strict=True))
    trials = trials.assign(**trials[["model", "probe_subject"]].astype(str).replace(names))
    odd = norm.enroll(trials).drop(norm.models)
    page = Page(bn.report(odd, path=None, title="</title><script>", crew="<script>").html)
    assert all(name in page.text for name in ids)
    assert "script" not in page.tags
    assert "x" not in page.addresses


def test_the_page_does_not_grow_with_the_models(norm, report):
    many = norm.enroll(bn.simulate(1000, 5, repeats=1, genuine=1)[0])
    assert len(bn.report(many, path=None).html) < 2 * len(report.html) < 5e6


def test_a_threshold_must_belong_to_the_normaliser(z, threshold):
    with pytest.raises(InputError, match="another normaliser"):
        bn.report(z, threshold=threshold, path=None)
    own, fewer = z.threshold(fmr=0.05), z.drop(["user00"])
    with pytest.raises(InputError, match="extend"):
        bn.report(fewer, threshold=own, path=None)
    assert "then extended" in bn.report(fewer, threshold=own.extend(fewer), path=None).html


def test_bad_input_is_refused_and_nothing_is_written(z, threshold, evaluation, tmp_path):
    page = tmp_path / "report.html"
    for error, match, arguments in (
        (InputError, "fraction", {"fmr": 5}),
        (InputError, "not both", {"threshold": threshold, "fmr": 0.01}),
        (InputError, "not an FCDT fit", {"site": "north"}),
        (InputError, "must come from", {"threshold": 2.5}),
        (InputError, "ending in .html", {"path": tmp_path / "eval.csv"}),
        (InputError, "also an input", {"evaluation": page}),
        (InputError, "has a score", {"evaluation": evaluation.assign(score=np.nan)}),
        (UnknownModelError, "nobody", {"evaluation": anonymous(evaluation).assign(model="nobody")}),
    ):
        with pytest.raises(error, match=match):
            bn.report(z, **{"path": page} | arguments)
    with pytest.raises(InputError, match="needs a normaliser"):
        bn.report(threshold, path=page)
    assert not list(tmp_path.iterdir())


def test_the_demo_ends_in_a_report_and_its_commands_repeat_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    mine = tmp_path / "bayesnorm-demo" / "dev.csv"
    mine.parent.mkdir()
    mine.write_text("mine")
    assert main(["demo", "-o", "bayesnorm-demo"]) == 1
    assert main(["demo"]) == 0
    assert mine.read_text() == "mine"
    assert list(mine.parent.iterdir()) == [mine]

    def page():
        text = Page(Path("report.html").read_text("utf-8")).text
        return re.sub(r"\d{4}-\d\d-\d\d\S*", "", text)

    monkeypatch.chdir("bayesnorm-demo-2")
    commands, first = re.findall(r"\$ bayesnorm (.*)", capsys.readouterr().out), page()
    assert "Simulated" in first
    Path("report.html").unlink()
    assert [main(shlex.split(command)) for command in commands] == [0] * 8
    assert page() == first


def test_the_command_prints_the_same_content_as_json(z, tmp_path, capsys):
    z.save(fit := tmp_path / "norm.nc")
    output = tmp_path / "report.json"
    assert main(["report", str(fit), "--level", "MEDIUM", "-o", str(output), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == json.loads(output.read_text())
    assert printed["threshold"]["target"] == 0.035
    assert main(["report", str(fit), "-o", str(fit)]) == 1
    assert bn.load(fit).method == "z"
