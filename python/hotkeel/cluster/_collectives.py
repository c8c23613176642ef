"""The collectives, on arrays of any library and device. Results are of the input's kind, unless `out` takes them."""

import enum
import math

import numpy as np
from numpy.typing import NDArray

from hotkeel import _arguments, _core
from hotkeel._arrays import Array, ArrayLike, host_copy, take, take_output
from hotkeel._kinds import STORAGE
from hotkeel._scan import SCAN_OPS, read_for
from hotkeel.cluster import _native
from hotkeel.cluster._request import Started, both_forms

Counts = NDArray[np.int64]


class _Kind(enum.IntEnum):
    """In the order of hk_collective."""

    BARRIER = 0
    BROADCAST = enum.auto()
    GATHER = enum.auto()
    SCATTER = enum.auto()
    ALLGATHER = enum.auto()
    ALLGATHERV = enum.auto()
    ALLTOALL = enum.auto()
    ALLTOALLV = enum.auto()
    REDUCE = enum.auto()
    ALLREDUCE = enum.auto()
    SCAN = enum.auto()
    EXSCAN = enum.auto()


def _bytes_of(shape: tuple[int, ...], dtype: str) -> int:
    return math.prod(shape) * STORAGE[dtype].itemsize


def _check_root(root: int) -> int:
    if (number := _arguments.count(root, "root")) >= _native.size():
        raise ValueError(f"root is {number}; expected a PE from 0 to {_native.size() - 1}")
    return number


def _output(x: Array, out: ArrayLike, shape: tuple[int, ...], in_place: bool = False) -> Array:
    return x.empty(shape, x.dtype) if out is None else take_output(out, "out", shape, x.dtype, None if in_place else x)


def _start(
    kind: _Kind, blocking: bool, x: Array | None, out: Array | None, block_bytes: int = 0, root: int = 0, op: int = 0
) -> Started:
    request = _native.run(kind, blocking, x, out, block_bytes, root, op, None, None)
    return request, (lambda: None) if out is None else out.result


def _take_rows(x: ArrayLike) -> Array:
    array = take(x, "x")
    if not array.shape:
        raise ValueError("x is a single number; expected an array with at least one axis")
    return array


def _take_counts(counts: ArrayLike, name: str) -> Counts:
    numbers: Counts = host_copy(take(counts, name, "int64")).result()
    if numbers.shape != (_native.size(),) or numbers.min() < 0:
        raise ValueError(f"{name} is {numbers}; expected a count from 0 up for each of the {_native.size()} PEs")
    return numbers


def _start_uneven(kind: _Kind, blocking: bool, x: Array, out: ArrayLike, sent: Counts | None, got: Counts) -> Started:
    result = _output(x, out, (sum(got.tolist()), *x.shape[1:]))
    row_bytes = _bytes_of(x.shape[1:], x.dtype)
    in_sizes = None if sent is None else (sent * row_bytes).tobytes()
    request = _native.run(kind, blocking, x, result, 0, 0, 0, in_sizes, (got * row_bytes).tobytes())
    return request, lambda: (result.result(), got)


def _combine(kind: _Kind, blocking: bool, x: ArrayLike, op: str, out: ArrayLike, root: int = 0) -> Started:
    code = _arguments.choice(op, "op", SCAN_OPS)
    array = take(x, "x")
    if (dtype := _core.scan_dtype(code, None, array.dtype)) != array.dtype:
        array = array.converted("x", dtype, _core.EXACT)
    wanted = kind != _Kind.REDUCE or root == _native.rank()
    result = _output(array, out, array.shape, out is x) if wanted else None
    return _start(kind, blocking, array, result, _bytes_of(array.shape, dtype), root, code)


def _barrier(blocking: bool, /) -> Started:
    """Finishes when every PE has called it."""
    return _start(_Kind.BARRIER, blocking, None, None)


def _broadcast(blocking: bool, /, x: ArrayLike, root: int = 0, out: ArrayLike = None) -> Started:
    """The root's `x`, on every PE. Elsewhere `x` only gives the shape and dtype. `out` may be `x`."""
    array = take(x, "x")
    result = _output(array, out, array.shape, out is x)
    return _start(_Kind.BROADCAST, blocking, array, result, _bytes_of(array.shape, array.dtype), _check_root(root))


def _gather(blocking: bool, /, x: ArrayLike, root: int = 0, out: ArrayLike = None) -> Started:
    """On the root, every PE's `x`, stacked along a new first axis. Elsewhere None."""
    array, root = take(x, "x"), _check_root(root)
    result = _output(array, out, (_native.size(), *array.shape)) if root == _native.rank() else None
    return _start(_Kind.GATHER, blocking, array, result, _bytes_of(array.shape, array.dtype), root)


def _allgather(blocking: bool, /, x: ArrayLike, out: ArrayLike = None) -> Started:
    """Every PE's `x`, stacked along a new first axis."""
    array = take(x, "x")
    result = _output(array, out, (_native.size(), *array.shape))
    return _start(_Kind.ALLGATHER, blocking, array, result, _bytes_of(array.shape, array.dtype))


