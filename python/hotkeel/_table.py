"""Tables."""

import itertools
import os
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from hotkeel import _arguments, _core, _dtypes
from hotkeel._arrays import AnyArray, Array, ArrayLike, frame_columns, host_copy, is_frame, take
from hotkeel._bounds import take_offsets
from hotkeel._ordered import OrderedQueries
from hotkeel._pairs import encode_text

# In the order of hk_key_type, hk_index_kind and hk_column_kind.
_KEYS = ("int64", "uint64", "float64", "pair", "bytes")
_INDEXES = ("hash", "ordered")
_COLUMN_KINDS = ("plain", "time", "text")
_EVICTIONS = ("lru", "lfu")  # As hk_eviction, from 1.

_OPTIONS = (
    "dim",
    "dtype",
    "key",
    "index",
    "device",
    "columns",
    "key_columns",
    "dense",
    "capacity",
    "evict",
    "gpu_bytes",
)

by_serial: "weakref.WeakValueDictionary[int, Table]" = weakref.WeakValueDictionary()
"""Every table, by the number that PyTorch's operators know it by."""
_serials = itertools.count(1)

_Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def _encode_name(name: object, argument: str) -> bytes:
    return _arguments.text(name, argument).encode(errors="surrogateescape")


def _decode_name(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def _encode_names(names: Iterable[str], argument: str) -> tuple[bytes, ...]:
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise TypeError(f"{argument} is {names!r}; expected a list of names")
    return tuple(_encode_name(name, argument) for name in names)


def _encode_key_columns(columns: Mapping[str, str | None] | Iterable[str]) -> tuple[tuple[bytes, int], ...]:
    if not isinstance(columns, Mapping):
        return tuple((name, 0) for name in _encode_names(columns, "key_columns"))
    return tuple(
        (_encode_name(name, "key_columns"), _arguments.choice(kind or "plain", f"key_columns[{name!r}]", _COLUMN_KINDS))
        for name, kind in columns.items()
    )


def _encode_bounds(capacity: object, evict: object, gpu_bytes: object) -> tuple[int, int, int]:
    return (
        0 if capacity is None else _arguments.count(capacity, "capacity", least=1),
        0 if evict is None else 1 + _arguments.choice(evict, "evict", _EVICTIONS),
        0 if gpu_bytes is None else max(_arguments.count(gpu_bytes, "gpu_bytes"), 1),
    )


def _device_name(device: object) -> str:
    return str(device) if type(device).__module__ == "torch" else _arguments.text(device, "device")


def _where_found(values: Any, found: Any, default: object) -> Any:
    if isinstance(found, list):
        return [_where_found(value, hit, default) for value, hit in zip(values, found, strict=True)]
    return values if found else default


def _in_column_order(frame: Any, names: list[str], has_axis: bool, argument: str) -> Any:
    """A data frame that has exactly the table's columns may have them in any order."""
    if not has_axis and len(frame.columns) == 1:
        return frame_columns(frame)[0]
    return _by_name(frame, list(frame.columns), names, argument)


def _by_name(value: Any, labels: list[Any], names: list[str], argument: str) -> Any:
    given = [str(label) for label in labels]
    if given == names or len(given) != len(names):
        return value
    places = {name: i for i, name in enumerate(names)}
    if sorted(given) == sorted(names):
        return value[sorted(labels, key=lambda label: places[str(label)])]
    if any(label in places and label != name for label, name in zip(given, names, strict=True)):
        raise ValueError(f"{argument} has the columns {given}; expected {names}")
    return value


class Table(OrderedQueries):
    """A map from keys to rows, on a GPU or the CPU, that works a batch at a time. Any thread may use it.

    Keys may have any shape S, with a last axis of 2 for pairs. Rows then have the shape S + (dim,), or S if there is no
    `dim`. Bytes keys and rows are lists of bytes, or of str as UTF-8. Results come from the keys' library, on their
    device and its current stream; lists and columns give NumPy.

    Args:
        dim: Numbers in a row. None is one number, with no axis.
        dtype: uint8, int32, uint32, int64, uint64, float16, bfloat16, float32, float64, or bytes.
        key: int64, uint64, float64, pair, or bytes.
        index: "hash", or "ordered" for `floor`, `range` and the like as well. Bytes keys have no order.
        device: "auto" (a GPU if one is usable), "cpu", "cuda" or "cuda:N".
        columns: A name for each number in a row. Several names imply `dim`.
        key_columns: The name of each part of the key, and whether it is "plain", "time" or "text".
        dense: Spend a third less memory on the index, for slightly slower calls.
        capacity: The most keys that the table may hold. Without `evict`, a write past it raises `hotkeel.Error`.
        evict: "lru" or "lfu": the least recently, or least often, used keys leave a full hash table.
        gpu_bytes: GPU memory for a hash table's rows, past which they live in pinned host memory.
    """

    def __init__(
        self,
        dim: int | None = None,
        dtype: object = "float32",
        key: object = "int64",
        index: str = "hash",
        device: object = "auto",
        columns: Iterable[str] | None = None,
        key_columns: Mapping[str, str | None] | Iterable[str] | None = None,
        *,
        dense: bool = False,
        capacity: int | None = None,
        evict: str | None = None,
        gpu_bytes: int | None = None,
    ) -> None:
        names = None if columns is None else _encode_names(columns, "columns")
        if dim is None and names and len(names) > 1:
            dim = len(names)
        handle = self._create(
            _KEYS.index(_dtypes.parse(key, "key", _KEYS)),
            _dtypes.parse(dtype, "dtype", (*_dtypes.NUMBERS, "bytes")),
            0 if dim is None else _arguments.count(dim, "dim", least=1),
            _device_name(device),
            names,
            None if key_columns is None else _encode_key_columns(key_columns),
            dense,
            _encode_bounds(capacity, evict, gpu_bytes),
            _arguments.choice(index, "index", _INDEXES),
        )
        self._adopt(handle)

    def _create(self, *options: Any) -> _core.Handle:
        return _core.create(*options)

    def _adopt(self, handle: _core.Handle) -> None:
        self._handle, self._serial = handle, next(_serials)
        by_serial[self._serial] = self
        options = _core.describe(handle)
        self._key, self._dtype, self._dim, self._device, names, key_columns, self._dense, bounds, index = options
        self._index = _INDEXES[index]
        self._capacity, self._evict, self._gpu_bytes = bounds
        self._columns = [_decode_name(name) for name in names or ()]
        self._key_columns = [(_decode_name(name), _COLUMN_KINDS[kind]) for name, kind in key_columns or ()]
        self._text_entities = self._key != "bytes" and any(kind == "text" for _, kind in self._key_columns)

    @property
    def dim(self) -> int | None:
        """Numbers in a row, or None if a row has no axis."""
        return self._dim or None

    @property
    def dtype(self) -> str:
        """The type of a row's numbers, or "bytes"."""
        return self._dtype

    @property
    def key(self) -> str:
        """The type of the keys."""
        return self._key

    @property
    def index(self) -> str:
        """The kind of index: "hash" or "ordered"."""
        return self._index

    @property
    def device(self) -> str:
        """Where the table is: "cpu" or "cuda:N"."""
        return self._device

    @property
    def columns(self) -> list[str] | None:
        """The names of a row's numbers."""
        return list(self._columns) or None

    @property
    def key_columns(self) -> dict[str, str] | None:
        """The names of the key's parts, each "plain", "time" or "text"."""
        return dict(self._key_columns) or None

    @property
    def dense(self) -> bool:
        """Whether the index is packed more tightly."""
        return bool(self._dense)

    @property
    def capacity(self) -> int | None:
        """The most keys that the table may hold."""
        return self._capacity or None

    @property
    def evict(self) -> str | None:
        """Which keys leave a full table: "lru" or "lfu"."""
        return _EVICTIONS[self._evict - 1] if self._evict else None

    @property
    def gpu_bytes(self) -> int | None:
        """GPU memory for rows, past which they live in host memory."""
        return {0: None, 1: 0}.get(self._gpu_bytes, self._gpu_bytes)

    def _encode_keys(self, keys: ArrayLike, writing: bool) -> tuple[ArrayLike, Array | None]:
        if is_frame(keys):
            keys = _in_column_order(keys, [name for name, _ in self._key_columns], self._key == "pair", "keys")
        return encode_text(keys, self._key == "pair", writing) if self._text_entities else (keys, None)

    def _keys(self, keys: ArrayLike) -> ArrayLike:
        return self._encode_keys(keys, writing=False)[0] if self._key_columns else keys

    def _batch(self, keys: ArrayLike, rows: ArrayLike) -> tuple[ArrayLike, ArrayLike, Array | None]:
        keys, texts = self._encode_keys(keys, writing=True) if self._key_columns else (keys, None)
        if self._columns and is_frame(rows):
            rows = _in_column_order(rows, self._columns, self._dim > 0, "rows")
        return keys, rows, texts

    def put(self, keys: ArrayLike, rows: ArrayLike, *, overwrite: bool = True, return_evicted: bool = False) -> Any:
        """Stores a row for each key. Of a batch's equal keys the last wins.

        Args:
            keys: A batch of keys.
            rows: A row for each.
            overwrite: With False, a stored key keeps its row, the first of equal keys wins, and the call gives a mask
                of the keys that it stored.
            return_evicted: Wait, and give `keys, rows` of all that left or was not admitted; after the mask, if both.
        """
        keeps = not overwrite
        return _core.put(self._handle, *self._batch(keys, rows), keeps, keeps, bool(return_evicted))

    def add(
        self,
        keys: ArrayLike,
        rows: ArrayLike,
        *,
        insert: bool = False,
        return_stored: bool = False,
        return_evicted: bool = False,
    ) -> Any:
        """Adds rows to those stored. A missing key starts from zero, and equal keys are summed and rounded once.

        Args:
            keys: A batch of keys.
            rows: A row for each.
            insert: A table that evicts skips a missing key, whose row may have left, unless this is True.
            return_stored: Give a mask of the keys that were added to.
            return_evicted: As for `put`.
        """
        return _core.add(
            self._handle, *self._batch(keys, rows), bool(insert), bool(return_stored), bool(return_evicted)
        )

    def delete(self, keys: ArrayLike) -> AnyArray:
        """Removes keys, and gives a mask that is true at each stored key's first mention."""
        return _core.delete(self._handle, self._keys(keys))

    def get(self, keys: ArrayLike, default: object = 0, out: ArrayLike = None) -> tuple[AnyArray, AnyArray]:
        """Gives `rows, found`.

        Args:
            keys: A batch of keys.
            default: The number that fills a missing key's row. A missing bytes row is empty, or this if it is not 0.
            out: Where to write the rows. `found` is then of its kind and on its device, wherever the keys are.
        """
        result = _core.get(self._handle, self._keys(keys) if self._key_columns else keys, default, out)
        if self._dtype != "bytes":
            return result
        rows, found = result
        return self._fill_strings(rows, found, default), found

    def _fill_strings(self, rows: Any, found: AnyArray, default: object) -> Any:
        if isinstance(default, int) and default == 0:
            return rows
        if not isinstance(default, bytes | str | None):
            raise TypeError(f"default is {default!r}; expected bytes, str or None")
        return _where_found(rows, found.tolist(), default.encode() if isinstance(default, str) else default)

    def pool(
        self,
        keys: ArrayLike,
        offsets: ArrayLike = None,
        op: str = "sum",
        weights: ArrayLike = None,
        out: ArrayLike = None,
        return_found: bool = False,
        *,
        padding: int | None = None,
    ) -> AnyArray:
        """Looks keys up, and combines each bag's rows into one. The rows must be floats.

        Missing keys are skipped, a mean divides by the keys found, and a bag with none gives zeros.

        Args:
            keys: With `offsets`, one axis of keys. Without, the last axis is a bag.
            offsets: Where each bag starts, and then the number of keys; int32 or int64.
            op: "sum", "mean" or "max".
            weights: A factor for each key's row.
            out: Where to write the result.
            return_found: Give `pooled, found`, with `found` as from `get`.
            padding: A key to skip, even if it is stored.
        """
        code = _arguments.op(op, ("sum", "mean", "max"))
        starts = None if offsets is None else take_offsets(offsets)
        return _core.pool(self._handle, self._keys(keys), starts, code, weights, out, bool(return_found), padding)

    def contains(self, keys: ArrayLike) -> AnyArray:
        """Gives a mask of the keys that are stored."""
        return _core.contains(self._handle, self._keys(keys))

    def items(self, like: ArrayLike = None) -> tuple[AnyArray, AnyArray]:
        """Gives `keys, rows`: the whole table as of one moment, in key order if it is ordered.

        They are NumPy arrays, or of the library and on the device of the array `like`.
        """
        return _core.items(self._handle, None if like is None else take(like, "like"))

    def topk(
        self,
        k: int,
        column: int | str = 0,
        largest: bool = True,
        lo: object = None,
        hi: object = None,
        *,
        like: ArrayLike = None,
    ) -> tuple[AnyArray, AnyArray]:
        """Gives `keys, rows`: the best `k` by one column, best first, as of one moment. There may be fewer.

        Ties go to the lower key, and rows with NaN in the column are skipped.

        Args:
            k: How many.
            column: Its number or its name.
            largest: False for the smallest.
            lo: One key, below which no row counts. Only for an ordered table.
            hi: The same for above.
            like: As for `items`.
        """
        if self._index == "hash" and (lo is not None or hi is not None):
            raise ValueError("lo or hi is given; expected None, since a hash table has no ranges")
        first = None if lo is None else self._single(lo, "lo")
        last = None if hi is None else self._single(hi, "hi")
        if isinstance(column, str):
            if not self._columns:
                raise ValueError(f"column is {column!r}; expected a number, since the table's columns have no names")
            column = _arguments.choice(column, "column", self._columns)
        k, column = _arguments.count(k, "k"), _arguments.count(column, "column")
        model = None if like is None else take(like, "like")
        return self._topk(k, column, not largest, model, first, last)

    def _topk(self, *query: Any) -> tuple[AnyArray, AnyArray]:
        return _core.table_topk(self._handle, *query)

    def entity_names(self, ids: ArrayLike) -> list[str | None]:
        """Gives the text behind each entity of a "text" key column, or None if the table was never given it."""
        on_host = host_copy(take(ids, "ids", "int64", _core.KEYS))
        if len(on_host.shape) != 1:
            raise ValueError(f"ids has shape {on_host.shape}; expected one axis")
        texts, found = _core.entity_names(self._handle, on_host)
        return [_decode_name(text) if hit else None for text, hit in zip(texts, found, strict=True)]

    def reserve(self, n: int) -> None:
        """Makes room for `n` keys in all, so that no write within that has to wait or grow the table."""
        _core.reserve(self._handle, _arguments.count(n, "n"))

    def sync(self) -> None:
        """Waits for the table's queued writes, and raises any fault that the GPU has met in a finished call."""
        _core.sync(self._handle)

    def stats(self) -> dict[str, int]:
        """Waits as `sync` does. Gives the fields of C's hk_table_stats.

        They are keys, capacity, memory_bytes, host_bytes, string_bytes, rebuilds and resident_calls; and for a table
        that evicts, hits, misses and evictions.
        """
        return _core.stats(self._handle)

    def save(self, path: _Path) -> None:
        """Writes a snapshot for `hotkeel.load`. A file at `path` is replaced atomically."""
        _core.save(self._handle, os.fsencode(path))

    def close(self) -> None:
        """Frees the table, once calls in other threads have finished. Later calls raise `hotkeel.Error`."""
        _core.close(self._handle)

    def _single(self, key: object, name: str = "key") -> Array:
        keys = self._keys([key])
        if self._key == "bytes":
            array = take(keys, name, "bytes")
        else:
            array = take(keys, name, "int64" if self._key == "pair" else self._key, _core.KEYS)
        expected = (2,) if self._key == "pair" else ()
        if array.shape[1:] != expected:
            raise ValueError(f"{name} has shape {array.shape[1:]}; expected one key, of shape {expected}")
        return array

    def __contains__(self, key: object) -> bool:
        return bool(_core.contains(self._handle, self._single(key))[0])

    def __getitem__(self, key: object) -> Any:
        rows, found = _core.get(self._handle, self._single(key), 0, None)
        if not found[0]:
            raise KeyError(key)
        return rows[0]

    def __setitem__(self, key: object, row: Any) -> None:
        self._single(key)
        if hasattr(type(row), "iloc") and not is_frame(row):  # A row of a pandas frame, with its columns' names.
            row = _by_name(row, list(row.index), self._columns, "row")
        self.put([key], [row])

    def __delitem__(self, key: object) -> None:
        if not _core.delete(self._handle, self._single(key))[0]:
            raise KeyError(key)

    __iter__ = __reversed__ = None  # Python would otherwise try t[0], t[1] and so on. Use `items`.

    def __len__(self) -> int:
        return self.stats()["keys"]

    def __getstate__(self) -> dict[str, Any]:
        """For `pickle` and `copy`, which give a table of its own on the same device."""
        keys, rows = self.items()
        texts = []
        if self._text_entities:
            entities = np.unique(keys[:, 0] if self._key == "pair" else keys)
            texts = list(itertools.compress(*_core.entity_names(self._handle, take(entities, "keys"))))
        options = {name: getattr(self, name) for name in _OPTIONS}
        attributes = {name: value for name, value in vars(self).items() if name != "_handle"}
        return {"options": options, "keys": keys, "rows": rows, "texts": texts, "attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state["attributes"])
        Table.__init__(self, **state["options"])
        if self._regrouping != "auto":
            self.regrouping = self._regrouping
        texts = take(state["texts"], "keys", "bytes") if state["texts"] else None
        _core.put(self._handle, state["keys"], state["rows"], texts, False, False, False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        """Never waits for a GPU, which would also take a fault from the call that should raise it."""
        return self._summary("", counted=self._device == "cpu")

    def _summary(self, where: str, counted: bool) -> str:
        rows = f"{self._dtype}[{self._dim}]" if self._dim else self._dtype
        key_names = f" ({', '.join(name for name, _ in self._key_columns)})" if self._key_columns else ""
        row_names = f" ({', '.join(self._columns[:8])}{', ...' * (len(self._columns) > 8)})" if self._columns else ""
        try:
            _core.describe(self._handle)
            state = f", {len(self):,} keys" if counted else ""
        except _core.Error:
            state = ", closed"
        shape = f"{self._key}{key_names} -> {rows}{row_names}"
        return f"<hotkeel.Table{where} {shape}, {self.index} on {self._device}{state}>"


def load(path: _Path, device: object = "auto") -> Table:
    """Reads a snapshot that `Table.save`, the hotkeel command or the C library wrote, onto any device."""
    table = Table.__new__(Table)
    table._adopt(_core.load(os.fsencode(path), _device_name(device)))
    return table
