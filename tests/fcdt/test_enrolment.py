"""Models with thresholds of their own, on simulated scores whose models differ markedly."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import bayesnorm as bn
from bayesnorm.cli import main
from bayesnorm.data import thinning
from bayesnorm.errors import InputError, OutOfRangeError, RefusalError, UnexplainedScoresWarning
from bayesnorm.simulation.adaptation import Site

SITE = Site(person=0.05, owner=0.3, pair=0.15, model=0.15)
DESIGN = {"impostors": 40, "attempts": 1, "repetitions": (3, 8, 24)}
TARGET = 0.02


@pytest.fixture(scope="module")
def development():
    return SITE.trials(0, people=60, **DESIGN)


@pytest.fixture(scope="module")
def fit(development):
    return bn.fit_fcdt(development)


@pytest.fixture(scope="module")
def surface(fit):
    return fit.threshold(TARGET)


@pytest.fixture(scope="module")
def newcomers():
    """Cohort scores, and the same models' other trials."""
    trials = SITE.trials(1, people=120, **DESIGN)
    in_cohort = (trials.probe_subject.cat.codes % 2 == 0) & (trials.label == "impostor")
    return trials[in_cohort], trials[~in_cohort]


@pytest.fixture(scope="module")
def own(fit, surface, newcomers):
    return surface.extend(fit.enroll(newcomers[0]))


def one_model(newcomers, shift=0.0, repetitions=3):
    cohort = newcomers[0]
    rows = cohort[cohort.model == cohort.model.iloc[0]]
    rows = rows[rows.training_frames == repetitions * rows.password_length]
    return rows.assign(model="new", score=rows.score - rows.score.mean() + 0.4 + shift)


def offsets(rule, rows, repetitions, longer=1):
    length = rows.password_length.iloc[0] * longer
    sizes = {"password_length": length, "training_frames": length * np.array(repetitions)}
    return rule.at(model="new", **sizes) - rule.at(**sizes)


def test_own_thresholds_hold_the_target_and_pass_more_owners(surface, own, newcomers):
    trials = newcomers[1]
    before, after = surface.check(trials), own.check(trials)
    assert TARGET / 5 < after.fmr.estimate < TARGET
    assert after.fnmr.estimate < 0.8 * before.fnmr.estimate
    stated = own.fnmr_by_stage.query("cohort > 0")
    assert stated.fnmr.mean() == pytest.approx(after.fnmr.estimate, abs=0.06)


def test_scores_of_the_first_stage_alone_hold_the_target_later(fit, surface, newcomers):
    cohort, trials = newcomers
    rule = surface.extend(fit.enroll(cohort.query("training_frames == 3 * password_length")))
    assert rule.check(trials.query("training_frames > 3 * password_length")).fmr.estimate < TARGET


def test_a_model_is_pooled_towards_the_surface_and_old_scores_count_for_less(
    fit, surface, newcomers
):
    def effect(people):
        high, low = (one_model(newcomers, shift).head(people) for shift in (1, -1))
        rules = [surface.extend(fit.enroll(rows)) for rows in (high, low)]
        return offsets(rules[0], high, [3, 8, 24]) - offsets(rules[1], low, [3, 8, 24])

    many, few = effect(100), effect(4)
    assert 0 < few[0] < many[0] < 2.5
    scale = SITE._shape(200, 200 * np.array([3, 8, 24]))[1]
    assert (np.diff(many / scale) < 0).all()


def test_other_models_passwords_and_retrained_templates_keep_the_surface(fit, surface, newcomers):
    rows = one_model(newcomers, -1, repetitions=24)
    rule = surface.extend(enrolled := fit.enroll(rows))
    assert offsets(rule, rows, 24) < -0.5
    assert offsets(rule, rows, 3) == offsets(rule, rows, 24, longer=1.4) == 0
    np.testing.assert_array_equal(rule.margins(newcomers[1]), surface.margins(newcomers[1]))
    assert offsets(rule.extend(enrolled.drop("new")), rows, 24) == 0
    assert len(fit.models) == 0


def test_a_cohort_too_small_to_pay_only_raises_thresholds(fcdt, rule, later):
    cohort = (
        later[later.label == "impostor"]
        .groupby(["model", "training_frames"], observed=True)
        .head(2)
    )
    shift = rule.margins(later) - rule.extend(fcdt.enroll(cohort)).margins(later)
    assert shift.min() == 0 < shift.max()


