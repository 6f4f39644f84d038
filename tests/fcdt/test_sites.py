from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayesnorm as bn
from bayesnorm.errors import InputError
from bayesnorm.fcdt.trials import by_site

ADAPTED = {"password_length": 200, "training_frames": 4000}


@pytest.fixture(scope="module")
def abroad(site):
    return replace(site, offset=0.8)


@pytest.fixture(scope="module")
def pooled(fcdt, abroad):
    return fcdt.add_site("abroad", abroad.trials(2, people=50, impostors=10, repetitions=(3,)))


def test_a_sample_at_enrolment_moves_and_narrows_the_band_of_adapted_models(fcdt, pooled, abroad):
    truth = abroad.threshold(0.02, *ADAPTED.values())
    known, unseen = (pooled.band(0.02, site=name, **ADAPTED) for name in ("abroad", None))
    assert fcdt.band(0.02, **ADAPTED).upper < truth
    assert known.lower < truth < known.upper
    assert unseen.upper - unseen.lower > 1.5 * (known.upper - known.lower)
    assert pooled.threshold(0.02, site="abroad").at(**ADAPTED) > truth
    assert pooled.threshold(0.02).at(**ADAPTED) > truth
    assert (fcdt.sites, pooled.sites) == (("default",), ("default", "abroad"))


def test_sites_survive_saving(pooled, later, tmp_path):
    pooled.save(tmp_path / "sites.nc")
    loaded = bn.load(tmp_path / "sites.nc")
    assert loaded.band(0.02, site="abroad", **ADAPTED) == pooled.band(
        0.02, site="abroad", **ADAPTED
    )
    assert loaded.threshold(0.02).check(later).verdict == "held"


def test_a_site_column_splits_the_trials(calibration, later):
    parts = by_site(pd.concat([later.assign(site=7), calibration.assign(site="a/b")]))
    assert list(parts) == ["7", "a/b"]
    np.testing.assert_array_equal(parts["7"].score, later.score)


def test_site_names_are_checked(pooled, later):
    with pytest.raises(InputError, match="'elsewhere' is not in this fit"):
        pooled.threshold(0.02, site="elsewhere")
    with pytest.raises(InputError, match="already"):
        pooled.add_site("abroad", later)


def test_another_number_of_sites_compiles_nothing(fcdt, site, monkeypatch):
    monkeypatch.delattr("bayesnorm.model.compiling.CompiledModel")
    design = {"people": 30, "impostors": 10, "repetitions": (3, 8, 24)}
    three = bn.fit_fcdt({seed: site.trials(seed, **design) for seed in range(3)})
    assert len(three.sites) == 3


def test_an_unseen_site_is_bounded_by_how_far_the_known_ones_differ(pooled):
    sizes = {"password_length": 200, "training_frames": 1600}
    known = [pooled.band(0.02, site=name, **sizes).median for name in pooled.sites]
    student = np.mean(known) + 6.314 * np.std(known, ddof=1) * np.sqrt(1.5)
    assert pooled.threshold(0.02).at(**sizes) == pytest.approx(student, rel=0.15)
