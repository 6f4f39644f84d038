"""The verifier on simulated people, of whom any number of new ones can be drawn."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

import bayesnorm as bn
from bayesnorm.cli import main
from bayesnorm.errors import InputError, InsufficientDataError
from bayesnorm.trials import is_genuine


def rates(verifier, templates, users, **columns):
    """FMR and FNMR, with every user's last two samples against every template."""
    probes, own = np.concatenate(users[:, -2:]), np.eye(len(users), dtype=bool).repeat(2, axis=1)
    accepted = np.array([verifier.verify(x, probes, **columns).accepted for x in templates])
    return accepted[~own].mean(), 1 - accepted[own].mean()


def test_the_promise_holds_at_every_stage_and_adapting_pays(verifier, users):
    templates, found = [verifier.enroll(own[0]) for own in users], []
    for step in range(1, 10):
        found.append(rates(verifier, templates, users))
        for offered in (users[:, step], np.roll(users[:, step], step, axis=0)):
            templates = list(map(verifier.adapt, templates, offered))
    fmr, fnmr = np.transpose(found)
    assert (fmr <= 0.02).all()
    assert fmr.min() > 0.2 * 0.02
    assert fnmr[-1] < 0.7 * fnmr[0]
    assert fnmr[0] <= verifier.threshold.fnmr_by_stage["upper"][0]


def test_it_rejects_far_fewer_than_the_cosine_at_the_same_fmr(verifier, users):
    fmr, fnmr = rates(verifier, map(verifier.enroll, users[:, 0]), users)
    vectors = users / np.linalg.norm(users, axis=-1, keepdims=True)
    cosine, own = vectors[:, 0] @ vectors[:, -1].T, np.eye(len(users), dtype=bool)
    assert fnmr < 0.5 * (cosine[own] < np.quantile(cosine[~own], 1 - fmr)).mean()


def test_llrs_are_calibrated(verifier, users):
    llr = np.array([verifier.verify(verifier.enroll(x), users[:, 1]).llr for x in users[:, 0]])
    own = np.eye(len(users), dtype=bool)
    scores = {"genuine": llr[own], "impostor": llr[~own]}
    assert bn.metrics.cllr(**scores) < bn.metrics.min_cllr(**scores) + 0.05


def test_a_decision_is_one_truth_or_an_array(verifier, users):
    template = verifier.enroll(users[0, :3])
    one, many = verifier.verify(template, users[0, 3]), verifier.verify(template, users[:5, 3])
    assert one.accepted is bool(one) is True
    assert one.llr == pytest.approx(many.llr[0], abs=1e-4)
    assert one.probability(0.2) == pytest.approx(expit(one.llr - np.log(4)))
    assert not verifier.verify(template, users[1, :1])
    with pytest.raises(InputError, match="several probes"):
        bool(many)
    with pytest.raises(InputError, match="one probe at a time"):
        verifier.adapt(template, users[0])


def test_a_rejected_probe_changes_nothing(verifier, users):
    template = verifier.enroll(users[0, 0])
    for probe in users[1:, 0]:
        assert (verifier.adapt(template, probe) is template) != bool(
            verifier.verify(template, probe)
        )


def test_a_gradual_morph_gains_no_more_than_is_stated(verifier, users):
    passed = []
    for owner, other in zip(users[:100], users[100:], strict=True):
        template = verifier.enroll(owner[0])
        for share in np.linspace(0, 1, 40):
            template = verifier.adapt(template, (1 - share) * owner[0] + share * other[0])
        passed.append(verifier.verify(template, other[1:]).accepted.mean())
    assert np.mean(passed) <= verifier.poisoned_fmr.upper < 0.5


@pytest.mark.parametrize("value", [0.0, np.nan, np.inf])
def test_an_empty_embedding_fails_closed(verifier, users, value):
    template, empty = verifier.enroll(users[0]), np.full(24, value)
    result = verifier.verify(template, empty)
    assert (result.accepted, result.llr, result.probability(0.99)) == (False, -np.inf, 0)
    assert verifier.adapt(template, empty) is template
    with pytest.raises(InputError, match="sample 1 are empty"):
        verifier.enroll([users[0, 0], empty])


@pytest.mark.parametrize(
    "probe", [np.ones(23), np.ones((2, 2, 24)), [], "ann", None, [[1], [1, 2]]]
)
def test_anything_but_embeddings_of_the_right_size_is_an_error(verifier, users, probe):
    with pytest.raises(InputError, match="embedding"):
        verifier.verify(verifier.enroll(users[0]), probe)


def test_any_damage_to_a_template_is_noticed(verifier, users):
    row = bytes(verifier.enroll(users[0]))
    flipped = (row[:k] + bytes([row[k] ^ 4]) + row[k + 1 :] for k in range(len(row)))
    for damaged in (*flipped, row[:-1], row + b"\0", b"", row.hex(), None):
        with pytest.raises(InputError, match="template"):
            verifier.verify(damaged, users[0, 0])
    assert verifier.verify(memoryview(row), users[0, 0])


