"""Sweeps scan, reduce and top-k over sizes, shapes, dtypes, operators and kinds of input.

Usage: python bench/sweep/arrays.py cpu|cuda [FILTER]; see --help. The rows are in bench/results/sweep-arrays.csv.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import torch
from harness import Call, Case, Contest, as_tensor, equal, main

import hotkeel as hk

Shape: TypeAlias = tuple[int, ...]

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("uint8", "int32", "int64")  # PyTorch has few operations on the wider unsigned ones.
UFUNCS: dict[str, Any] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "xor": np.bitwise_xor,
}
INPUTS = ("normal", "ascending", "descending", "equal", "few", "skewed", "masked", "unaligned", "strided")
SEGMENTS = ("even", "random", "skewed", "empty", "gap")


@cache
def _uniform(size: int, device: str) -> Any:
    return torch.rand(size, device=device)


def uniform(n: int, device: str) -> Any:
    """Drawing numbers takes longer than most cases, so they share them."""
    return _uniform(max(1 << 25, n), device)[:n]


def numbers(kind: str, n: int, device: str) -> Any:
    u = uniform(n, device)
    makers: dict[str, Call] = {
        "uniform": lambda: u,
        "normal": lambda: torch.erfinv(u * 1.999 - 0.9995),
        "ascending": lambda: torch.arange(n, device=device, dtype=u.dtype),
        "descending": lambda: torch.arange(n, 0, -1, device=device, dtype=u.dtype),
        "equal": lambda: torch.ones_like(u),
        "few": lambda: (u * 8).floor(),
        "skewed": lambda: 1 / (u + 1e-9),
        "masked": lambda: torch.where(u < 1e-3, u, -math.inf),
        "unaligned": lambda: uniform(n + 1, device)[1:],
        "strided": lambda: uniform(2 * n, device)[::2],
        "transposed": lambda: u,
        "sliced": lambda: u,
    }
    return makers[kind]()


@dataclass
class Input:
    device: str
    shape: Shape
    dtype: str = "float32"
    kind: str = "uniform"

    def __str__(self) -> str:
        unusual = [word for word in (self.dtype, self.kind) if word not in ("float32", "uniform")]
        return "-".join(["x".join(map(str, self.shape)), *unusual])

    def make(self, op: str = "max") -> tuple[Any, Any]:
        """A tensor and, where NumPy can hold it, an array. No order of adding or multiplying rounds them by much."""
        x = numbers(self.kind, math.prod(self.shape), self.device)
        if op == "prod":
            x = torch.where(x < 0.5, -1, 1)
        elif op in ("sum", "mean") and self.kind == "uniform":
            x = x < (128 if "16" in self.dtype else 1 << 22) / len(x)
        elif self.dtype in INTEGERS:
            x = x * (256 if self.dtype == "uint8" else 1 << 30)
        x = x.to(getattr(torch, self.dtype)).reshape(self.shape)
        if self.kind == "transposed":
            x = x.t().contiguous().t()
        elif self.kind == "sliced":
            x = torch.nn.functional.pad(x, (0, 24))[..., :-24]
        return x, x.numpy() if self.device == "cpu" and self.dtype != "bfloat16" else None


def close(ours: Any, theirs: Any) -> bool:
    if equal(ours, theirs):
        return True
    first, second = (as_tensor(result).reshape(-1).double() for result in (ours, theirs))
    return first.shape == second.shape and bool(torch.allclose(first, second, rtol=1e-2, atol=1e-6, equal_nan=True))


def make_offsets(n: int, kind: str, mean: int, device: str) -> Any:
    """`empty` leaves nine segments in ten empty, and `gap` has those in one run."""
    count = max(n // mean, 1)
    u = uniform(count, device).double()
    if kind == "even":
        u = torch.ones_like(u)
    elif kind == "skewed":
        u = 1 / (u + 1 / count)
    elif kind == "empty":
        u = u * (u > 0.9)
    elif kind == "gap":
        u[count // 20 : count - count // 20] = 0
    ends = u.cumsum(0)
    return torch.cat([ends.new_zeros(1), ends / ends[-1] * n]).round().long()


def scan(given: Input, op: str = "sum", axis: int = -1, reverse: bool = False) -> Contest:
    x, array = given.make(op)
    step = -1 if reverse else 1
    dtype = torch.int64 if given.dtype == "bool" else x.dtype
    in_torch: dict[str, Any] = {
        "sum": partial(torch.cumsum, dtype=dtype),
        "prod": partial(torch.cumprod, dtype=dtype),
        "min": lambda x, axis: torch.cummin(x, axis).values,
        "max": lambda x, axis: torch.cummax(x, axis).values,
    }
    peers: dict[str, Call] = {}
    if op in in_torch:
        run = in_torch[op]
        peers["torch"] = (lambda: run(x.flip(axis), axis).flip(axis)) if reverse else partial(run, x, axis)
    if array is not None:
        result_dtype = "int64" if given.dtype == "bool" else given.dtype
        peers["numpy"] = partial(UFUNCS[op].accumulate, array[..., ::step], axis, result_dtype)
    return Contest(partial(hk.scan, x if array is None else array, op, reverse=reverse, axis=axis), peers, close)


def reduce(given: Input, op: str = "sum", axis: int = -1) -> Contest:
    x, array = given.make(op)
    dtype = "int64" if given.dtype == "bool" else given.dtype
    peers: dict[str, Call] = {}
    if op in ("min", "max"):
        peers["torch"] = partial(getattr(torch, f"a{op}"), x, axis)
    elif op != "xor":
        peers["torch"] = partial(getattr(torch, op), x, axis, dtype=getattr(torch, dtype))
    if array is not None:
        peers["numpy"] = partial(np.mean if op == "mean" else UFUNCS[op].reduce, array, axis, dtype)
    return Contest(partial(hk.reduce, x if array is None else array, op, axis=axis), peers, close)


def scan_segments(given: Input, kind: str, mean: int) -> Contest:
    """No peer has this: its users subtract, from one long running sum, the sum before each segment."""
    x, array = given.make("sum")
    offsets = make_offsets(len(x), kind, mean, given.device)
    lengths = offsets.diff()

    def in_torch() -> Any:
        sums = torch.cat([x.new_zeros(1, *x.shape[1:]), x.cumsum(0)])
        return sums[1:] - sums[offsets[:-1]].repeat_interleave(lengths, 0, output_size=len(x))

    return Contest(partial(hk.scan, x if array is None else array, offsets=offsets), {"torch": in_torch})


def reduce_segments(given: Input, kind: str, mean: int) -> Contest:
    x, array = given.make("sum")
    offsets = make_offsets(len(x), kind, mean, given.device)
    peers: dict[str, Call] = {"torch": partial(torch.segment_reduce, x, "sum", offsets=offsets, unsafe=True)}
    if array is not None and offsets.diff().all():  # reduceat has no empty segments.
        peers["numpy"] = partial(np.add.reduceat, array, offsets[:-1].numpy())
    return Contest(partial(hk.reduce, x if array is None else array, offsets=offsets), peers)


def topk(given: Input, k: int, in_order: bool = True) -> Contest:
    x, array = given.make()
    peers: dict[str, Call] = {"torch": partial(torch.topk, x, k, sorted=in_order)}

    def in_numpy() -> Any:
        places = np.argpartition(array, -k)[..., -k:] if k < x.shape[-1] or not in_order else None
        values = array if places is None else np.take_along_axis(array, places, -1)
        if not in_order:
            return values, places
        order = np.argsort(values)[..., ::-1]
        return np.take_along_axis(values, order, -1), order if places is None else np.take_along_axis(places, order, -1)

    def agree(ours: Any, theirs: Any) -> bool:
        values, places = map(as_tensor, ours)
        same = equal(values, theirs[0]) if in_order else equal(values.sort().values, theirs[0].sort().values)
        return same and equal(values, x.gather(-1, places))

    if array is not None:
        peers["numpy"] = in_numpy
    if k == 1:
        peers["torch.max"] = partial(torch.max, x, -1)
    return Contest(partial(hk.topk, x if array is None else array, k, sorted=in_order), peers, agree)


def sizes(device: str) -> tuple[list[int], int]:
    """The lengths of single rows, and the usual count of numbers in a batch. A CPU's peers take too long for more."""
    small = [1, 7, 100, 3001, 50_257, 300_007, 1_000_003]
    if device == "cpu":
        return [*small, 4_000_037, 30_000_001], 2_000_003
    return [*small, 10_000_019, 100_000_007, (1 << 28) + 1], 30_000_001


