"""Read trials from files and frames, check them, and write tables.

A trial is one comparison of a probe with an enrolled model. `as_trials` turns any source of trials
into a clean frame, and defines that term. Reading takes four steps:

- `sources` and `text` load a file or an object as a `Table`, whose cells have no meaning yet.
- `layouts` names the table's columns, and `columns` finds and converts those that trials need.
- `labels` takes labels and subjects from keys and ids, where the scores have none.
- `cleaning` joins the tables, sets some rows aside, and has `checks` refuse contradictions.
"""

from bayesnorm.trials.checks import (
    check_direction,
    check_orientation,
    is_genuine,
    require_both_classes,
    require_varied_scores,
)
from bayesnorm.trials.ids import as_ids
from bayesnorm.trials.reading import as_trials, read_scores, read_systems, trial_batches
from bayesnorm.trials.writing import write_table

__all__ = [
    "as_ids",
    "as_trials",
    "check_direction",
    "check_orientation",
    "is_genuine",
    "read_scores",
    "read_systems",
    "require_both_classes",
    "require_varied_scores",
    "trial_batches",
    "write_table",
]
