"""Times integer scans and reductions from Python beside NumPy's, by turns. Set HOTKEEL_THREADS=1 for one thread."""

import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

import hotkeel as hk

SAMPLES, CACHED, REDUCED = 25, 1 << 15, 1 << 20


def compare(case: str, ours: Callable[[], np.ndarray], theirs: Callable[[], np.ndarray], calls: int) -> None:
    if not np.array_equal(ours().copy(), theirs()):
        raise SystemExit(f"{case}: the answers differ")
    samples = [[timeit.timeit(call, number=calls) for call in (ours, theirs)] for _ in range(SAMPLES)]
    ours_us, theirs_us = np.median(samples, axis=0) / calls * 1e6
    print(f"{case},{ours_us:.1f},{theirs_us:.1f}")


def main() -> None:
    print("case,hotkeel_us,numpy_us")
    for dtype in ("int32", "int64"):
        x, out = np.arange(CACHED, dtype=dtype), np.empty(CACHED, dtype)
        compare(f"scan-{dtype}", partial(hk.scan, x, out=out), partial(np.cumsum, x, dtype=dtype, out=out), 20)
    for dtype in ("uint8", "int32", "int64"):
        x = np.random.default_rng(0).integers(0, 200, REDUCED).astype(dtype)
        for length in (1, 4, 16, 64, 256, 1024, 4096, REDUCED):
            offsets = np.arange(0, REDUCED + 1, length)
            theirs = partial(np.add.reduceat, x, offsets[:-1], dtype=dtype)
            compare(f"reduce-{dtype}-{length}", partial(hk.reduce, x, offsets=offsets), theirs, 4)


if __name__ == "__main__":
    main()