def test_enrolling_again_in_parts_or_in_another_order_changes_nothing(fit, surface, own, newcomers):
    cohort, trials = newcomers
    early = cohort.training_frames < 5 * cohort.password_length
    first = fit.enroll(cohort[early].sample(frac=1, random_state=0))
    both = first.enroll(cohort[~early].drop(columns="label")).enroll(cohort[early])
    for rule in (surface.extend(first).extend(both), both.threshold(TARGET)):
        np.testing.assert_allclose(rule.margins(trials), own.margins(trials), atol=1e-9)


def test_a_new_password_needs_replace(fit, surface, newcomers):
    old, new = one_model(newcomers, 1, 24), one_model(newcomers)
    new = new.assign(
        password_length=new.password_length * 1.5, training_frames=new.training_frames * 1.5
    )
    with pytest.raises(InputError, match="replace=True"):
        fit.enroll(old).enroll(new)
    fits = fit.enroll(old).enroll(new, replace=True), fit.enroll(new)
    first, second = (offsets(surface.extend(each), new, [3, 24]) for each in fits)
    np.testing.assert_array_equal(first, second)


def test_failed_cohort_scores_do_not_lower_a_threshold(fit, surface, newcomers):
    rows = one_model(newcomers)
    failed = rows.head(2).assign(score=[-9999, np.nan], probe_subject=["x", "y"])
    with pytest.warns(UnexplainedScoresWarning):
        fits = [fit.enroll(x) for x in (rows, pd.concat([rows, failed]), rows.assign(score=-2.0))]
    clean, mixed, stuck = (offsets(surface.extend(each), rows, 3) for each in fits)
    assert (mixed, stuck) == (pytest.approx(clean), 0)


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda t: t.assign(score=t.score - 1.5), InputError, "below the development"),
        (lambda t: t.drop(columns=["probe_subject", "label"]), RefusalError, "probe_subject"),
        (lambda t: t.assign(probe_subject=t.model_subject, label="genuine"), InputError, "none"),
        (lambda t: t.assign(training_frames=1e6), OutOfRangeError, "far outside"),
    ],
)
def test_unusable_cohorts_are_named(fit, newcomers, spoil, error, message):
    with pytest.raises(error, match=message):
        fit.enroll(spoil(newcomers[0]))


def test_enrolled_trials_cannot_confirm_the_rule(own, newcomers):
    check = own.check(newcomers[0])
    assert check.repeated_trials > 0 == own.check(newcomers[1]).repeated_trials
    assert check.verdict == "inconclusive"


def test_files_exports_and_single_logins_agree(fit, own, newcomers, tmp_path):
    cohort, trials = newcomers
    fit.enroll(cohort).save(tmp_path / "fit.nc")
    own.save(tmp_path / "rule.nc")
    own.to_csv(tmp_path / "rule.csv")
    for rule in (bn.load(tmp_path / "rule.nc"), bn.load(tmp_path / "fit.nc").threshold(TARGET)):
        np.testing.assert_array_equal(rule.margins(trials), own.margins(trials))
    table, some = pd.read_csv(tmp_path / "rule.csv"), trials.iloc[::500]
    for row, margin in zip(some.itertuples(), own.margins(some), strict=True):
        nodes = table[table.model == row.model]
        limit = np.interp(
            np.log(row.training_frames), np.log(nodes.training_frames), nodes.threshold
        )
        sizes = {"password_length": row.password_length, "training_frames": row.training_frames}
        assert [row.score - margin, own.at(model=row.model, **sizes)] == pytest.approx([limit] * 2)


def test_distances_and_a_thinned_fit_give_the_same_decisions(
    development, own, newcomers, monkeypatch, tmp_path
):
    monkeypatch.setattr(thinning, "WHOLE_CLASS", 12_000)
    monkeypatch.setattr(thinning, "KEPT_TAIL", 4000)
    dev, cohort, trials = (t.assign(score=9 - t.score) for t in (development, *newcomers))
    rule = bn.fit_fcdt(dev, distance=True).enroll(cohort).threshold(TARGET)
    assert np.abs(rule.margins(trials) - own.margins(newcomers[1])).mean() < 0.1
    assert_the_graph_agrees(rule, trials, tmp_path / "rule.onnx")


