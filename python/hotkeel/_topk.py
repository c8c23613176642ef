"""Top-k of arrays."""

from hotkeel import _arguments, _core
from hotkeel._arrays import AnyArray, ArrayLike, take
from hotkeel._bounds import take_bounds, take_offsets


def topk(
    x: ArrayLike,
    k: int,
    largest: bool = True,
    sorted: bool = True,
    lengths: ArrayLike = None,
    offsets: ArrayLike = None,
) -> tuple[AnyArray, AnyArray]:
    """Gives `values, indices`: the best `k` along the last axis, and their int64 places within the row.

    The result is the first `k` of a stable sort: ties go to the lower index, NaN is larger than infinity, and -0 equals
    0. A ragged row with fewer than `k` is padded with index -1 and the worst value there is.

    Args:
        x: Numbers, with at least one axis.
        k: How many. It may pass the length of a row only if rows are ragged.
        largest: False for the smallest.
        sorted: False for the same elements in any order, a little sooner.
        lengths: How much of the start of each row counts, in the shape of x without its last axis. Clamped to the row.
        offsets: Cuts an x of one axis into rows: one more than there are rows, rising from 0 to its length.
    """
    array, k = take(x, "x"), _arguments.count(k, "k")
    shape = array.shape
    if array.dtype == "bool":
        raise TypeError("x has dtype bool; expected numbers")
    if not shape or (offsets is not None and len(shape) != 1):
        raise ValueError(f"x has shape {shape}; expected {'at least ' * (offsets is None)}one axis")
    batch, counts, starts = shape[:-1], None, None
    if lengths is not None and offsets is not None:
        raise ValueError("lengths and offsets are both given; expected at most one")
    if lengths is not None:
        counts = take_bounds(lengths, "lengths")
        if counts.shape != batch:
            raise ValueError(f"lengths has shape {counts.shape}; expected {batch}")
    elif offsets is not None:
        starts = take_offsets(offsets)
        batch = (starts.size - 1,)
    elif k > shape[-1]:
        raise ValueError(f"k is {k}; expected at most {shape[-1]}, the length of a row")
    values, indices = array.empty((*batch, k), array.dtype), array.empty((*batch, k), "int64")
    _core.topk(array, counts, starts, values, indices, not largest, not sorted)
    return values.result(), indices.result()
