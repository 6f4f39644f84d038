"""Writing an ONNX graph as arithmetic on vectors.

Runtimes differ in what the least of NaN and a number is, so a graph marks and replaces a missing
value as soon as it is read.
"""

from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from bayesnorm import __version__
from bayesnorm.arguments import FilePath
from bayesnorm.errors import InputError
from bayesnorm.io.files import first_bytes, replacing

# Those of 2022, which any ONNX Runtime from 1.12 reads.
_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 2}, 8
_PRODUCER_END = 13  # a file starts with its IR version and the name of the library that wrote it
_LARGEST_FILE = 2**31 - 2**26


def _binary(operator: str, *, reverse: bool = False) -> Any:
    def apply(self: "Value", other: Any) -> "Value":
        return self.graph.node(operator, *((other, self) if reverse else (self, other)))

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A vector in a graph. Python's operators add nodes."""

    graph: "Graph"
    name: str

    __array_ufunc__ = None  # so that a NumPy number on the left defers to these
    __add__, __radd__ = _binary("Add"), _binary("Add", reverse=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reverse=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reverse=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reverse=True)
    __ge__, __le__ = _binary("GreaterOrEqual"), _binary("LessOrEqual")
    __and__, __or__, __lt__ = _binary("And"), _binary("Or"), _binary("Less")
    __gt__ = _binary("Greater")
    equals, at_least, at_most = _binary("Equal"), _binary("Max"), _binary("Min")

    def __invert__(self) -> "Value":
        return self.then("Not")

    def then(self, operator: str, **attributes: Any) -> "Value":
        return self.graph.node(operator, self, **attributes)

    def clipped(self, low: float, high: float) -> "Value":
        return self.at_least(float(low)).at_most(float(high))

    def choose(self, if_true: Any, otherwise: Any) -> "Value":
        return self.graph.node("Where", self, if_true, otherwise)

    def cast(self, dtype: type) -> "Value":
        return self.then("Cast", to=self.graph.type_of(dtype))

    def into(self, table: Any) -> "Value":
        """The entries of `table` at these positions."""
        return self.graph.node("Gather", table, self)

    def interpolated(self, table: "Value", first: "Value", steps: int) -> "Value":
        """Linear interpolation in `table[first : first + steps + 1]`, at these positions."""
        step = self.then("Floor").clipped(0, steps - 1)
        left, right = ((first + step.cast(np.int64) + k).into(table).cast(float) for k in (0, 1))
        return left + (self - step) * (right - left)

    def among(self, names: Any, otherwise: int) -> "Value":
        """The position of each text among `names`."""
        keys = {"keys_strings": [*names], "values_int64s": range(len(names))}
        return self.then("LabelEncoder", domain="ai.onnx.ml", default_int64=otherwise, **keys)


@dataclass
class Graph:
    """A Python float is a float64 constant in it, and an int an int64 one."""

    inputs: dict[str, Any] = field(default_factory=dict)
    nodes: list[Any] = field(default_factory=list)
    constants: list[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        try:
            import onnx
        except ImportError:
            raise InputError("Exporting needs ONNX: pip install 'bayesnorm[onnx]'.") from None
        self._onnx, self._names = onnx, (f"#{number}" for number in count())

    def type_of(self, dtype: type) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def input(self, name: str, dtype: type) -> Value:
        """`dtype` is `object` for text."""
        self.inputs[name] = self._described(name, dtype)
        return Value(self, name)

    def value(self, given: Any) -> Value:
        if isinstance(given, Value):
            return given
        name = next(self._names)
        self.constants.append(self._onnx.numpy_helper.from_array(np.asarray(given), name))
        return Value(self, name)

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        names, output = [self.value(given).name for given in inputs], next(self._names)
        self.nodes.append(self._onnx.helper.make_node(operator, names, [output], **attributes))
        return Value(self, output)

    def write(self, path: FilePath, outputs: dict[str, tuple[Value, type]], about: str) -> None:
        helper = self._onnx.helper
        if clash := outputs.keys() & self.inputs.keys():
            raise InputError(f"The column {clash.pop()!r} is named as an output is. Rename it.")
        if sum(len(constant.raw_data) for constant in self.constants) > _LARGEST_FILE:
            raise InputError("An ONNX file holds under 2 GB. Export fewer models at a time.")
        ends = [helper.make_node("Identity", [x.name], [name]) for name, (x, _) in outputs.items()]
        results = [self._described(name, dtype) for name, (_, dtype) in outputs.items()]
        parts = [*self.inputs.values()], results, self.constants
        model = helper.make_model(
            helper.make_graph(self.nodes + ends, "decision", *parts),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="bayesnorm",
            producer_version=__version__,
            doc_string=about,
        )
        with replacing(path, first_bytes(_PRODUCER_END)) as scratch:
            scratch.write_bytes(model.SerializeToString())

    def _described(self, name: str, dtype: type) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, self.type_of(dtype), ["trials"])
