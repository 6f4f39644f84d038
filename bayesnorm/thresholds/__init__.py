"""Thresholds whose stated confidence is true, and checks of them on later trials."""
