"""Fits with a cohort, covariates and several systems, on simulated matchers."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bayesnorm as bn
from bayesnorm.data import blocks, thinning
from bayesnorm.errors import InputError, UnexplainedScoresWarning, UnknownModelError
from bayesnorm.simulation.two_systems import COVARIATES, SYSTEMS

COHORT = [f"{system}_cohort_{name}" for system in SYSTEMS for name in ("mean", "sd", "top")]


def genuine(trials):
    return (trials["label"] == "genuine").to_numpy()


def cllr(llrs, trials):
    return bn.metrics.cllr(genuine=llrs[genuine(trials)], impostor=llrs[~genuine(trials)])


def face_alone(trials):
    return trials[["model", "probe_subject", "label"]].assign(score=trials["face"])


@pytest.fixture(scope="module")
def face_cllr(table, later):
    return cllr(bn.fit(face_alone(table)).normalize(face_alone(later)), later)


def test_everything_known_beats_one_system_and_is_calibrated(fused, later, face_cllr):
    llrs = fused.normalize(later.drop(columns=["label", "probe_subject", "probe"]))
    best = bn.metrics.min_cllr(genuine=llrs[genuine(later)], impostor=llrs[~genuine(later)])
    assert cllr(llrs, later) < min(0.55 * face_cllr, 1.2 * best)


def test_the_effects_are_the_simulated_ones(fused):
    effects = fused.effects(prob=0.999).loc["face"]
    duration, probe = effects.loc["log duration"], effects.loc["face_cohort_mean"]
    assert abs(duration["impostor"]) < 0.1
    assert duration["genuine_lower"] < 0.6 / 1.1 < duration["genuine_upper"]
    assert probe["impostor"] + effects.loc["face_cohort_top", "impostor"] == pytest.approx(
        0.6, abs=0.15
    )


@pytest.mark.parametrize("extra", ["noise covariate", "noise system", "the system twice"])
def test_useless_information_costs_next_to_nothing(table, later, face_cllr, extra):
    random = np.random.default_rng(0)
    dev, evaluation = (
        x.assign(more=x["score"] if "twice" in extra else random.normal(size=len(x)))
        for x in map(face_alone, (table, later))
    )
    options = {"covariates": ["more"]} if "covariate" in extra else {"systems": ["score", "more"]}
    assert cllr(bn.fit(dev, **options).normalize(evaluation), later) < 1.02 * face_cllr


@pytest.mark.parametrize("lacking", [[], ["duration"], ["device", *COHORT], SYSTEMS])
@pytest.mark.parametrize("system", SYSTEMS)
def test_the_result_never_falls_as_a_score_rises(fused, later, system, lacking):
    scores = np.r_[-1e300, -1e6, np.linspace(-30, 30, 400), 1e6, 1e300]
    rows = later.sample(30, random_state=0).assign(**dict.fromkeys(lacking, np.nan))
    grid = rows.loc[rows.index.repeat(len(scores))].assign(**{system: np.tile(scores, len(rows))})
    for values in (fused.normalize(grid), fused.scorer.values(grid)):
        assert (np.diff(values.reshape(len(rows), -1)) >= 0).all()


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *(("duration", value) for value in (np.nan, -1.0, 0.0, 1e9, np.inf)),
        *(("device", value) for value in (None, "toaster")),
        *(("face_cohort_mean", value) for value in (np.nan, -999.0, 999.0)),
    ],
)
def test_an_unusable_covariate_is_never_better_than_the_true_one(fused, table, column, value):
    usual = table[
        table["face_cohort_mean"].between(*table["face_cohort_mean"].quantile([0.01, 0.99]))
    ]
    usual = usual[usual["duration"].between(*table["duration"].quantile([0.01, 0.99]))]
    changed = fused.normalize(usual.assign(**{column: value}))
    assert (changed <= fused.normalize(usual) + 1e-9).all()


def test_covariates_that_give_the_label_away_are_not_evidence(table, later, face_cllr):
    dev = face_alone(table).assign(studio=np.where(genuine(table), "yes", "no"))
    norm, evaluation = bn.fit(dev, covariates=["studio"]), face_alone(later)
    copied, other = (norm.normalize(evaluation.assign(studio=x)) for x in ("yes", "no"))
    assert np.mean((copied - other)[~genuine(later)]) < 0.5
    assert cllr(copied, later) < 1.1 * face_cllr


def test_a_trial_that_lacks_a_system_is_judged_on_the_rest(fused, later, face_cllr):
    rest = fused.normalize(later.assign(voice=np.nan))
    np.testing.assert_array_equal(rest, fused.normalize(later.filter(regex="^(?!voice)")))
    assert cllr(rest, later) < face_cllr
    assert np.isnan(fused.normalize(later.assign(face=np.nan, voice=np.nan))).all()


def test_no_way_of_withholding_breaks_the_promise(decision, later):
    choices = [[], ["face"], ["voice"], COVARIATES, COHORT, ["voice", *COVARIATES]]
    passed = np.array([decision.accepts(later.assign(**dict.fromkeys(x, np.nan))) for x in choices])
    assert 0.005 < passed.any(axis=0)[~genuine(later)].mean() < 0.02
    assert passed[0, genuine(later)].mean() > 0.85
    assert passed[2, genuine(later)].mean() > 0.4
    assert not decision.accepts(later.assign(face=np.nan, voice=np.nan)).any()


def test_checks_and_reports(fused, decision, table, later, tmp_path):
    check = decision.check(later, by="device")
    assert check.verdict != "violated"
    assert check.fmr.errors == decision.accepts(later)[~genuine(later)].sum()
    assert decision.check(table).repeated_trials
    report = bn.report(fused, later, decision, tmp_path / "report.html").to_dict()
    assert report["evaluation"]["check"]["fmr"]["errors"] == check.fmr.errors
    assert report["provenance"]["systems"] == SYSTEMS


def test_per_model_thresholds_even_the_rates_out(fused, later):
    threshold, impostors = fused.threshold(fmr=0.05, per_model=True), later[~genuine(later)]
    even, pooled = (
        pd.Series(t.accepts(impostors)).groupby(impostors["model"].to_numpy()).mean()
        for t in (threshold, fused.threshold(fmr=0.05))
    )
    assert 0.015 < even.mean() < 0.05
    assert even.std() / even.mean() < pooled.std() / pooled.mean()


def test_diagnostics_and_summaries_cover_each_system(fused, later):
    messages = [finding.message for finding in fused.diagnose()]
    assert all(any(m.startswith(f"System {name!r}") for m in messages) for name in SYSTEMS)
    assert fused.convergence.ok
    assert fused.model_parameters()["mean"].dims == ("system", "model", "label")
    assert fused.system("voice").idata["posterior"]["shift"].shape[2:] == (6, 2)
    rows = later.sample(300, random_state=0)
    (lower, upper), llrs = fused.interval(rows), fused.normalize(rows)
    assert ((lower < llrs) & (llrs < upper)).all()


@pytest.mark.parametrize("kept", [None, ["model", *SYSTEMS]])
def test_newcomers_enrol_with_cohort_scores_alone(fused, decision, table, later, kept):
    def renamed(trials):
        return trials.assign(model="new-" + trials["model"].astype(str)).drop(columns="probe")

    cohort = renamed(table[~genuine(table)])
    enrolled = fused.enroll(cohort if kept is None else cohort[kept])
    trials = renamed(later).drop(columns="probe_subject")
    with pytest.raises(UnknownModelError):
        fused.normalize(trials)
    average = fused.normalize(trials, unknown="average")
    assert cllr(enrolled.normalize(trials), later) < cllr(average, later)
    np.testing.assert_array_equal(enrolled.normalize(later), fused.normalize(later))

    wider = decision.extend(enrolled)
    standings = wider.table["standing"].filter(like="new-")
    assert standings.mode()[0] == ("cohort" if kept is None else "unknown")
    np.testing.assert_array_equal(wider.accepts(later), decision.accepts(later))
    for passed in (wider.accepts(trials), decision.accepts(trials, unknown="average")):
        assert 0.002 < passed[~genuine(later)].mean() < 0.02
    with pytest.raises(InputError, match="enrolled already"):
        enrolled.enroll(cohort if kept is None else cohort[kept])


def test_cohort_scores_that_are_far_too_low_open_no_account(fused, decision, table, later):
    cohort, trials = (
        x[~genuine(x) & (x["model"] == "user03")].assign(model="new") for x in (table, later)
    )
    with pytest.warns(UnexplainedScoresWarning):
        wider = decision.extend(fused.enroll(cohort.assign(face=cohort["face"] - 5)))
    assert wider.accepts(trials).mean() < 0.05


def test_enrolments_that_lack_information_do_not_lower_a_new_threshold(fused, decision, later):
    impostors = later[~genuine(later)][["model", "probe_subject", "face"]]
    bare = fused.enroll(impostors.assign(model="new-" + impostors["model"].astype(str)))
    assert bare.threshold(fmr=0.02).value == pytest.approx(decision.value, abs=0.05)


def test_saved_fits_and_thresholds_give_the_same(fused, decision, later, tmp_path):
    fused.save(tmp_path / "fit.nc")
    fused.save(tmp_path / "light.nc", scoring_only=True)
    decision.save(tmp_path / "decision.nc")
    whole, light = (bn.load(tmp_path / name) for name in ("fit.nc", "light.nc"))
    for loaded in (whole, light, light.drop("user00").enroll(later[later["model"] == "user00"])):
        rows = later[later["model"] != "user00"]
        np.testing.assert_array_equal(loaded.normalize(rows), fused.normalize(rows))
    assert whole.threshold(fmr=0.02).value == decision.value
    np.testing.assert_array_equal(
        bn.load(tmp_path / "decision.nc").accepts(later), decision.accepts(later)
    )


@pytest.mark.usefixtures("fresh_draws")
def test_dask_blocks_and_thinning_change_next_to_nothing(
    fused, decision, table, later, monkeypatch
):
    lazy = dd.from_pandas(later, npartitions=3)
    np.testing.assert_array_equal(fused.normalize(lazy).compute(), fused.normalize(later))
    np.testing.assert_array_equal(decision.accepts(lazy).compute(), decision.accepts(later))

    monkeypatch.setattr(blocks, "BLOCK_TRIALS", 2000)
    monkeypatch.setattr(thinning, "WHOLE_CLASS", 1000)
    monkeypatch.setattr(thinning, "KEPT_TAIL", 1200)
    shuffled = dd.from_pandas(table.sample(frac=1, random_state=0), npartitions=3, sort=False)
    again = bn.fit(shuffled, systems=SYSTEMS, covariates=COVARIATES)
    assert again.held_out()["weight"].max() > 1
    assert np.median(np.abs(again.normalize(later) - fused.normalize(later))) < 0.2
    assert again.threshold(fmr=0.02).value == pytest.approx(decision.value, abs=0.2)


def test_mistakes_are_named(fused, decision, table, later, tmp_path):
    mistakes = {
        "give it one table": lambda: fused.normalize(later["face"], later["model"]),
        "one table, with": lambda: decision.accepts(later["face"], later["model"]),
        "bn.cohort.attach": lambda: fused.normalize(later.drop(columns=COHORT)),
        "'duration', which the trials lack": lambda: decision.accepts(
            later.drop(columns="duration")
        ),
        "a cohort of 5": lambda: fused.normalize(later.assign(cohort_size=5)),
        "to_onnx": lambda: decision.to_csv(tmp_path / "cuts.csv"),
        "norm.system": lambda: fused.wolves(),
        "no column 'iris'": lambda: bn.fit(table, systems=["face", "iris"]),
        "'age' is absent": lambda: bn.fit(table, systems=SYSTEMS, covariates=["age"]),
        "cannot be a covariate": lambda: bn.fit(table, systems=SYSTEMS, covariates=["label"]),
        "limit is 32": lambda: bn.fit(face_alone(table).assign(x=table["model"]), covariates="x"),
        "System 'voice'": lambda: bn.fit(table.assign(voice=-table["voice"]), systems=SYSTEMS),
        "not systems": lambda: bn.fit(table, "z", systems=SYSTEMS),
        "same systems": lambda: bn.fit(
            table.rename(columns={"face": "score"}).drop(columns="voice")
        ),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(InputError, match=message):
            mistake()
