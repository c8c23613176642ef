"""Scans and reductions of arrays."""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from hotkeel import _arguments, _core, _dtypes
from hotkeel._arrays import AnyArray, Array, ArrayLike, host_copy, take, take_output
from hotkeel._bounds import take_offsets

_REDUCE_OPS = _arguments.OPS[:-1]
SCAN_OPS = _REDUCE_OPS[:-1]
_result_dtype = functools.cache(_core.scan_dtype)


class _Layout(NamedTuple):
    """The input as C sees it: n rows of dim numbers, cut into segments."""

    n: int
    dim: int
    length: int = 0
    segments: int = 0
    offsets: Array | None = None
    heads: Array | None = None


def scan_dtype(own: str, op: str, dtype: object) -> str:
    """The dtype of a scan's result."""
    wanted = None if dtype is None else _dtypes.parse(dtype)
    read_as = wanted if wanted and own in _dtypes.WIDENED else own
    return _result_dtype(read_as, _arguments.choice(op, "op", SCAN_OPS), wanted)


def take_input(x: ArrayLike, op: int, dtype: object) -> tuple[Array, str]:
    """The input, and the result's dtype."""
    wanted = None if dtype is None else _dtypes.parse(dtype)
    # Lists have no dtype to keep, and 8-bit and 16-bit integers are read as the one asked for.
    converts = wanted and (
        isinstance(x, list | tuple) or str(getattr(x, "dtype", "")).split(".")[-1] in _dtypes.WIDENED
    )
    array = take(x, "x", wanted if converts else None, _core.ROUNDED)
    if not array.shape:
        raise ValueError("x is a single number; expected an array with at least one axis")
    return array, _result_dtype(array.dtype, op, wanted)


def take_result(x: ArrayLike, array: Array, dtype: str, out: ArrayLike) -> Array:
    """Where the scan of `x`, taken as `array`, goes."""
    if out is None:
        return array.empty(array.shape, dtype)
    return take_output(out, "out", array.shape, dtype, None if out is x else array)


def _check_axis(axis: Any, axes: int) -> int:
    try:
        number = operator.index(axis)
    except TypeError:
        raise TypeError(f"axis is {axis!r}; expected an integer") from None
    if not -axes <= number < axes:
        raise ValueError(f"axis is {number}; expected one from {-axes} to {axes - 1}")
    return number % axes


def _take_heads(heads: ArrayLike, n: int) -> Array:
    array = take(heads, "heads")
    if array.shape != (n,):
        raise ValueError(f"heads has shape {array.shape}; expected {(n,)}")
    return array if array.dtype in ("bool", "uint8") else take(heads, "heads", "bool")


@functools.lru_cache  # Beside a scan in cache, building this is slow.
def _dense_layout(shape: tuple[int, ...], axis: int) -> _Layout:
    return _Layout(math.prod(shape[: axis + 1]), math.prod(shape[axis + 1 :]), shape[axis])


def _lay_out(shape: tuple[int, ...], axis: object, offsets: ArrayLike, heads: ArrayLike) -> tuple[_Layout, int]:
    """Also gives the axis."""
    if offsets is None and heads is None:
        along = len(shape) - 1 if axis is None else _check_axis(axis, len(shape))
        return _dense_layout(shape, along), along
    if offsets is not None and heads is not None:
        raise ValueError("offsets and heads are both given; expected one of them")
    if axis is not None and _check_axis(axis, len(shape)) != 0:
        raise ValueError(f"axis is {axis}; expected 0, since offsets and heads cut the first axis")
    n, dim = shape[0], math.prod(shape[1:])
    if offsets is None:
        return _Layout(n, dim, heads=_take_heads(heads, n)), 0
    array = take_offsets(offsets)
    return _Layout(n, dim, 0, array.size - 1, array), 0


def _check_offsets_alone(array: Array, layout: _Layout) -> None:
    """C takes no array without columns, so the offsets are tried on a column of scratch."""
    if layout.offsets is not None:
        column, totals = array.empty((layout.n,), "uint8"), array.empty((layout.segments,), "uint8")
        _core.scan(column, totals, 0, layout._replace(dim=1), True, False, False)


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
    array, result_dtype = take_input(x, code, dtype)
    layout, _ = _lay_out(array.shape, axis, offsets, heads)
    result = take_result(x, array, result_dtype, out)
    if layout.dim:
        _core.scan(array, result, code, layout, False, exclusive, reverse)
    else:
        _check_offsets_alone(array, layout)
    return result.result()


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
    array, result_dtype = take_input(x, code, dtype)
    layout, along = _lay_out(array.shape, axis, offsets, heads)
    if layout.heads is not None and layout.n:
        layout = layout._replace(segments=1 + int(np.count_nonzero(host_copy(layout.heads).result()[1:])))
    dense = offsets is None and heads is None
    kept = array.shape[:along] if dense else (layout.segments,)
    result = array.empty(kept + array.shape[along + 1 :], result_dtype)
    if dense and not layout.length:
        layout = _Layout(0, result.size)  # One empty segment, with a column for each result.
    if result.size or (layout.dim and offsets is not None):
        _core.scan(array, result, code, layout, True, False, False)
    else:
        _check_offsets_alone(array, layout)
    return result.result()
