"""Replays a trace through caches, and prints their hits beside exact LRU's, as in bench/results/cache-trace.csv.

Usage: python bench/cache_trace.py TRACE [CAPACITY...]

Each line of TRACE is one request's integer ids. A request gets them all, then puts those that were missing.
"""

import collections
import pathlib
import sys
import time

import numpy as np
from numpy.typing import NDArray

import hotkeel as hk

Trace = list[NDArray[np.int64]]


def exact_lru(trace: Trace, capacity: int) -> int:
    cache: collections.OrderedDict[int, None] = collections.OrderedDict()
    hits = 0
    for ids in map(np.ndarray.tolist, trace):
        found = [key for key in ids if key in cache]
        hits += len(found)
        for key in found + [key for key in ids if key not in cache]:
            cache[key] = None
            cache.move_to_end(key)
        while len(cache) > capacity:
            cache.popitem(last=False)
    return hits


def replay(trace: Trace, table: hk.Table) -> int:
    for ids in trace:
        rows, found = table.get(ids)
        if (rows[found] != ids[found]).any():
            sys.exit("a row is wrong")
        table.put(ids[~found], ids[~found])
    return table.stats()["hits"]


def main(path: str, *capacities: str) -> None:
    trace = [np.array(line.split(), "int64") for line in pathlib.Path(path).read_text().splitlines()]
    print("device,capacity,evict,hits,exact_lru_hits,us_a_request")
    for capacity in map(int, capacities or (16384, 65536)):
        exact = exact_lru(trace, capacity)
        for evict in ("lru", "lfu"):
            table, start = hk.Table(dtype="int64", capacity=capacity, evict=evict), time.perf_counter()
            hits = replay(trace, table)
            each_us = (time.perf_counter() - start) * 1e6 / len(trace)
            print(f"{table.device},{capacity},{evict},{hits},{exact},{each_us:.1f}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
