import numpy as np
import pandas as pd
import pytest

import bayesnorm as bn
from bayesnorm.errors import InputError

COLUMNS = ["cohort_mean", "cohort_sd", "cohort_top"]
MATRIX = np.random.default_rng(0).normal(size=(4, 35))
COHORT = pd.DataFrame(
    [(f"c{c}", f"p{p}", score) for (p, c), score in np.ndenumerate(MATRIX)],
    columns=["model", "probe", "score"],
)
TRIALS = pd.DataFrame({"model": "ann", "probe": ["p2", "p0", "p3", "p1"], "score": 1.0})


def plain(scores):
    return [scores.mean(), scores.std(), np.sort(scores)[-(len(scores) // 10) :].mean()]


def test_the_statistics_are_those_of_each_probes_row():
    found = bn.cohort.attach(TRIALS, cohort_models=COHORT.sample(frac=1, random_state=0))
    np.testing.assert_allclose(found[COLUMNS], [plain(MATRIX[row]) for row in (2, 0, 3, 1)])


def test_the_top_of_distances_is_the_lowest():
    found = bn.cohort.attach(TRIALS, cohort_models=COHORT, distance=True)
    assert found["cohort_top"][1] == pytest.approx(np.sort(MATRIX[0])[:3].mean())


def test_a_claimant_in_the_cohort_leaves_it_with_the_best_of_the_others():
    found = bn.cohort.attach(TRIALS.assign(model=["ann", "c7", "ann", "ann"]), cohort_models=COHORT)
    np.testing.assert_allclose(found[COLUMNS].iloc[1], plain(np.sort(np.delete(MATRIX[0], 7))[:-1]))
    np.testing.assert_allclose(found[COLUMNS].iloc[0], plain(MATRIX[2]))


def test_who_gave_the_probe_is_never_used():
    told = [x.assign(probe_subject=x["probe"].str.replace("p", "c")) for x in (TRIALS, COHORT)]
    found = bn.cohort.attach(told[0], cohort_models=told[1])
    np.testing.assert_array_equal(
        found[COLUMNS], bn.cohort.attach(TRIALS, cohort_models=COHORT)[COLUMNS]
    )


def test_systems_are_told_from_covariates(tmp_path):
    trials, cohort = (
        x.rename(columns={"score": "face"}).assign(
            voice=2 * x["score"], seconds=x["probe"].str[1].astype(float)
        )
        for x in (TRIALS, COHORT)
    )
    found = bn.cohort.attach(trials, cohort_models=cohort)
    assert len(found.filter(like="_cohort").columns) == 6
    one = [x[x["probe"] == "p2"] for x in (trials, cohort)]
    one[1].to_csv(tmp_path / "cohort.csv", index=False)
    for given in (one[1], tmp_path / "cohort.csv"):
        alone = bn.cohort.attach(one[0], cohort_models=given)
        pd.testing.assert_frame_equal(alone.filter(like="cohort"), found.filter(like="cohort")[:1])
    np.testing.assert_allclose(found["voice_cohort_sd"], 2 * found["face_cohort_sd"])


def test_a_probe_that_the_cohort_never_scored_is_refused():
    with pytest.raises(InputError, match="probe 'p3'"):
        bn.cohort.attach(TRIALS, cohort_models=COHORT[COHORT["probe"] != "p3"])


def test_a_probe_with_too_few_scores_gets_no_statistics():
    failed = (COHORT["probe"] == "p0") & (COHORT.index % 2 == 0) | (COHORT["probe"] == "p1")
    found = bn.cohort.attach(
        TRIALS, cohort_models=COHORT.assign(score=COHORT["score"].mask(failed))
    )
    assert found["cohort_mean"].isna().tolist() == [False, True, False, True]
