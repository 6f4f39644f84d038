import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bayesnorm as bn
from bayesnorm.errors import ConvergenceError, InputError, OrientationError, UnknownModelError
from bayesnorm.model import sampling
from bayesnorm.model.conjugate import cell_posteriors
from bayesnorm.simulation.population import System


def llrs(norm, trials):
    return norm.normalize(trials["score"], trials["model"])


def cllr(values, trials):
    genuine = (trials["label"] == "genuine").to_numpy()
    return bn.metrics.cllr(genuine=values[genuine], impostor=values[~genuine])


@pytest.mark.parametrize(("models", "people", "genuine"), [(60, 40, 3), (15, 6, 1), (500, 5, 2)])
def test_llr_is_the_log_ratio_of_densities_averaged_over_all_draws(models, people, genuine):
    norm = bn.fit(bn.simulate(models, people, genuine=genuine, seed=models)[0], calibrate=False)
    scores, compared = np.linspace(-6, 18, 150), 0
    for row in range(0, models, models // 10):
        posterior = cell_posteriors(
            norm.scorer.method.draws, norm.scorer.enrolment.moments.take(np.array([row]))
        )
        places = norm.scorer.method.place(scores)[:, None, None]
        density = stats.t.logpdf(places, posterior.nu, posterior.location, posterior.scale)
        exact = np.diff(special.logsumexp(density, axis=1))[:, 0]
        steep = np.gradient(exact, places.ravel()) * posterior.scale[:, 0].mean() > 0.1
        between = np.abs(places.ravel() - posterior.location.mean()).argmin()
        stretch = np.cumsum(~steep)
        unrepaired = steep & (stretch == stretch[between]) & (np.abs(exact) < 10)
        fast = norm.normalize(scores, norm.models[row])
        np.testing.assert_allclose(fast[unrepaired], exact[unrepaired], atol=0.02, rtol=0.01)
        compared += unrepaired.sum()
    assert compared > 300


def test_known_parameters_are_recovered():
    system = System(400, person_share=0, pair_share=0.45, shape="gaussian", seed=2)
    norm = bn.fit(system.trials(people=20, genuine=4), warp=False, calibrate=False)
    axis, posterior = norm.scorer.method.axis, norm.idata["posterior"]
    truth = {
        "mu": (np.array([0, 4]) - axis.centre) / axis.unit,
        "s": 1 / axis.unit,
        "kappa": 1 / np.array([0.6, 0.9]) ** 2,
        "nu": [25, 15],
        "rho": [0.45, 0.25],
    }
    for name, value in truth.items():
        low, high = posterior[name].quantile([0.002, 0.998], ["chain", "draw"]).values
        assert ((low < value) & (value < high)).all(), name

    found = norm.model_parameters()
    for name, suffix in {"mean": "mean", "scale": "sd"}.items():
        true = system.truth[[f"impostor_{suffix}", f"genuine_{suffix}"]].to_numpy()
        inside = (found[f"{name}_lower"] < true) & (true < found[f"{name}_upper"])
        np.testing.assert_allclose(inside.mean("model"), 0.9, atol=0.06)
    assert (found["gamma1"].sel(label="impostor") > found["gamma1"].sel(label="genuine")).all()

    score = 2.0
    true_llr = stats.norm.logpdf(score, system.truth.genuine_mean, system.truth.genuine_sd)
    true_llr -= stats.norm.logpdf(score, system.truth.impostor_mean, system.truth.impostor_sd)
    lower, upper = norm.interval(score, norm.models)
    assert np.mean((lower < true_llr) & (true_llr < upper)) == pytest.approx(0.9, abs=0.06)

    zoo = norm.zoo()
    lambs = system.truth.impostor_mean > 0.6 * stats.t.ppf(0.95, 25)
    goats = system.truth.genuine_mean < 4 - 0.9 * stats.t.ppf(0.95, 15)
    for chance, real in ((zoo["lamb"].values, lambs), (zoo["goat"].values, goats)):
        assert chance.sum() == pytest.approx(real.sum(), abs=10)
        assert chance[real].mean() > 5 * chance[~real].mean()


def test_a_planted_wolf_is_named(dev):
    raised = dev["score"] + 1.5 * (dev["probe_subject"] == "impostor0-7")
    wolves = bn.fit(dev.assign(score=raised)).wolves()
    assert wolves.index[0] == "impostor0-7"
    assert wolves["wolf"].iloc[0] > 0.95 > wolves["wolf"].iloc[3]


def test_it_beats_the_papers_method_on_new_trials(norm, dev, evaluation):
    paper = bn.fit(dev, "ms-llr", calibrate=True)
    assert cllr(llrs(norm, evaluation), evaluation) < cllr(llrs(paper, evaluation), evaluation)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.floats(-20, 20), min_size=1))
