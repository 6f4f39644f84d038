"""Ids and labels that would pair, merge or count the wrong things."""

import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

import bayesnorm as bn
from bayesnorm.cli import main
from bayesnorm.errors import InputError, OrientationError
from bayesnorm.trials import as_ids, as_trials, check_direction, is_genuine

SAMPLES = ["ann_1", "ann_2", "bob_1", "bob_2"]
PEOPLE = ["ann", "ann", "bob", "bob"]
VECTORS = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
GRAM = VECTORS @ VECTORS.T


def crossed(models, probes, is_mated):
    rows = [(m, p, is_mated(m, p)) for m in models for p in probes]
    frame = pd.DataFrame(rows, columns=["model", "probe", "label"])
    return frame.assign(score=np.arange(len(frame)) / 2)


NAMED = crossed(SAMPLES, SAMPLES, lambda m, p: m[:3] == p[:3])


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (NAMED, {}),
        (NAMED.drop(columns="label"), {"subject_prefix": "_"}),
        (NAMED, {"subject_prefix": "_", "model_by_subject": True}),
        (crossed(range(4), range(4), lambda m, p: m // 2 == p // 2), {}),
        ({"score": GRAM, "model": PEOPLE, "probe_subject": PEOPLE}, {}),
        (xr.DataArray(GRAM, {"model": PEOPLE, "probe_subject": PEOPLE}), {}),
        (
            pd.DataFrame(GRAM, PEOPLE, PEOPLE),
            {"layout": "matrix", "columns": {"probe_subject": "probe"}},
        ),
    ],
)
def test_self_comparisons_are_set_aside_and_counted(source, options):
    trials = as_trials(source, **options)
    assert (len(trials), is_genuine(trials).sum()) == (12, 4)
    assert as_trials(trials).attrs["set_aside"] == {"self-comparison": 4}
    assert len(as_trials(source, labelled=False, **options)) == 16


