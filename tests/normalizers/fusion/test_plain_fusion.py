"""The package's fast forms against the plain ones in models/."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from pymc.model.transform.conditioning import remove_value_transforms

import bayesnorm as bn
from bayesnorm.constants import CORRECTION_KNOTS
from bayesnorm.data.block import Block
from bayesnorm.data.covariates import design
from bayesnorm.data.products import Products
from bayesnorm.data.records import encode
from bayesnorm.normalizers.ratios import Ratios
from bayesnorm.normalizers.weights import HeldOutRatios, system_weights
from models import fusion

NAMES = ["above", "below", "deviate", "place", "level", "gain", "offset"]


def test_products_give_the_moments_of_adjusted_scores():
    trials = bn.simulate(models=6, people=5, seed=3)[0].sample(frac=0.7, random_state=0)
    block, random = Block(encode(trials, {})), np.random.default_rng(0)
    terms, shifts = random.normal(size=(len(trials), 3)), random.normal(size=(2, 3, 2))
    products = Products.of_block(block, block.moments(block.score), block.score, terms)
    ours = products.adjusted(shifts)
    for draw, shift in enumerate(shifts):
        plain = block.moments(
            block.score - (terms * shift.T[block.genuine.astype(int)]).sum(axis=1)
        )
        for name in ("total", "squares", "within"):
            np.testing.assert_allclose(getattr(ours, name)[draw], getattr(plain, name), atol=1e-9)


def test_the_weights_are_the_plain_models_mode():
    trials, terms = fusion.simulate()
    ratios = Ratios(*(trials[name].to_numpy() for name in ("ratio", "deviate", "place", "kind")))
    genuine, ones = trials["genuine"].to_numpy(), np.ones(len(trials))
    held_out = HeldOutRatios([ratios], [terms], genuine, ones, ones)
    found, covariance = system_weights(held_out, 0, np.zeros(2))
    assert found.gain[0] == pytest.approx(0.25, abs=0.1)

    model = remove_value_transforms(fusion.build(trials, terms))
    density = model.compile_logp(mode="FAST_COMPILE")
    point = dict(zip(NAMES, [*found.recalibration.T[:5], found.gain, found.offset], strict=True))
    for name in NAMES:
        for step in 0.02 * np.r_[np.eye(2), -np.eye(2)]:
            assert density(point | {name: point[name] + step}) < density(point), name

    # A step along a row of a normal's covariance, by one deviation, costs half a nat.
    free = np.r_[found.recalibration[:, :5].ravel(), found.gain, found.offset] != 0
    inner = np.linalg.inv(np.linalg.inv(covariance)[free][:, free])  # a weight at its limit stays
    for row in inner / np.sqrt(np.diag(inner))[:, None]:
        step = np.zeros(len(free))
        step[free] = row
        steps = dict(zip(NAMES, [*step[:10].reshape(2, 5).T, step[10:12], step[12:]], strict=True))
        near = [density({x: point[x] + k * steps[x] for x in NAMES}) for k in (-0.01, 0, 0.01)]
        assert -np.diff(near, 2) / 0.01**2 == pytest.approx(1, abs=0.25)


def test_tables_and_kernels_give_the_plain_formula(fused, later):
    """Each system's plain ratio is that of its own curve, before recalibration."""
    trials, total = later[later["model"] == "user03"], fused.scorer.fusion.subsets[0].offset
    for system, whole in zip(fused.scorer.systems, fused.scorer.parts, strict=True):
        name, own, part = system.name, system.adjustment, whole.take(np.array([3]))
        method, impostor = part.method, part.posterior.select((0, 0))
        terms = design(own.covariates, trials, len(trials))
        place = method.place(trials[name].to_numpy()) - terms @ own.weights[0]
        curves = dataclasses.replace(method, recalibration=None).curves(part.enrolment.moments)
        first = np.zeros(len(place), np.int32)
        ratio = method.read(curves, method.scores(np.nan_to_num(place)), first, first)
        columns = {"ratio": ratio, "deviate": (place - impostor.location) / impostor.scale}
        frame = pd.DataFrame(columns).assign(place=place, kind=1)
        weights, added = method.recalibration.T[:5], method.recalibration[1, 5:]

        def correct(summed, added=added):
            return summed + np.interp(summed, CORRECTION_KNOTS, added)

        plain = fusion.llr(frame, terms, *weights, *own.weights[1:], correct)
        total += fused.weights[name] * plain.eval(mode="FAST_COMPILE")
    total = fusion.levelled(total, *fused.scorer.fusion.subsets[0].ends)
    assert np.nanquantile(np.abs(fused.normalize(trials) - total), 0.9) < 0.01
