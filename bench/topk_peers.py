"""Times torch.topk, and on the CPU also numpy.argpartition, and prints rows of bench/results/peers-topk.csv.

Usage: python bench/topk_peers.py cpu|cuda. It reads HOTKEEL_BENCH_LOGITS as `hotkeel bench` does.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

M = 1 << 20
LARGEST_ON_CPU = 64 * M
LOGIT_ROWS = 64
SHAPES = {
    "1M-k2048": (1, M, 2048),
    "16M-k2048": (1, 16 * M, 2048),
    "16M-k65536": (1, 16 * M, 65536),
    "16M-k1M": (1, 16 * M, M),
    "16M-k8M": (1, 16 * M, 8 * M),
    "256M-k32": (1, 256 * M, 32),
    "256M-k2048": (1, 256 * M, 2048),
    "256M-k1M": (1, 256 * M, M),
    "1x131072-k50": (1, 131072, 50),
    "64x131072-k50": (64, 131072, 50),
    "64x131072-k2048": (64, 131072, 2048),
    "16x4M-k2048": (16, 4 * M, 2048),
    "1024x32768-k256": (1024, 32768, 256),
    "4096x4096-k64": (4096, 4096, 64),
    "65536x256-k8": (65536, 256, 8),
}


def cases(device: str) -> Iterator[tuple[str, torch.Tensor, int]]:
    for name, (rows, length, k) in SHAPES.items():
        if device == "cuda" or rows * length <= LARGEST_ON_CPU:
            yield name, torch.rand(rows, length, device=device), k
    if device == "cuda":
        yield "normal-256M-k2048", torch.randn(1, 256 * M, device=device), 2048
        for name in "256M-k2048", "16x4M-k2048":
            rows, length, k = SHAPES[name]
            yield f"packed-{name}", torch.rand(rows, length, device=device) * 0.1 + 128.6, k
    if path := os.environ.get("HOTKEEL_BENCH_LOGITS"):
        logits = torch.from_numpy(np.fromfile(path, np.int16)).view(torch.bfloat16).reshape(LOGIT_ROWS, -1).to(device)
        for rows, k in (1, 50), (LOGIT_ROWS, 50), (LOGIT_ROWS, 2048):
            yield f"logits-{rows}x{logits.shape[1]}-k{k}", logits[:rows], k


def cuda_us(call: Callable[[], object]) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    call()
    end.record()
    end.synchronize()
    return 1e3 * float(start.elapsed_time(end))


def cpu_us(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1e6 * (time.perf_counter() - start)


def report(name: str, device: str, peer: str, call: Callable[[], object]) -> None:
    once = cuda_us if device == "cuda" else cpu_us
    slow = once(call) > 50_000 and device == "cpu"
    median = statistics.median(once(call) for _ in range(1 if slow else 15))
    print(f"topk/{name},{peer} on {device},{median:.2f}", flush=True)


def main(device: str) -> None:
    for name, x, k in cases(device):
        out = tuple(torch.topk(x, k, sorted=False))
        for prefix, ordered in ("", False), ("sorted-", True):
            call = partial(torch.topk, x, k, sorted=ordered, out=out)
            report(prefix + name, device, f"torch {torch.__version__.split('+')[0]}", call)
        if device == "cpu" and x.dtype == torch.float32:
            report(name, device, f"NumPy {np.__version__}", partial(np.argpartition, x.numpy(), -k))


if __name__ == "__main__":
    main(sys.argv[1])
