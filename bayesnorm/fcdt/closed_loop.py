"""The paper's closed-loop experiment: how FMR grows under three rules while models adapt online."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayesnorm.data.axis import Axis
from bayesnorm.fcdt.fcdt import Fcdt, fit_fcdt
from bayesnorm.fcdt.paper import fit_paper_fcdt
from bayesnorm.fcdt.rule import FcdtRule
from bayesnorm.fcdt.stages import error_rates
from bayesnorm.fcdt.trials import Impostors, sized_evidence

if TYPE_CHECKING:
    from bayesnorm.simulation.speakers import Users

OURS = "Bayesian FCDT"


class ClosedLoop(NamedTuple):
    """What was calibrated, and each rule's error rates after each count of attempts."""

    calibration: pd.DataFrame
    fcdt: Fcdt
    rule: FcdtRule
    rates: pd.DataFrame
    trials: pd.DataFrame  # of the models that adapted under `rule`

    def growth(self) -> dict[str, float]:
        """Each rule's last FMR over its first."""
        fmr = self.rates.groupby("rule", sort=False)["fmr"]
        return (fmr.last() / fmr.first()).to_dict()


def simulate_closed_loop(
    fmr: float = 0.01875, *, confidence: float = 0.95, people: int = 60, seed: int = 0
) -> ClosedLoop:
    """Calibrate on speakers of a simulated GMM-UBM system, then let as many new ones adapt online.

    Models learn from every attempt that is accepted, and a tenth of the attempts are by impostors.
    This runs three times: under a fixed threshold, the paper's FCDT and the Bayesian one.
    """
    from bayesnorm.simulation.speakers import GmmSystem, Speakers, adapt

    system = GmmSystem(seed, voice=0.3, password=0.3, traits=40, session=0.1)
    calibration = adapt(Speakers(system, people), prefix="c", seed=seed)
    return closed_loop(calibration, Speakers(system, people), fmr, confidence, seed=seed)


def closed_loop(
    calibration: pd.DataFrame,
    users: "Users",
    fmr: float,
    confidence: float,
    seed: int,
    **design: Any,
) -> ClosedLoop:
    """Set each rule on `calibration`, and let `users` adapt under it."""
    from bayesnorm.simulation.speakers import adapt

    fcdt = fit_fcdt(calibration, seed=seed)
    rule = fcdt.threshold(fmr, confidence=confidence)
    runs, rates = {}, {}
    for name, at in (baselines(calibration, fmr) | {OURS: rule.at}).items():

        def limit(length: Any, frames: Any, at: Callable[..., Any] = at) -> Any:
            return at(password_length=length, training_frames=frames)

        # A copy has the same random state, so that every rule meets the same attempts.
        runs[name] = trials = adapt(deepcopy(users), limit, seed=seed, **design)
        margin = trials["score"] - limit(trials["password_length"], trials["training_frames"])
        rates[name] = error_rates(trials, margin.to_numpy(), trials["stage"].to_numpy())
    table = pd.concat(rates, names=["rule"]).reset_index("rule").reset_index(drop=True)
    return ClosedLoop(calibration, fcdt, rule, table, runs[OURS])


def baselines(calibration: Any, fmr: float) -> dict[str, Callable[..., Any]]:
    """A threshold fixed on the least adapted tenth of the trials, and the paper's polynomial."""
    impostors = Impostors.of(sized_evidence(calibration, Axis()))
    ratio = impostors.frames / impostors.length
    fixed = np.quantile(impostors.score[ratio <= np.quantile(ratio, 0.1)], 1 - fmr)
    return {
        "fixed threshold": lambda **_: fixed,
        "paper's FCDT": partial(fit_paper_fcdt(calibration).at, fmr),
    }
