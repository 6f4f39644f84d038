"""All that a service keeps of one user."""

import struct
import zlib
from typing import Any, Self

import numpy as np

from bayesnorm.arguments import Floats
from bayesnorm.embeddings.similarity import METRICS
from bayesnorm.errors import InputError

_MARK, _VERSION = b"BNT", 1
# The mark, the version, the metric, and how many samples the enrolment and the present mean count.
_HEADER = struct.Struct("<3sBIII")
_CHECKSUM = struct.Struct("<I")


class Template:
    """A user's enrolled samples and what has been learned since, as two mean embeddings.

    `Verifier.enroll` makes one. Store `bytes(template)`, which every method takes in its place.
    It holds nothing of the verifier, so it still works after a new fit for the same matcher.
    It is biometric data: protect it as you would the embeddings.
    """

    __slots__ = ("_data", "counts", "described", "means", "metric")

    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InputError(
                f"A template is what enroll gave, or its bytes, not a {type(data).__name__}."
            )
        self._data = data = bytes(data)
        body, checksum = data[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
        whole = len(body) > _HEADER.size and checksum == _CHECKSUM.pack(zlib.crc32(body))
        if not (whole and body.startswith(_MARK)):
            raise InputError("This template is damaged, or is none. Enrol its user again.")
        _, version, metric, *counts = _HEADER.unpack_from(body)
        if version > _VERSION:
            raise InputError("This template was made by a newer bayesnorm. Upgrade.")
        self.metric, self.counts = METRICS[metric], tuple(counts)
        self.means = np.frombuffer(body, "<f4", offset=_HEADER.size).reshape(2, -1)
        # The last space that it was used in, and its points there, so that a login saves that work.
        self.described: tuple[object, Any] = None, None

    @classmethod
    def of(cls, metric: str, means: Any, counts: tuple[int, int]) -> Self:
        """From the `means` and `counts` of the enrolment and of the present state."""
        body = _HEADER.pack(_MARK, _VERSION, METRICS.index(metric), *counts)
        body += np.asarray(means, "<f4").tobytes()
        return cls(body + _CHECKSUM.pack(zlib.crc32(body)))

    @property
    def samples(self) -> int:
        """How many samples it counts now."""
        return self.counts[1]

    def __bytes__(self) -> bytes:
        return self._data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Template) and self._data == other._data

    def __hash__(self) -> int:
        return hash(self._data)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return type(self), (self._data,)

    def __repr__(self) -> str:
        return f"<Template: {self.counts[0]} enrolled, {self.samples} counted>"


def absorbed(mean: Floats, count: Any, sample: Floats, capacity: int) -> tuple[Floats, Any]:
    """A mean and its count, after one more sample.

    At its `capacity`, a mean forgets old samples at the rate that keeps it as precise as it is.
    """
    weight = np.where(count < capacity, 1 / (count + 1), 2 / (capacity + 2))
    return mean + weight[..., None] * (sample - mean), np.minimum(count + 1, capacity)
