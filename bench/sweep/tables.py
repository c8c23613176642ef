"""Sweeps the operations of hash and ordered tables over sizes, rows, keys and kinds of batch.

Usage: python bench/sweep/tables.py cpu|cuda [FILTER]; see --help. The rows are in bench/results/sweep-tables.csv.

A name is operation/table/batch. The usual peer is a sorted array of int64 keys beside an array of rows, whatever the
table's key type. It is built beforehand, and pays for a new sort only when its keys change.
"""

import os
import subprocess
import sys
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import count, product
from math import gcd
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from harness import Call, Case, Contest, as_tensor, equal, main
from torch.nn.functional import embedding_bag

import hotkeel as hk

DTYPES = ("uint8", "int32", "uint32", "int64", "uint64", "float16", "bfloat16", "float64")
SMALL_BATCH = 5000  # Up to this, NumPy and dict may beat PyTorch on the CPU.
FOLDER = tempfile.TemporaryDirectory()


@dataclass(frozen=True)
class Setup:
    device: str
    size: int
    index: str = "hash"
    dim: int | None = None
    dtype: str = "float32"
    key: str = "int64"
    pageable: bool = False  # The arrays are NumPy's, though the table is on a GPU.

    def __str__(self) -> str:
        words = [self.index, str(self.size), self.dtype + (f"x{self.dim}" if self.dim else "")]
        return "-".join(words + [f"{self.key}-keys"] * (self.key != "int64") + ["pageable"] * self.pageable)

    def create(self, **options: Any) -> hk.Table:
        return hk.Table(self.dim, self.dtype, self.key, self.index, self.device, **options)


def take(array: Any, places: Any) -> Any:
    return array.index_select(0, places) if isinstance(array, torch.Tensor) else array.take(places, 0)


def scattered(n: int, size: int, device: str) -> Any:
    """Distinct places in no order."""
    step = next(step for step in count(int(size * 0.618)) if gcd(step, size) == 1)
    return torch.arange(n, device=device) * step % size


@dataclass
class Sorted:
    """The peer, in PyTorch or NumPy."""

    xp: Any
    keys: Any
    rows: Any

    def find(self, keys: Any, side: str = "left") -> Any:
        return self.xp.searchsorted(self.keys, keys, side=side)

    def get(self, keys: Any) -> Any:
        places = self.find(keys)
        return take(self.rows, places), take(self.keys, places) == keys

    def contains(self, keys: Any) -> Any:
        return take(self.keys, self.find(keys)) == keys

    def floor(self, keys: Any) -> Any:
        places = self.find(keys, "right") - 1
        return take(self.keys, places), take(self.rows, places), places >= 0

    def rank(self, keys: Any) -> Any:
        return self.find(keys)

    def count(self, lo: Any, hi: Any) -> Any:
        return self.find(hi, "right") - self.find(lo)

    def spans(self, lo: Any, hi: Any) -> Any:
        first = self.find(lo)
        lengths = self.find(hi, "right") - first
        offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        shifts = (first - offsets[:-1]).repeat_interleave(lengths)
        return shifts + torch.arange(len(shifts), device=shifts.device), offsets

    def range(self, lo: Any, hi: Any) -> Any:
        places, offsets = self.spans(lo, hi)
        return take(self.keys, places), take(self.rows, places), offsets

    def aggregate(self, lo: Any, hi: Any) -> Any:
        places, offsets = self.spans(lo, hi)
        return torch.segment_reduce(take(self.rows, places).double(), "sum", offsets=offsets, unsafe=True)

    def running(self, lo: Any, hi: Any) -> Any:
        keys, rows, offsets = self.range(lo, hi)
        sums = torch.cat([rows.new_zeros(1, *rows.shape[1:]), rows]).cumsum(0, dtype=torch.float64)
        return keys, sums[1:] - sums[offsets[:-1]].repeat_interleave(offsets.diff(), 0, output_size=len(rows)), offsets

    def put(self, keys: Any, rows: Any) -> Any:
        self.rows[self.find(keys)] = rows
        return self.keys, self.rows

    def add(self, keys: Any, rows: Any) -> Any:
        if self.xp is np:
            np.add.at(self.rows, self.find(keys), rows)
        else:
            self.rows.index_add_(0, self.find(keys), rows)
        return self.keys, self.rows

    def insert(self, keys: Any, rows: Any) -> Any:
        merged = self.xp.concat([self.keys, keys])
        order = self.xp.argsort(merged, stable=True)
        return take(merged, order), take(self.xp.concat([self.rows, rows]), order)

    def delete(self, keys: Any) -> Any:
        stays = self.xp.ones_like(self.keys, dtype=self.xp.bool)
        stays[self.find(keys)] = False
        return self.keys[stays], self.rows[stays]


