"""Top-k of arrays."""

from hotkeel import _arguments, _core
from hotkeel._arrays import AnyArray, ArrayLike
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
    counts = None if lengths is None else take_bounds(lengths, "lengths")
    starts = None if offsets is None else take_offsets(offsets)
    return _core.topk(x, _arguments.count(k, "k"), counts, starts, not largest, not sorted)