@pytest.mark.parametrize(
    "source",
    [
        crossed(["ann", "bob"], ["ann", "bob"], lambda m, p: m == p),  # as in BSSR1
        crossed(range(3), range(6), lambda m, p: m == p % 3),
        crossed(range(3), range(6), lambda m, p: m == p // 2),
        {"score": np.triu(GRAM), "model": PEOPLE, "probe_subject": PEOPLE},
    ],
)
def test_ids_that_are_equal_for_other_reasons_are_kept(source):
    assert as_trials(source).attrs["set_aside"] == {}


@pytest.mark.parametrize(
    "ids", [np.arange(3) + 2.0**60, np.float32(2**24 + np.arange(3)), [2.0**53]]
)
def test_floats_too_large_to_be_ids_are_refused(ids):
    with pytest.raises(InputError, match="merged"):
        as_ids(ids)
    assert as_ids([2.0**53 - 1]).tolist() == [str(2**53 - 1)]


def test_ids_that_a_spreadsheet_has_rounded_are_refused(write):
    with pytest.raises(InputError, match=r"row 3: model '4.91712E\+11' .* merged"):
        bn.read_scores(write("model,label,score\n1e5,1,2\n4.91712E+11,0,1\n"))


@pytest.mark.skipif(not hasattr(pa, "uuid"), reason="this Arrow has no UUID type")
def test_uuids_are_ids_in_their_usual_spelling(tmp_path):
    ids = [uuid.UUID(int=1), uuid.UUID(int=2**127)]
    models = pa.array([one.bytes for one in ids], pa.uuid())
    table = pa.table({"model": models, "label": [1, 0], "score": [2.0, 1.0]})
    pq.write_table(table, tmp_path / "scores.parquet")
    for source in (table, table.to_pandas(types_mapper=pd.ArrowDtype), tmp_path / "scores.parquet"):
        assert as_trials(source)["model"].tolist() == list(map(str, ids))


@pytest.mark.parametrize(("label", "models"), [("x", ["ann", "bob"]), ("1", ["ann/1", "bob/1"])])
def test_bobs_model_labels_do_not_merge_people(write, label, models):
    path = write(f"ann {label} ann x 1.5\nbob {label} ann x 0.5\n")
    assert bn.read_scores(path)["model"].tolist() == models


def test_a_model_id_of_several_people_is_refused():
    frame = pd.DataFrame({"model": "t1", "model_subject": ["a", "b"], "label": 1, "score": 1.0})
    with pytest.raises(InputError, match="--model-by-subject"):
        as_trials(frame)
    assert as_trials(frame, model_by_subject=True)["model"].tolist() == ["a", "b"]


@pytest.mark.parametrize("name", ["Site", "SITE", "site_id", " site "])
def test_site_is_an_id_in_any_spelling(write, name):
    path = write(f"model,label,score,{name}\na,0,1,01\na,0,2,1\n")
    assert bn.read_scores(path)["site"].tolist() == ["01", "1"]


def test_labelled_columns_are_aligned():
    scores = pd.Series([1.0, 2.0], ["x", "y"])
    trials = as_trials({"score": scores, "model": pd.Series(["b", "a"], ["y", "x"]), "label": 1})
    assert trials["model"].tolist() == ["a", "b"]
    with pytest.raises(InputError, match="cannot be aligned"):
        as_trials({"score": scores, "model": pd.Series(["a", "b"]), "label": 1})
    grid = xr.DataArray([[1.0, 2.0], [3.0, 4.0]], {"who": ["a", "b"], "claim": ["a", "b"]})
    trials = as_trials({"score": grid, "model": grid["claim"], "probe_subject": grid["who"]})
    assert trials["model"].tolist() == ["a", "b", "a", "b"]


@pytest.mark.parametrize("name", ["distance", "Dist", "cosine_distance", "hamming"])
def test_distances_are_not_taken_for_similarities(name):
    frame = pd.DataFrame({"model": "a", "label": 0, name: np.arange(1.0, 41)})
    trials = as_trials(as_trials(frame, score=name))
    with pytest.raises(OrientationError, match=rf"'{name}'.*--distance.*rename"):
        check_direction(trials)
    check_direction(trials, distance=True)
    check_direction(as_trials(frame.rename(columns={name: "score"})))
    check_direction(trials.assign(score=-trials["score"]))
    check_direction(as_trials(frame.assign(label=frame[name] > 20), score=name))


def test_fcdt_and_the_cohort_norms_refuse_unmarked_distances():
    frame = crossed("abc", "xyz", lambda m, p: False).rename(columns={"score": "distance"})
    with pytest.raises(OrientationError):
        bn.fit_fcdt(frame.assign(password_length=100, training_frames=600))
    with pytest.raises(OrientationError):
        bn.cohort.t_norm(frame, cohort_models=frame)
    check_direction(bn.cohort.t_norm(frame, cohort_models=frame, distance=True))


def test_a_fit_and_an_enrolment_refuse_unmarked_distances(dev):
    useless = dev.assign(score=np.random.default_rng(0).random(len(dev)))
    distances = useless.rename(columns={"score": "distance"})
    with pytest.raises(OrientationError, match="named 'distance'"):
        bn.fit(distances, "z")
    bn.fit(distances, "z", distance=True)
    cohort = pd.DataFrame({"model": "new", "label": 0, "distance": np.arange(20.0)})
    with pytest.raises(OrientationError, match="named 'distance'"):
        bn.fit(dev, "z").enroll(cohort)


@pytest.mark.parametrize("option", [["--score", "a"], ["--fmr", "0.1"], ["--layout", "bob4"]])
def test_an_option_given_twice_is_refused(option, capsys):
    with pytest.raises(SystemExit):
        main(["evaluate", "scores.csv", *option, *option])
    assert f"{option[0]} is given twice" in capsys.readouterr().err


def test_a_column_named_twice_is_refused(capsys):
    assert main(["evaluate", "scores.csv", "--column", "model=a", "--column", "model=b"]) == 1
    assert "named twice" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_worker_reads_and_writes(tmp_path, dev):
    dev.to_csv(tmp_path / "dev.csv", index=False)
    code = """
import multiprocessing, sys
from bayesnorm.trials import read_scores, write_table

def work():
    write_table(read_scores(sys.argv[1] + "/dev.csv"), sys.argv[1] + "/dev.parquet")
    return len(read_scores(sys.argv[1] + "/dev.parquet"))

here = work()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(work).get(60) == here
"""
    assert subprocess.run([sys.executable, "-c", code, tmp_path]).returncode == 0
