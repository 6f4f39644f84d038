import subprocess
import sys
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bayesnorm as bn
from bayesnorm import plots
from bayesnorm.errors import InputError

RNG = np.random.default_rng(0)
SCORES = {"genuine": RNG.normal(2, 2, 300), "impostor": RNG.normal(-2, 2, 3000)}
DEV = {f"dev_{name}": values[::2] for name, values in SCORES.items()}
AWKWARD = ["$x_{$", "_hidden", "<script>", r"\$a$"]


def render(ax):
    ax.figure.savefig(BytesIO(), format="png", dpi=30)
    return ax


def listed(scores):
    return {name: [values, values] for name, values in scores.items()}


@pytest.mark.parametrize(
    ("plot", "scores"),
    [
        (plots.det, SCORES),
        (plots.pooled_det, listed(SCORES)),
        (plots.epc, DEV | SCORES),
        (plots.pooled_epc, listed(DEV | SCORES)),
        (plots.bayes_error, SCORES),
    ],
)
def test_curves_draw_on_the_callers_axes_and_labels_stay_text(plot, scores):
    ax = Figure().subplots()
    for label in AWKWARD:
        assert plot(**scores, label=label, ax=ax) is ax
    shown = [text.get_text() for text in render(ax).get_legend().get_texts()]
    assert [s.replace(r"\$", "$").lstrip("\N{ZERO WIDTH SPACE}") for s in shown] == AWKWARD


def test_the_det_of_gaussians_is_straight_and_light():
    many = {"genuine": RNG.normal(2, 1, 200_000), "impostor": RNG.normal(0, 1, 200_000)}
    ax = plots.det(**many)
    rates = ax.lines[0].get_xydata()
    assert len(rates) < 5000
    deviates = ax.transScale.transform(rates[(rates > 0.01).all(axis=1)])
    np.testing.assert_allclose(deviates.sum(axis=1), -2, atol=0.04)


def test_a_perfect_system_still_has_a_det():
    low, high = render(plots.det(genuine=[3, 4], impostor=[0, 1])).get_xlim()
    assert 0 < low < high < 1


def test_relative_change_leaves_out_a_baseline_without_errors():
    eers = pd.DataFrame({"raw": [0.1, 0.2, 0], AWKWARD[0]: [0.05, 0.3, 0.1]})
    dots = render(plots.relative_change(eers)).lines[-1]
    assert dots.get_ydata() == pytest.approx([-0.5, 0.5])


def test_distributions_are_gaussian_fits():
    trials = pd.DataFrame({"model": "a", "label": [0, 0, 0, 1], "score": [1, 2, 3, 9]})
    ax = render(plots.score_distributions(trials))
    (curve,) = ax.collections[0].get_segments()
    assert curve[curve[:, 1].argmax()] == pytest.approx([2, 1 / np.sqrt(2 * np.pi)])
    assert ax.get_xlim()[1] > 9


def test_distributions_of_very_many_models_keep_the_extremes():
    model = np.arange(100_000).repeat(4)
    genuine = np.tile([0, 0, 0, 1], 100_000)
    trials = pd.DataFrame({"model": model, "label": genuine, "score": RNG.normal(4 * genuine)})
    ax = plots.score_distributions(trials)
    assert len(ax.collections[0].get_segments()) == 200
    assert ax.get_xlim()[1] > trials["score"].max()
    assert "200 of 100,000" in ax.get_legend().get_texts()[0].get_text()


def test_shrinkage_pulls_models_towards_the_population(norm):
    own, pooled = render(plots.shrinkage(norm)).lines[0].get_xydata().T
    assert len(own) == len(norm.models)
    assert pooled.std() < own.std()
    assert np.corrcoef(own, pooled)[0, 1] > 0.8


def test_the_zoo_names_a_planted_lamb_as_typed(norm):
    means = norm.model_parameters()["mean"].sel(label="impostor")
    scores = float(means.max() + 3 * means.std()) + RNG.normal(0, float(means.std()), 200)
    lamb = pd.DataFrame({"model": AWKWARD[0], "label": "impostor", "score": scores})
    ax = render(plots.zoo(norm.enroll(lamb)))
    assert r"\$x_{\$" in [text.get_text() for text in ax.texts]
    assert sum(len(line.get_xdata()) for line in ax.lines) == len(norm.models) + 1


def test_posterior_plots_need_a_bayesian_fit():
    with pytest.raises(InputError, match="bayes"):
        plots.zoo(bn.fit(bn.simulate(8, 5)[0], method="z"))


def test_an_unknown_format_leaves_the_old_file(tmp_path):
    (path := tmp_path / "scores.csv").write_text("kept")
    with pytest.raises(InputError, match="png"):
        plots.save(Figure(), path)
    assert path.read_text() == "kept"


def test_no_global_state_is_touched(tmp_path):
    script = """
import sys, matplotlib
before = dict(dict.items(matplotlib.rcParams))
from bayesnorm import plots
plots.save(plots.det(genuine=[1, 3], impostor=[0, 2], label="a").figure, "det.svg")
assert dict(dict.items(matplotlib.rcParams)) == before and "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
    assert (tmp_path / "det.svg").stat().st_size > 1000
