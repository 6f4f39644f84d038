"""One login of the verifier in plain NumPy, as verifier.md defines it."""

import numpy as np

POWERS = (0, 0.5, 1)


def space(vectors, person):
    """The mean, and for each power the matrix that takes centred vectors into its space."""
    means = np.array([vectors[person == someone].mean(axis=0) for someone in person])
    scatter = (vectors - means).T @ (vectors - means)
    variances, axes = np.linalg.eigh(scatter)
    variances += np.trace(scatter) / (len(vectors) - len(set(person)))
    variances /= variances.mean()
    return vectors.mean(axis=0), [axes * variances ** (-power / 2) for power in POWERS]


def cosine(first, second):
    return first @ second / np.linalg.norm(first, axis=-1) / np.linalg.norm(second)


def cohort_moments(vector, cohort, floor):
    scores = cosine(cohort, vector)
    best = scores[scores >= scores.mean() + 0.43 * scores.std()]
    return np.maximum([best.mean(), best.std()], floor)


def features(template, count, probe, centre, maps, cohort, floor):
    pairs = [((template - centre) @ matrix, (probe - centre) @ matrix) for matrix in maps]
    cosines = [cosine(t, q) for t, q in pairs]
    distances = [-np.log(np.sum((t - q) ** 2)) for t, q in pairs]
    lengths = [np.log(np.linalg.norm(t) * np.linalg.norm(q)) for t, q in pairs]
    moments = [cohort_moments(x, (cohort - centre) @ maps[1], floor) for x in pairs[1]]
    level = -sum(mean for mean, _ in moments)
    s_norm = sum((cosines[1] - mean) / deviation for mean, deviation in moments)
    return np.array([*cosines, *distances, *lengths, level, s_norm, 1 - 1 / count])


def score(enrolled, accepted, probe, weights, offset, allowance, **learned):
    """For a template of the `enrolled` samples that has since `accepted` some more."""
    first, now = (
        weights @ features(samples.mean(axis=0), len(samples), probe, **learned) + offset
        for samples in (enrolled, np.vstack([enrolled, accepted]))
    )
    return min(now, first + allowance)
