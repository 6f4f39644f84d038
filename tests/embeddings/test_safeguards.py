"""Embeddings that could be misread, and cohorts or matchers other than the fitted ones."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import bayesnorm as bn
from bayesnorm.cli import main
from bayesnorm.errors import InputError

RANDOM = np.random.default_rng(0)
WHO = np.repeat(np.arange(220), 4)
# A shared direction that some samples have more of, which a cohort reveals.
VECTORS = RANDOM.normal(size=(220, 32))[WHO] + 0.8 * RANDOM.normal(size=(880, 32))
VECTORS += 1.2 * RANDOM.random((880, 1)) * RANDOM.normal(size=32)
COHORT, USERS, LATER = (
    {"embedding": VECTORS[rows], "subject": WHO[rows]}
    for rows in (WHO < 50, (WHO >= 50) & (WHO < 140), WHO >= 140)
)
BITS = RANDOM.random((12, 64)) < 0.5


@pytest.fixture(scope="module")
def with_cohort():
    norm = bn.fit(bn.score_embeddings(USERS, enroll=1, cohort=COHORT))
    return norm, norm.threshold(0.02)


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "hamming"])
def test_an_empty_vector_is_a_failure(metric):
    trials = bn.score_embeddings(BITS * 1.0, metric=metric, probes=np.zeros((1, 64)))
    assert trials["score"].isna().all()


@pytest.mark.parametrize(
    "codes",
    [BITS, BITS * 2.0 - 1, *(np.packbits(BITS, axis=1).view(x) for x in ("u1", "i1", "u8"))],
    ids=["flags", "signs", "bytes", "signed bytes", "words"],
)
def test_hamming_distances_are_scipys(codes):
    trials = bn.score_embeddings(codes, ids=np.arange(12), metric="hamming")
    model, probe = (trials[name].astype(int) for name in ("model", "probe"))
    np.testing.assert_allclose(trials["score"], cdist(BITS, BITS, "hamming")[model, probe])


def test_an_enrolled_code_gives_the_mean_distance():
    trials = bn.score_embeddings(BITS[:4], ["ann"] * 4, enroll=3, metric="hamming")
    assert trials["score"].item() == pytest.approx(cdist(BITS[:3], BITS[3:4], "hamming").mean())


def test_bytes_need_a_metric():
    with pytest.raises(InputError, match="packed bits"):
        bn.score_embeddings(np.packbits(BITS, axis=1))
    assert len(bn.score_embeddings(np.packbits(BITS, axis=1), metric="cosine")) == 66


def test_whatever_has_ids_is_joined_on_them():
    table = pd.DataFrame({"id": [f"s{n}" for n in range(12)], "subject": WHO[:12]})
    vectors, shuffled = (
        dict(zip(table["id"], VECTORS, strict=False)),
        table.sample(frac=1, random_state=0),
    )
    expected = bn.score_embeddings(vectors, table["subject"].to_numpy())
    more = pd.concat([shuffled, pd.DataFrame({"id": ["other"], "subject": [9]})])
    for found in (
        bn.score_embeddings(vectors, columns=more),
        bn.score_embeddings(vectors, shuffled.set_index("id")["subject"]),
        bn.score_embeddings(vectors, shuffled["subject"].tolist(), ids=shuffled["id"].tolist()),
        bn.score_embeddings(VECTORS[:12], ids=table["id"].tolist(), columns=shuffled),
    ):
        pd.testing.assert_frame_equal(found, expected)
    with pytest.raises(InputError, match="no row for"):
        bn.score_embeddings(vectors, columns=shuffled[1:])


def test_an_enrolment_of_failures_says_so():
    with pytest.raises(InputError, match="failure to acquire"):
        bn.score_embeddings(np.full((1, 32), np.nan), ["ann"], enroll=1, probes=COHORT)


def test_a_cohort_that_would_change_no_figure_is_refused(tmp_path, capsys):
    np.savez(tmp_path / "users.npz", **USERS)
    assert main(["pairs", str(tmp_path / "users.npz"), "--cohort-share", "0.2"]) == 1
    assert "needs -o" in capsys.readouterr().err


def test_scores_against_the_cohort_give_later_users_their_own_cuts(with_cohort):
    norm, threshold = with_cohort
    enrolment = bn.score_embeddings(LATER, enroll=1, probes=COHORT)
    cosines = 1 - cdist(COHORT["embedding"], COHORT["embedding"], "cosine")
    others = cosines[0, COHORT["subject"] != 0]
    expected = others.mean(), others.std(), np.sort(others)[-20:].mean()
    np.testing.assert_allclose(enrolment.loc[0, norm.columns[1:]].astype(float), expected)

    wider = threshold.extend(norm.enroll(enrolment))
    assert set(wider.table["standing"]) == {"fitted", "cohort"}
    check = wider.check(bn.score_embeddings(LATER, enroll=1, cohort=COHORT))
    assert check.fmr.estimate < 0.02


@pytest.mark.parametrize("rows", [slice(3), slice(4, None)])
def test_another_cohort_is_refused(with_cohort, rows):
    (norm, threshold), other = with_cohort, {name: x[rows] for name, x in COHORT.items()}
    trials = bn.score_embeddings(USERS, enroll=1, cohort=other)
    for use in (norm.normalize, threshold.accepts):
        with pytest.raises(InputError, match="another cohort"):
            use(trials)
    with pytest.raises(InputError, match="another cohort"):
        norm.enroll(bn.score_embeddings(LATER, enroll=1, cohort=other))


def test_the_same_cohort_is_known_in_any_order_and_precision(with_cohort):
    same = {"embedding": COHORT["embedding"][::-1].astype(np.float32)}
    assert with_cohort[1].accepts(bn.score_embeddings(USERS, enroll=1, cohort=same)).any()


def test_another_matcher_beside_the_old_cohort_fails_closed(with_cohort):
    (norm, threshold), turn = with_cohort, np.linalg.qr(RANDOM.normal(size=(32, 32)))[0]
    users, later = (x | {"embedding": x["embedding"] @ turn} for x in (USERS, LATER))
    with pytest.raises(InputError, match="fit again"):
        threshold.accepts(bn.score_embeddings(users, enroll=1, cohort=COHORT))
    with pytest.warns(UserWarning, match="set aside"):
        larger = norm.enroll(bn.score_embeddings(later, enroll=1, probes=COHORT))
    assert set(threshold.extend(larger).table["standing"]) == {"fitted", "unknown"}


def test_subjects_are_joined_on_ids_that_are_given_apart():
    vectors, ids = np.random.default_rng(0).normal(size=(12, 4)), [f"s{n}" for n in range(12)]
    subjects = pd.Series([f"p{n // 3}" for n in range(12)], ids)
    expected = bn.score_embeddings(vectors, subjects.to_numpy(), ids=ids)
    shuffled = subjects.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(bn.score_embeddings(vectors, shuffled, ids=ids), expected)


def test_bytes_in_wider_integers_need_a_metric():
    codes = np.random.default_rng(0).integers(256, size=(12, 16))
    subjects = np.arange(12) // 3
    with pytest.raises(InputError, match="hamming"):
        bn.score_embeddings(codes, subjects)
    wide, packed = (
        bn.score_embeddings(x, subjects, metric="hamming") for x in (codes, codes.astype(np.uint8))
    )
    pd.testing.assert_frame_equal(wide, packed)
