"""Large data are split into blocks and thinned. Small limits make a small set take that path."""

import os
import signal
import sys
import tempfile
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
import xarray as xr

import bayesnorm as bn
from bayesnorm.data import blocks, thinning
from bayesnorm.errors import InputError


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_TRIALS", 1000)


def assert_same(first, second, trials):
    scored = (fit.normalize(trials["score"], trials["model"]) for fit in (first, second))
    np.testing.assert_array_equal(*scored)
    xr.testing.assert_allclose(first.threshold(fmr=0.01).raw, second.threshold(fmr=0.01).raw)
    assert first.provenance == second.provenance


@pytest.mark.usefixtures("small_blocks")
def test_blocks_spilled_from_a_stream_give_the_result_of_one_block(norm, dev, evaluation):
    shuffled = dev.sample(frac=1, random_state=0)
    assert_same(bn.fit(shuffled.iloc[start::5] for start in range(5)), norm, evaluation)


def test_thinned_evidence_keeps_the_threshold(monkeypatch):
    dev, _ = bn.simulate(models=200, people=300, repeats=2, seed=5)
    whole = bn.fit(dev, "ms-llr")
    monkeypatch.setattr(thinning, "WHOLE_CLASS", 10_000)
    monkeypatch.setattr(thinning, "KEPT_TAIL", 2_000)
    thinned = bn.fit(dev, "ms-llr")
    assert len(thinned.held_out()) < len(dev) / 5
    assert thinned.held_out()["weight"].sum() == pytest.approx(len(dev), rel=0.03)
    for target in (0.05, 0.001):
        ours, exact = thinned.threshold(target), whole.threshold(target)
        assert ours.value == pytest.approx(exact.value, abs=0.1)
        assert ours.fmr.estimate == pytest.approx(exact.fmr.estimate, rel=0.06)


def _dies_once(partition, marker):
    """Kill the worker that first gets the rows of model user30."""
    if (partition["model"] == "user30").any() and not marker.exists():
        marker.touch()
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
    return partition


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.usefixtures("small_blocks")
def test_a_dask_cluster_gives_the_local_result_even_if_a_worker_dies(
    norm, dev, evaluation, tmp_path
):
    import cloudpickle
    from distributed import Client, LocalCluster

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", processes=True, **settings) as cluster, Client(cluster):
        dev.to_parquet(tmp_path / "dev.parquet", row_group_size=1000)
        frame = dd.read_parquet(tmp_path / "dev.parquet", split_row_groups=True)
        assert_same(bn.fit(frame), norm, evaluation)

        marker = tmp_path / "killed"
        assert_same(bn.fit(frame.map_partitions(_dies_once, marker, meta=frame)), norm, evaluation)
        assert marker.exists()

        later, threshold = dd.from_pandas(evaluation, npartitions=3), norm.threshold(fmr=0.01)
        for function in (norm.normalize, threshold.accepts):
            expected = function(evaluation["score"], evaluation["model"])
            np.testing.assert_array_equal(
                function(later["score"], later["model"]).compute(), expected
            )
            scores = da.from_array(evaluation["score"].to_numpy(), chunks=3000)
            np.testing.assert_array_equal(
                function(scores, evaluation["model"].to_numpy()).compute(), expected
            )
        assert threshold.check(later) == threshold.check(evaluation)


@pytest.mark.usefixtures("small_blocks")
def test_spilled_trials_have_no_name_that_a_kill_could_leave_behind(dev, tmp_path, monkeypatch):
    def stream():
        yield dev[:5000]
        assert not list(tmp_path.iterdir())
        yield dev[5000:]

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert bn.fit(stream(), "z").provenance == bn.fit(dev, "z").provenance


@pytest.mark.parametrize("limit", [1000, 10**6])
@pytest.mark.parametrize("join", [iter, lambda parts: dd.from_map(lambda part: part, parts)])
def test_a_trial_in_two_partitions_never_counts_twice(dev, join, limit, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_TRIALS", limit)
    named = dev.assign(probe=np.arange(len(dev)))[::3]
    assert bn.fit(join([named[:900], named[900:]]), "z").counts.sum().sum() == len(named)
    with pytest.raises(InputError, match=f"twice against model '{named['model'].iloc[900]}'"):
        bn.fit(join([named[:901], named[900:]]), "z")
    nameless = named.drop(columns="probe")
    with pytest.raises(InputError, match="very same trials"):
        bn.fit(join([nameless[:900], nameless[900:], nameless[:900]]), "z")


def unknown_length(values, chunk):
    array = da.from_array(np.asarray(values), chunks=chunk)
    return array[da.ones(len(array), dtype=bool, chunks=chunk)]


def counted_from_zero(values, cut):
    """A series as `read_parquet` gives it, where each partition's index starts anew."""
    return dd.from_map(lambda part: part.reset_index(drop=True), [values[:cut], values[cut:]])


@pytest.mark.parametrize(
    "pair",
    [
        lambda s, m: (unknown_length(s, 40), unknown_length(m, 25)),
        lambda s, m: (unknown_length(s, 40), dd.from_pandas(m, npartitions=2)),
        lambda s, m: (da.from_array(s.to_numpy(), chunks=40), m.astype("string")),
        lambda s, m: (da.from_array(s.to_numpy(), chunks=40), m.astype("category")),
        lambda s, m: (dd.from_pandas(s, npartitions=3), dd.from_pandas(m, npartitions=2)),
        lambda s, m: (dd.from_pandas(s, npartitions=3), m[::-1]),
        lambda s, m: (counted_from_zero(s, 30), m.tolist()),
        lambda s, m: (counted_from_zero(s, 30), counted_from_zero(m, 30)),
        lambda s, m: (s.to_xarray().chunk(40), m.astype(object).to_xarray()[::-1]),
    ],
)
def test_dask_scores_meet_their_own_models(norm, evaluation, pair):
    trials = evaluation.sample(100, random_state=0, ignore_index=True)
    scores, models = trials["score"], trials["model"].astype(str)
    lazy = norm.normalize(*pair(scores, models))
    np.testing.assert_array_equal(lazy.compute(), norm.normalize(scores, models))


@pytest.mark.parametrize(
    "models",
    [lambda m: m, lambda m: counted_from_zero(m, 31), lambda m: m.tolist()[1:]],
)
def test_dask_scores_that_cannot_be_paired_are_refused(norm, evaluation, models):
    trials = evaluation.sample(100, random_state=0, ignore_index=True)
    with pytest.raises(InputError, match=r"one Dask frame|shape"):
        norm.normalize(counted_from_zero(trials["score"], 30), models(trials["model"])).compute()
