"""A failure never passes, and `accepts`, the CSV and the ONNX graph decide alike."""

import json
from functools import cache

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.interpolate import RegularGridInterpolator

import bayesnorm as bn
from bayesnorm.cli import main
from bayesnorm.errors import InputError
from bayesnorm.simulation.adaptation import Site
from bayesnorm.trials import write_table

DECLARED, RECOGNISED = -1.0, -9999.0


def as_distances(trials, code=DECLARED):
    """Distances near 1, of which every fiftieth is a code that would beat them all."""
    scores = 1.2 - 0.03 * trials["score"].to_numpy()
    scores[::50] = code
    return trials.assign(score=scores, region=np.where(trials["model"].cat.codes % 2, "n", "s"))


def declaring(trials, code=DECLARED):
    return bn.read_scores(as_distances(trials, code), failure_value=code)


def by_csv(table, trials):
    """The decisions of a program that follows the manual, and knows nothing but the CSV."""
    table = table.fillna({"model": "", "group": ""})
    score, first = trials["score"].to_numpy(), table.iloc[0]
    sign = -1 if "<=" in first["accept_if"] else 1
    limits = np.array([csv_limit(table, trial) for trial in trials.itertuples()])
    accepted = sign * score >= sign * limits
    if "score_limit" in table:
        accepted &= sign * score <= sign * first["score_limit"]
    return accepted & ~np.isin(score, json.loads(first.get("failure_values", "[]")))


def csv_limit(table, trial):
    if "frames_per_length" in table:
        rows = table[table["group"] == trial.region] if "group" in table else table
        place = np.log([trial.password_length, trial.training_frames / trial.password_length])
        if "model" in rows and len(own := rows[rows["model"] == trial.model]):
            return np.interp(place[1], np.log(own["frames_per_length"]), own["threshold"])
        grid = rows[rows["model"] == ""] if "model" in rows else rows
        grid = grid.pivot(index="password_length", columns="frames_per_length", values="threshold")
        axes = np.log(grid.index), np.log(grid.columns)
        return RegularGridInterpolator(axes, grid.to_numpy())(place)[0]
    rows = table[table["model"] == trial.model]
    if "group" not in table:
        return rows["threshold"].item()
    own = rows[rows["group"] == trial.region]
    return own["threshold"].item() if len(own) else rows["threshold_in_other_group"].iloc[0]


def by_onnx(session, trials):
    columns = trials.rename(columns={"region": "group"})
    inputs = {
        x.name: columns[x.name].to_numpy(object if "string" in x.type else float)
        for x in session.get_inputs()
    }
    return session.run(["accepted"], inputs)[0]


@pytest.fixture(scope="module")
def sized():
    trials = declaring(Site().trials(people=30, impostors=15))
    return bn.fit_fcdt(trials, distance=True), trials


@pytest.fixture(scope="module")
def exported(dev, sized, decision, later_table, tmp_path_factory):
    """By kind: a threshold, its CSV and its graph, and trials for it."""
    plain, (fcdt, adapting) = declaring(dev), sized
    bounded = plain.assign(score=plain["score"].round(2))
    cohort = adapting[adapting["model"].isin(adapting["model"].unique()[:9])]

    def threshold(trials, method="z", bounds=None, **aim):
        return bn.fit(trials, method, distance=True, bounds=bounds).threshold(**aim), trials

    kinds = {
        "declared": lambda: threshold(plain, "bayes", fmr=0.02),
        "recognised": lambda: threshold(as_distances(dev, RECOGNISED), fmr=0.02),
        "code among the scores": lambda: threshold(declaring(dev, 1.1), fmr=0.02),
        "bounded and tied": lambda: threshold(bounded, bounds=(0, 2), fmr=0.02),
        "groups and retries": lambda: threshold(plain, fmr=0.1, by="region", attempts=2),
        "per model": lambda: threshold(plain, fmr=0.02, per_model=True),
        "fnmr": lambda: threshold(plain, "raw", fnmr=0.4),
        "fcdt": lambda: (fcdt.threshold(0.05), adapting),
        "fcdt by group": lambda: (fcdt.threshold(0.1, by="region"), adapting),
        "fcdt enrolled": lambda: (fcdt.enroll(cohort).threshold(0.05), cohort),
        "combined": lambda: (decision, later_table),
    }

    @cache
    def export(kind):
        folder, (made, trials) = tmp_path_factory.mktemp("exports"), kinds[kind]()
        made.to_onnx(folder / "decide.onnx")
        table = None
        if kind != "combined":
            made.to_csv(folder / "cuts.csv")
            table = pd.read_csv(folder / "cuts.csv")
        return made, table, onnxruntime.InferenceSession(folder / "decide.onnx"), trials

    export.kinds = list(kinds)
    return export