def scan_cases(device: str) -> Iterator[Case]:
    lengths, usual = sizes(device)
    given = partial(Input, device)
    for name, dense, ragged in (("scan", scan, scan_segments), ("reduce", reduce, reduce_segments)):
        plain = [given((n,)) for n in lengths]
        plain += [given((usual // n, n)) for n in (1, 2, 3, 7, 33, 129, 1001, 4099, 50_257, 600_011)]
        plain += [given((rows, n)) for rows in (5, 300) for n in (13, 1001)]
        plain += [
            given((usual // 1001, 1001), kind=kind) for kind in ("few", "unaligned", "strided", "transposed", "sliced")
        ]
        plain += [given(shape, "bool") for shape in ((usual,), (usual // 77, 77))]
        for x in plain:
            yield f"{name}/{x}", partial(dense, x)
        for dtype, op, shape in product(INTEGERS + FLOATS, (*UFUNCS, "mean"), ((usual,), (usual // 77, 77))):
            has_peer = dtype in INTEGERS and device == "cpu" if op == "xor" else dtype in FLOATS or op != "mean"
            if has_peer and (name, op) != ("scan", "mean"):
                yield f"{name}/{op}-{given(shape, dtype)}", partial(dense, given(shape, dtype), op)
        for n, dim in product((3, 50, 5001, 0), (2, 3, 17, 64, 1001, 40_000)):
            n = n or usual // dim
            if n * dim <= usual:
                x = given((usual // (n * dim), n, dim))
                yield f"{name}/columns-{x}", partial(dense, x, axis=1)
        for x in [given((usual // 768, 768), dtype) for dtype in INTEGERS + FLOATS] + [given((300, 77))]:
            yield f"{name}/columns-{x}", partial(dense, x, axis=0)
        for kind, mean, dim in product(SEGMENTS, (1, 5, 300, 20_000), (1, 48)):
            x = given((usual // 3,) if dim == 1 else (usual // 3 // dim, dim))
            if kind in ("even", "skewed") or mean < 300:
                yield f"{name}/segments-{kind}-{mean}-{x}", partial(ragged, x, kind, mean)
    for x in (given((usual,)), given((usual // 77, 77))):
        yield f"scan/reverse-{x}", partial(scan, x, reverse=True)


def topk_cases(device: str) -> Iterator[Case]:
    lengths, usual = sizes(device)
    given = partial(Input, device)
    shapes: list[Shape] = [(n,) for n in lengths]
    shapes += [(usual // 4 // n, n) for n in (3, 8, 33, 257, 1001, 5001, 16_001, 50_257, 200_003)]
    shapes += [(5, 13), (300, 129), (7, 9001), (8, 151_936)]
    for shape in shapes:
        n = shape[-1]
        ks = {k for k in (1, 2, 10, 100, 3000) if k < n // 2}
        ks |= {max(n // 2, 1), n} if n <= usual else {n // 100}
        for k in sorted(ks):
            yield f"topk/{given(shape)}-k{k}", partial(topk, given(shape), k)
            if k == n // 2 or k == 3000:
                yield f"topk/{given(shape)}-k{k}-unsorted", partial(topk, given(shape), k, False)
    for shape, k in (((usual // 2,), 1000), ((usual // 2 // 5001, 5001), 50), ((usual // 2 // 129, 129), 6)):
        for x in [given(shape, dtype) for dtype in INTEGERS + FLOATS] + [given(shape, kind=kind) for kind in INPUTS]:
            yield f"topk/{x}-k{k}", partial(topk, x, k)


def cold_cases(device: str) -> Iterator[Case]:
    """The first calls of a process, which load kernels and start threads."""
    x = Input(device, (1_000_003,))
    yield f"cold/scan-{x}", lambda: replace(scan(x), cold=True)
    yield f"cold/reduce-{x}", lambda: replace(reduce(x), cold=True)
    yield f"cold/topk-{x}-k100", lambda: replace(topk(x, 100), cold=True)


def tenfold_cases(device: str) -> Iterator[Case]:
    """Ten times the longest row of the other cases."""
    x = Input(device, (10 * sizes(device)[0][-1],))
    yield f"tenfold/scan-{x}", partial(scan, x)
    yield f"tenfold/reduce-{x}", partial(reduce, x)
    yield f"tenfold/topk-{x}-k100", partial(topk, x, 100)


def cases(device: str) -> Iterator[Case]:
    yield from cold_cases(device)
    yield from scan_cases(device)
    yield from topk_cases(device)
    yield from tenfold_cases(device)


if __name__ == "__main__":
    main(cases)