def test_another_matcher_and_the_mean_open_nothing(verifier, people, users):
    other = users @ np.linalg.qr(np.random.default_rng(0).normal(size=(24, 24)))[0]
    templates = [verifier.enroll(own[:2]) for own in users]
    assert not any(verifier.verify(x, other[:, 0]).accepted.any() for x in templates[:20])
    with pytest.raises(InputError, match="another matcher"):
        verifier.enroll(-users[0])
    mean = people(80, 0).mean(axis=(0, 1))
    assert not any(verifier.verify(template, mean) for template in templates)


def test_development_people_can_be_users_too_and_none_of_them_rules():
    random = np.random.default_rng(0)
    samples = random.normal(size=(260, 1, 300)) + 2 * random.normal(size=(260, 4, 300))
    eager = random.normal(size=300) + 2 * random.normal(size=(1500, 300))
    vectors = np.concatenate([*samples[:60], eager])
    verifier = bn.fit_verifier(vectors, np.minimum(np.arange(1740) // 4, 60), fmr=0.02)
    templates = [verifier.enroll(own[:2]) for own in samples[:60]]
    fmr, fnmr = rates(verifier, templates, samples[:60])
    assert max(fmr, fnmr) <= 0.02
    assert np.mean([verifier.verify(x, samples[60:, 0]).accepted for x in templates]) <= 0.02
    key = vectors.mean(axis=0)
    assert np.mean([bool(verifier.verify(verifier.enroll(x), key)) for x in samples[60:]]) <= 0.04


@pytest.mark.parametrize("changed", [slice(None), slice(1, None)])
def test_a_check_gives_an_alert_if_another_matcher_shuts_users_out(verifier, users, changed):
    later = users[:50].copy()
    later[:, changed] *= -1
    check = verifier.check(np.concatenate(later), np.arange(50).repeat(12))
    assert (check.alert, check.fnmr.estimate) == (True, 1)


def test_a_template_outlives_a_new_fit(verifier, people, users, fit_to):
    rows = [bytes(verifier.adapt(verifier.enroll(own[0]), own[1])) for own in users]
    fmr, fnmr = rates(fit_to(people(60, 3, samples=2)), rows, users)
    assert fmr <= 0.02
    assert fnmr < 0.4


def test_too_few_people_are_refused(people, fit_to):
    with pytest.raises(InsufficientDataError, match=r"20 people cannot support.* as here.$"):
        fit_to(people(20, 0), fmr=0.0005)
    with pytest.raises(InputError, match="two or more samples"):
        fit_to(people(50, 0, samples=1))


def test_the_promise_holds_per_search(people, users, fit_to):
    verifier = fit_to(people(80, 0), fmr=0.1, gallery=10)
    gallery = {f"user{n}": bytes(verifier.enroll(own[:3])) for n, own in enumerate(users[:10])}
    strangers = [
        verifier.identify(gallery, probe).match for probe in users[10:, :3].reshape(-1, 24)
    ]
    assert 0.005 < np.mean([match is not None for match in strangers]) <= 0.1
    owners = [verifier.identify(gallery, own[3]).match for own in users[:10]]
    assert sum(match == name for match, name in zip(owners, gallery, strict=True)) >= 6
    assert not verifier.identify({}, users[0, 0])
    with pytest.raises(InputError, match="gallery=11"):
        verifier.identify(gallery | {"one more": gallery["user0"]}, users[0, 0])


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
def test_the_other_metrics(fit_to, metric):
    random = np.random.default_rng(0)
    samples = random.normal(size=(500, 1, 64)) + random.normal(size=(500, 4, 64))
    samples = np.packbits(samples > 0, axis=-1) if metric == "hamming" else 100 + 7 * samples
    verifier, later = fit_to(samples[:70], metric=metric), samples[70:]
    fmr, fnmr = rates(verifier, map(verifier.enroll, later[:, :2]), later)
    assert fmr <= 0.02
    assert fnmr < 0.3
    assert not verifier.verify(verifier.enroll(later[0]), 0 * later[0, 0])


def test_groups_sessions_retries_and_quality(fit_to, tmp_path):
    random = np.random.default_rng(0)
    duration, north = random.uniform(0.3, 3, (300, 6, 1)), np.arange(300) % 2 == 0
    samples = random.normal(size=(300, 1, 24)) + random.normal(size=(300, 6, 24)) / duration
    columns = {
        "duration": duration[:100].ravel(),
        "region": np.where(north[:100], "north", "south").repeat(6),
        "session": np.tile(np.repeat(["visit1", "visit2", "visit3"], 2), 100),
    }
    fit_to(samples[:100], fmr=0.1, attempts=2, by="region", columns=columns).save(tmp_path / "v.nc")
    verifier, later = bn.load(tmp_path / "v.nc"), samples[100:]
    assert "each group by region, over 2 attempts" in repr(verifier)
    assert "later days" not in verifier.threshold.fnmr_basis

    given = {"duration": duration[100:, -2:].ravel(), "region": "north"}
    templates = [verifier.enroll(own[:2]) for own in later]
    assert rates(verifier, templates, later, **given)[0] <= 1 - 0.9**0.5
    assert b"visit" not in (tmp_path / "v.nc").read_bytes()

    def cllr(**columns):
        llr = np.array([verifier.verify(x, later[:, 2], **columns).llr for x in templates])
        own = np.eye(len(later), dtype=bool)
        return bn.metrics.cllr(genuine=llr[own], impostor=llr[~own])

    assert cllr(duration=duration[100:, 2, 0]) < cllr()
    short, long = (verifier.verify(templates[0], later[:, 2], duration=x) for x in (0.3, 3))
    np.testing.assert_array_equal(short.accepted, long.accepted)
    cuts = {x: verifier._cuts_of((x,))[0] for x in ("north", "south", "mars", None)}
    assert cuts["north"] != cuts["south"]
    assert cuts["mars"] == cuts[None] == max(cuts.values())
    with pytest.raises(InputError, match="one for each probe"):
        verifier.verify(templates[0], later[0], duration=[1, 2])
    with pytest.raises(InputError, match="no column 'lenght'"):
        verifier.verify(templates[0], later[0, 2], lenght=2)


def test_a_check_makes_the_trials_that_the_service_would_see(verifier, users):
    vectors, subjects = np.concatenate(users), np.arange(200).repeat(12)
    check = verifier.check(vectors, subjects)
    assert (check.verdict, check.alert, check.shifted) == ("held", False, ())

    rejected = 0
    for own in users:
        template = verifier.enroll(own[0])
        for probe in own[1:]:
            rejected += not verifier.verify(template, probe)
            template = verifier.adapt(template, probe)
    assert check.frr.estimate == pytest.approx(rejected / 2200, abs=0.01)

    alike = 1.5 + 0.4 * (vectors - 1.5) + np.random.default_rng(0).normal(size=24)
    assert verifier.check(alike, subjects).verdict == "violated"
    assert is_genuine(verifier.trials(vectors, subjects)).sum() == 2200


def test_from_a_file_to_a_verifier_a_report_and_a_check(
    people, users, verifier, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name, samples in {"dev": people(80, 0), "later": users}.items():
        subjects = np.arange(len(samples)).repeat(samples.shape[1])
        np.savez(name, embedding=np.concatenate(samples), subject=subjects)
    assert main(["verifier", "dev.npz", "--fmr", "2%"]) == 0
    assert "password" not in Path("verifier.html").read_text().lower()
    loaded, template = bn.load("verifier.nc"), verifier.enroll(users[0, 0])
    np.testing.assert_array_equal(
        *(x.verify(template, users[:, 1]).llr for x in (loaded, verifier))
    )
    assert loaded.diagnose().ok
    assert "log_likelihood" in loaded.to_arviz()

    assert main(["verifier", "later.npz", "--check", "verifier.nc", "--report", "later.json"]) == 0
    report = json.loads(Path("later.json").read_text())
    assert report["evaluation"]["check"]["verdict"] == "held"
    assert main(["verifier", "dev.npz", "--fmr", "2%", "-o", "later.npz"]) == 1


def test_threads_share_a_verifier_and_a_template(verifier, users):
    template = verifier.enroll(users[0, 0])
    with ThreadPoolExecutor(4) as pool:
        llrs = list(pool.map(lambda probe: verifier.verify(template, probe).llr, users[:, 1]))
    assert llrs == [verifier.verify(template, probe).llr for probe in users[:, 1]]


WORKER = """
import os, sys
import numpy as np

users, worker = np.load("users.npy"), int(sys.argv[1])
for number in range(worker, 30, 2):
    enrol(f"user{number}", users[number, :2])
    print(sum(log_in(f"user{number}", probe) for probe in users[number, 2:]))
    log_in("user0", users[0, number % 12])
erase(f"user{worker + 2}")
assert not log_in(f"user{worker + 2}", users[worker + 2, 0])
assert not {"pymc", "pytensor", "matplotlib"} & set(sys.modules)
template = verifier.enroll(users[0])
if hasattr(os, "fork") and not os.fork():
    os._exit(not verifier.verify(template, users[0]).accepted.any())
assert not hasattr(os, "fork") or os.wait()[1] == 0
"""


def test_the_manuals_service_runs_in_several_processes(verifier, users, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "verifier.md").read_text()
    (service,) = re.findall(r"```python\n(import sqlite3.*?)```", page, re.DOTALL)
    verifier.save(tmp_path / "verifier.nc")
    np.save(tmp_path / "users.npy", users)
    command = [sys.executable, "-c", service + WORKER]

    def work(worker):
        return subprocess.check_output([*command, worker], cwd=tmp_path)

    with ThreadPoolExecutor() as pool:
        accepted = np.array(b"".join(pool.map(work, "01")).split(), int)
    assert (len(accepted), accepted.mean() > 7) == (30, True)
    stored = (tmp_path / "users.db").read_bytes()
    enrolled = [bytes(verifier.enroll(own[:2]))[16:64] for own in users[:5]]
    assert [mean in stored for mean in enrolled] == [True, True, False, False, True]
