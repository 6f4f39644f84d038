from base64 import b64decode

import numpy as np
import pytest

import bayesnorm as bn
from bayesnorm.errors import InputError
from bayesnorm.fcdt.closed_loop import OURS, closed_loop
from bayesnorm.simulation.speakers import GmmSystem, Speakers, adapt


def test_the_curves_are_the_band(fcdt):
    frames, drawn = bn.plots.threshold_curves(fcdt, [0.02], password_length=200).lines[0].get_data()
    band = fcdt.band(0.02, password_length=200, training_frames=frames)
    np.testing.assert_array_equal(drawn, band.median)


def test_the_report_shows_the_check_and_keeps_text_as_text(fcdt, rule, later, tmp_path):
    report = bn.report(fcdt, later, rule, tmp_path / "fcdt.html", title="<script>")
    content, page = report.to_dict(), (tmp_path / "fcdt.html").read_text(encoding="utf-8")
    ours = [row for row in content["stages"] if row["rule"] == OURS]
    fixed = [row["fmr"] for row in content["stages"] if row["rule"] != OURS]
    assert sum(row["false_matches"] for row in ours) == rule.check(later).fmr.errors
    assert fixed[-1] > 2 * fixed[0]
    assert "<script>" not in page
    images = [part.split('"')[0] for part in page.split("base64,")[1:]]
    assert [b"<svg" in b64decode(image) for image in images] == [True] * 6
    impostors = later.query("label == 'impostor'")
    worst = impostors[rule.accepts(impostors)]["model"].value_counts()
    assert [row["errors"] for row in content["risk"]["counted"]["models"]] == worst[:10].tolist()
    assert content["det"]["normalized"]["eer"] < content["det"]["raw"]["eer"]
    assert fcdt.fingerprint in page
    assert content["evaluation"]["check"]["verdict"] == rule.check(later).verdict
    assert content["diagnostics"]["details"]["sampling"]["rhat"] < 1.01
    assert content["schema_version"] == 2
    assert not content.keys() & {"check", "unchecked", "diagnosis", "rule", "sites"}


def test_without_an_evaluation_the_report_still_says_what_the_rule_costs(fcdt, rule):
    report = bn.report(fcdt, threshold=rule, path=None)
    for row in rule.fnmr_by_stage.itertuples():
        assert f"({row.errors}/{row.trials})" in report.html
    assert report.to_dict()["risk"]["counted"]["trials"] == "development"


def test_a_refusal_is_reported_and_a_foreign_rule_is_not(site, rule):
    few = bn.fit_fcdt(
        site.trials(people=5, passwords=10, lengths=(200, 200), repetitions=(3,), attempts=4)
    )
    assert "5 people cannot support" in bn.report(few, path=None, fmr=1e-5).html
    with pytest.raises(InputError, match="from this fit"):
        bn.report(few, threshold=rule, path=None)


def test_in_closed_loop_a_fixed_threshold_drifts_and_ours_does_not():
    system, design = GmmSystem(components=8, features=4, password=0.4), {"stages": (0, 3, 12)}
    calibration = adapt(Speakers(system, 30, (30, 60)), prefix="c", **design)
    loop = closed_loop(calibration, Speakers(system, 30, (30, 60)), 0.15, 0.95, 0, **design)
    growth = loop.growth()
    assert growth[OURS] < 1.3 < growth["fixed threshold"]
    # Only accepted attempts add frames, so the models end with different amounts.
    last = loop.trials[loop.trials.stage == 12]
    assert np.ptp(last.training_frames / last.password_length) > 3


def test_real_typing_holds_its_level_on_new_people(corpus):
    dev, evaluation = (corpus / "adaptation-cmu" / f"{half}.csv.gz" for half in ("dev", "eval"))
    check = bn.fit_fcdt(dev).threshold(level="MEDIUM-HIGH").check(evaluation)
    assert 0.003 < check.fmr.estimate < bn.SECURITY_LEVELS["MEDIUM-HIGH"].high
