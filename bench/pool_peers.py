"""Times `Table.pool` beside PyTorch, and prints bench/results/peers-pool.csv.

Usage: python bench/pool_peers.py cpu|cuda

The peers are `embedding_bag` on dense indices, which has no ids to look up, and `searchsorted` before it.
"""

import itertools
import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

import hotkeel as hk

K, M = 1 << 10, 1 << 20
ROWS = [(torch.float32, 64), (torch.float32, 128), (torch.bfloat16, 128), (torch.float32, 256), (torch.float32, 16)]
BAGS = ["1", "10", "100", "1000", "skewed"]


def median_us(call: Callable[[], object], device: str) -> float:
    times: list[float] = []
    occupied = torch.empty(256 * M if device == "cuda" else 0, dtype=torch.uint8)
    for _ in range(9):
        if device == "cuda":
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            occupied.zero_()  # Empties the cache, and keeps the GPU busy while the call is issued.
            start.record()
            call()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end) * 1e3)
        else:
            started = time.perf_counter()
            call()
            times.append((time.perf_counter() - started) * 1e6)
    return statistics.median(times)


def power_law(n: int, most: int, exponent: float) -> Tensor:
    """From 1 to `most`, with a density that falls as that power."""
    top = (most + 1) ** (1 - exponent)
    return ((1 + torch.rand(n, dtype=torch.float64) * (top - 1)) ** (1 / (1 - exponent))).long().clamp(1, most)


def draw_offsets(bags: str, n: int) -> Tensor:
    lengths = power_law(n, 1000, 1.5) if bags == "skewed" else torch.full((n,), int(bags))
    ends = lengths.cumsum(0)
    return torch.cat((ends.new_zeros(1), ends[ends <= n]))


def run_case(table: hk.Table, ids: Tensor, weight: Tensor, n: int, bags: str, draw: str) -> None:
    offsets = draw_offsets(bags, n)
    count, device = int(offsets[-1]), weight.device.type
    # The multiplier keeps hot rows apart.
    dense = (
        torch.randint(len(ids), (count,))
        if draw == "uniform"
        else power_law(count, len(ids), 1.05) * 0x9E3779B1 % len(ids)
    )
    keys = ids[dense]

    def by_index(index: Tensor) -> Tensor:
        return embedding_bag(index, weight, offsets, mode="sum", include_last_offset=True)

    torch.testing.assert_close(table.pool(keys, offsets), by_index(dense), rtol=0.02, atol=0.02)
    ours = median_us(lambda: table.pool(keys, offsets), device)
    alone = median_us(lambda: by_index(dense), device)
    searched = median_us(lambda: by_index(torch.searchsorted(ids, keys)), device)
    print(f"{device},{table.dtype},{weight[0].nbytes},{n},{bags},{draw},{ours:.1f},{alone:.1f},{searched:.1f}")


def run(device: str) -> None:
    torch.set_default_device(device)
    torch.manual_seed(1)
    stored, sizes = (16 * M, (64 * K, 4 * M)) if device == "cuda" else (2 * M, (256 * K,))
    ids = torch.randint(-(2**63), 2**63 - 1, (stored,)).unique()
    print("device,dtype,row_bytes,keys,bag,draw,pool_us,embedding_bag_us,searchsorted_and_bag_us")
    for dtype, dim in ROWS if device == "cuda" else ROWS[:2]:
        weight = torch.empty(len(ids), dim, dtype=dtype).uniform_(-1, 1)
        with hk.Table(dim, dtype, device=device) as table:
            table.reserve(len(ids))
            table.put(ids, weight)
            for case in itertools.product(sizes, BAGS, ("uniform", "zipf")):
                run_case(table, ids, weight, *case)


if __name__ == "__main__":
    if sys.argv[1:] not in (["cpu"], ["cuda"]):
        sys.exit(__doc__)
    run(sys.argv[1])
