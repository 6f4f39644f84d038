"""From a template and a probe to their score, with every check on what was given."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from bayesnorm.arguments import Flags, Floats
from bayesnorm.embeddings.similarity import Metric
from bayesnorm.errors import InputError
from bayesnorm.verifier.space import Space
from bayesnorm.verifier.template import Template
from bayesnorm.verifier.weights import Weights

_AXES = {
    "centre": ("axis",),
    "matrix": ("axis", "product"),
    "scales": ("whitening", "axis"),
    "usual": ("role", "end", "statistic"),
    "floor": ("moment",),
}
UNUSUAL = (
    "unlike any that the verifier was fitted on, as those of another matcher or of a broken "
    "recording are"
)


@dataclass(frozen=True, eq=False)
class Matcher:
    """All that a verifier has learned about comparing, apart from where to cut.

    A template counts at most `capacity` samples.
    """

    metric: Metric
    space: Space
    weights: Weights
    capacity: int

    def prepared(self, embeddings: Any) -> np.ndarray:
        """One embedding or several, as rows. An empty one becomes NaN."""
        try:
            vectors = np.asarray(embeddings)
        except ValueError:
            raise InputError("The embeddings must all have the same length.") from None
        if vectors.dtype.kind in "fiub" and vectors.ndim in (1, 2) and vectors.size:
            prepared = self.metric.prepared(vectors.reshape(-1, vectors.shape[-1]))
            if prepared.shape[1] == len(self.space.centre):
                return prepared
            if self.metric.name == "hamming" and not vectors.any():  # zeros hide any packing
                return np.full((len(prepared), len(self.space.centre)), np.nan)
        raise InputError(
            f"This verifier takes an embedding of {len(self.space.centre):,} "
            f"{'bits' if self.metric.name == 'hamming' else 'numbers'}, or a row for each of "
            f"several, and not {vectors.dtype} of shape {vectors.shape}."
        )

    def enrollable(self, vectors: np.ndarray) -> Flags:
        return ~np.isnan(self.space.points(vectors, np.ones(len(vectors), int))[:, 0])

    def template_points(self, template: Template) -> np.ndarray:
        """The points of its enrolment and of its present state."""
        space, points = template.described
        if space is self.space:
            return points
        if (template.metric, template.means.shape[1]) != (self.metric.name, len(self.space.centre)):
            raise InputError("This template was made for another matcher. Enrol its user again.")
        points = self.space.points(template.means, np.minimum(template.counts, self.capacity))
        if np.isnan(points[0, 0] + points[1, 0]):
            raise InputError(f"This template's embeddings are {UNUSUAL}. Enrol its user again.")
        template.described = self.space, points
        return points

    def scores(self, templates: np.ndarray, vectors: np.ndarray) -> Floats:
        """Of every template, given by its points, against every probe. An unusable one gets NaN."""
        probes = self.space.probe_points(vectors)
        return self.weights.scores(self.space.all_features(templates, probes))

    def saved(self) -> tuple[dict[str, Any], xr.Dataset]:
        settings = {
            "metric": self.metric.name,
            "weights": {name: np.array(x).tolist() for name, x in asdict(self.weights).items()},
            "capacity": self.capacity,
        }
        return settings, xr.Dataset(
            {x: (dims, getattr(self.space, x)) for x, dims in _AXES.items()}
        )

    @classmethod
    def restore(cls, settings: dict[str, Any], group: Any) -> Self:
        return cls(
            Metric(settings["metric"]),
            Space(**{name: np.asarray(group[name]) for name in _AXES}),
            Weights.restore(settings["weights"]),
            settings["capacity"],
        )
