"""Opening whatever a `save` wrote."""

from pathlib import Path

from bayesnorm.arguments import FilePath
from bayesnorm.errors import SavedFileError
from bayesnorm.fcdt.fcdt import Fcdt
from bayesnorm.fcdt.rule import FcdtRule
from bayesnorm.io import storage
from bayesnorm.io.files import is_netcdf
from bayesnorm.normalizers.bayes import BayesNormalizer
from bayesnorm.normalizers.fused import FusedNormalizer
from bayesnorm.normalizers.normalizer import Normalizer
from bayesnorm.thresholds.threshold import Threshold

# A file names its kind, never a class, so loading runs no code of the file's choosing.
KINDS: dict[str, type[Normalizer | Fcdt | FcdtRule | Threshold]] = {
    "bayes-normalizer": BayesNormalizer,
    "fused-normalizer": FusedNormalizer,
    "classical-normalizer": Normalizer,
    "fcdt": Fcdt,
    "fcdt-rule": FcdtRule,
    "threshold": Threshold,
}


def load(path: FilePath) -> Normalizer | Fcdt | FcdtRule | Threshold:
    """Open a normaliser, threshold or FCDT fit that `save` wrote.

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
    if kind not in KINDS:
        raise SavedFileError(f"{path} holds a {kind!r}, from a newer bayesnorm. Upgrade.")
    try:
        loaded = KINDS[kind].restore(settings, tree)
    except KeyError as error:
        raise SavedFileError(f"{path} is not a whole bayesnorm file: it lacks {error}.") from error
    if isinstance(loaded, Normalizer | Fcdt):
        loaded._seen.update(seen)
    return loaded


def may_have_later_enrolments(path: FilePath) -> bool:
    """Whether `path` holds a normaliser that fitting again might not give back."""
    if not Path(path).is_file() or not is_netcdf(Path(path)):
        return False
    try:
        kind, settings, *_ = storage.read(path)
    except SavedFileError:
        return True
    return kind.endswith("normalizer") and settings["origin"].get("updated", True)  # or format 1
