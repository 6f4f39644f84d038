"""The `score` command, and the options that commands share."""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesnorm as bn
from bayesnorm.cli import main, options, reading

FIXTURES = Path(__file__).parent / "fixtures"
DEV = pd.DataFrame(
    {
        "model": np.repeat(["ann", "bob", "=cy"], 40),
        "label": np.resize([1, 0, 0, 0], 120),
        "score": np.random.default_rng(0).normal(size=120) + np.resize([3, 0, 0, 0], 120),
    }
)


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "z.nc"
    bn.fit(DEV, method="z").save(path)
    return path


def score(*arguments):
    return main(["score", *map(str, arguments)])


def test_rows_and_columns_stay_as_they_were(fit, write, capsys):
    rows = [
        ["Score", "User", "note", "Label"],
        ["1,50", " ann", "007", "spoof"],
        ["", "bob", "a;b", "who knows"],
        ["-2e0", "=cy", "", "genuine"],
    ]
    path = write("".join(";".join(f'"{cell}"' for cell in row) + "\n" for row in rows))
    assert score(fit, path) == 0
    written = list(csv.reader(capsys.readouterr().out.splitlines()))
    rows[3][1] = "'=cy"
    assert [row[:-1] for row in written] == rows
    first, _, last = bn.load(fit).normalize([1.5, 0, -2], ["ann", "bob", "=cy"])
    assert [row[-1] for row in written] == ["normalized", str(first), "", str(last)]


@pytest.mark.parametrize("suffix", [".csv", ".tsv.gz", ".parquet"])
def test_output_is_a_score_file_too(fit, tmp_path, capsys, suffix):
    once, twice = tmp_path / f"once{suffix}", tmp_path / f"twice{suffix}"
    assert score(fit, FIXTURES / "bob4.txt", FIXTURES / "plain.csv", "-o", once, "--json") == 0
    assert json.loads(capsys.readouterr().out)["n_trials"] == 12
    assert score(fit, once, "-o", twice) == 0
    trials = bn.read_scores(twice, labelled=False)
    expected = bn.load(fit).normalize(trials["score"], trials["model"])
    np.testing.assert_array_equal(trials["normalized"], expected)
    np.testing.assert_array_equal(trials["normalized_earlier"], expected)


def test_text_and_parquet_files_are_scored_together(fit, write, tmp_path, capsys):
    pd.DataFrame({"model": ["ann"], "score": 1.5, "note": 7}).to_parquet(tmp_path / "a.parquet")
    assert score(fit, tmp_path / "a.parquet", write("model,score,note\nbob,2,x\n")) == 0
    rows = [row.rpartition(",")[0] for row in capsys.readouterr().out.splitlines()]
    assert rows == ["model,score,note", "ann,1.5,7", "bob,2,x"]


def test_unknown_models_are_opt_in_and_a_failure_keeps_the_old_output(fit, write, capsys):
    old = "model,score,normalized\nann,1,2\n"
    path, output = write("model,score\nann,1.5\nzed,0.5\n"), write(old, "out.csv")
    assert score(fit, path, "-o", output) == 1
    assert "zed" in capsys.readouterr().err
    assert output.read_text() == old
    assert score(fit, path, "-o", output, "--unknown", "average") == 0
    assert pd.read_csv(output)["normalized"].notna().all()


def test_a_threshold_adds_decisions(fit, write, tmp_path, capsys):
    threshold = bn.fit(DEV, method="z").threshold(fmr=0.2, assume_independent=True)
    threshold.save(saved := tmp_path / "threshold.nc")
    limit = threshold.raw.sel(model="ann").item()
    path = write(f"model,score\nann,{limit}\nann,{np.nextafter(limit, -np.inf)}\nann,\nzed,99\n")
    for arguments, added in (
        ((fit, path, "--threshold", saved), "normalized,accepted"),
        ((saved, path), "accepted"),
    ):
        assert score(*arguments, "--unknown", "average") == 0
        header, *rows = capsys.readouterr().out.splitlines()
        assert header == f"model,score,{added}"
        assert [row.split(",")[-1] for row in rows] == ["true", "false", "false", "true"]
    assert score(fit, path, "--threshold", fit) == 1
    assert "not a threshold" in capsys.readouterr().err


def test_no_input_is_replaced(fit, write, capsys):
    path, key = write("ann p 1.5\n"), write("ann p target\n", "key")
    (link := path.with_name("link.csv")).symlink_to(path)
    for output in (path, link, key, fit):
        before = output.read_bytes()
        assert score(fit, path, "--key", key, "-o", output) == 1
        assert "also an input" in capsys.readouterr().err
        assert output.read_bytes() == before


def test_a_kill_in_mid_write_leaves_the_old_file(fit, write):
    path, output = write("model,score\nann,1.5\n"), write("old", "out.csv")
    code = """
import sys, time
from bayesnorm.cli import main
from bayesnorm.trials import writing

def write_and_stall(frames, file, separator, write=writing.write_text):
    write(frames, file, separator)
    file.flush()
    print("written", flush=True)
    time.sleep(60)

writing.write_text = write_and_stall
main(sys.argv[1:])
"""
    command = [sys.executable, "-c", code, "score", fit, path, "-o", output]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "written\n"
        process.kill()
    assert output.read_text() == "old"


def test_reading_options_become_keywords():
    parser = argparse.ArgumentParser()
    reading.add_score_files(parser)
    arguments = parser.parse_args(["a.csv", "--column", "model=who", "--subject-prefix", "/"])
    assert reading.reading_options(arguments) == {
        "columns": {"model": "who"},
        "subject_prefix": "/",
    }


def test_json_is_strict(capsys):
    result = {"a": np.array([1.5, np.inf]), 0.01: np.int64(2), "c": float("nan")}
    options.emit(argparse.Namespace(json=True), result, "text")
    assert json.loads(capsys.readouterr().out) == {"a": [1.5, None], "0.01": 2, "c": None}
