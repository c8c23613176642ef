"""Point-in-time features: for each event, its entity's latest row at or before the event, so that no future leaks in.

Usage: python examples/point_in_time.py        (on a GPU if there is one)
"""

import time
from collections.abc import Callable

import torch
from torch import Tensor

import hotkeel as hk

ENTITIES, UPDATES, EVENTS, FEATURES = 5000, 300_000, 100_000, 8
START_NS, YEAR_NS = 1_700_000_000 * 10**9, 365 * 86_400 * 10**9

Lookup = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def with_hotkeel(table: hk.Table, entities: Tensor, times: Tensor, rows: Tensor) -> Lookup:
    """Later updates are one more `put`, in any order of time."""
    table.put(hk.pairs(entities, times), rows)

    def as_of(who: Tensor, when: Tensor) -> tuple[Tensor, Tensor]:
        _, features, found = table.floor(hk.pairs(who, when))
        return features, found

    return as_of


def with_plain_pytorch(entities: Tensor, times: Tensor, rows: Tensor) -> Lookup:
    """`searchsorted` takes one number, so each half of a key becomes its rank. Any update means building all anew."""
    known, entity_ranks = entities.unique(return_inverse=True)
    instants, time_ranks = times.unique(return_inverse=True)
    keys, order = (entity_ranks * len(instants) + time_ranks).sort(stable=True)
    entities, rows = entities[order], rows[order]

    def as_of(who: Tensor, when: Tensor) -> tuple[Tensor, Tensor]:
        end = torch.searchsorted(known, who) * len(instants) + torch.searchsorted(instants, when, right=True)
        at = torch.searchsorted(keys, end) - 1
        found = (at >= 0) & (entities[at] == who)
        return rows[at] * found[:, None], found

    return as_of


def best_us(lookup: Lookup, *events: Tensor) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        lookup(*events)[1][0].item()
        times.append(time.perf_counter() - start)
    return min(times) * 1e6


def main() -> None:
    table = hk.Table(dim=FEATURES, key="pair", index="ordered")
    device = torch.device(table.device)
    ids = torch.randint(-(2**63), 2**63 - 1, (ENTITIES,), device=device)

    def draw(n: int) -> tuple[Tensor, Tensor]:
        return ids[torch.randint(ENTITIES, (n,), device=device)], START_NS + torch.randint(YEAR_NS, (n,), device=device)

    history, events = (*draw(UPDATES), torch.randn(UPDATES, FEATURES, device=device)), draw(EVENTS)
    ours, plain = with_hotkeel(table, *history), with_plain_pytorch(*history)
    features, found = ours(*events)
    torch.testing.assert_close((features, found), plain(*events), atol=0, rtol=0)
    print(f"{int(found.sum()):,} of {EVENTS:,} events on {device} have an earlier row")
    print(f"the features agree: hotkeel {best_us(ours, *events):.0f} µs, PyTorch {best_us(plain, *events):.0f} µs")


if __name__ == "__main__":
    main()
