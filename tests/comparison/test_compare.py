import json

import numpy as np
import pandas as pd
import pytest

import bayesnorm as bn
from bayesnorm.cli import main
from bayesnorm.errors import InputError, OrientationError


@pytest.fixture(scope="module")
def halves():
    return bn.simulate(30, 12, repeats=2, seed=1)


def classes(trials, scores):
    genuine = (trials["label"] == "genuine").to_numpy()
    return {"genuine": np.asarray(scores)[genuine], "impostor": np.asarray(scores)[~genuine]}


def test_the_z_norm_row_matches_plain_pandas(halves):
    dev, evaluation = halves
    impostor = dev[dev["label"] == "impostor"].groupby("model", observed=True)["score"]
    own = impostor.agg(["mean", "std"]).loc[evaluation["model"]].to_numpy()
    eer = bn.metrics.eer(**classes(evaluation, (evaluation["score"] - own[:, 0]) / own[:, 1]))
    raw = bn.metrics.eer(**classes(evaluation, evaluation["score"]))
    result = bn.compare(dev, evaluation, methods=["z"])
    assert result.eer.loc["score"].tolist() == pytest.approx([raw, eer])
    assert result.table.loc[("score", "z"), "eer_change"] == pytest.approx(eer / raw - 1)
    paired = result.difference("z")
    assert paired.low < paired.estimate == pytest.approx(eer - raw)
    strict = result.table["fnmr_at_1pct_fmr"].diff().iloc[-1]
    assert result.difference("z", metric="fnmr_at_fmr", fmr=0.01).estimate == pytest.approx(strict)


def test_by_default_the_bayesian_model_stands_beside_the_papers_methods(halves):
    result = bn.compare(*halves)
    assert list(result.eer) == ["raw", "z", "f", "ms-llr", "bayes"]
    bayes = result.table.loc[("score", "bayes")]
    assert bayes["min_cllr"] < bayes["cllr"] < result.table.loc[("score", "raw"), "cllr"]
    for verdict in result.verdicts:
        assert verdict["interval"].estimate == pytest.approx(verdict["difference"])
    assert "bayes minus raw" in repr(result)
    assert f"{bayes['cllr']:.4g}" in result._repr_html_()


def test_systems_have_their_own_direction(halves):
    dev, evaluation = ({"up": h, "down": h.assign(score=5 - h["score"])} for h in halves)
    table = bn.compare(dev, evaluation, methods=["f"], distance={"down": True}).table
    pd.testing.assert_frame_equal(table.loc["up"], table.loc["down"], atol=1e-4)
    with pytest.raises(OrientationError, match="System 'down'"):
        bn.compare(dev, evaluation, methods=["f"])


def test_unknown_people_and_missing_scores_are_stated(halves):
    dev, evaluation = (half.drop(columns="probe_subject") for half in halves)
    evaluation.loc[:2, "score"] = np.nan
    text = repr(bn.compare(dev, evaluation, methods=["z"]))
    assert "assume_independent" in text
    assert "evaluation: 3 (failure to acquire)" in text


def test_mistaken_protocols_are_refused(halves):
    dev, evaluation = halves
    with pytest.raises(InputError, match="same scores"):
        bn.compare(dev, dev[::-1])
    with pytest.raises(InputError, match="system 'b'"):
        bn.compare({"a": dev, "b": dev}, {"a": evaluation})
    with pytest.raises(InputError, match="bounds names 'c'"):
        bn.compare(dev, evaluation, bounds={"c": (0, 1)})


def test_the_command_runs_files_laid_out_as_xm2vts(halves, tmp_path, capsys):
    command = ["compare", "--layout", "xm2vts", "--methods", "z", "--json"]
    ids = sorted({*pd.concat(halves)["model"], *pd.concat(halves)["probe_subject"]})
    for flag, half in zip(("--dev", "--eval"), halves, strict=True):
        command.append(flag)
        for label, rows in half.groupby("label", observed=True):
            numbers = [np.searchsorted(ids, rows[name]) for name in ("probe_subject", "model")]
            columns = np.column_stack([*numbers, rows["score"], rows["score"].round()])
            np.savetxt(path := tmp_path / f"{flag[2:]}-{label}.scores", columns, "%d %d %f %f")
            command.append(str(path))
    outputs = ["--figures", str(tmp_path / "figures"), "-o", str(tmp_path / "table.csv")]
    assert main([*command, *outputs]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [row["system"] for row in result["table"]] == ["score1"] * 2 + ["score2"] * 2
    raw = bn.metrics.eer(**classes(halves[1], halves[1]["score"]))
    assert result["table"][0]["eer"] == pytest.approx(raw)
    assert pd.read_csv(tmp_path / "table.csv")["eer"][0] == pytest.approx(raw)
    assert len(list((tmp_path / "figures").glob("*.png"))) == len(result["figures"]) == 3


def test_the_command_names_systems_by_folder_and_guards_its_inputs(halves, tmp_path, capsys):
    files = []
    for system in ("face", "voice"):
        (tmp_path / system).mkdir()
        for name, half in zip(("dev", "eval"), halves, strict=True):
            files.append(str(tmp_path / system / f"{name}.csv"))
            half.drop(columns="probe_subject").to_csv(files[-1], index=False)
    assert main(["compare", *files, "--methods", "z"]) == 0
    assert "\nvoice " in capsys.readouterr().out
    assert main(["compare", *files[:3]]) == 1
    assert main(["compare", "--dev", files[0], "--eval", files[1], "-o", files[1]]) == 1
    errors = capsys.readouterr().err
    assert "in pairs" in errors
    assert "also an input" in errors
