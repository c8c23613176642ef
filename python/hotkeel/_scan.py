"""Scans and reductions of arrays."""

import numpy as np

from hotkeel import _arguments, _core, _dtypes
from hotkeel._arrays import AnyArray, Array, ArrayLike, host_copy, take
from hotkeel._bounds import take_offsets

_REDUCE_OPS = _arguments.OPS[:-1]
SCAN_OPS = _REDUCE_OPS[:-1]


def scan_dtype(own: str, op: str, dtype: object) -> str:
    """The dtype of a scan's result."""
    wanted = None if dtype is None else _dtypes.parse(dtype)
    read_as = wanted if wanted and own in _dtypes.WIDENED else own
    return _core.scan_dtype(_arguments.choice(op, "op", SCAN_OPS), wanted, read_as)


def read_for(x: ArrayLike, dtype: object) -> tuple[ArrayLike, str]:
    """The input of a call that asks for a dtype, and the name of that."""
    wanted = _dtypes.parse(dtype)
    # Lists have no dtype to keep, and 8-bit and 16-bit integers are read as the one asked for.
    converts = isinstance(x, list | tuple) or str(getattr(x, "dtype", "")).split(".")[-1] in _dtypes.WIDENED
    return take(x, "x", wanted, _core.ROUNDED) if converts else x, wanted


def _take_heads(heads: ArrayLike) -> Array:
    array = take(heads, "heads")
    return array if array.dtype in ("bool", "uint8") else take(heads, "heads", "bool")


def _count_segments(heads: Array) -> int:
    return heads.size and 1 + int(np.count_nonzero(host_copy(heads).result().ravel()[1:]))


def scan(
    x: ArrayLike,
    op: str = "sum",
    exclusive: bool = False,
    reverse: bool = False,
    offsets: ArrayLike = None,
    heads: ArrayLike = None,
    dtype: object = None,
    out: ArrayLike = None,
    *,
    axis: int | None = None,
) -> AnyArray:
    """The running result along the last axis, or within segments of the first. It runs where `x` is.

    Integers wrap, and min and max carry a NaN on. Floats give the same bits on every run, and a running sum never
    falls at a number that is not negative.

    Args:
        x: Numbers or bools.
        op: "sum", "prod", "min" or "max"; for integers also "and", "or" or "xor".
        exclusive: Leave each element out of its own result.
        reverse: Run from each segment's end to its start.
        offsets: Where each segment starts, and then len(x); int32 or int64. Wrong offsets on a GPU are reported by the
            next `sync`.
        heads: Instead of offsets, a flag for each element, true at a segment's first.
        dtype: A wider dtype for the result. By default it is that of `x`, but int64 for bools.
        out: Takes the result, and may be `x`.
        axis: Another axis to run along.
    """
    code = _arguments.choice(op, "op", SCAN_OPS)
    if dtype is not None:
        x, dtype = read_for(x, dtype)
    starts = None if offsets is None else take_offsets(offsets)
    flags = None if heads is None else _take_heads(heads)
    return _core.scan(x, code, dtype, starts, flags, axis, out, not exclusive, not reverse)


def reduce(
    x: ArrayLike,
    op: str = "sum",
    offsets: ArrayLike = None,
    dtype: object = None,
    *,
    heads: ArrayLike = None,
    axis: int | None = None,
) -> AnyArray:
    """The result of the whole last axis, or of each segment of the first. The arguments are those of `scan`.

    `op` may also be "mean", which for integers is float64. An empty segment gives the operator's identity, and NaN as
    its mean. With `heads` on a GPU the call waits, to learn the size of the result.
    """
    code = _arguments.choice(op, "op", _REDUCE_OPS)
    if dtype is not None:
        x, dtype = read_for(x, dtype)
    starts = None if offsets is None else take_offsets(offsets)
    flags = None if heads is None else _take_heads(heads)
    return _core.reduce(x, code, dtype, starts, flags, axis, 0 if flags is None else _count_segments(flags))
