"""A threshold's promise and band, for the models that it was set on."""

from contextlib import suppress

from bayesnorm.errors import InsufficientDataError
from bayesnorm.trials import is_genuine
from benchmarks.claims import Claim, fitted
from benchmarks.thresholds import rates


def claims(name, seed):
    parts, norm = fitted("study", name, seed)
    truth = parts["truth"]
    llrs = norm.normalize(truth[~is_genuine(truth)])
    for target in (0.05, 0.01, 0.001):
        with suppress(InsufficientDataError):
            threshold = norm.threshold(target)
            fmr, fnmr = rates(threshold.accepts(truth), truth)
            yield Claim("FMR is under the target", 0.95, fmr <= target, 1)
            too_lax = (llrs >= threshold.band.lower).mean() >= target
            yield Claim("the band's lax end misses the target", 0.95, too_lax, 1)
            if is_genuine(truth).any():
                yield Claim("FNMR is under its bound", 0.95, fnmr <= threshold.fnmr.upper, 1)