def assert_the_graph_agrees(rule, trials, path):
    rule.to_onnx(path)
    session = onnxruntime.InferenceSession(path)
    trials = trials.iloc[::20].assign(group=trials.get("room"))
    trials.loc[trials.index[::7], "password_length"] *= 1.3

    def run(rows):
        types = {x.name: object if "string" in x.type else float for x in session.get_inputs()}
        return session.run(None, {name: rows[name].to_numpy(to) for name, to in types.items()})

    np.testing.assert_allclose(run(trials)[1], rule.margins(trials), atol=1e-9)
    for name, value in ("training_frames", 1e9), ("password_length", np.nan), ("score", np.nan):
        assert not run(trials.assign(**{name: value}))[0].any()


def test_groups_and_attempts_reach_enrolled_models(tmp_path):
    def labelled(trials):
        loud = trials.model_subject.cat.codes % 2 == 0
        return trials.assign(room=np.where(loud, "loud", "quiet"), score=trials.score + 0.8 * loud)

    design = DESIGN | {"attempts": 2, "impostors": 30}
    fit = bn.fit_fcdt(labelled(SITE.trials(2, people=80, **design)))
    trials = labelled(SITE.trials(3, people=100, **design))
    in_cohort = (trials.probe_subject.cat.codes % 2 == 0) & (trials.label == "impostor")
    plain, rule = fit.threshold(0.05), fit.threshold(0.05, by="room", attempts=2)
    middle = {"password_length": 200, "training_frames": 1600}
    loud, quiet, unknown = rule.at(group=["loud", "quiet", "new"], **middle)
    assert unknown == rule.at(**middle) == loud > max(quiet + 0.4, plain.at(**middle))
    for each in (rule, rule.extend(fit.enroll(trials[in_cohort]))):
        assert set(each.table().group) == {"loud", "quiet", ""}
        assert_the_graph_agrees(each, trials, tmp_path / "rule.onnx")
        for _, part in trials[~in_cohort].groupby("room"):
            assert 0.005 < each.check(part).far.estimate < 0.05


def test_the_commands_enrol_extend_and_decide(fit, own, newcomers, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fit.save("fit.nc")
    newcomers[0].drop(columns="label").to_csv("cohort.csv", index=False)
    live = newcomers[1][["model", "score", "password_length", "training_frames"]]
    live.to_csv("live.csv", index=False)
    for line in (
        "fcdt fit.nc --fmr 2% --rule rule.nc",
        "enroll fit.nc cohort.csv -o fit.nc",
        "fcdt rule.nc --extend fit.nc --rule own.nc",
        "score own.nc live.csv -o decided.csv",
    ):
        assert main(line.split()) == 0
    assert "FNMR with a cohort of" in capsys.readouterr().out
    np.testing.assert_array_equal(pd.read_csv("decided.csv").accepted, own.accepts(live))


def test_a_rule_keeps_earlier_batches_until_someone_is_erased(
    fit, surface, own, newcomers, tmp_path
):
    cohort, trials = newcomers
    early = cohort.model.cat.codes < 100
    first = fit.enroll(cohort[early])
    rule = surface.extend(first).extend(fit.enroll(cohort[~early]))
    np.testing.assert_allclose(rule.margins(trials), own.margins(trials), atol=1e-9)
    assert rule.check(cohort[early]).repeated_trials
    first.drop(first.models).save(tmp_path / "fit.nc")
    erased = rule.extend(bn.load(tmp_path / "fit.nc"))
    assert erased.models.empty
    assert set(erased.extend(fit.enroll(cohort[~early])).models.index) == set(cohort.model[~early])


def test_one_models_implausibly_low_cohort_does_not_lower_its_threshold(fit, surface, newcomers):
    rows = one_model(newcomers, -3)
    with pytest.warns(UnexplainedScoresWarning):
        enrolled = fit.enroll(rows)
    assert offsets(surface.extend(enrolled), rows, 3) == 0


def test_replays_too_thin_for_the_target_only_raise_thresholds(fit, newcomers, monkeypatch):
    def refuse(*_):
        raise bn.errors.InsufficientDataError("too few")

    monkeypatch.setattr("bayesnorm.thresholds.later_users.find_cuts", refuse)
    rule, (cohort, trials) = fit.threshold(0.03), newcomers
    shift = rule.margins(trials) - rule.extend(fit.enroll(cohort)).margins(trials)
    assert shift.min() == 0 < shift.max()
