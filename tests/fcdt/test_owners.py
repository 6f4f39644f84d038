import pytest


def test_a_check_finds_owners_from_genuine_trials_as_the_fit_does(rule, later):
    named, unnamed = rule.check(later).fmr, rule.check(later.drop(columns="model_subject")).fmr
    assert (unnamed.lower, unnamed.upper) == pytest.approx((named.lower, named.upper))
