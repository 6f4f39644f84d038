"""FCDT on real adaptation scores: fitted on dev, judged on eval, as in the paper's Tables 1 and 2.

Run from the checkout: python -m benchmarks.fcdt
"""

import numpy as np

import bayesnorm as bn
from bayesnorm.display import aligned
from bayesnorm.errors import InsufficientDataError
from bayesnorm.fcdt.closed_loop import baselines
from bayesnorm.thresholds.rates import percent
from bayesnorm.trials import is_genuine
from benchmarks.corpus import FOLDER

# The speech set has the same six speakers in both halves, and only their passwords are new.
SAME_PEOPLE = {"adaptation-speech": True, "adaptation-cmu": False}


def judge(trials, limit):
    """FMR, FNMR, EER, and the FMR of the most adapted 30% over that of the least adapted."""
    margin, genuine = (trials.score - limit).to_numpy(), is_genuine(trials)
    accepted = margin[~genuine] >= 0
    ratio = (trials.training_frames / trials.password_length).to_numpy()[~genuine]
    low, high = np.quantile(ratio, [0.3, 0.7])
    fresh, adapted = accepted[ratio <= low].mean(), accepted[ratio >= high].mean()
    eer = bn.metrics.eer(genuine=margin[genuine], impostor=margin[~genuine])
    return accepted.mean(), (margin[genuine] < 0).mean(), eer, adapted / fresh if fresh else np.nan


def rules(fcdt, dev, level, same_people):
    """Each rule's threshold function, or None where it refuses."""
    found = baselines(dev, level.target)
    for name, closed in {"ours": False, "ours, same people": True}.items():
        if same_people or not closed:
            try:
                found[name] = fcdt.threshold(level.target, same_people=closed).at
            except InsufficientDataError:
                found[name] = None
    return found


def surface_alone(name, fcdt, dev, trials, outcomes):
    sizes = {column: trials[column] for column in ("password_length", "training_frames")}
    rows = [[name, "rule", "FMR", "/ target", "adapted / fresh", "FNMR", "EER"]]
    for title, level in bn.SECURITY_LEVELS.items():
        ratios = {}
        for rule, at in rules(fcdt, dev, level, SAME_PEOPLE[name]).items():
            cells, ratios[rule] = ["refused", "", "", "", ""], None
            if at:
                fmr, fnmr, eer, growth = judge(trials, at(**sizes))
                ratios[rule] = fmr < level.high, fmr / level.target
                cells = [percent(fmr), f"{fmr / level.target:.2f}", f"{growth:.2f}"]
                cells += [percent(fnmr), percent(eer)]
            rows.append([f"{title} {100 * level.target:g}%", rule, *cells])
        ratios.setdefault("ours, same people", ratios["ours"])
        for rule, outcome in ratios.items():
            outcomes.setdefault(rule, []).append(outcome)
    return rows


def with_cohorts(name, fcdt, trials):
    """Every other person is the cohort and the rest are impostors; then the other way round."""
    rule = fcdt.threshold(level="MEDIUM-HIGH", same_people=SAME_PEOPLE[name])
    people, genuine = sorted(trials.probe_subject.unique()), is_genuine(trials)
    first = trials.training_frames == trials.groupby("model").training_frames.transform("min")
    rows = [[name, "cohort scores", "FMR", "FNMR", "genuine passes / surface's"]]
    for cohort in (people[::2], people[1::2]):
        given = trials.probe_subject.isin(cohort).to_numpy() & ~genuine
        cases = {"none": None, "at every stage": given, "at the first stage": given & first}
        for title, rows_given in cases.items():
            own = rule if rows_given is None else rule.extend(fcdt.enroll(trials[rows_given]))
            accepted = own.accepts(trials)
            fmr, passed = accepted[~genuine & ~given].mean(), accepted[genuine].mean()
            gain = passed / rule.accepts(trials)[genuine].mean()
            cells = percent(fmr), percent(1 - passed), f"{gain:.2f}"
            rows.append([f"{len(cohort)} from {cohort[0]}", title, *cells])
    return rows


def main():
    outcomes = {}
    for name in SAME_PEOPLE:
        dev, trials = (bn.read_scores(FOLDER / name / f"{half}.csv.gz") for half in ("dev", "eval"))
        fcdt = bn.fit_fcdt(dev)
        print(aligned(surface_alone(name, fcdt, dev, trials, outcomes)), end="\n\n")
        print(aligned(with_cohorts(name, fcdt, trials)), end="\n\n")

    rows = [["rule", "refused", "answered", "under the top of the range", "median FMR / target"]]
    for rule, found in outcomes.items():
        under, ratios = zip(*filter(None, found), strict=True)
        counts = found.count(None), len(under), sum(under)
        rows.append([rule, *map(str, counts), f"{np.median(ratios):.2f}"])
    print(aligned(rows))
    print("The fixed threshold's EER is that of the raw scores.")


if __name__ == "__main__":
    main()
