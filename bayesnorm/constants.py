"""Every chosen number that can move a cut, with its reason. Each threshold records them all.

Grid sizes and tolerances, which only set the precision of a result, stay beside their code.
"""

import json
from typing import Any

import numpy as np

# --- The bound on an error rate (models/thresholds.md has the equations) ---

# Correlation between trials is sought in the top fifth of scores, which every person reaches,
COMMON_RATE = 0.2
# and at each of these rates down to the target. As they are fixed, a stricter target sees all that
# a laxer one saw, and so never gets a lower cut.
PROBED_RATES = (0.05, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
# With fewer errors than this, a probed rate shows only whether one wolf happened to be sampled.
PROBED_ERRORS = 20
# A correlation estimated from few people is uncertain, so it is carried as several scenarios. They
# lie between these quantiles of its posterior, densely on the dangerous side.
SCENARIO_EDGES = (0, 0.003, 0.01, 0.03, 0.07, 0.15, 0.3, 0.5, 0.75, 1)
# Where one value must stand for them all, it has this much of the posterior above it: a typical one
# for judging whether a design is large enough, and a cautious one for planning a study.
TYPICAL_SCENARIO, CAUTIOUS_SCENARIO = 0.6, 0.2
# Wolves and lambs are rarer and stronger than a Gaussian allows, so their variance is up to
# doubled, which covers a Student-t(5). Below about this many people, the scenarios do that already.
INFLATION_FROM = 20
# However alike n people look, one in n may be a wolf whom they happen not to include. At a true
# rate f, that wolf's own is taken as this times f to this power: 6% at 1%, and 2.8% at 0.1%.
UNSEEN_WOLF_SCALE = 0.28
UNSEEN_WOLF_POWER = 1 / 3
# A design is refused unless it would also do for people who cause this share of the variance.
DESIGN_PERSON_SHARE = 0.3
# An exponential tail is fitted to at most this many of the highest distinct values: to smooth the
# count inside the data, where a short tail depends least on the scale, and to extrapolate.
SMOOTHED_VALUES = 50
EXTRAPOLATED_VALUES = 100
# No model's expected FMR exceeds this many times the target, nor the target's square root.
MODEL_FMR_CAP = 10
# Without sessions, FNMR is assumed to rise on later days by up to this many probits: as it would if
# Gaussian genuine scores fell by so many standard deviations.
GENUINE_DRIFT = 0.6
# The degrees of freedom of a variance that a single group cannot show, which makes it vast.
LEAST_FREEDOM = 0.1
# Transactions are counted only if this share of the trials is by people who tried often enough.
RETRIED_SHARE = 0.9

# --- Groups ---

# Small groups are compared with the rest at a rate so common that every group shows it.
COMPARED_RATE = 0.1
# Groups differ by at least this many probits, so a few that look alike do not vouch for another.
LEAST_GROUP_SD = 0.2

# --- Later users ---

# Replaying a model costs as much as enrolling it, and this many show how later users fare.
REPLAYED_MODELS = 20_000
# A cohort counts from this share of the usual number of impostors, or from this many. Partial
# pooling allows for a small cohort by itself, where a classical method takes it at face value.
POOLED_COHORT, CLASSICAL_COHORT = (0.25, 20), (0.75, 200)
# How a cut follows a model's cohort is measured on so many impostor trials, those nearest the cut.
TRIALS_AT_CUT = 50
# Take this quantile of the first models' numbers of genuine scores. An enrolment with this share of
# it is like those that were replayed.
FULL_ENROLMENT = (0.1, 0.5)
# A model that fewer people have tried gets no laxer a cut than an unknown user.
FEWEST_IMPOSTORS = 3
# An impostor counts only if their missing covariates explain less than this share of the variance.
NEGLIGIBLE_VARIANCE = 0.05
# Statistics from less than this share of the fitted cohort's size are not like the fitted ones.
LEAST_COHORT = 0.75
# One model's cohort scores are set aside if their mean or spread is so low that only this share of
# sound enrolments of as many models would hold such a one.
RARE_ALARM = 0.001
# So are a batch's, at this many standard errors. It is judged with up to so many earlier
# enrolments, so that a fault also shows where users enrol one at a time.
LOW_BATCH, RECENT_COHORTS = 3.4, 40
# Scores that are higher than an unknown user's, on average and this many deviations out, always
# count. To set them aside would lower the cut.
HIGH_DEVIATE = 2.5
# FCDT enrols nothing but cohort scores, so it refuses a batch that is this low outright.
REFUSED_BATCH = 4.0
# New cohorts are compared with this many enrolled models, which is enough and stays quick.
COMPARED_MODELS = 200
# Fewer scores than this can be nearly equal by chance, where scores are coarse.
FEWEST_FOR_SPREAD = 5
# A table of so many people's trials gets no decisions if a cohort statistic lies this many standard
# deviations from the fitted ones, beyond its own error. A new matcher moves them further.
FEWEST_IN_BATCH, MOVED_COHORT = 20, 0.75
# Two mixes of models are alike if their expected error rates are within this factor.
LIKE_MIX = 1.1
# In judging a newcomer's cohort, models' variances are taken to differ at least as much as
# chi-squared variables with these degrees of freedom, as few models may agree by chance.
MOST_VARIANCE_FREEDOM = 20
# The priors know the population about as well as this many models would, however few there are.
LEAST_POPULATION_FREEDOM = 10

# --- Raw scores ---

# A score that recurs this often is tied, and a cut keeps clear of it so that rounding cannot
# matter.
FEWEST_TIES = 3
# A threshold remembers this many of the commonest ties.
MOST_TIES = 5000
# A score is taken as a failure's code if it repeats this often,
CODE_REPEATS = 3
# lies this many times further out than the middle 80% of the distinct scores is wide,
CODE_DISTANCE = 10
# and leaves at least this share of each class as true scores.
CODE_SHARE_LEFT = 0.25
# A class with more trials than this is thinned, to bound a fit's size,
WHOLE_CLASS = 250_000
# but this many of its most error-prone trials all stay.
KEPT_TAIL = 20_000
# In deviations, how far beyond its fitted range a covariate still counts as lying on the edge, and
# how far it is followed at most.
COVARIATE_MARGIN, COVARIATE_REACH = 2.0, 100.0
# A covariate with less of its variance than this inside models describes the model, not the trial.
LEAST_WITHIN_MODEL = 0.05

# --- The hierarchical model ---

# The axis and the warp have few parameters, so they are chosen on this many trials of a class,
SAMPLE_TRIALS = 100_000
# from at most this many models.
SAMPLE_MODELS = 2_000
# The powers tried. A stronger bend can fit a little better, but squeezes a class so that its strays
# look impossible.
WARP_POWERS = np.linspace(0.4, 1.6, 4)
# The prior's deviation about no bend, which keeps a few scores from choosing a strong one.
WARP_POWER_SD = 0.5
# In standard units, the least step between scores, so that tied scores keep some variance.
FINEST_RESOLUTION = 0.002
# In standard units, scores this near the matcher's floor or ceiling have piled up on it,
PILE_WIDTH = 0.01
# if they are this share of their class and this many. Beyond the last share, the rest of the class
# cannot show its spread,
LEAST_PILE_SHARE, LEAST_PILE, MOST_PILE_SHARE = 0.05, 5, 0.9
# which is then taken to be this.
USUAL_CLASS_SD = 0.3
# Nats per impostor deviation. Every curve rises at least so fast, so every cut can be reached.
LEAST_SLOPE = 0.05
# The default priors, as `ClassPriors` takes them. The axis puts the two classes near -1 and +1,
MEAN_PRIORS = ((-1.0, 1.0), (1.0, 1.0))
# and these are wide enough for any matcher on that axis.
SPREAD_PRIOR, NU_PRIOR = (0.5, 1.5), (20.0, 1.0)
# The MS-LLR paper advises a weight of at least a half for a lone genuine score.
GAMMA_PRIORS = ((1.5, 3.0), (6.0, 3.0))
# The correlation inside a cluster has a weak prior where the data can show it.
LEARNED_RHO = (2.0, 2.0)
# One sitting's scores resemble each other, but a single cluster cannot show by how much.
ASSUMED_RHO = (100.0, 300.0)
# A model that impostors score high on tends to give its owner high scores too, and likewise for the
# spread. These are the means of the links' normal priors, by trait,
LINK_MEANS = {"mean_link": (0.5, 0.0), "scale_link": (0.0, 0.3)}
# and this is their deviation.
LINK_SD = 0.3
# Student-t priors on what one deviation of a covariate adds to impostor scores, and on what more it
# adds to genuine ones. They pull weak effects to zero and leave strong ones alone.
SHIFT_FREEDOM, SHIFT_SCALES = 4.0, (0.25, 0.07)

# --- Calibration and fusion ---

# The weights are few, so they are learned from this many models,
CALIBRATION_MODELS = 2000
# with this many of the hardest impostor and genuine trials and a thinned sample of the rest.
CALIBRATION_KEPT = (1000, 2000)
# What is learned from held-out trials is judged by cross-fitting, in this many folds of people.
FOLDS = 5
# Beyond this many nats a ratio grows as its square root, which makes a Gaussian tail exponential.
LLR_KNEE = 20.0
# Student-t priors, as centre, scale, least value and degrees of freedom. These are for the weights
# of the ratio above and below zero, of the deviate and of the score, and for the offset. They keep
# the LLR near the model's own until the trials show otherwise.
RECALIBRATION_PRIORS = (
    (0.85, 0.25, 0.02, 1000),
    (0.85, 0.25, 0.02, 1000),
    (0.2, 0.4, 0, 1000),
    (0, 1, 0, 1000),
    (0, 0.3, None, 1000),
)
# What is left of the LLR's error is corrected at these values, and linearly between them.
CORRECTION_KNOTS = np.array([-32.0, -16, -12, *range(-8, 9), 12, 16, 32])
# The priors of the slope between two of them, and of the correction at zero. It takes hundreds of
# trials to move them, and with enough the LLR takes whatever rising shape the classes have.
CORRECTION_SLOPE_PRIOR, CORRECTION_PRIOR = (1, 0.1, 0.05, 4), (0, 0.05, None, 4)
# The rule of three: n impostors show no rate below 3 / n at 95%, so LLRs level off at that ratio.
# Genuine trials are too few to spare that margin, and their errors let nobody in.
UNSEEN_ERRORS = 3
# One sitting cannot tell an owner's mean from that sitting's, nor show how genuine scores fall
# later. That has an exponential prior with this mean, in deviations of the models' genuine means.
MEAN_DRIFT = 0.5
# Those of a covariate's effects on the LLR have heavy tails, as most are small and a few are not.
OFFSET_PRIOR, GAIN_PRIOR = (0, 0.25, None, 4), (0, 0.08, None, 4)
# A system's weight has this scale, relative to its share of the vote. Fusion should need no offset.
FUSION_SCALE, FUSION_OFFSET_PRIOR = 0.2, (0, 0.5, None, 1000)
# The degrees of freedom of that weight's prior. Heavy tails let a useless system lose its vote.
FUSION_FREEDOM = 4
# A trial that lacks a system is judged on a line through two impostor quantiles: one at this rate,
GUARD_RATE = 0.1
# and one at the lowest rate within these limits at which this many impostor trials pass.
GUARD_LOW_RATES, GUARD_PASSES = (0.002, 0.03), 20
# That line's slope stays within these limits, which only tied scores would pass.
GUARD_SLOPES = (0.1, 10)

# --- Classical methods ---

# The correlation assumed between the genuine scores of one sitting, which one sitting cannot show.
SITTING_CORRELATION = 0.25
# Per-model risks need a population. It is fitted to so many models, near a typical matcher's.
POPULATION_MODELS, POPULATION_PRIOR_SD = 1000, 1.5
# F-norm's denominator is at least this share of the distance between the two pooled means.
LEAST_SEPARATION = 0.05

# --- FCDT's surface ---

# The surface is fitted to the thresholds for these rates, as far as the trials reach.
MEASURED_RATES = np.array([0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001, 0.0005, 0.0002, 0.0001])
# About this many trials make a bin, so that it shows its own tail.
BIN_TRIALS = 600
# The jackknife leaves out at most this many groups of people, as each one costs a fit.
JACKKNIFE_GROUPS = 40
# A bin of tied scores still gets this scale, so that a stricter target gets a higher threshold.
LEAST_SURFACE_SCALE = 0.05
# At a skew of 1, thresholds would stop rising with the target's strictness.
MOST_SKEW = 0.9
# A term needs this much variation of its own, in log units. Less is the jitter of a fixed length.
LEAST_VARIATION = (0, 0.05, 0.05, 0.02, 0.02, 0.02)
# A query may go this many times beyond the calibrated range.
SURFACE_REACH = 2.0
# There the surface may leave its edge by this many score spreads per log unit, as a deviation,
SURFACE_DRIFT = 0.3
# besides following its own trend at this rate, where that is stricter.
TREND_RATE = 0.005
# Weak normal priors of the surface's terms, in units of the impostor scores' spread,
TERM_SD = np.array([5.0, 3.0, 3.0, 1.5, 1.5, 1.5, 2.0, 1.0, 1.0, 1.5])
# and how much sites of one matcher usually differ in them.
SITE_SD = np.array([0.5, 0.12, 0.12, 0.05, 0.05, 0.05, 0.15, 0.05, 0.05, 0.08])
# The data may scale all of those differences, and each one, by factors with these log deviations.
DIVERSITY, EMPHASIS = 0.7, 0.5
# The share of each term's variance between sites that does not follow the other terms'. Samples of
# fresh models can show that sites are alike, but not that they adapt alike.
OWN_SHARE = np.array([0, 0, 0.5, 0, 0.5, 0.5, 0, 0, 0.5, 0])
# The prior's median for how far true thresholds lie off any such surface.
LACK_OF_FIT = 0.03

# --- FCDT's enrolled models ---

# Cohorts are replayed at these sizes, and a real one counts as the largest that is no better.
COHORT_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
# Thinning keeps at least this many of each model's impostors whole, for those replays.
FEWEST_KEPT_IMPOSTORS = 16
# Lower deviates say nothing more about false matches, and would drag a cohort's mean down.
LOWEST_DEVIATE = -2.5
# Fewer people cannot show how widely people's scores spread.
SPREAD_FROM = 4
# No model's impostor deviates are taken to vary less than this.
LEAST_VARIANCE = 0.02
# A cohort counts as no lower or narrower than all but this share of the development's.
RARE_COHORT = 0.05
# The share of a cohort's weight that is left at the average later stage lies between these.
LASTING_WEIGHT = (0.01, 0.95)
# With this much more in log frames, a third, a cohort's scores are wholly of an earlier stage.
LATER_STAGE = 0.29
# Two lengths within this factor are one password's.
LIKE_LENGTH = 1.25

# --- The verifier ---

# Pairs are compared with the variances within a person raised to minus these powers: not whitened,
# halfway and fully. The cohort is met halfway.
WHITENING = (0.0, 0.5, 1.0)
# A larger cohort makes a login slower, and hardly better.
VERIFIER_COHORT = 256
# The cohort's scores count from this many deviations above their mean, which is about a third.
COHORT_TAIL = 0.43
# A probe is rejected if it lies beyond all held-out samples by the first share of their range, and
# an enrolment is refused at the second.
USUAL_MARGINS = (0.15, 0.7)
# People are dealt into so many folds. Each pair of folds is replayed with what the others teach.
VERIFIER_FOLDS = 9
# A replayed template meets at most this many logins, and this share of them brings an intruder too.
REPLAYED_LOGINS, INTRUSIONS = 15, 0.1
# One person counts with at most this many times the usual number of samples.
MOST_SAMPLES = 2
# At most this many people are replayed, which bounds the time of a fit.
REPLAYED_PEOPLE = 3000
# Enough impostor trials are replayed to expect this many false matches, within these limits.
REPLAYED_ERRORS, REPLAYED_TRIALS = 400, (60_000, 2_000_000)
# A template counts at most so many samples. It then forgets old ones, and so follows its owner.
TEMPLATE_CAPACITY = 16
# The prior of each standardised feature's weight, against which a person weighs so many logins.
FEATURE_PRIOR, LOGINS_PER_PERSON = (0, 0.6, None, 1000), 20
# The weights are learned from at most this many attempts of a class.
WEIGHED_ATTEMPTS = 10_000
# Scores are scaled so that these impostor quantiles are 0 and 1, which makes all folds alike.
SCORE_QUANTILES = (0.5, 0.99)
# Of the logins that only an adapted template accepts, this share is given up to bound poisoning.
FORGONE_LOGINS = 0.05


def recorded() -> dict[str, Any]:
    """The constants by name, in JSON's types."""
    named = {name.lower(): value for name, value in globals().items() if name.isupper()}
    return json.loads(json.dumps(named, default=np.ndarray.tolist))