def test_finite_and_monotone_for_any_finite_score(norm, scores):
    scores = np.sort(np.concatenate([scores, np.nextafter(scores, 0), [-1e308, 0, 1e308]]))
    values = norm.normalize(scores[:, None], norm.models)
    assert np.isfinite(values).all()
    assert (np.diff(values, axis=0) >= 0).all()


def test_row_order_unit_and_offset_change_nothing(norm, dev, evaluation):
    moved = bn.fit(dev.sample(frac=1, random_state=1).assign(score=lambda t: 1e3 * t.score - 70))
    values = moved.normalize(1e3 * evaluation["score"] - 70, evaluation["model"])
    np.testing.assert_allclose(values, llrs(norm, evaluation), atol=1e-6)


@pytest.mark.usefixtures("fresh_draws")
def test_a_seed_gives_one_result(norm, dev, evaluation):
    np.testing.assert_array_equal(llrs(bn.fit(dev), evaluation), llrs(norm, evaluation))
    difference = np.abs(llrs(bn.fit(dev, seed=1), evaluation) - llrs(norm, evaluation))
    assert 0 < np.median(difference) < 0.03


def test_distances_need_saying_and_then_give_the_same_llrs(norm, dev, evaluation):
    distances = dev.assign(score=-dev["score"])
    with pytest.raises(OrientationError, match=r"distance.*swapped"):
        bn.fit(distances)
    values = bn.fit(distances, distance=True).normalize(-evaluation["score"], evaluation["model"])
    np.testing.assert_allclose(values, llrs(norm, evaluation), atol=1e-6)


def test_the_warp_undoes_skew():
    dev, evaluation = (t.assign(score=np.exp(t.score / 3)) for t in bn.simulate(shape="gaussian"))
    warped, straight = bn.fit(dev), bn.fit(dev, warp=False)
    assert warped.scorer.method.warp.power < 0.6
    assert cllr(llrs(warped, evaluation), evaluation) < cllr(llrs(straight, evaluation), evaluation)


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda score: special.expit(score - 2).round(3), {"bounds": (0, 1)}),
        (np.exp, {"bounds": (0, np.inf)}),
        (np.round, {}),
        (lambda score: special.expit(8 * (score - 3)), {}),
        (lambda score: np.maximum(score, 1.5), {}),
        (lambda score: np.minimum(score, 3.5), {}),
        (lambda score: np.where(np.arange(len(score)) % 500 == 499, -9999, score), {}),
    ],
    ids=[
        "on the bounds",
        "ratios",
        "integers",
        "piled at both ends",
        "floored",
        "saturated",
        "placeholders",
    ],
)
def test_awkward_scores_do_about_as_well_as_calibrated_raw_ones(dev, evaluation, change, options):
    dev, evaluation = (trials.assign(score=change(trials["score"])) for trials in (dev, evaluation))
    ours, raw = bn.fit(dev, **options), bn.fit(dev, "raw", calibrate=True, **options)
    evaluation = evaluation[evaluation["score"] != -9999]
    assert np.isfinite(llrs(ours, evaluation)).all()
    assert cllr(llrs(ours, evaluation), evaluation) < 1.1 * cllr(llrs(raw, evaluation), evaluation)


