import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from bayesnorm.cli import main

SMALL = """model,label,score
a,impostor,0
a,impostor,1
b,impostor,2
b,impostor,4
a,genuine,3
a,genuine,5
b,genuine,6
b,genuine,
b,spoof,9
"""


@pytest.fixture
def evaluate(tmp_path, capsys):
    def run(content, *flags):
        (path := tmp_path / "scores.csv").write_text(content)
        status = main(["evaluate", str(path), *flags])
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in flags else out

    return run


def test_every_row_is_accounted_for(evaluate):
    result = evaluate(SMALL, "--json", "--threshold", "3.5")
    counts = [result[f"n_{name}"] for name in ("genuine", "impostor", "models")]
    assert counts == [3, 4, 2]
    assert (result["n_failures_to_acquire"], result["set_aside"]) == (1, {"spoof": 1})
    figures = [result[name] for name in ("eer", "rocch_eer", "cllr", "min_cllr")]
    assert figures == pytest.approx([0.29167, 0.14286, 1.48391, 0.28736], abs=6e-6)
    assert result["fnmr_at_fmr"] == {"0.01": None, "0.001": None}
    assert result["at_threshold"]["false_matches"] == 1


def test_the_text_gives_counts_with_rates(evaluate):
    text = evaluate(SMALL, "--threshold", "3.5")
    for expected in ("FMR 25.0% (1/4)", "acquire: 12.5% (1/8)", "Set aside (spoof): 1", "too few"):
        assert expected in text


def test_a_normalized_column_is_judged_beside_raw_distances(evaluate):
    model, subject = np.indices((8, 8)).reshape(2, -1)
    llr = np.where(model == subject, 2.0, -2.0)
    columns = {"model": model, "probe_subject": subject, "score": model - llr, "normalized": llr}
    content = pd.DataFrame(columns).to_csv(index=False)
    result = evaluate(content, "--json", "--distance", "--intervals")
    assert (result["judged"], result["eer"], result["raw"]["eer"]) == ("normalized", 0, 0.25)
    assert result["eer_minus_raw"]["high"] < 0 < result["eer_interval"]["high"]
    text = evaluate(content, "--distance", "--intervals")
    assert "Judging the column 'normalized'" in text
    assert "from 8 people" in text
    assert evaluate(content, "--json", "--distance", "--score", "score")["eer"] == 0.25
    assert "--distance" in evaluate(content)


def test_one_class_is_an_error(evaluate):
    assert "no impostor" in evaluate("model,label,score\na,genuine,1\na,genuine,2\n")


def test_a_scored_and_an_unscored_file_are_not_mixed(tmp_path, evaluate, capsys):
    (scored := tmp_path / "scored.csv").write_text("model,label,score,normalized\nc,1,7,2\n")
    assert "no normalized column" in evaluate(SMALL, str(scored))
    result = evaluate(SMALL, str(scored), "--score", "score", "--json")
    assert (result["n_genuine"], result["n_failures_to_acquire"]) == (4, 1)


def test_each_figure_has_its_threshold(evaluate):
    rows = [f"0,{n}" for n in range(100)] + [f"1,{n}.5" for n in range(85, 105)]
    content = "label,score\n" + "\n".join(rows) + "\n"
    result = evaluate(content, "--json", "--p-target", "0.5")
    assert result["tar_at_far"] == pytest.approx({"0.01": 7 / 20, "0.1": 16 / 20})
    assert result["accept_above"] == {"0.01": 98, "0.1": 89}
    assert (result["min_dcf"], result["min_dcf_threshold"]) == (pytest.approx(0.14), 85.25)
    assert "above 98" in evaluate(content)
    negated = content.replace(",", ",-").replace("-score", "score")
    assert evaluate(negated, "--json", "--distance")["accept_below"] == {"0.01": -98, "0.1": -89}


