"""Trials from embeddings, against SciPy's distances. The embeddings are simulated."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist

import bayesnorm as bn
from bayesnorm.cli import main
from bayesnorm.embeddings import similarity
from bayesnorm.errors import InputError
from bayesnorm.trials import as_trials, is_genuine

rng = np.random.default_rng(0)
PERSON = np.repeat(np.arange(30), 4)
VECTORS = (rng.normal(size=(30, 16))[PERSON] + rng.normal(0, 0.8, (120, 16))).astype(np.float32)
SUBJECTS = np.char.add("p", PERSON.astype(str))
ROWS = np.arange(120)
COHORT = rng.normal(0.2, 1, (40, 16))
METRICS = ("cosine", "euclidean")


def expected(left, right, metric="cosine"):
    found = cdist(left, right, metric)
    return 1 - found if metric == "cosine" else found


def numbers(trials):
    return tuple(trials[side].astype(int) for side in ("model", "probe"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("vectors.npy", VECTORS)
    np.savez("people.npz", embedding=VECTORS, subject=SUBJECTS)
    (tmp_path / "labels.txt").write_text("\n".join(SUBJECTS) + "\n")
    return tmp_path


@pytest.mark.parametrize("metric", METRICS)
def test_each_distinct_pair_once_whatever_the_blocks(metric, monkeypatch):
    monkeypatch.setattr(similarity, "BLOCK_SCORES", 1000)
    trials = bn.score_embeddings(VECTORS, SUBJECTS, ids=ROWS, metric=metric)
    model, probe = numbers(trials)
    np.testing.assert_array_equal(np.sort([model, probe], axis=0), np.triu_indices(120, 1))
    truth = expected(VECTORS, VECTORS, metric)[model, probe]
    np.testing.assert_allclose(trials["score"], truth, atol=1e-6)
    np.testing.assert_array_equal(is_genuine(trials), PERSON[model] == PERSON[probe])
    assert set(trials["model"].value_counts()) == {59, 60}
    assert len(as_trials(trials)) == len(trials)


def test_default_ids_follow_the_sample_and_not_its_row():
    first, again, others = (
        set(bn.score_embeddings(VECTORS[rows], SUBJECTS[rows])["model"])
        for rows in ([0, 1, 2], [2, 1, 0], [3, 4, 5])
    )
    assert first == again
    assert not first & others
    assert len(bn.score_embeddings(VECTORS[[0, 0, 1]], SUBJECTS[:3])) == 3


@pytest.mark.parametrize("metric", METRICS)
def test_listed_pairs(metric):
    listed = [(5, 110), (2, 3), (7, 7), (100, 5)]
    trials = bn.score_embeddings(VECTORS, SUBJECTS, pairs=listed, metric=metric)
    truth = expected(VECTORS, VECTORS, metric)[[5, 2, 100], [110, 3, 5]]
    np.testing.assert_allclose(trials["score"], truth, atol=1e-6)
    assert is_genuine(trials).tolist() == [False, True, False]
    assert trials.attrs["set_aside"] == {"self-comparison": 1}


def test_a_trial_list_gives_the_labels(folder):
    np.savez("by_id.npz", **{"a/1": VECTORS[0], "a/2": VECTORS[1], "b/1": VECTORS[4]})
    (folder / "list.txt").write_text("1 a/1 a/2\n0 b/1 a/1\n")
    trials = bn.score_embeddings("by_id.npz", pairs="list.txt")
    assert is_genuine(trials).tolist() == [True, False]
    np.testing.assert_allclose(trials["score"], expected(VECTORS, VECTORS)[0, [1, 4]], atol=1e-6)


def test_enrolments_against_probes():
    columns = {"duration": ROWS / 2, "session": ROWS % 4}
    trials = bn.score_embeddings(VECTORS, PERSON, ids=ROWS, enroll=2, columns=columns)
    model, probe = numbers(trials)
    unit = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
    truth = expected(unit[::4] + unit[1::4], VECTORS)[model, probe]
    np.testing.assert_allclose(trials["score"], truth, atol=1e-6)
    assert (len(trials), set(trials["session"])) == (30 * 60, {2, 3})
    np.testing.assert_array_equal(trials["probe_duration"], probe / 2)
    np.testing.assert_array_equal(trials["model_duration"], 2 * model + 0.25)

    later = {"embedding": VECTORS[1::4], "subject": SUBJECTS[1::4]}
    trials = bn.score_embeddings(VECTORS[::4], SUBJECTS[::4], probes=later)
    np.testing.assert_allclose(trials["score"], expected(unit[::4], unit[1::4]).ravel(), atol=1e-6)
    assert is_genuine(as_trials(trials)).sum() == 30


@pytest.mark.parametrize("metric", METRICS)
def test_cohort_statistics(metric):
    trials = bn.score_embeddings(VECTORS, PERSON, ids=ROWS, metric=metric, cohort=COHORT)
    scores, (model, probe) = np.sort(expected(VECTORS, COHORT, metric)), numbers(trials)
    best = scores[:, -4:] if metric == "cosine" else scores[:, :4]
    for name, truth in {
        "cohort_mean": scores.mean(axis=1)[probe],
        "cohort_sd": scores.std(axis=1)[probe],
        "cohort_top": best.mean(axis=1)[probe],
        "model_cohort_mean": scores.mean(axis=1)[model],
        "model_cohort_sd": scores.std(axis=1)[model],
    }.items():
        np.testing.assert_allclose(trials[name], truth, atol=1e-6)


@pytest.mark.parametrize("metric", METRICS)
def test_a_cohort_gives_what_attach_gives_from_its_scores(metric):
    probes = {"embedding": VECTORS, "id": ROWS}
    scores = bn.score_embeddings(COHORT, probes=probes, metric=metric)
    plain, direct = (
        bn.score_embeddings(probes, PERSON, enroll=1, metric=metric, cohort=cohort)
        for cohort in (None, COHORT)
    )
    attached = bn.cohort.attach(plain, cohort_models=scores, distance=metric == "euclidean")
    for name in ("cohort_mean", "cohort_sd", "cohort_top"):
        np.testing.assert_allclose(direct[name], attached[name], atol=1e-6)


def test_a_sample_with_no_vector_is_a_failure_to_acquire():
    trials = bn.score_embeddings(
        [[1, 0], [0, 0], [np.nan, 1], [1, 1]], list("aabb"), cohort=np.eye(2)
    )
    assert trials["score"].notna().tolist() == [False, False, True, False, False, False]


def test_labelled_inputs_are_aligned():
    trials = bn.score_embeddings(pd.DataFrame(VECTORS), pd.Series(SUBJECTS)[::-1])
    pd.testing.assert_frame_equal(trials, bn.score_embeddings(VECTORS, SUBJECTS))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"subjects": SUBJECTS[1:]}, "120 embeddings, but subjects has 119"),
        ({"ids": PERSON}, "'0'.* repeats"),
        ({"pairs": [(0, 120)]}, "probe '120', with no embedding"),
        ({"cohort": COHORT[:, :3]}, "16 dimensions"),
        ({"cohort": {"x": VECTORS[:8], "subject": SUBJECTS[:8]}}, "other people, but has 'p0'"),
        ({"enroll": 4}, "no trials"),
        ({"enroll": 1, "subjects": None}, "needs each sample's subject"),
        ({"metric": "dot"}, "cosine, euclidean"),
        ({"embeddings": VECTORS[0]}, "samples x dimensions"),
        ({"embeddings": VECTORS * np.inf}, "infinite"),
    ],
)
def test_refusals_name_the_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        bn.score_embeddings(**{"embeddings": VECTORS, "subjects": SUBJECTS} | arguments)


@pytest.mark.parametrize(
    "source",
    ["people.npz", "vectors.npy --subjects labels.txt", "vectors.npy --samples samples.csv"],
)
def test_the_command_prints_the_figures(folder, capsys, source):
    table = pd.DataFrame({"id": np.char.add("0", ROWS.astype(str)), "Speaker": SUBJECTS})
    table.to_csv("samples.csv", sep=";", index=False)
    assert main(["pairs", *source.split(), "--json"]) == 0
    scores, same = 1 - pdist(VECTORS, "cosine"), pdist(PERSON[:, None]) == 0
    eer = bn.metrics.eer(genuine=scores[same], impostor=scores[~same])
    assert json.loads(capsys.readouterr().out)["eer"] == pytest.approx(eer)


def test_the_command_splits_people_for_a_fit_and_an_enrolment(folder):
    outputs = "-o dev.csv --held-out eval.parquet --cohort-scores cohort.csv"
    assert main(f"pairs people.npz --enroll 1 --cohort-share 0.2 {outputs}".split()) == 0
    dev, later, cohort = map(bn.read_scores, ("dev.csv", "eval.parquet", "cohort.csv"))
    people = [set(trials["probe_subject"]) for trials in (dev, later, cohort)]
    assert (list(map(len, people)), len(set.union(*people))) == ([12, 12, 6], 30)
    by_model = cohort.groupby("model", observed=True)["score"].mean()
    np.testing.assert_allclose(later["model_cohort_mean"], by_model[later["model"]], atol=1e-6)
    assert len(bn.fit(dev, "z").enroll(cohort).models) == 24


def test_written_distances_say_so(folder, capsys):
    assert main(["pairs", "people.npz", "--metric", "euclidean", "-o", "trials.csv"]) == 0
    assert "distance" in pd.read_csv("trials.csv")
    assert main(["evaluate", "trials.csv", "--distance"]) == 0
    assert main(["pairs", "vectors.npy", "--subjects", "labels.txt", "-o", "labels.txt"]) == 1
    assert "also an input" in capsys.readouterr().err
