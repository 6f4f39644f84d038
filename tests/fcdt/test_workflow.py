from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import bayesnorm as bn
from bayesnorm.errors import RefusalError
from tests.arviz_tools import pointwise, run_workflow


def test_arviz_works_on_a_saved_fit(fcdt, tmp_path):
    fcdt.save(tmp_path / "fit.nc")
    data = bn.load(tmp_path / "fit.nc").to_arviz()
    loo = run_workflow(data, parameter="lack_of_fit", observed="misfit")
    assert len(pointwise(loo)) == data["observed_data"]["misfit"].size


def test_the_groups_of_several_sites_are_the_models(site):
    design = {"people": 30, "impostors": 10, "attempts": 1, "repetitions": (3, 8, 24)}
    trials = {name: site.trials(seed, **design) for seed, name in enumerate("ab")}
    fcdt = bn.fit_fcdt(trials, chains=3, target_accept=0.99)
    data = fcdt.to_arviz()
    assert data["posterior"].sizes["chain"] == 3
    assert data["sample_stats"]["acceptance_rate"].mean() > 0.98

    draw, expected = data["posterior"].to_dataset().isel(chain=1, draw=5), 0
    for name, measured in fcdt.surfaces.measured.items():
        covariance = draw.inflation.sel(measured_site=name).item() * measured.summary.covariance
        law = stats.multivariate_normal(draw.coefficients.sel(site=name), covariance)
        lack = np.where(measured.bins.x.isnull(), *draw.lack_of_fit.to_numpy()[::-1])
        spread = np.sqrt(measured.bins.variance + lack**2)
        expected += law.logpdf(measured.summary.estimate)
        expected += stats.norm.logpdf(measured.bins.misfit, 0, spread).sum()
    assert data["log_likelihood"]["misfit"][1, 5].sum() == pytest.approx(expected)
    assert np.log(data["prior"]["diversity"]).std() == pytest.approx(0.7, rel=0.1)
    replicated = data["posterior_predictive"]["estimate"]
    error = replicated.mean(("chain", "draw")) - data["observed_data"]["estimate"]
    assert (abs(error) < 2 * replicated.std(("chain", "draw"))).all()


def test_a_fit_and_a_rule_show_in_a_notebook(fcdt, rule):
    assert "22,400" in fcdt._repr_html_()
    assert str(rule.fnmr) in rule._repr_html_()


def test_a_fit_of_the_first_format_reaches_arviz_and_says_what_it_lacks(later, tmp_path):
    old = bn.load(Path(__file__).parents[1] / "saved" / "format-1" / "fcdt.nc")
    old.save(tmp_path / "again.nc")
    again = bn.load(tmp_path / "again.nc")
    assert np.isfinite(again.to_arviz()["log_likelihood"]["misfit"]).all()
    assert again.fingerprint == old.fingerprint
    assert "not known" in again.threshold(0.05).costs()[0]
    with pytest.raises(RefusalError, match="Fit again"):
        again.enroll(later)
