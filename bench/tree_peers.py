"""Times ordered tables beside NumPy and Polars on the CPU, or PyTorch on a GPU, for bench/results/peers-tree.csv.

Usage, after `make python`: PYTHONPATH=build/python .venv/bin/python bench/tree_peers.py cpu THREADS
                            python bench/tree_peers.py cuda
"""

import os
import statistics
import sys
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

M = 1 << 20
CPU_KEYS, GPU_KEYS, ENTITIES = 16 * M, 64 * M, 1 << 14
random = np.random.default_rng(1)


def report(case: str, library: str, call: Callable[[], Any], right: NDArray[np.int64]) -> None:
    if not np.array_equal(call(), right):
        sys.exit(f"{case}: {library} gave a wrong answer")
    print(f"tree/{case},{library},{statistics.median(timeit.repeat(call, number=1, repeat=5)) * 1e6:.0f}", flush=True)


def compare_with_numpy(threads: int) -> None:
    """NumPy only finds the positions, with the queries shared between the threads."""
    import hotkeel as hk

    keys = np.cumsum(random.integers(1, 1 << 38, CPU_KEYS))
    ranks = random.integers(0, CPU_KEYS, M)
    queries, case = keys[ranks], f"cpu-search-1M-threads-{threads}"
    with hk.Table(dtype="int64", index="ordered", device="cpu") as table, ThreadPoolExecutor(threads) as pool:
        table.put(keys, np.arange(CPU_KEYS))
        parts = np.array_split(queries, threads)
        report(case, "hotkeel get", lambda: table.get(queries)[0], ranks)
        report(case, "hotkeel rank", lambda: table.rank(queries), ranks)
        report(case, "numpy.searchsorted", lambda: np.concatenate(list(pool.map(keys.searchsorted, parts))), ranks)


def compare_with_polars(threads: int) -> None:
    """Polars has its table sorted beforehand. It must sort the queries, and may leave its result in that order."""
    import polars as pl

    import hotkeel as hk

    entities, times = random.integers(0, ENTITIES, CPU_KEYS), np.cumsum(random.integers(1, 1 << 20, CPU_KEYS))
    rows = np.arange(CPU_KEYS)
    asked = {"entity": random.integers(0, ENTITIES, M), "time": random.integers(0, times[-1], M)}
    stored, queries = pl.DataFrame({"entity": entities, "time": times, "row": rows}), pl.DataFrame(asked)
    stored = stored.set_sorted("time")
    case, by_time = f"cpu-as-of-1M-threads-{threads}", np.argsort(asked["time"], kind="stable")

    def join() -> Any:
        joined = queries.sort("time").join_asof(stored, on="time", by="entity", check_sortedness=False)
        return joined["row"].fill_null(-1).to_numpy()

    right = np.empty(M, np.int64)
    right[by_time] = join()
    with hk.Table(dtype="int64", key="pair", index="ordered", device="cpu") as table:
        table.put(hk.pairs(entities, times), rows)
        report(case, "hotkeel floor", lambda: table.floor(hk.pairs(asked["entity"], asked["time"]), -1)[1], right)
    report(case, "polars.join_asof", join, right[by_time])


def run_torch() -> None:
    import torch

    keys = torch.randint(1, 1 << 36, (GPU_KEYS,), device="cuda").cumsum(0)
    rows = keys + 1
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def get(queries: Any) -> Any:
        ranks = torch.searchsorted(keys, queries).clamp_(max=GPU_KEYS - 1)
        return rows[ranks], keys[ranks] == queries

    for size, n in {"1K": 1000, "64K": 1 << 16, "1M": M, "16M": 16 * M}.items():
        queries = keys[torch.randint(GPU_KEYS, (n,), device="cuda")]
        got, found = get(queries)
        if not (found.all() and torch.equal(got, queries + 1)):
            sys.exit(f"get-{size}: PyTorch gave a wrong answer")
        calls: dict[str, Callable[[], object]] = {
            "torch.searchsorted alone": partial(torch.searchsorted, keys, queries),
            "torch.searchsorted and gather": partial(get, queries),
        }
        for library, call in calls.items():
            times = []
            for _ in range(15):
                start.record()
                call()
                end.record()
                end.synchronize()
                times.append(start.elapsed_time(end) * 1e3)
            print(f"tree/get-{size},{library},{statistics.median(times):.1f}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["cuda"]:
            run_torch()
        case ["cpu", count] if count.isdigit():
            # Both libraries read these when they are imported.
            os.environ.update(HOTKEEL_THREADS=count, POLARS_MAX_THREADS=count)
            compare_with_numpy(int(count))
            compare_with_polars(int(count))
        case _:
            sys.exit(__doc__)
