"""Times NumPy's scans and reductions, or PyTorch's on a GPU, and prints rows of bench/results/peers-scan.csv.

Usage: python bench/scan_peers.py cpu|cuda
"""

import math
import statistics
import sys
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

M = 1 << 20
GPU_SHAPES = {
    "flat-4K": (1, 4096),
    "flat-1M": (1, M),
    "flat-16M": (1, 16 * M),
    "flat-256M": (1, 256 * M),
    "rows-4096x65536": (4096, 65536),
    "rows-64x4M": (64, 4 * M),
    "rows-4Mx64": (4 * M, 64),
}


def report(case: str, library: str, microseconds: list[float], got: float, expected: float) -> None:
    if not math.isclose(got, expected, rel_tol=1e-3):
        sys.exit(f"{case}: {library} gave {got}, not {expected}")
    print(f"scan/{case},{library},{statistics.median(microseconds):.1f}")


def time_on_cpu(call: Callable[[], object]) -> list[float]:
    return [seconds * 1e6 for seconds in timeit.repeat(call, number=1, repeat=25)]


def run_numpy() -> None:
    random = np.random.default_rng(1)
    for dtype in ("uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"):
        x = (random.random(32768) < 0.005).astype(dtype)
        out = np.empty_like(x)
        times = time_on_cpu(partial(np.cumsum, x, dtype=dtype, out=out))
        report(f"cpu-cached-{dtype}", "numpy.cumsum", times, out[-1], int(np.count_nonzero(x)))
    x = random.random(M, "float32")
    for length in (1, 2, *(4**power for power in range(1, 11))):
        starts, out = np.arange(0, M, length), np.empty(M // length, "float32")
        times = time_on_cpu(partial(np.add.reduceat, x, starts, out=out))
        report(f"cpu-reduce-length-{length}", "numpy.add.reduceat", times, out[-1], x[-length:].sum(dtype="float64"))


def run_torch() -> None:
    import torch

    occupied = torch.empty(64 * M, dtype=torch.uint8, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for case, shape in GPU_SHAPES.items():
        x = torch.rand(shape, device="cuda").squeeze(0)
        out, times = torch.empty_like(x), []
        for _ in range(9):
            occupied.zero_()  # As in `hotkeel bench`, the GPU is busy while the call is issued.
            start.record()
            torch.cumsum(x, -1, out=out)
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end) * 1e3)
        report(case, "torch.cumsum", times, out.view(-1)[-1].item(), x.view(shape)[-1].double().sum().item())


if __name__ == "__main__":
    if sys.argv[1:] not in (["cpu"], ["cuda"]):
        sys.exit(__doc__)
    (run_numpy if sys.argv[1] == "cpu" else run_torch)()
