"""What Python adds to a call, and lookups beside those of pandas and PyTorch. Each case checks its answer first.

Usage, after `make python`: PYTHONPATH=build/python .venv/bin/python bench/python_calls.py --device cpu
"""

import argparse
import contextlib
import csv
import ctypes
import importlib
import importlib.util
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hotkeel as hk

Row = list[str]
CALLS_IN_A_SAMPLE = 200  # Few enough that a GPU's queue never fills.
LARGE_TABLE_KEYS = 2**24
HK_HOST = -1
ADDRESS_OF: dict[str, Callable[[Any], int]] = {
    "numpy": lambda array: array.ctypes.data,
    "torch": lambda array: array.data_ptr(),
    "cupy": lambda array: array.data.ptr,
}
random = np.random.default_rng(1)


def compare(
    case: str,
    ours: Callable[[], object],
    baseline: str,
    theirs: Callable[[], object],
    note: str,
    samples: int,
    calls: int = 1,
    settle: Callable[[], object] = lambda: None,
) -> Row:
    """Takes samples of the two by turns, so that both meet the same noise. `settle` runs untimed between them."""
    microseconds = np.empty((samples + 2, 2))
    for sample in microseconds:
        for i, work in enumerate((ours, theirs)):
            settle()
            start = time.perf_counter_ns()
            work()
            sample[i] = (time.perf_counter_ns() - start) / 1000 / calls
    median, p99 = np.percentile(microseconds[2:], [50, 99], axis=0)
    return [f"python/{case}", f"{median[0]:.2f}", f"{p99[0]:.2f}", "", baseline, f"{median[1]:.2f}", note]


def random_keys(count: int) -> NDArray[np.int64]:
    """Distinct, since an odd factor permutes the 64-bit words."""
    return (random.permutation(count).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)


def require(right: object) -> None:
    if not right:
        sys.exit("a lookup gave the wrong answer")


def call_overhead(build: Path, device: str, library: str) -> Row:
    xp = importlib.import_module(library)
    on_gpu = device != "cpu" and library != "numpy"
    place = {"device": device} if library == "torch" else {}
    stored = random_keys(1024)
    keys = xp.asarray(stored[:16], **place)
    out, found = xp.zeros((16, 2), dtype=xp.float32, **place), xp.zeros(16, dtype=xp.uint8, **place)
    address = ADDRESS_OF[library]
    c = ctypes.CDLL(str(build / "libc_get.so"))
    c.repeat_get.argtypes = [ctypes.c_ssize_t] * 7
    c_table = ctypes.c_void_p()
    with hk.Table(dim=2, device=device) as table, tempfile.TemporaryDirectory() as folder:
        table.put(stored, np.arange(2048.0).reshape(-1, 2))
        table.save(f"{folder}/table.hk")
        require(c.hk_table_load(f"{folder}/table.hk".encode(), device.encode(), ctypes.byref(c_table)) == 0)
        arguments = c_table.value, address(keys), 16, address(out), address(found), 0 if on_gpu else HK_HOST

        def from_python() -> None:
            for _ in range(CALLS_IN_A_SAMPLE):
                table.get(keys, out=out)

        def from_c() -> None:
            require(c.repeat_get(CALLS_IN_A_SAMPLE, *arguments) == 0)

        for work in (from_python, from_c):
            out[...] = 0
            work()
            require(out.ravel().tolist() == list(range(32)))
        note = "get of 16 keys with out=" + ("; time to queue" if on_gpu else "")
        row = compare(
            f"call-{library}", from_python, "the C call", from_c, note, 200, CALLS_IN_A_SAMPLE, lambda: hk.sync(out)
        )
    c.hk_table_close(c_table)
    return row


def against_pandas() -> Row:
    import pandas as pd

    keys, rows = random_keys(LARGE_TABLE_KEYS), random.random(LARGE_TABLE_KEYS)
    queries, index = random.choice(keys, 2**20), pd.Index(keys)
    with hk.Table(dtype="float64", device="cpu") as table:
        table.put(keys, rows)

        def with_pandas() -> Any:
            return rows.take(index.get_indexer(queries))

        require(np.array_equal(table.get(queries)[0], with_pandas()))
        case = f"get-8B-1M-threads-{os.environ.get('HOTKEEL_THREADS') or len(os.sched_getaffinity(0))}"
        note = "2^20 of 2^24 keys; 8 B rows"
        return compare(case, lambda: table.get(queries), "pandas get_indexer and take", with_pandas, note, 15)


def against_torch(device: str, dim: int, batch_sizes: dict[str, int]) -> Iterator[Row]:
    import torch

    keys = torch.from_numpy(random_keys(LARGE_TABLE_KEYS)).to(device).sort().values
    rows = torch.rand(LARGE_TABLE_KEYS, dim, device=device)

    def timed_to_the_end(work: Callable[[Any], object], queries: Any) -> Callable[[], object]:
        return lambda: (work(queries), torch.cuda.synchronize())

    def with_torch(queries: Any) -> Any:
        return rows.index_select(0, torch.searchsorted(keys, queries))

    with hk.Table(dim=dim, device=device) as table:
        table.put(keys, rows)
        for label, size in batch_sizes.items():
            queries = keys[torch.randint(LARGE_TABLE_KEYS, (size,), device=device)]
            require(torch.equal(table.get(queries)[0], with_torch(queries)))
            ours, theirs = timed_to_the_end(table.get, queries), timed_to_the_end(with_torch, queries)
            note = f"{size} of 2^24 keys; {4 * dim} B rows; wall clock to the end of the work"
            yield compare(f"get-{4 * dim}B-{label}", ours, "torch searchsorted and index_select", theirs, note, 50)


def cases(build: Path, device: str) -> Iterator[Row]:
    def has(library: str) -> bool:
        if not (installed := importlib.util.find_spec(library) is not None):
            print(f"{library} is not installed, so its cases are left out", file=sys.stderr)
        return installed

    for library in filter(has, ("numpy", "torch") if device == "cpu" else ("numpy", "torch", "cupy")):
        yield call_overhead(build, device, library)
    if device == "cpu" and has("pandas"):
        yield against_pandas()
    if device != "cpu" and has("torch"):
        yield from against_torch(device, 2, {"1K": 1000, "64K": 2**16, "1M": 2**20, "16M": 2**24})
        yield from against_torch(device, 64, {"1K": 1000, "1M": 2**20})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the folder that holds libc_get.so")
    parser.add_argument("--csv", type=Path, help="write the results here instead of to standard output")
    options = parser.parse_args()
    with options.csv.open("w") if options.csv else contextlib.nullcontext(sys.stdout) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["case", "median_us", "p99_us", "floor_us", "baseline", "baseline_us", "note"])
        writer.writerows(cases(options.build.resolve(), hk.Table(device=options.device).device))


if __name__ == "__main__":
    main()
