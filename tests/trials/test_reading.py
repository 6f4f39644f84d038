"""Trials that are in memory already, Parquet in batches, ids, and checks on whole sets."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

from bayesnorm.errors import InputError, OrientationError
from bayesnorm.trials import as_ids, as_trials, check_orientation, is_genuine, trial_batches

COLUMNS = {
    "model": [7, 7, 10, 10],
    "probe_subject": [7, 10, 7, 10],
    "score": [2.0, 0.5, np.nan, 3.0],
}
MATRIX = np.reshape(COLUMNS["score"], (2, 2))
GRID = xr.DataArray(MATRIX, {"model": [7, 10], "probe_subject": [7, 10]})
FRAME = pd.DataFrame(COLUMNS)
SOURCES = {
    "pandas": (FRAME.set_axis([5, 5, 1, 0]), {}),
    "model as index": (FRAME.set_index("model"), {}),
    "nullable": (FRAME.convert_dtypes(), {}),
    "objects": (FRAME.astype(object), {}),
    "frames": ([FRAME[:1], FRAME[1:]], {}),
    "polars": (pl.DataFrame(COLUMNS), {}),
    "lazy": (pl.LazyFrame(COLUMNS).cast({"model": pl.String}).cast({"model": pl.Categorical}), {}),
    "arrow": (pa.table(COLUMNS), {}),
    "dataset": (xr.Dataset({name: ("trial", values) for name, values in COLUMNS.items()}), {}),
    "data array": (GRID, {}),
    "dict": (COLUMNS, {}),
    "records": (FRAME.to_dict("records"), {}),
    "structured": (FRAME.to_records(index=False), {}),
    "arrays": (tuple(COLUMNS.values()), {"columns": list(COLUMNS)}),
    "array": (FRAME.to_numpy(), {"columns": list(COLUMNS)}),
    "matrix": ({"model": [7, 10], "probe_subject": [7, 10], "score": MATRIX}, {}),
    "wide": (GRID.to_pandas(), {"layout": "matrix", "columns": {"probe_subject": "probe"}}),
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_gives_the_same_trials(name):
    source, options = SOURCES[name]
    trials = as_trials(source, **options)
    assert trials["model"].tolist() == ["7", "7", "10", "10"]
    assert trials["label"].cat.categories.tolist() == ["impostor", "genuine"]
    assert is_genuine(trials).tolist() == [True, False, False, True]
    np.testing.assert_array_equal(trials["score"], COLUMNS["score"])


def test_a_clean_frame_passes_unchanged_and_its_source_is_untouched():
    source = FRAME.assign(label=["genuine", "spoof", "impostor", "genuine"], note=list("wxyz"))
    before = source.copy()
    trials = as_trials(source)
    again = as_trials(trials)
    pd.testing.assert_frame_equal(again, trials)
    assert again.attrs["set_aside"] == {"spoof": 1}
    again.loc[0, "score"] = 99
    assert trials.loc[0, "score"] == 2
    pd.testing.assert_frame_equal(source, before)


def test_categories_are_sorted_and_all_used():
    models = pd.Categorical(["b", "a"], categories=["c", "b", "a"])
    trials = as_trials({"model": models, "score": [1, 2]}, labelled=False)
    assert trials["model"].cat.categories.tolist() == ["a", "b"]
    assert trials["model"].tolist() == ["b", "a"]


def test_optional_ids_may_be_missing_from_genuine_trials_only():
    frame = FRAME.assign(label=[1, 0, 0, 1], session=[None, 1, 2, 1])
    assert as_trials(frame)["session"].isna().tolist() == [True, False, False, False]
    with pytest.raises(InputError, match="row 1: session is missing"):
        as_trials(frame.assign(session=[1, None, 2, 1]))


def test_unlabelled_reading_keeps_every_row():
    assert len(as_trials(FRAME.assign(label=["spoof", "?", None, "1"]), labelled=False)) == 4


def test_an_empty_partition_is_opt_in():
    with pytest.raises(InputError, match="No trials"):
        as_trials(FRAME[:0])
    for empty in (FRAME[:0], as_trials(FRAME)[:0], pl.DataFrame(COLUMNS)[:0]):
        assert is_genuine(as_trials(empty, allow_empty=True)).shape == (0,)


def test_frames_do_not_load_polars():
    code = (
        "import sys; from bayesnorm.trials import as_trials;"
        "as_trials({'model': ['a'], 'label': [1], 'score': [1]});"
        "assert 'polars' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    "values",
    [
        ["7", " 8", "7"],
        [7, 8.0, "7"],
        np.array([7, 8, 7], np.uint8),
        np.array([7.0, 8.0, 7.0], np.float32),
        np.array(["7", "8", "7"]),
        np.array([b"7", b"8", b"7"]),
        pd.Series([7, 8, 7], dtype="Int64"),
        pd.Series([7, 8, 7], dtype="category"),
        pd.CategoricalIndex(["7", "8", "7"]),
        pl.Series([7.0, 8.0, 7.0]),
        pl.Series(["7", "8", "7"], dtype=pl.Enum(["8", "7"])),
    ],
)
def test_ids_are_text(values):
    assert as_ids(values).tolist() == ["7", "8", "7"]


def test_many_integer_ids():
    values = np.random.default_rng(0).integers(300, size=1000)
    assert as_ids(values).tolist() == [str(value) for value in values]
    assert as_ids([2**63 + 1, 2**63 + 2]).tolist() == [str(2**63 + 1), str(2**63 + 2)]


def test_categorical_ids_are_not_copied():
    ids = pd.Categorical(["b", "a", "007"])
    assert as_ids(ids) is ids


@pytest.mark.parametrize("values", [["a", None], [1, np.nan], ["a", " "], pl.Series(["a", None])])
def test_a_missing_id_is_an_error(values):
    with pytest.raises(InputError, match="position 1"):
        as_ids(values)


def test_parquet_comes_in_batches_that_add_up(tmp_path):
    labels = np.resize(["genuine", "impostor", "spoof"], 25)
    frame = pd.DataFrame({"model": np.arange(25) % 4, "label": labels, "score": np.arange(25.0)})
    frame.to_parquet(tmp_path / "all.parquet", row_group_size=7)
    batches = list(trial_batches(tmp_path / "all.parquet", rows=10))
    assert [len(batch) for batch in batches] == [7, 7, 3]
    assert sum(batch.attrs["set_aside"]["spoof"] for batch in batches) == 8
    assert pd.concat(batches).to_numpy().tolist() == as_trials(frame).to_numpy().tolist()

    frame.loc[21, "score"] = np.inf
    frame.to_parquet(tmp_path / "all.parquet")
    with pytest.raises(InputError, match=r"all\.parquet, row 22"):
        list(trial_batches(tmp_path / "all.parquet", rows=10))


def test_a_partitioned_folder_keeps_its_ids(tmp_path):
    frame = pd.DataFrame({"model": ["007", "7"], "label": [1, 0], "score": [2.0, 1.0]})
    frame.to_parquet(tmp_path, partition_cols=["model"])
    (tmp_path / "_SUCCESS").touch()
    (batch,) = trial_batches(tmp_path)
    assert dict(zip(batch["model"], batch["score"], strict=True)) == {"007": 2, "7": 1}


def test_a_parquet_key_is_joined_not_streamed(tmp_path):
    frame = pd.DataFrame({"model": "a", "probe": ["p", "q"], "label": [1, 0], "score": [2.0, 1.0]})
    frame.drop(columns="label").to_parquet(tmp_path / "scores")
    frame.drop(columns="score")[::-1].to_parquet(tmp_path / "key", index=False)
    (batch,) = trial_batches([tmp_path / "scores", tmp_path / "key"], rows=1)
    assert is_genuine(batch).tolist() == [True, False]


def test_orientation():
    near, far = np.array([0.1, 0.2, 0.3, np.nan]), np.array([0.8, 0.9, 1.0])
    check_orientation(genuine=near, impostor=far, distance=True)
    with pytest.raises(OrientationError, match=r"below.*distance.*swapped"):
        check_orientation(genuine=near, impostor=far)
    with pytest.raises(OrientationError, match=r"above.*distance.*swapped"):
        check_orientation(genuine=far, impostor=near, distance=True)


def test_a_useless_matcher_passes_and_a_weak_reversed_one_does_not():
    first, second = np.random.default_rng(0).normal(size=(2, 2000))
    for genuine, impostor in ((first, second), (second, first), (np.ones(4), np.ones(4))):
        check_orientation(genuine=genuine, impostor=impostor)
    with pytest.raises(OrientationError):
        check_orientation(genuine=first - 0.3, impostor=second)
