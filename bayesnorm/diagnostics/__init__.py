"""Checks of a fit, each of which ends in a sentence that says what to do."""

from bayesnorm.diagnostics.findings import Diagnosis, Finding

__all__ = ["Diagnosis", "Finding"]
