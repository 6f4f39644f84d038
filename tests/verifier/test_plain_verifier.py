"""The fast path against the plain script in models/."""

from dataclasses import replace
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest

from bayesnorm.model.levelling import unlevelled
from bayesnorm.verifier.space import Space, within_scatter

PLAIN = run_path(str(Path(__file__).parents[2] / "models" / "verifier.py"))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize("allowance", [0.0, 5.0])
def test_a_login_gets_the_plain_scripts_llr(verifier, people, users, allowance):
    vectors, person = unit(np.concatenate(people(30, 2))), np.arange(30).repeat(8)
    space = Space.learn(vectors, person, within_scatter(vectors, person))
    space = replace(space, floor=np.array([0.25, 0.1]))
    weights = replace(verifier.matcher.weights, allowance=allowance)
    fast = replace(verifier, matcher=replace(verifier.matcher, space=space, weights=weights))
    centre, maps = PLAIN["space"](vectors, person)
    learned = {"centre": centre, "maps": maps, "cohort": vectors, "floor": space.floor}

    template, taken = fast.enroll(users[0, :2]), []
    for probe in users[0, 2:8]:
        if (adapted := fast.adapt(template, probe)) != template:
            template, taken = adapted, [*taken, unit(probe)]
    assert len(taken) >= 2
    probes = np.concatenate(users[:6, 8:])
    given = weights.features, weights.offset, allowance
    scores = [PLAIN["score"](unit(users[0, :2]), taken, x, *given, **learned) for x in unit(probes)]
    cut, slope, offset = fast._by_count[template.samples - 1]
    result = fast.verify(template, probes)
    llr = unlevelled(result.llr, fast.calibration.ends)
    np.testing.assert_allclose(llr, slope * np.array(scores) + offset, atol=0.01)
    np.testing.assert_array_equal(result.accepted, scores >= cut)
