"""Opening whatever a `save` wrote."""

from collections.abc import Callable
from functools import partial
from typing import Any

import xarray as xr

from bayesnorm.arguments import FilePath
from bayesnorm.errors import SavedFileError
from bayesnorm.fcdt.fcdt import Fcdt
from bayesnorm.fcdt.lookup import GridLookup
from bayesnorm.fcdt.rule import FcdtRule
from bayesnorm.io import storage
from bayesnorm.migrations import migrated
from bayesnorm.normalizers.bayes import BayesNormalizer
from bayesnorm.normalizers.combiner import restore_raw_score
from bayesnorm.normalizers.normalizer import Normalizer
from bayesnorm.thresholds.lookup import Lookup
from bayesnorm.thresholds.model_lookup import ModelLookup
from bayesnorm.thresholds.model_threshold import ModelThreshold
from bayesnorm.thresholds.threshold import Threshold
from bayesnorm.verifier.verifier import Verifier


def _threshold(
    kind: type[Threshold], lookup: type[Lookup], settings: Any, tree: xr.DataTree
) -> Threshold:
    raw_score = restore_raw_score(settings["raw_score"], tree)
    return kind.restore(lookup.restore(raw_score, settings["lookup"], tree), settings, tree)


# A file names its kind, never a class, so loading runs no code of the file's choosing.
KINDS: dict[str, Callable[[Any, xr.DataTree], Normalizer | Fcdt | Threshold | Verifier]] = {
    "bayes-normalizer": BayesNormalizer.restore,
    "classical-normalizer": Normalizer.restore,
    "fcdt": Fcdt.restore,
    "fcdt-rule": partial(_threshold, FcdtRule, GridLookup),
    "threshold": partial(_threshold, ModelThreshold, ModelLookup),
    "verifier": Verifier.restore,
}


def load(path: FilePath) -> Normalizer | Fcdt | Threshold | Verifier:
    """Open a normaliser, threshold, FCDT fit or verifier that `save` wrote.

    Raises
    ------
    SavedFileError
        If the file is truncated, damaged, not bayesnorm's, or from a newer release.

    Examples
    --------
    >>> bn.fit(dev, "z").save("norm.nc")
    >>> bn.load("norm.nc").method
    'z'
    """
    kind, settings, tree, seen = storage.read(path)
    try:
        kind, settings = migrated(kind, settings, tree)
        if kind not in KINDS:
            raise SavedFileError(f"{path} holds a {kind!r}, from a newer bayesnorm. Upgrade.")
        loaded = KINDS[kind](settings, tree)
    except KeyError as error:
        raise SavedFileError(f"{path} is not a whole bayesnorm file: it lacks {error}.") from error
    if isinstance(loaded, Normalizer | Fcdt):
        loaded._seen.update(seen)
    return loaded