class Stock:
    """A full table, and the same items in order. Keys are even; numbers are small, so that sums are exact."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.device, self.size = setup, setup.device, setup.size
        self.keys = (2 * torch.randint(1, 1 << 20, (self.size,), device=self.device)).cumsum(0)
        numbers = torch.randint(16, (4099, *[setup.dim] * bool(setup.dim)), device=self.device)
        signed = setup.dtype.replace("uint32", "int32").replace("uint64", "int64")  # All that PyTorch can add.
        self.rows = take(numbers.to(getattr(torch, signed)), scattered(self.size, len(numbers), self.device))
        self.table = setup.create()
        self.table.put(self.our_keys(self.keys), self.our_rows(self.rows))

    def ours(self, tensor: Any) -> Any:
        on_host = self.setup.pageable or self.device == "cpu"
        return tensor.cpu().numpy() if on_host and self.setup.dtype != "bfloat16" else tensor

    def our_keys(self, keys: Any) -> Any:
        if self.setup.key == "pair":
            return self.ours(torch.stack([keys >> 28, keys & (1 << 28) - 1], 1))
        return self.ours(keys.double() if self.setup.key == "float64" else keys.view(getattr(torch, self.setup.key)))

    def our_rows(self, rows: Any) -> Any:
        return self.ours(rows.view(getattr(torch, self.setup.dtype)))

    def draw(self, n: int, kind: str) -> Any:
        """Places of stored keys."""
        if kind == "distinct":
            return scattered(n, self.size, self.device)
        if kind == "skewed":
            ranks = self.size ** torch.rand(n, device=self.device, dtype=torch.float64)
            return ranks.long() * 2_654_435_761 % self.size
        places = torch.randint(1 if kind == "equal" else self.size, (n,), device=self.device)
        return places.sort().values if kind == "sorted" else places

    def peers(self, method: str, *arguments: Any, rows: Any = None, in_numpy: bool = True) -> dict[str, Call]:
        rows = self.rows if rows is None else rows
        run = getattr(Sorted(torch, self.keys, rows), method)
        peers: dict[str, Call] = {"torch": partial(run, *arguments)}
        if self.setup.pageable:
            writes = method in ("put", "add", "insert", "delete")
            peers["torch"] = partial(from_host, run, [argument.cpu() for argument in arguments], not writes)
        if in_numpy and self.device == "cpu" and len(arguments[0]) < SMALL_BATCH and rows.dtype != torch.bfloat16:
            run = getattr(Sorted(np, self.keys.numpy(), rows.numpy()), method)
            peers["numpy"] = partial(run, *(argument.numpy() for argument in arguments))
        return peers

    @cached_property
    def hashed(self) -> Any:
        return pd.Index(self.keys.numpy())

    def holds(self, table: hk.Table, keys: Any, rows: Any) -> bool:
        got, found = table.get(self.our_keys(keys))
        return len(table) == len(keys) and bool(found.all()) and equal(as_tensor(got).view(rows.dtype), rows)


stock_of = lru_cache(1)(Stock)


def from_host(run: Callable[..., Any], arguments: list[Any], comes_back: bool) -> Any:
    result = run(*(argument.cuda() for argument in arguments))
    if not comes_back:
        return result
    return tuple(part.cpu() for part in result) if isinstance(result, tuple) else result.cpu()


def read(method: str, setup: Setup, n: int, kind: str = "random") -> Contest:
    stock = stock_of(setup)
    keys = stock.keys[stock.draw(n, kind)] + int(method == "floor") - int(kind == "absent")
    peers = stock.peers(method, keys)
    if method == "get" and setup.device == "cpu" and setup == Setup("cpu", setup.size) and setup.size < 10**7:
        rows, queries = stock.rows.numpy(), keys.numpy()
        peers["pandas"] = lambda: (rows.take(places := stock.hashed.get_indexer(queries)), places >= 0)

    def agree(ours: Any, theirs: Any) -> bool:
        if method == "floor":
            return equal(ours, (stock.our_keys(theirs[0]), *theirs[1:]))
        if method == "get" and kind != "absent":
            return equal((as_tensor(ours[0]).view(theirs[0].dtype), ours[1]), theirs)
        return equal(ours[1], theirs[1]) if method == "get" else equal(ours, theirs)

    return Contest(partial(getattr(stock.table, method), stock.our_keys(keys)), peers, agree)


def ranges(method: str, setup: Setup, n: int, length: int) -> Contest:
    stock = stock_of(setup)
    first = torch.randint(stock.size - length + 1, (n,), device=setup.device)
    lo, hi = stock.keys[first], stock.keys[first + length - 1]
    call = partial(getattr(stock.table, method), stock.our_keys(lo), stock.our_keys(hi))
    return Contest(call, stock.peers(method, lo, hi, in_numpy=method == "count"))


def write(method: str, setup: Setup, n: int, kind: str = "random") -> Contest:
    """`put` overwrites, and `insert` is a put of new keys."""
    stock = stock_of(setup)
    table, places = stock.table, stock.draw(n, "distinct" if method == "insert" else kind)
    keys, old = stock.keys[places] + int(method == "insert"), take(stock.rows, places)
    rows = old + 1 if method != "add" else (old * 0).index_fill_(0, torch.arange(min(n, 99), device=setup.device), 1)
    our_keys, our_rows, our_old = stock.our_keys(keys), stock.our_rows(rows), stock.our_rows(old)
    if method == "delete":
        call, peers = partial(table.delete, our_keys), stock.peers(method, keys)
    else:
        call = partial(table.add if method == "add" else table.put, our_keys, our_rows)
        peers = stock.peers(method, keys, rows, rows=None if method == "insert" else stock.rows.clone())
    call()
    same = stock.holds(table, *peers["torch"]())
    undo = partial(table.delete, our_keys) if method == "insert" else partial(table.put, our_keys, our_old)
    return Contest(call, peers, lambda *_: same, undo)


def build(setup: Setup, kind: str = "random") -> Contest:
    """A new table and one put, against a sort."""
    stock = stock_of(setup)
    order = stock.draw(stock.size, "distinct") if kind == "random" else torch.arange(stock.size, device=setup.device)
    keys, rows = stock.keys[order], take(stock.rows, order)
    our_keys, our_rows = stock.our_keys(keys), stock.our_rows(rows)
    tables: list[hk.Table] = []

    def ours() -> hk.Table:
        tables.append(setup.create())
        tables[-1].put(our_keys, our_rows)
        return tables[-1]

    def sort(keys: Any, rows: Any) -> Any:
        in_order, places = keys.sort()
        return in_order, take(rows, places)

    peer = partial(from_host, sort, [keys.cpu(), rows.cpu()], False) if setup.pageable else partial(sort, keys, rows)
    return Contest(ours, {"torch": peer}, lambda table, items: stock.holds(table, *items), tables.clear)


def reserve(setup: Setup) -> Contest:
    stock, tables = stock_of(setup), [setup.create()]

    def ours() -> hk.Table:
        tables[-1].reserve(setup.size)
        return tables[-1]

    def reset() -> None:
        tables[:] = [setup.create()]
        torch.cuda.empty_cache()  # Both sides ask the driver.

    peers = {"torch": lambda: (torch.zeros_like(stock.keys), torch.zeros_like(stock.rows))}
    return Contest(ours, peers, lambda table, _: table.stats()["capacity"] >= setup.size, reset)


def items(setup: Setup) -> Contest:
    """Against a plain copy, which is the floor."""
    stock = stock_of(setup)
    device = "cpu" if setup.pageable else setup.device

    def agree(ours: Any, _: Any) -> bool:
        return len(ours[0]) == stock.size and equal(stock.table.get(ours[0])[0], ours[1])

    peers = {"torch": lambda: (stock.keys.to(device, copy=True), stock.rows.to(device, copy=True))}
    return Contest(partial(stock.table.items, stock.ours(stock.keys[:1])), peers, agree)


def topk(setup: Setup, k: int, kind: str = "random") -> Contest:
    """`few` has 16 values, so that keys decide, which the peer ignores."""
    stock = stock_of(setup)
    rows = stock.rows.clone()
    column = rows[:, 0] if setup.dim else rows
    if kind != "few":
        column.copy_(stock.draw(stock.size, kind))
    table = setup.create()
    table.put(stock.our_keys(stock.keys), stock.our_rows(rows))

    def in_torch() -> Any:
        places = column.topk(k).indices
        return take(stock.keys, places), take(rows, places)

    def agree(*results: Any) -> bool:
        return equal(*(result[1].reshape(k, -1)[:, 0] for result in results))

    return Contest(partial(table.topk, k, like=stock.ours(stock.keys[:1])), {"torch": in_torch}, agree)


def save_in_torch(stock: Stock, path: Path) -> None:
    with path.open("wb") as file:
        torch.save((stock.keys, stock.rows), file)
        file.flush()
        os.fsync(file.fileno())  # As a snapshot is.


def snapshot(method: str, setup: Setup) -> Contest:
    stock, ours, theirs = stock_of(setup), Path(FOLDER.name, "table.hk"), Path(FOLDER.name, "table.pt")
    save = Contest(
        partial(stock.table.save, ours),
        {"torch": partial(save_in_torch, stock, theirs)},
        lambda *_: len(hk.load(ours, setup.device)) == stock.size,
    )
    if method == "save":
        return save
    save.ours(), save.peers["torch"]()
    peers = {"torch": partial(torch.load, theirs)}
    return Contest(partial(hk.load, ours, setup.device), peers, lambda table, items: stock.holds(table, *items))


def pool(setup: Setup, n: int, bag: int, kind: str = "random") -> Contest:
    """With `lopsided`, one bag has half of the keys."""
    stock = stock_of(setup)
    keys = stock.keys[stock.draw(n, kind)]
    offsets = torch.arange(0, (n // 2 if kind == "lopsided" else n - 1) + bag, bag, device=setup.device)
    offsets[-1] = n

    def in_torch() -> Any:
        places = torch.searchsorted(stock.keys, keys)
        return embedding_bag(places, stock.rows.view(stock.size, -1), offsets, mode="sum", include_last_offset=True)

    def agree(ours: Any, theirs: Any) -> bool:
        return bool(torch.allclose(as_tensor(ours).to(theirs).view_as(theirs), theirs, rtol=0.02))

    return Contest(partial(stock.table.pool, stock.our_keys(keys), stock.ours(offsets)), {"torch": in_torch}, agree)


def evict(setup: Setup, n: int) -> Contest:
    """A put of new keys into a full LRU cache. The peer replaces the stalest, and sorts its keys again."""
    stock = stock_of(setup)
    cache = setup.create(capacity=setup.size, evict="lru")
    cache.put(stock.keys, stock.rows)
    keys, rows, stored = stock.keys[stock.draw(n, "distinct")], stock.rows.clone(), stock.keys.clone()
    our_keys, our_rows, used = stock.ours(keys), stock.ours(stock.rows[:n]), stock.draw(setup.size, "distinct")

    def in_torch() -> Any:
        stalest = used.topk(n, largest=False, sorted=False).indices
        stored[stalest], rows[stalest], used[stalest] = keys, stock.rows[:n], used[stalest] + setup.size
        return stored.sort()

    def in_dict() -> None:
        for key, row in zip(our_keys.tolist(), our_rows, strict=True):
            recent[key] = row
            recent.popitem(last=False)

    recent = OrderedDict.fromkeys(range(min(setup.size, 100_000)))
    peers: dict[str, Call] = {"torch": in_torch} | ({"dict": in_dict} if setup.device == "cpu" else {})
    renew = partial(keys.add_, 1 << 50)
    return Contest(partial(cache.put, our_keys, our_rows), peers, lambda *_: len(cache) == setup.size, renew)


@lru_cache(1)
def strings_of(device: str, size: int, length: int) -> tuple[hk.Table, dict[bytes, bytes], list[bytes]]:
    pairs = {b"user:%d" % (i * 7919): (b"%d" % i).ljust(length) for i in range(size)}
    table = hk.Table(None, "bytes", "bytes", device=device)
    table.put(list(pairs), list(pairs.values()))
    return table, pairs, list(pairs)


def strings(method: str, device: str, size: int, length: int, n: int) -> Contest:
    table, pairs, stored = strings_of(device, size, length)
    keys = [bytes(bytearray(stored[i])) for i in scattered(n, size, "cpu").tolist()]
    rows = [pairs[key] for key in keys]
    if method == "get":
        return Contest(lambda: table.get(keys)[0], {"dict": lambda: list(map(pairs.get, keys))}, list.__eq__)
    peers = {"dict": lambda: pairs.update(zip(keys, rows, strict=True))}
    return Contest(partial(table.put, keys, rows), peers, lambda *_: table.get(keys)[0] == rows)


def cold_start(device: str) -> Contest:
    """A new process that stores three keys and finds one."""
    programs = (
        f"import hotkeel; t = hotkeel.Table(device='{device}'); t.put([1, 2, 3], [4, 5, 6]); print(int(t[2]))",
        f"import torch; k = torch.tensor([1, 2, 3], device='{device}'); print(int((k + 3)[torch.searchsorted(k, 2)]))",
        "import numpy; k = numpy.array([1, 2, 3]); print(int((k + 3)[k.searchsorted(2)]))",
    )
    ours, in_torch, in_numpy = (partial(subprocess.check_output, [sys.executable, "-c", text]) for text in programs)
    return Contest(ours, {"numpy": in_numpy} if device == "cpu" else {"torch": in_torch}, bytes.__eq__)


def case(name: str, make: Callable[..., Contest], setup: Setup, *batch: Any) -> Case:
    run = partial(make, setup, *batch) if make.__name__ == name else partial(make, name, setup, *batch)
    return "/".join(filter(None, [name, str(setup), "-".join(map(str, batch))])), run


def keyed_cases(setup: Setup, n: int, kind: str = "random") -> Iterator[Case]:
    for name in ("get", "contains") if setup.index == "hash" else ("get", "floor", "rank"):
        yield case(name, read, setup, n, kind)
    for name in ("put", "add", "delete") if kind != "absent" else ():
        yield case(name, write, setup, n, kind)
    if kind == "random" and n <= setup.size:
        yield case("insert", write, setup, n)


def whole_cases(setup: Setup) -> Iterator[Case]:
    yield case("build", build, setup)
    yield case("items", items, setup)
    yield case("topk", topk, setup, min(10, setup.size))


def range_cases(setup: Setup, shapes: list[tuple[int, int]]) -> Iterator[Case]:
    for name, shape in product(("count", "range", "aggregate", "running"), shapes):
        yield case(name, ranges, setup, *shape)


def index_cases(usual: Setup, batch: int) -> Iterator[Case]:
    on_gpu, ordered = usual.device == "cuda", usual.index == "ordered"
    for setup in (replace(usual, size=size) for size in (1, 1001, 100_003)):
        yield from keyed_cases(setup, setup.size)
        yield from whole_cases(setup)
        yield from (case(name, snapshot, setup) for name in ("save", "load") if setup.size == 1001)
    for n in (1, 101, 3001, 100_003, batch):
        yield from keyed_cases(usual, n)
    for kind in ("skewed", "sorted", "equal", "absent"):
        yield from keyed_cases(usual, batch, kind)
    yield from whole_cases(usual)
    yield case("build", build, usual, "sorted")
    yield case("reserve", reserve, usual)
    for k, kind in ((1000, "random"), (100_003, "random"), (1000, "sorted"), (1000, "few")):
        yield case("topk", topk, usual, k, kind)
    if ordered:
        yield from range_cases(usual, [(1, 7), (1, batch), (1001, 33), (batch // 10, 9), (batch // 1001, 1001)])

    stored = replace(usual, size=usual.size // 10 if on_gpu else usual.size // 4)
    yield from (case(name, snapshot, stored) for name in ("save", "load"))
    others = [replace(stored, key=key) for key in ("uint64", "float64", "pair")]
    others += [replace(stored, dtype=dtype) for dtype in DTYPES if not ordered or dtype in ("uint8", "float64")]
    widths = [("uint8", 7), ("uint8", 101), ("float16", 33), ("float32", 3), ("float32", 65), ("float32", 1001)]
    others += [replace(stored, size=min(stored.size, 8 * stored.size // dim), dtype=t, dim=dim) for t, dim in widths]
    for setup in others:
        n = setup.size // 2 + 1
        yield case("get", read, setup, n)
        yield from (case(name, write, setup, n) for name in ("put", "add"))
        if setup.dim or setup.key == "pair":
            yield from whole_cases(setup)
        if setup.dim == 65:
            yield case("add", write, setup, n, "skewed")
            yield from (case(name, snapshot, setup) for name in ("save", "load"))
            yield from range_cases(setup, [(1001, 33)] * ordered)
    for setup in [replace(stored, pageable=True), replace(stored, size=300_007, dim=65, pageable=True)] * on_gpu:
        for n in (1, 3001, setup.size):
            yield from keyed_cases(setup, n)
        yield from whole_cases(setup)


def embedding_cases(usual: Setup, batch: int) -> Iterator[Case]:
    for dtype, dim in (("float32", 1), ("float32", 13), ("float32", 64), ("float16", 129), ("float64", 33)):
        setup = replace(usual, size=usual.size // 10, dtype=dtype, dim=dim)
        bags = (1, 11, 1001, batch // 4) if dim == 64 else (11,)
        yield from (case("pool", pool, setup, n, bag) for n, bag in product((3001, batch // 4), bags) if bag <= n)
        if dim == 64:
            yield from (case("pool", pool, setup, batch // 4, 11, kind) for kind in ("skewed", "lopsided"))
            yield from (case("evict", evict, setup, n) for n in (1, 1001, 100_003))
    yield case("pool", pool, replace(usual, size=usual.size // 10, dim=64, index="ordered"), batch // 4, 11)


def cases(device: str) -> Iterator[Case]:
    size, batch = (26_843_549, 10_000_019) if device == "cuda" else (4_000_037, 1_000_003)
    yield from index_cases(Setup(device, size), batch)
    yield from embedding_cases(Setup(device, size), batch)
    for length, n, name in product((20, 1001), (1, 1001, 100_003), ("get", "put")):
        yield f"{name}/strings-200003-{length}/{n}", partial(strings, name, device, 200_003, length, n)
    yield from index_cases(Setup(device, size, "ordered"), batch)
    for setup in (Setup(device, 10 * size + 1, index) for index in ("hash", "ordered")):
        yield case("get", read, setup, setup.size if device == "cuda" else 10 * batch)
        yield case("put", write, setup, 10 * batch)
        yield from whole_cases(setup)
    yield "cold-start", partial(cold_start, device)


if __name__ == "__main__":
    main(cases)
