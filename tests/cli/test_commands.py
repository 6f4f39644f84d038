import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesnorm as bn
from bayesnorm.cli import COMMANDS, main
from bayesnorm.simulation.adaptation import Site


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
    assert run("enroll norm.nc --drop user01 -o norm.nc --json")["models"] == 60
    run("threshold t.nc --extend norm.nc -o t.nc --csv t.csv")
    raw = bn.load("t.nc").raw
    assert "user01" not in raw["model"]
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
        ("threshold norm.nc --fmr 0.05 --csv norm.nc", "Cannot write norm.nc"),
    ],
)
def test_errors_are_one_line(run, norm, line, message):
    norm.save("norm.nc")
    error = run(line, status=1)
    assert message in error
    assert error.count("\n") == 1


def test_files_may_follow_options(run, dev, evaluation):
    bn.fit(dev, "z").save("norm.nc")
    assert run("score norm.nc -o out.csv eval.csv --json")["n_trials"] == len(evaluation)
    with pytest.raises(SystemExit, match="2"):
        run("score norm.nc eval.csv --nonsense")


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


def test_a_violated_promise_has_its_own_status_and_all_its_outputs(run, dev, evaluation):
    evaluation.assign(score=evaluation["score"] + 3).to_csv("drifted.csv", index=False)
    bn.fit(dev, "z").save("norm.nc")
    run("threshold norm.nc --fmr 5% --check eval.csv")
    run("threshold norm.nc --fmr 5% --check drifted.csv -o t.nc --csv t.csv", status=3)
    run("report norm.nc drifted.csv --threshold t.nc -o report.json", status=3)
    assert "violated" in Path("report.json").read_text()
    assert Path("t.csv").exists()


def test_a_violated_fcdt_rule_has_that_status_too(run):
    bn.load(Path(__file__).parents[1] / "saved" / "format-1" / "fcdt.nc").save("fcdt.nc")
    later = Site().trials(1, people=40, impostors=20)
    later.assign(score=later["score"] + 3).to_csv("drifted.csv", index=False)
    run("fcdt fcdt.nc --fmr 5% --check drifted.csv --rule rule.nc", status=3)
    run("report fcdt.nc drifted.csv --threshold rule.nc -o report.json", status=3)


def test_an_id_that_the_terminal_cannot_show_is_escaped(monkeypatch, dev, tmp_path):
    dev.to_csv(tmp_path / "dev.csv", index=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    assert main(["fit", f"{tmp_path}/dev.csv", "--method", "z", "-o", f"{tmp_path}/李.nc"]) == 0
    sys.stdout.seek(0)
    assert "\\u674e.nc" in sys.stdout.read()
