"""A check's false alarms on later users, and how often it notices scores that were made to move."""

from contextlib import suppress

from bayesnorm.errors import InsufficientDataError
from bayesnorm.trials import is_genuine
from benchmarks.claims import Claim, fitted
from benchmarks.claims.later_users import enrolled


def claims(name, seed):
    parts, norm = fitted("newcomers", name, seed)
    later, cohort = parts["eval"], parts["cohort_probes"]
    with suppress(InsufficientDataError):
        larger = enrolled(norm, [cohort[cohort["model"].isin(later["model"])]])
        threshold = norm.threshold(0.05).extend(larger)
        check = threshold.check(later)
        yield Claim("check: no shift is found where there is none", 0.95, not check.shifted, 1)
        yield Claim("check: no alert is given there", 0.95, not check.alert, 1)
        for label, rows, sign in (
            ("impostor", ~is_genuine(later), 1),
            ("genuine", is_genuine(later), -1),
        ):
            for size in (0.5, 1):
                step = sign * size * later["score"][rows].std()
                check = threshold.check(later.assign(score=later["score"] + step * rows))
                noticed = label in check.shifted or check.alert
                yield Claim(f"check's power: {label} scores move {size} sd", None, noticed, 1)