@pytest.mark.parametrize(
    ("name", "ratios", "flags"),
    [
        ("llr", ["inf", np.log(10), -np.log(10), "-inf"], []),
        ("log10_lr", ["inf", 1, -1, "-inf"], []),
        ("LR", ["inf", 10, 0.1, 0], []),
        ("score", ["inf", 1, -1, "-inf"], ["--lr", "log10"]),
    ],
)
def test_likelihood_ratios_on_any_scale(evaluate, name, ratios, flags):
    content = f"label,{name}\n" + "1,{}\n1,{}\n0,{}\n0,{}\n".format(*ratios)
    result = evaluate(content, "--json", *flags)
    assert (result["cllr"], result["dcf"]) == pytest.approx((np.log2(1.1) / 2, 0.5))


def test_an_infinite_score_needs_a_meaning(evaluate):
    content = SMALL + "a,impostor,-inf\n"
    assert "--failure-value=-inf" in evaluate(content)
    assert evaluate(content, "--json", "--failure-value=-inf")["n_failures_to_acquire"] == 2


def test_a_thresholds_rates_have_exact_intervals_if_trials_are_independent(evaluate):
    content = "label,score\n" + "".join(f"0,{n}.5\n1,{n + 40}.5\n" for n in range(50))
    flags = "--json", "--threshold", "45"
    assert evaluate(content, *flags)["at_threshold"]["fmr_interval"] is None
    result = evaluate(content, *flags, "--assume-independent", "--intervals")
    exact = binomtest(5, 50).proportion_ci(0.9)
    for name in ("fmr_interval", "fnmr_interval"):
        found = result["at_threshold"][name]
        assert (found["lower"], found["upper"]) == pytest.approx(tuple(exact), rel=0.02)
    assert result["eer_interval"]["unit"] == "100 trials assumed independent"


@pytest.mark.parametrize("sign", [1, -1])
def test_rates_by_group(evaluate, evaluation, sign):
    trials = evaluation.assign(Team=np.where(evaluation["model"].cat.codes % 2, "odd", "even"))
    trials["score"] += 3 * (trials["Team"] == "odd")
    trials.loc[::50, "score"] = np.nan
    content = trials.assign(score=sign * trials["score"]).to_csv(index=False)
    flags = ["--by", "team", "--fmr", "0.1"] + ["--distance"] * (sign < 0)
    result = evaluate(content, "--json", *flags)
    assert result["at_threshold"]["fmr"] == pytest.approx(0.1, abs=0.001)
    for found in result["groups"]["groups"]:
        own = trials[trials["Team"] == found["group"]]
        impostor = own["score"][own["label"] == "impostor"].dropna()
        accepted = impostor >= sign * result["at_threshold"]["threshold"]
        assert (found["fmr"]["errors"], found["fmr"]["unit"]) == (accepted.sum(), "people")
        assert found["failure_to_acquire"]["errors"] == own["score"].isna().sum()
    disparity = result["groups"]["disparity"]["fmr"]
    assert (disparity["highest"], disparity["difference_lower"] > 0) == ("odd", True)
    assert "lack a column" in evaluate(content, "--by", "age", *flags[2:])


def test_scores_with_no_ids_get_one_cut(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    np.savetxt("genuine.txt", rng.normal(3, 1, 200))
    np.savetxt("impostor.txt", rng.normal(0, 1, 2000))
    assert (
        main(
            [
                "fit",
                "--genuine",
                "genuine.txt",
                "--impostor",
                "impostor.txt",
                "--method",
                "raw",
                "-o",
                "n.nc",
            ]
        )
        == 0
    )
    assert main(["threshold", "n.nc", "--fmr", "5%"]) == 1
    assert "--assume-independent" in capsys.readouterr().err
    assert main(["threshold", "n.nc", "--fmr", "5%", "--assume-independent", "-o", "cut.csv"]) == 0
    cuts = pd.read_csv("cut.csv").set_index("model")["threshold"]
    assert 1.645 < cuts["all"] < 1.85
