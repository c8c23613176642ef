"""The job, and symmetric memory."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotkeel import _arguments, _dtypes
from hotkeel.cluster import _native

_TRANSFERS = ("auto", "caller", "thread")  # In the order of hk_cluster_transfer.
_NUMPY_DTYPES = (*(name for name in _dtypes.NUMBERS if name != "bfloat16"), "bool")


def rank() -> int:
    """This PE's number, from 0."""
    return _native.rank()


def size() -> int:
    """The number of PEs."""
    return _native.size()


def info() -> dict[str, Any]:
    """`transport`, `host_rank`, `host_size`, `direct_pes` (those that share memory with this one) and `heap_bytes`."""
    return _native.describe()


def set_transfer(transfer: str) -> None:
    """Who moves the host data of this PE's later requests: the "caller", a progress "thread", or "auto", by size."""
    _native.set_transfer(_arguments.choice(transfer, "transfer", _TRANSFERS))


def empty(shape: int | Sequence[int], dtype: object = "float32") -> NDArray[Any]:
    """A zeroed NumPy array in symmetric memory, which PEs on the same host read in place. Collective.

    Its space is used again once every PE has dropped it.
    """
    lengths = [_arguments.count(length, "shape") for length in (shape if isinstance(shape, Sequence) else [shape])]
    element = np.dtype(_dtypes.parse(dtype, allowed=_NUMPY_DTYPES))
    return np.ndarray(lengths, element, _native.allocate(min(math.prod(lengths) * element.itemsize, sys.maxsize)))
