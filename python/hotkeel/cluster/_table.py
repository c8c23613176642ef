"""Sharded tables."""

import array
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

import hotkeel._table
from hotkeel import _arguments, _core
from hotkeel._arrays import AnyArray, ArrayLike
from hotkeel._table import _device_name, _Path
from hotkeel.cluster import _native
from hotkeel.cluster._request import Request, Started


def _refuse(error: Exception) -> _native.Request:
    return _native.refuse(str(error).encode(errors="replace").replace(b"\0", b" "), isinstance(error, MemoryError))


@contextlib.contextmanager
def _collective() -> Iterator[None]:
    """If this PE fails before the library's call, the others still get its error, and do not wait for it."""
    joined = _native.calls_joined()
    try:
        yield
    except Exception as error:
        if _native.calls_joined() == joined:
            with contextlib.suppress(ValueError, MemoryError):
                _refuse(error).wait()
        raise


def _start(start: Callable[[], Started]) -> Request:
    """The same for a request, whose `wait` raises the error on every PE."""
    joined = _native.calls_joined()
    try:
        return Request(*start())
    except Exception as error:
        if _native.calls_joined() != joined:
            raise
        return Request(_refuse(error), lambda: None, cause=error)


def _encode_owners(owners: Iterable[int] | None) -> bytes | None:
    if owners is None:
        return None
    if isinstance(owners, str | bytes) or not isinstance(owners, Iterable):
        raise TypeError(f"owners is {owners!r}; expected a list of PEs, or None for all")
    pes = [_arguments.count(pe, "owners") for pe in owners]
    if any(pe >= _native.size() for pe in pes):
        raise ValueError(f"owners names PE {max(pes)}; expected 0 to {_native.size() - 1}")
    return array.array("i", pes).tobytes()


class Table(hotkeel._table.Table):
    """A table whose keys are spread over PEs, with every method of `hotkeel.Table` and the same results.

    Creating it, `save`, `topk`, `close`, `iget_all` and `iput_all` are collective, and one PE's error reaches all. Any
    PE may make the other calls alone. A write is visible to all when it returns, and all-or-nothing on each owner.

    Args:
        owners: The PEs that hold shards; the others are pure clients. None: all.
        *args: Those of `hotkeel.Table`, the same on every PE but for `device`, which is where this PE keeps its shard.
            "auto" and "cuda" spread a host's PEs over its GPUs.
        **options: The same.
    """

    def __init__(self, *args: Any, owners: Iterable[int] | None = None, **options: Any) -> None:
        with _collective():
            self._owners = _encode_owners(owners)
            super().__init__(*args, **options)

    def _create(self, *options: Any) -> _core.Handle:
        return _native.create_table(self._owners, options)

    @property
    def owners(self) -> list[int]:
        """The PEs that hold shards."""
        return list(range(_native.size())) if self._owners is None else sorted(array.array("i", self._owners))

    def iget_all(self, keys: ArrayLike, default: object = 0, out: ArrayLike = None) -> Request:
        """Starts a `get` of this PE's own batch, which sees every write that any PE made before it started its own."""

        def start() -> Started:
            if self._dtype == "bytes":
                self._fill_strings([], np.zeros(0, bool), default)  # Refuses a wrong one now.
            request, arrays = _native.get_all(self._handle, self._keys(keys), default, out)

            def finish() -> tuple[AnyArray, AnyArray]:
                rows, found = _native.get_all_results(arrays)
                return self._fill_strings(rows, found, default) if self._dtype == "bytes" else rows, found

            return request, finish

        return _start(start)

    def iput_all(self, keys: ArrayLike, rows: ArrayLike) -> Request:
        """Starts a `put` of all the PEs' batches, in order of rank. If one is refused, nothing is stored."""
        return _start(lambda: (_native.put_all(self._handle, *self._batch(keys, rows)), lambda: None))

    def topk(self, *args: Any, **options: Any) -> tuple[AnyArray, AnyArray]:
        """`hotkeel.Table.topk` of the whole table, on every PE. Collective."""
        with _collective():
            return super().topk(*args, **options)

    def _topk(self, *query: Any) -> tuple[AnyArray, AnyArray]:
        return _native.table_topk(self._handle, *query)

    def save(self, path: _Path) -> None:
        """PE 0 writes one snapshot, atomically, for `cluster.load` on any PEs or for `hotkeel.load`. Collective."""
        with _collective():
            _native.save_table(self._handle, os.fsencode(path))

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("a sharded table cannot be pickled or copied; use save and cluster.load")

    def __repr__(self) -> str:
        """Never waits for another PE."""
        return self._summary(f" in {len(self.owners)} shards,", counted=False)


def load(path: _Path, device: object = "auto", owners: Iterable[int] | None = None) -> Table:
    """PE 0 reads any snapshot into a new sharded table. Collective. `device` and `owners` are as for `Table`."""
    table = Table.__new__(Table)
    with _collective():
        table._owners = _encode_owners(owners)
        table._adopt(_native.load_table(table._owners, os.fsencode(path), _device_name(device)))
    return table