def _scatter(blocking: bool, /, x: ArrayLike, root: int = 0, out: ArrayLike = None) -> Started:
    """PE p gets `x[p]` of the root. Elsewhere `x` only gives the shape and dtype, and may be None if there is `out`."""
    root = _check_root(root)
    if x is None and out is not None and root != _native.rank():
        array, model = None, take(out, "out")
        result = take_output(out, "out", model.shape, model.dtype)
    else:
        array = _take_rows(x)
        if array.shape[0] != _native.size():
            raise ValueError(f"x has shape {array.shape}; expected a first axis of {_native.size()}, the number of PEs")
        result = _output(array, out, array.shape[1:])
    return _start(_Kind.SCATTER, blocking, array, result, _bytes_of(result.shape, result.dtype), root)


def _alltoall(blocking: bool, /, x: ArrayLike, out: ArrayLike = None) -> Started:
    """Cuts the first axis into a block for each PE. Block p goes to PE p, and block p of the result comes from it."""
    array, pes = _take_rows(x), _native.size()
    if array.shape[0] % pes:
        raise ValueError(f"x has shape {array.shape}; expected a first axis that the {pes} PEs divide")
    result = _output(array, out, array.shape)
    return _start(_Kind.ALLTOALL, blocking, array, result, _bytes_of(array.shape, array.dtype) // pes)


def _allgatherv(blocking: bool, /, x: ArrayLike, counts: ArrayLike = None, out: ArrayLike = None) -> Started:
    """Every PE's `x`, joined along the first axis, and the `counts` of rows that each brought.

    Without `counts` the PEs first exchange them, and the start waits for that.
    """
    array = _take_rows(x)
    got = allgather(np.int64(array.shape[0])) if counts is None else _take_counts(counts, "counts")
    if got[_native.rank()] != array.shape[0]:
        raise ValueError(f"counts gives this PE {got[_native.rank()]} rows; expected {array.shape[0]}, those of x")
    return _start_uneven(_Kind.ALLGATHERV, blocking, array, out, None, got)


def _alltoallv(
    blocking: bool, /, x: ArrayLike, counts: ArrayLike, received: ArrayLike = None, out: ArrayLike = None
) -> Started:
    """Sends the next `counts[p]` rows of `x` to each PE p. Gives the rows that come, and the counts `received`.

    Without `received` the PEs first exchange their counts, and the start waits for that.
    """
    array, sent = _take_rows(x), _take_counts(counts, "counts")
    if (total := sum(sent.tolist())) != array.shape[0]:
        raise ValueError(f"counts add up to {total}; expected {array.shape[0]}, the length of x")
    got = alltoall(sent) if received is None else _take_counts(received, "received")
    return _start_uneven(_Kind.ALLTOALLV, blocking, array, out, sent, got)


def _reduce(blocking: bool, /, x: ArrayLike, op: str = "sum", root: int = 0, out: ArrayLike = None) -> Started:
    """What `allreduce` gives, on the root. Elsewhere None."""
    return _combine(_Kind.REDUCE, blocking, x, op, out, _check_root(root))


def _allreduce(blocking: bool, /, x: ArrayLike, op: str = "sum", out: ArrayLike = None) -> Started:
    """Combines the PEs' arrays, element by element, in order of rank: so floats give the same bits on every run.

    `op` is "sum", "prod", "min" or "max"; for integers also "and", "or" or "xor". Bools give int64. `out` may be `x`.
    """
    return _combine(_Kind.ALLREDUCE, blocking, x, op, out)


def _scan(blocking: bool, /, x: ArrayLike, op: str = "sum", out: ArrayLike = None) -> Started:
    """On PE p, what `allreduce` would give for PEs 0 to p."""
    return _combine(_Kind.SCAN, blocking, x, op, out)


def _exscan(blocking: bool, /, x: ArrayLike, op: str = "sum", out: ArrayLike = None) -> Started:
    """On PE p, what `allreduce` would give for PEs 0 to p - 1; on PE 0, the operator's identity."""
    return _combine(_Kind.EXSCAN, blocking, x, op, out)


def _scan_array(
    blocking: bool,
    /,
    x: ArrayLike,
    op: str = "sum",
    exclusive: bool = False,
    reverse: bool = False,
    dtype: object = None,
    out: ArrayLike = None,
) -> Started:
    """This PE's part of `hotkeel.scan` along the first axis of one array, whose parts the PEs hold in order of rank."""
    code = _arguments.choice(op, "op", SCAN_OPS)
    if dtype is not None:
        x, dtype = read_for(x, dtype)
    array, result = _core.scan_arrays(x, code, dtype, out)
    dim = math.prod(array.shape[1:])
    n = array.shape[0] if dim else 0
    return _native.scan_array(blocking, array, result, n, dim, code, exclusive, reverse), result.result


barrier, ibarrier = both_forms(_barrier)
broadcast, ibroadcast = both_forms(_broadcast)
gather, igather = both_forms(_gather)
scatter, iscatter = both_forms(_scatter)
allgather, iallgather = both_forms(_allgather)
allgatherv, iallgatherv = both_forms(_allgatherv)
alltoall, ialltoall = both_forms(_alltoall)
alltoallv, ialltoallv = both_forms(_alltoallv)
reduce, ireduce = both_forms(_reduce)
allreduce, iallreduce = both_forms(_allreduce)
scan, iscan = both_forms(_scan)
exscan, iexscan = both_forms(_exscan)
scan_array, iscan_array = both_forms(_scan_array)
