"""Scores given apart from their trials meet the right rows."""

import numpy as np
import pandas as pd
import pytest

import bayesnorm as bn
from bayesnorm.errors import InputError

MODEL, SUBJECT = np.indices((6, 6)).reshape(2, -1)
LLRS = np.where(MODEL == SUBJECT, 1.0, np.where(MODEL == 0, 2.0, -1.0))
TRIALS = pd.DataFrame({"model": MODEL, "probe_subject": SUBJECT, "score": 0.0})
SPOOFED = TRIALS.assign(label=np.where(MODEL == SUBJECT, "genuine", "impostor"))
SPOOFED.loc[1, "label"] = "spoof"


def false_matches(trials, scores):
    return bn.metrics.per_model(trials, scores, threshold=0)["false_matches"].tolist()


def test_a_series_follows_its_index():
    shuffled = TRIALS.sample(frac=1, random_state=0)
    assert false_matches(shuffled, pd.Series(LLRS)) == [5, 0, 0, 0, 0, 0]
    assert false_matches(shuffled[shuffled["model"] < 2], pd.Series(LLRS)) == [5, 0]
    assert (
        bn.metrics.interval("fmr", shuffled, pd.Series(LLRS), threshold=0, draws=5).estimate
        == 1 / 6
    )


def test_a_data_array_follows_its_ids():
    grid = TRIALS.assign(score=LLRS).set_index(["model", "probe_subject"])["score"].to_xarray()
    assert false_matches(TRIALS, grid.T) == [5, 0, 0, 0, 0, 0]
    with pytest.raises(InputError, match="which the trials lack"):
        false_matches(TRIALS, grid.rename(model="row"))


def test_rows_that_reading_sets_aside_shift_nothing(tmp_path):
    SPOOFED.to_csv(path := tmp_path / "trials.csv", index=False)
    kept = np.delete(LLRS, 1)
    for source in (SPOOFED, path):
        for scores in (LLRS, pd.Series(LLRS)[::-1], kept):
            assert false_matches(source, scores) == [4, 0, 0, 0, 0, 0]
    assert false_matches(path, pd.Series(kept)) == [4, 0, 0, 0, 0, 0]


def test_labels_that_do_not_match_are_refused():
    for trials, scores in (
        (TRIALS, pd.Series(LLRS, np.arange(36) + 1)),
        (TRIALS.set_axis([0] * 36), pd.Series(LLRS)),
        (SPOOFED, pd.Series(np.delete(LLRS, 1))),
        (bn.read_scores(SPOOFED), pd.Series(LLRS)),
    ):
        for function in (false_matches, bn.plots.score_distributions):
            with pytest.raises(InputError, match="label"):
                function(trials, scores)


def test_relative_change_pairs_systems_by_name():
    after, before = pd.Series({"a": 1.0, "b": 3.0}), pd.Series({"b": 4.0, "a": 2.0})
    assert bn.metrics.relative_change(after, baseline=before).tolist() == [-0.5, -0.25]


def test_a_column_of_base_10_logs_is_not_taken_as_natural_logs():
    trials = TRIALS.drop(columns="score").assign(log10_lr=np.where(MODEL == SUBJECT, 1.0, -1.0))
    assert bn.metrics.interval("cllr", trials, draws=5).estimate == pytest.approx(np.log2(1.1))


def test_infinite_ratios():
    scores = {"genuine": [np.inf, 0], "impostor": [-np.inf, 0]}
    assert bn.metrics.cllr(**scores) == bn.metrics.min_cllr(**scores) == pytest.approx(0.5)
    assert bn.metrics.dcf(**scores) == 0.5
    assert bn.metrics.cllr(genuine=[-np.inf], impostor=[0]) == np.inf
