"""The package's errors. Those about input derive from `ValueError`."""


class BayesnormError(Exception):
    """Base of every error that this package raises on purpose."""


class InputError(BayesnormError, ValueError):
    """Trials or arguments that cannot be used as given."""


class ScoreFileError(InputError):
    """A score file that cannot be read without guessing."""


class OrientationError(InputError):
    """Genuine scores lie on the wrong side of impostor scores."""


class UnknownModelError(InputError):
    """A model that was never enrolled."""


class RefusalError(InputError):
    """No promise can be made from these trials or this fit."""


class InsufficientDataError(RefusalError):
    """A target that the data cannot support.

    `lowest_supported` is the lowest rate that they do support, and `needed` is about how many of
    `unit` (people or trials) the target would take.
    """

    def __init__(
        self, message: str, lowest_supported: float = 1.0, needed: int = 0, unit: str = ""
    ) -> None:
        super().__init__(message)
        self.lowest_supported = lowest_supported
        self.needed = needed
        self.unit = unit


class OutOfRangeError(InputError):
    """A query far outside the range that was calibrated."""


class SavedFileError(InputError):
    """A saved file that is truncated, foreign or from a newer release."""


class ConvergenceError(BayesnormError, RuntimeError):
    """Sampling did not converge, even with more tuning."""


class UnexplainedScoresWarning(UserWarning):
    """An enrolment's impostor scores were set aside, because they would have opened accounts."""
