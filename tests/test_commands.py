import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bayesnorm as bn
from bayesnorm.cli import COMMANDS, main


@pytest.fixture
def run(dev, evaluation, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    dev.to_csv("dev.csv", index=False)
    evaluation.to_csv("eval.csv", index=False)

    def command(line, *, status=0):
        assert main(line.split()) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in line else out

    return command


def test_from_a_file_to_decisions(run, norm, threshold, evaluation):
    assert run("fit dev.csv --json")["convergence"]["rhat"] < 1.01
    result = run("threshold norm.nc --fmr 1% -o t.nc --csv t.csv --check eval.csv --json")
    assert result["value"] == threshold.value
    assert result["check"]["verdict"] == threshold.check(evaluation).verdict
    run("score norm.nc eval.csv --threshold t.nc -o scored.csv")
    scored, trials = pd.read_csv("scored.csv"), (evaluation["score"], evaluation["model"])
    np.testing.assert_allclose(scored["normalized"], norm.normalize(*trials))
    np.testing.assert_array_equal(scored["accepted"], threshold.accepts(*trials))
    np.testing.assert_allclose(pd.read_csv("t.csv")["threshold"], threshold.raw)


def test_enrolling_and_extending(run, dev):
    dev[dev["model"] == "user00"].assign(model="007").to_csv("new.csv", index=False)
    run("fit dev.csv --method z")
    run("threshold norm.nc --level MEDIUM -o t.nc")
    assert run("enroll norm.nc new.csv -o norm.nc --json")["models"] == 61
    assert "also an input" in run("enroll norm.nc --drop user01 -o norm.nc", status=1)
    run("threshold t.nc --extend norm.nc -o wider.nc")
    raw = bn.load("wider.nc").raw
    assert raw.sel(model="007") >= raw.sel(model="user00")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit missing.csv", "missing.csv"),
        ("fit dev.csv -o dev.csv", "also an input"),
        ("fit dev.csv --distance", "swapped"),
        ("threshold dev.csv --fmr 0.01", "not a whole bayesnorm file"),
        ("threshold norm.nc", "--fmr"),
        ("threshold norm.nc --fmr 0.00001", "lowest they support"),
        ("threshold norm.nc --fmr 5", "fraction"),
        ("threshold norm.nc --fmr 0.05 --csv norm.nc", "also an input"),
    ],
)
def test_errors_are_one_line(run, norm, line, message):
    norm.save("norm.nc")
    error = run(line, status=1)
    assert message in error
    assert error.count("\n") == 1


def test_help_and_import_load_nothing_heavy():
    program = (
        "import sys, bayesnorm.cli; bayesnorm.cli.build_parser().format_help(); "
        "print({'numpy', 'pandas', 'polars', 'pymc', 'xarray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert "--json" in capsys.readouterr().out
