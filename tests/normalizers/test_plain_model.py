"""The package's integrated model against the one-term-per-trial script in models/."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesnorm as bn
from bayesnorm.data.block import Block
from bayesnorm.data.covariates import design
from bayesnorm.data.records import encode
from bayesnorm.model import population
from bayesnorm.model.conjugate import Population, log_marginal_likelihood
from bayesnorm.normalizers.lack_of_fit import LackOfFit
from bayesnorm.normalizers.summaries import Summaries
from bayesnorm.trials import as_trials

pytestmark = pytest.mark.filterwarnings(
    "ignore:PyTensor could not link to a BLAS", "ignore::numba.core.errors.NumbaPerformanceWarning"
)
NAMES = ["mu", "s", "gamma", "nu", "rho", "mean_link", "scale_link"]


def draws_of(posterior, name):
    values = np.asarray(posterior[name])
    return values.reshape(-1, *values.shape[2:])


def assert_same_posterior(first, second, names=NAMES):
    for name in names:
        ours, theirs = (draws_of(posterior, name) for posterior in (first, second))
        if name == "nu":
            ours, theirs = np.log(ours), np.log(theirs)
        assert (abs(ours.mean(0) - theirs.mean(0)) < 0.2 * theirs.std(0)).all(), name
        np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.15, err_msg=name)


def test_population_and_per_model_posteriors_agree_with_the_plain_script():
    import nutpie

    from models import hierarchy

    trials, _ = bn.simulate(models=20, people=8, genuine=4, seed=3)
    quality = np.random.default_rng(0).normal(size=len(trials))
    trials = trials.assign(quality=quality, score=trials["score"] + 0.4 * quality)
    trials = trials.sample(frac=0.85, random_state=0)  # clusters of several sizes
    fused = bn.fit(trials, covariates=["quality"])
    norm, adjustment = fused.system("score"), fused.scorer.systems[0].adjustment
    terms = pd.DataFrame(design(adjustment.covariates, trials, len(trials)))
    warped = trials.assign(score=norm.scorer.method.values(trials["score"].to_numpy()))
    compiled = nutpie.compile_pymc_model(hierarchy.build(warped, terms))
    trace = nutpie.sample(
        compiled, seed=0, progress_bar=False, **hierarchy.SAMPLER | {"draws": 2000}
    )
    plain = trace.posterior
    assert_same_posterior(norm.idata["posterior"], plain, [*NAMES, "shift"])

    ours = Summaries(norm.scorer, LackOfFit(), seed=0).model_parameters(None, 0.9)
    means = norm.scorer.method.scores(draws_of(plain, "mean"))
    for name, level in {"mean_lower": 0.05, "mean": 0.5, "mean_upper": 0.95}.items():
        assert (abs(ours[name] - np.quantile(means, level, axis=0)) < 0.35 * means.std(0)).all()
    centre, sd = (
        np.median(draws_of(plain, "mean"), 0),
        np.median(draws_of(plain, "variance"), 0) ** 0.5,
    )
    scale = (norm.scorer.method.scores(centre + sd) - norm.scorer.method.scores(centre - sd)) / 2
    np.testing.assert_allclose(ours["scale"], scale, rtol=0.05)


def test_marginal_likelihood_is_the_integral_of_the_gaussian_one():
    scores, person = np.array([0.3, 0.1, -0.4, 0.9, 1.2, 0.5]), np.array([0, 0, 1, 2, 2, 2])
    frame = {"model": "a", "label": "impostor", "score": scores, "probe_subject": person}
    block = Block(encode(as_trials(frame | {"model": ["a"] * 6, "label": ["impostor"] * 6}), {}))
    mu, s, kappa, nu, rho = 0.2, 0.7, 3.0, 6.0, 0.4
    shape = (1 - rho) * np.eye(6) + rho * (person[:, None] == person) + 1 / kappa

    def joint(variance):
        likelihood = stats.multivariate_normal.pdf(scores, np.full(6, mu), variance * shape)
        return likelihood * stats.invgamma.pdf(variance, nu / 2, scale=nu * s**2 / 2)

    both = Population(*(np.full(2, value) for value in (mu, s, kappa, nu, rho)))
    impostor, genuine = log_marginal_likelihood(both, block.moments(scores))
    assert impostor - 3 * np.log(np.pi) == pytest.approx(
        np.log(integrate.quad(joint, 0, np.inf)[0])
    )
    assert genuine == pytest.approx(0, abs=1e-12)


def test_build_model_has_the_density_that_was_sampled(dev, norm):
    model = bn.build_model(dev)
    draw = norm.idata["posterior"].to_dataset().isel(chain=0, draw=0)
    point = {
        **{name: draw[name].values for name in ("mu", "mean_link", "scale_link")},
        **{f"{name}_log__": np.log(draw[name].values) for name in ("spread", "nu")},
        **{f"{name}_logodds__": -np.log(1 / draw[name].values - 1) for name in ("gamma", "rho")},
    }
    sampled = norm.idata["sample_stats"]["lp"][0, 0].item()
    assert model.compile_logp(mode="FAST_COMPILE")(point) == pytest.approx(sampled, abs=1e-5)

    parameters = Population(*(draw[name].values for name in Population._fields))
    evidence = model.compile_logp(model.potentials, mode="FAST_COMPILE")(point)
    assert evidence == pytest.approx(
        log_marginal_likelihood(parameters, norm.scorer.enrolment.moments).sum(), abs=1e-4
    )


def test_a_weighted_few_models_give_the_posterior_of_all(monkeypatch):
    trials = bn.simulate(models=700, people=10, seed=4)[0].sample(frac=0.6, random_state=0)
    condensed = bn.fit(trials).idata["posterior"]
    assert condensed.attrs["log_density_error"] < 0.05
    monkeypatch.setattr(population, "DIRECT_MODELS", 700)
    assert_same_posterior(condensed, bn.fit(trials).idata["posterior"])
