"""Top-k of arrays."""

from hotkeel import _arguments, _core
from hotkeel._arrays import AnyArray, Array, ArrayLike, take


def _take_bounds(value: ArrayLike, name: str, x: Array) -> Array:
    narrow = str(getattr(value, "dtype", "")).removeprefix("torch.") == "int32"
    bounds = take(value, name, "int32" if narrow else "int64", _core.KEYS)
    if bounds.device not in ("cpu", x.device):
        raise ValueError(f"{name} is on {bounds.device}; expected {x.device}, where x is")
    return bounds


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
        counts = _take_bounds(lengths, "lengths", array)
        if counts.shape != batch:
            raise ValueError(f"lengths has shape {counts.shape}; expected {batch}")
    elif offsets is not None:
        starts = _take_bounds(offsets, "offsets", array)
        if len(starts.shape) != 1 or not starts.size:
            raise ValueError(f"offsets has shape {starts.shape}; expected one axis, with one more entry than rows")
        batch = (starts.size - 1,)
    elif k > shape[-1]:
        raise ValueError(f"k is {k}; expected at most {shape[-1]}, the length of a row")
    values, indices = array.empty((*batch, k), array.dtype), array.empty((*batch, k), "int64")
    _core.topk(array, counts, starts, values, indices, not largest, not sorted)
    return values.result(), indices.result()