def test_models_with_no_one_or_a_thousand_scores(dev):
    random = np.random.default_rng(0)
    extra = [
        pd.DataFrame({"model": f"{label}{n}", "label": label, "score": random.normal(mean, 1, n)})
        for label, mean in (("genuine", 5), ("impostor", 0))
        for n in (1, 1000)
    ]
    inverted = pd.DataFrame(
        {"model": "inverted", "label": ["genuine"] * 30 + ["impostor"] * 30}
    ).assign(score=random.normal(np.repeat([-1, 5], 30), 0.5))
    unscored = pd.DataFrame({"model": ["unscored"], "label": "genuine", "score": np.nan})
    norm = bn.fit(pd.concat([dev.drop(columns="probe_subject"), *extra, inverted, unscored]))
    values = norm.normalize(np.linspace(-30, 30, 200)[:, None], norm.models)
    assert np.isfinite(values).all()
    assert (np.diff(values, axis=0) > 0).all()
    assert (values[0] < 0).all()
    assert norm.normalize(2.0, "unscored") == norm.normalize(2.0, "nobody", unknown="average")
    assert norm.provenance["failures_to_acquire"] == 1


def test_arviz_reads_the_posterior(norm):
    import arviz as az

    summary = az.summary(norm.idata["posterior"].to_dataset())
    assert float(summary.loc["mu[impostor]", "mean"]) == pytest.approx(-1, abs=0.2)


def test_the_smallest_possible_data():
    trials = {"model": ["a", "a"], "label": ["genuine", "impostor"], "score": [1.0, 0.0]}
    low, high = bn.fit(trials).normalize([0.0, 1.0], "a")
    assert low < 0 < high


def test_priors_can_be_overridden(dev):
    sceptical = bn.fit(dev, priors={"genuine": {"gamma": (10, 1000)}})
    assert sceptical.model_parameters()["gamma1"].sel(label="genuine").max() < 0.05
    with pytest.raises(InputError, match="gamma"):
        bn.ClassPriors(gamma=(0, 1))
    with pytest.raises(InputError, match="priors must be"):
        bn.fit(dev, priors={"client": {}})


def test_an_unconverged_fit_is_retried_and_then_refused(dev, monkeypatch):
    tunings, explore = [], sampling.explore

    def recording(*arguments, **settings):
        tunings.append(settings["tune"])
        return explore(*arguments, **settings)

    monkeypatch.setattr(sampling, "explore", recording)
    with pytest.raises(ConvergenceError, match="did not converge"):
        bn.fit(dev, draws=10, chains=2)
    assert len(tunings) == 3
    assert tunings == sorted(set(tunings))


def test_scoring_conventions(norm):
    assert np.isnan(norm.normalize([np.nan], ["user00"])[0])
    assert norm.normalize(1.5, "user03") == norm.normalize([0, 1.5], ["user00", "user03"])[1]
    assert norm.normalize([], []).shape == (0,)
    with pytest.raises(UnknownModelError, match="'user3'"):
        norm.normalize([1.0], ["user3"])
    with pytest.raises(InputError, match="shape"):
        norm.normalize([1.0, 2.0, 3.0], ["user00", "user01"])
    with pytest.raises(InputError, match="infinity"):
        norm.normalize(np.inf, "user00")


def test_many_scores_at_once_equal_a_few_at_a_time(norm, evaluation):
    many = pd.concat([evaluation] * 30)
    np.testing.assert_array_equal(llrs(norm, many), np.tile(llrs(norm, evaluation), 30))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t[t.label == "impostor"], {}, "no genuine"),
        (lambda t: t.assign(score=1.0), {}, "constant"),
        (lambda t: t.assign(training_frames=np.arange(len(t)) + 1), {}, "several templates"),
        (lambda t: t.assign(score=t.score * 1e200), {}, "Rescale"),
        (lambda t: t, {"bounds": (0, 1)}, "outside bounds"),
        (lambda t: t, {"method": "t"}, "must be one of"),
        (lambda t: t, {"gamma": 0.5}, "not gamma"),
        (lambda t: t, {"seed": -1}, "seed"),
    ],
)
def test_bad_input_is_named(dev, change, options, message):
    with pytest.raises(InputError, match=message):
        bn.fit(change(dev), **options)


def test_another_process_says_that_it_compiles_and_agrees_to_the_last_bit(norm, dev, tmp_path):
    dev.to_parquet(tmp_path / "dev.parquet")
    program = "import bayesnorm as bn; print(float(bn.fit('dev.parquet').normalize(2.0, 'user00')))"
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True, check=True)
    assert done.stdout.split() == [str(float(norm.normalize(2.0, "user00")))]
    assert done.stderr.count("Compiling") == 1
