"""The hierarchical score model: its closed forms, its PyMC form, and sampling it."""
