"""A recommender's request, while another thread updates the rows: pool each user's history, score, take the top k.

Usage: python examples/recommender.py        (on a GPU if there is one)
"""

import threading
import time
from collections.abc import Callable

import torch
from torch import Tensor

import hotkeel as hk
import hotkeel.torch as hkt

ITEMS, DIM, USERS, HISTORY, CANDIDATES, K = 200_000, 64, 64, 50, 2000, 10

Request = Callable[[Tensor, Tensor], Tensor]


def with_hotkeel(table: hk.Table) -> Request:
    bag = hkt.EmbeddingBag(table, mode="mean")

    def request(histories: Tensor, candidates: Tensor) -> Tensor:
        rows, found = hkt.get(table, candidates)
        scores = (bag(histories) @ rows.T).masked_fill(~found, -torch.inf)
        return hkt.topk(scores, K)[0]

    return request


def with_plain_pytorch(ids: Tensor, rows: Tensor) -> Request:
    """A sorted id map before a dense matrix. A new id means sorting and copying both, and writers need a lock."""
    ids, order = ids.sort()
    weight = torch.cat((rows[order], rows.new_zeros(1, DIM)))
    unknown = len(ids)

    def place(keys: Tensor) -> Tensor:
        at = torch.searchsorted(ids, keys).clamp(max=unknown - 1)
        return torch.where(ids[at] == keys, at, unknown)

    def request(histories: Tensor, candidates: Tensor) -> Tensor:
        users = torch.nn.functional.embedding_bag(place(histories), weight, mode="mean", padding_idx=unknown)
        at = place(candidates)
        return (users @ weight[at].T).masked_fill(at == unknown, -torch.inf).topk(K).values

    return request


def median_us(request: Request, *inputs: Tensor) -> float:
    times = []
    for _ in range(31):
        start = time.perf_counter()
        request(*inputs).cpu()
        times.append(time.perf_counter() - start)
    return sorted(times)[len(times) // 2] * 1e6


def main() -> None:
    table = hk.Table(dim=DIM)
    device = torch.device(table.device)
    ids = torch.randint(-(2**63), 2**63 - 1, (ITEMS,), device=device)

    def some(*shape: int) -> Tensor:
        return ids[torch.randint(ITEMS, shape, device=device)]

    table.put(ids[: ITEMS // 2], torch.randn(ITEMS // 2, DIM, device=device))  # The other half arrives while serving.
    request, updates_done = with_hotkeel(table), threading.Event()

    def update() -> None:
        try:
            for _ in range(100):
                table.put(some(2000), torch.randn(2000, DIM, device=device))
        finally:
            updates_done.set()

    updater, served = threading.Thread(target=update), 0
    request(some(USERS, HISTORY), some(CANDIDATES))
    updater.start()
    while not updates_done.is_set():  # No lock: a request sees each row whole, old or new.
        assert request(some(USERS, HISTORY), some(CANDIDATES)).isfinite().all()
        served += 1
    updater.join()
    print(f"served {served} requests on {device} while the table grew to {len(table):,} items")

    plain, inputs = with_plain_pytorch(*table.items(like=ids)), (some(USERS, HISTORY), some(CANDIDATES))
    torch.testing.assert_close(request(*inputs), plain(*inputs), atol=1e-4, rtol=1e-4)
    print(f"the scores agree: hotkeel {median_us(request, *inputs):.0f} µs, PyTorch {median_us(plain, *inputs):.0f} µs")


if __name__ == "__main__":
    main()