@settings(max_examples=8, phases=[Phase.generate])
@given(seed=st.integers(0, 2**32 - 1), share=st.floats(0.1, 0.6))
def test_every_way_of_deciding_agrees_and_rejects_failures(exported, seed, share):
    random = np.random.default_rng(seed)
    for kind in exported.kinds:
        threshold, table, session, trials = exported(kind)
        trials = trials.sample(12, random_state=random).drop(columns=["label", "probe_subject"])
        codes = {"recognised": RECOGNISED, "code among the scores": 1.1, "combined": np.nan}
        failed = random.random(len(trials)) < share
        failures = random.choice([codes.get(kind, DECLARED), np.nan], len(trials))
        for name in threshold.systems:
            # Half of the rest move far to either side, past the bounds and past the codes.
            moved = random.choice([0, 0, 0, -0.2, -3.0, 3.0], len(trials))
            trials[name] = np.where(failed, failures, trials[name] + moved)
        accepted = threshold.accepts(trials)
        assert not accepted[failed].any(), kind
        np.testing.assert_array_equal(by_onnx(session, trials), accepted, kind)
        if table is not None:
            np.testing.assert_array_equal(by_csv(table, trials), accepted, kind)


def test_a_code_declared_at_the_command_line_reaches_the_threshold(dev, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    as_distances(dev).to_csv("dev.csv", index=False)
    assert main(["fit", "dev.csv", "--method", "z", "--distance", "--failure-value", "-1"]) == 0
    assert main(["threshold", "norm.nc", "--fmr", "2%", "-o", "threshold.nc"]) == 0
    threshold = bn.load("threshold.nc")
    assert threshold.accepts([DECLARED, 0.9], "user07").tolist() == [False, True]
    assert np.isnan(bn.load("norm.nc").normalize(DECLARED, "user07"))


def test_a_code_that_only_an_enrolment_declares_is_rejected_for_everyone(dev, sized):
    trials = as_distances(dev, np.nan)
    norm = bn.fit(trials, "z", distance=True)
    cohort = declaring(dev.query("model == 'user07'")).assign(model="new")
    wider = norm.threshold(0.02).extend(norm.enroll(cohort))
    assert not wider.accepts(DECLARED, ["new", "user01"]).any()

    fcdt, adapting = sized
    cohort = bn.read_scores(adapting[adapting["model"] == adapting["model"][0]], failure_value=0)
    rule, sizes = fcdt.threshold(0.05), {"password_length": 120, "training_frames": 1000}
    assert rule.accepts(0.0, **sizes)
    assert not rule.extend(fcdt.enroll(cohort)).accepts(0.0, **sizes)


@pytest.mark.parametrize("name", ["trials.csv", "trials.parquet"])
def test_a_declared_code_survives_a_merge_and_a_file(dev, name, tmp_path):
    sites = pd.DataFrame({"model": dev["model"].unique(), "site": "north"})
    write_table(bn.read_scores(dev, failure_value=99).merge(sites), tmp_path / name)
    assert not bn.fit(tmp_path / name, "z").threshold(0.05).accepts(99.0, "user00")


def test_a_threshold_that_lacks_a_code_says_how_to_learn_it(dev, tmp_path, capsys):
    norm = bn.fit(dev, "z")
    threshold, ann = norm.threshold(0.05), dev[dev["model"] == "user00"].assign(model="ann")
    later = norm.enroll(bn.read_scores(ann, failure_value=99))
    with pytest.raises(InputError, match="extend"):
        threshold.require_fit(later)
    threshold.extend(later).require_fit(later)
    threshold.save(path := tmp_path / "threshold.nc")
    assert main(["threshold", str(path), "--failure-value", "99"]) == 1
    assert "scores that you fit" in capsys.readouterr().err


def test_the_graph_rejects_a_retrained_model(dev, tmp_path):
    threshold = bn.fit(dev.assign(training_frames=100), "z").threshold(0.02)
    threshold.to_onnx(tmp_path / "decide.onnx")
    logins = pd.DataFrame({"model": "user07", "score": 9.0, "training_frames": [100, np.nan, 300]})
    session = onnxruntime.InferenceSession(tmp_path / "decide.onnx")
    assert by_onnx(session, logins).tolist() == [True, True, False]
    with pytest.raises(InputError, match="training_frames"):
        threshold.accepts(logins)


@pytest.mark.parametrize(("column", "value"), [("cohort_size", 3), ("cohort_fingerprint", "other")])
def test_the_graph_rejects_another_cohort(exported, column, value):
    _, _, session, trials = exported("combined")
    assert by_onnx(session, trials).any()
    assert not by_onnx(session, trials.assign(**{column: value})).any()
