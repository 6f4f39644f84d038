"""EER before and after each cohort norm, on simulated GMM-UBM systems.

Each system has the variation that one norm is meant to remove, and every norm runs on every system.
Run `python -m benchmarks.cohorts`.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import bayesnorm as bn
from bayesnorm.simulation.speakers import GmmSystem


@dataclass(frozen=True)
class Variation:
    """`site` is a microphone that the background never heard; probes hear more or less of it."""

    enrolment_frames: tuple[int, int] = (600, 600)
    enrolment_channel: float = 0.0
    site: float = 0.0
    probe_drift: float = 0.0
    handset: float = 0.0
    accent: float = 0.0


SYSTEMS = {
    "none added": Variation(),
    "enrolment channel": Variation(enrolment_channel=0.6),
    "enrolment length": Variation(site=0.3, enrolment_frames=(100, 4000)),
    "probe channel": Variation(site=0.3, probe_drift=0.6),
    "length and channel": Variation(site=0.3, enrolment_frames=(100, 4000), probe_drift=0.6),
    "two handsets": Variation(handset=0.2),
    "four accents": Variation(accent=0.3),
}


def simulate(variation, seed, people=60, cohort=80, probes_each=4, probe_frames=150):
    """Trials of `people` against each other, and the inputs that the norms need."""
    system = GmmSystem(seed)
    rng = system.rng
    site = system.new_shift(variation.site)
    handsets = [site + system.new_shift(variation.handset) for _ in range(2)]
    accents = [system.new_shift(variation.accent) for _ in range(4)]

    def enrol(voice):
        frames = round(np.exp(rng.uniform(*np.log(variation.enrolment_frames))))
        channel = system.new_shift(rng.uniform(0, variation.enrolment_channel))
        channel += handsets[rng.integers(2)]
        return system.enroll(system.speak(voice, frames, channel=channel))

    def record(name, voice, take):
        handset, drift = rng.integers(2), rng.uniform(-1, 1) * variation.probe_drift
        frames = system.speak(voice, probe_frames, channel=handsets[handset] + drift * site)
        return {"probe": f"{name}/{take}", "probe_subject": name, "handset": handset}, frames

    def population(prefix, count, takes):
        voices = {f"{prefix}{i}": system.new_voice() + accents[i % 4] for i in range(count)}
        probes = [record(*person, take) for person in voices.items() for take in range(takes)]
        return {name: enrol(voice) for name, voice in voices.items()}, probes

    def table(templates, probes):
        about, frames = zip(*probes, strict=True)
        rows = pd.DataFrame({"model": list(templates)}).merge(pd.DataFrame(about), how="cross")
        return rows.assign(
            score=system.score(list(templates.values()), frames).ravel(),
            label=np.where(rows["model"] == rows["probe_subject"], "genuine", "impostor"),
        )

    models, probes = population("user", people, probes_each)
    cohort_models, cohort_probes = population("cohort", cohort, 1)
    return table(models, probes), {
        "cohort_probes": table(models, cohort_probes),
        "cohort_models": table(cohort_models, probes),
        "cohort_cross": table(cohort_models, cohort_probes),
        "models": {name: template.gmm for name, template in models.items()},
        "background": system.background,
    }


NORMS = {
    "raw": (lambda trials: trials, []),
    "D": (bn.cohort.d_norm, ["models", "background"]),
    "T": (bn.cohort.t_norm, ["cohort_models"]),
    "ZT": (bn.cohort.zt_norm, ["cohort_probes", "cohort_models", "cohort_cross"]),
    "S": (bn.cohort.s_norm, ["cohort_probes", "cohort_models"]),
    "adaptive S": (
        lambda trials, **inputs: bn.cohort.adaptive_s_norm(trials, top=20, **inputs),
        ["cohort_probes", "cohort_models"],
    ),
    "H": (bn.cohort.h_norm, ["cohort_probes"]),
}


def eer_after(norm, trials, inputs):
    function, needs = NORMS[norm]
    scores = function(trials, **{name: inputs[name] for name in needs})["score"]
    genuine = trials["label"] == "genuine"
    return bn.metrics.eer(genuine=scores[genuine], impostor=scores[~genuine])


def main(seeds=5):
    rows = {}
    for name, variation in SYSTEMS.items():
        runs = [simulate(variation, seed) for seed in range(seeds)]
        rows[name] = {norm: np.mean([eer_after(norm, *run) for run in runs]) for norm in NORMS}
    print(f"EER (%), mean of {seeds} simulated systems a row")
    print((100 * pd.DataFrame(rows).T).round(1).to_string())


if __name__ == "__main__":
    main()
