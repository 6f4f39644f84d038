"""One system's recalibration, gains and offsets as a plain model. fusion.md has the mathematics.

The package finds this posterior's mode. Run this from the checkout to sample it instead:
python models/fusion.py
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

KNEE = 20


def llr(trials, terms, above, below, deviate, place, level, gain, offset, correct=lambda r: r):
    """`trials` has the held-out `ratio`, `deviate` and `place` (the score), and `kind`.

    The function `correct` is learned afterwards, given these weights.
    """
    ratio, kind = trials["ratio"].to_numpy(), trials["kind"].to_numpy()
    softened = 2 * KNEE * (np.sqrt(1 + np.abs(ratio) / KNEE) - 1)
    recalibrated = (
        above[kind] * softened * (ratio > 0)
        - below[kind] * softened * (ratio < 0)
        + deviate[kind] * (trials["deviate"].to_numpy() - 2.5)
        + place[kind] * trials["place"].to_numpy()
        + level[kind]
    )
    return pt.exp(pt.arcsinh(pt.dot(terms, gain))) * correct(recalibrated) + pt.dot(terms, offset)


def levelled(total, low, high):
    inside = np.clip(total, low, high)
    return inside + np.sign(total) * 2 * ((1 + 2 * np.abs(total - inside)) ** 0.25 - 1)


def build(trials: pd.DataFrame, terms: np.ndarray) -> pm.Model:
    """`trials` also has `genuine`."""
    genuine = trials["genuine"].to_numpy(dtype=int)
    counts = np.bincount(genuine)
    coords = {"kind": ["no genuine scores", "some"], "term": range(terms.shape[1])}
    with pm.Model(coords=coords) as model:
        weights = [
            pm.TruncatedNormal("above", 0.85, 0.25, lower=0.02, dims="kind"),
            pm.TruncatedNormal("below", 0.85, 0.25, lower=0.02, dims="kind"),
            pm.TruncatedNormal("deviate", 0.2, 0.4, lower=0, dims="kind"),
            pm.HalfNormal("place", 1, dims="kind"),
            pm.Normal("level", 0, 0.3, dims="kind"),
            pm.StudentT("gain", nu=4, sigma=0.08, dims="term"),
            pm.StudentT("offset", nu=4, sigma=0.25, dims="term"),
        ]
        each = pm.logp(pm.Bernoulli.dist(logit_p=llr(trials, terms, *weights)), genuine)
        pm.Potential("labels", (each * counts.min() / counts[genuine]).sum())
    return model


def simulate(seed=0):
    """Ratios that are half again too large, of trials whose first term sharpens the evidence."""
    random, genuine = np.random.default_rng(seed), np.arange(4000) < 1000
    terms = random.standard_normal((len(genuine), 2))
    place = np.where(genuine, 1, -1) + random.standard_normal(len(genuine)) / np.exp(
        terms[:, 0] / 8
    )
    columns = {"ratio": 3 * place, "deviate": place + 1, "place": place, "genuine": genuine}
    return pd.DataFrame(columns).assign(kind=np.arange(len(genuine)) % 2), terms


if __name__ == "__main__":
    import arviz as az

    idata = pm.sample(model=build(*simulate()), nuts_sampler="nutpie", random_seed=0)
    print(az.summary(idata))
