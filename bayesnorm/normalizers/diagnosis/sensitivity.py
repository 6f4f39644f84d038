"""How far the posterior leans on the priors, by power-scaling (Kallioinen et al., 2024).

Raising the priors to the power a moves the posterior mean of anything at a rate equal to its
covariance with the log prior. That rate at a = 1 is, to first order, what doubling them would do.
"""

from typing import Any

import numpy as np

from bayesnorm.arguments import Floats
from bayesnorm.data.moments import GENUINE, IMPOSTOR, Moments
from bayesnorm.model.conjugate import cell_posteriors
from bayesnorm.model.diagnosis import Finding, Level
from bayesnorm.model.priors import LOGNORMAL
from bayesnorm.normalizers.arviz_groups import spaced
from bayesnorm.normalizers.hierarchical import BayesMethod

# Posterior deviations that a parameter must move to be worth a note, and a warning.
NOTED, CONFLICT = 0.75, 2.0
_MODELS = 40


def check(method: BayesMethod, moments: Moments) -> tuple[list[Finding], dict[str, Any]]:
    """The finding; each parameter's `shift` in posterior deviations; and the LLRs' in nats."""
    from bayesnorm.model.hierarchy import log_prior

    posterior = method.idata["posterior"].to_dataset()
    densities = log_prior(method.priors, posterior)
    for name in LOGNORMAL:  # these are normal priors on a logarithm, and are doubled as such
        posterior[name] = np.log(posterior[name])
        densities[name] += posterior[name]
    total = densities.to_stacked_array("all", ["chain", "draw"]).sum("all").to_numpy().ravel()

    def rate(values: Floats) -> Floats:
        return (total - total.mean()) @ values / len(total)

    rows: list[dict[str, Any]] = []
    for name in map(str, densities):
        for place, draws in posterior[name].stack(of=posterior[name].dims[2:]).groupby("of"):
            flat = draws.to_numpy().ravel()
            shift = float(rate(flat) / flat.std())
            rows.append({"name": name, "of": ", ".join(map(str, place)), "shift": shift})
    llr = float(np.median(np.abs(rate(_llrs_between_the_classes(method, moments)))))

    worst = max(rows, key=lambda row: abs(row["shift"]))
    moved, level = abs(worst["shift"]), _level(abs(worst["shift"]))
    message = (
        f"Doubling the priors' weight would move a typical LLR by {llr:.2f}, and no parameter "
        f"further than {worst['name']} ({worst['of']}), by {moved:.1f} posterior deviations."
    )
    if level != "ok":
        message += (
            " The data pull against that prior. Unless it comes from a similar system, widen it "
            "(priors=). A threshold's promise is counted, and does not rest on the priors."
        )
    return [Finding("sensitivity", level, message)], {"parameters": rows, "llr_shift": llr}


def _level(shift: float) -> Level:
    return "warning" if shift > CONFLICT else "note" if shift > NOTED else "ok"


def _llrs_between_the_classes(method: BayesMethod, moments: Moments) -> Floats:
    """By draw and for some models, the LLR of the score that is equally far from both classes."""
    some = moments.take(spaced(moments.models, _MODELS))
    typical = cell_posteriors(method.population, some).by_label()
    score = np.average(typical.location, axis=1, weights=1 / typical.scale)
    density = cell_posteriors(method.draws, some).by_label().log_density(score[:, None])
    return density[..., GENUINE] - density[..., IMPOSTOR]
