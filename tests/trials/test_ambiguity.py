"""Ids and labels that could be misread."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bayesnorm as bn
from bayesnorm.errors import InputError


def test_a_whole_decimal_is_an_integer(tmp_path):
    model = pa.array([Decimal(x) for x in ("70", "70", "0", "0.5")], pa.decimal128(38, 10))
    table = pa.table({"model": model, "probe_subject": [70, 0, 0, 70], "score": [2.5, -1, 3, 0.2]})
    pq.write_table(table, tmp_path / "ids.parquet")
    for source in (tmp_path / "ids.parquet", table.to_pandas()):
        trials = bn.read_scores(source)
        assert trials["model"].tolist() == ["70", "70", "0", "0.5"]
        assert trials["label"].tolist() == ["genuine", "impostor", "genuine", "impostor"]


@pytest.mark.parametrize("labels", [[1, 0, -1], [1.0, 0.0, -1.0], ["+1", "0", "-1"], [0, -1, 0]])
def test_labels_of_zero_and_minus_one_together_are_refused(labels):
    with pytest.raises(InputError, match="both 0 and -1"):
        bn.read_scores({"model": "ann", "label": labels, "score": [3.0, 0.0, -2.0]})


def test_an_id_that_could_not_be_saved_is_refused_on_reading():
    with pytest.raises(InputError, match="NUL"):
        bn.read_scores({"model": ["a\0b"] * 2, "label": [1, 0], "score": [3.0, 0.0]})
