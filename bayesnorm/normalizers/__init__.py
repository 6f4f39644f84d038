"""Per-model maps from a matcher's scores to scores that one threshold suits."""
