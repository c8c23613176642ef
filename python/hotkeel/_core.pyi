from collections.abc import Callable
from typing import Any, TypeAlias, final

VERSION: str
MAX_AXES: int

# How numbers may change on their way to another dtype.
EXACT: int
ROUNDED: int  # Floats round to a float dtype.
KEYS: int  # Exact, and a float array is never integers.

class Error(Exception): ...

@final
class Array:
    """Contiguous elements on some device, and the kind of array that the caller gave."""

    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def size(self) -> int: ...
    @property
    def device(self) -> str: ...
    def empty(self, shape: tuple[int, ...], dtype: str, /) -> Array:
        """A new Array of this kind, on this device."""

    def copy_of(self, other: Array, /) -> Array:
        """A copy of `other` of this kind, on this device."""

    def converted(self, name: str, dtype: str, rule: int, /) -> Array:
        """A copy as `dtype`, with each number checked on the host."""

    def result(self) -> Any:
        """What the caller gets for an output, once the call that writes it has been made."""

    def wait(self) -> None:
        """Waits for the Array's stream, and raises any fault of an array function."""

@final
class Handle: ...

_Queries: TypeAlias = tuple[Handle, Array, Array | None]  # Keys and None, or the ends of ranges.

def attach(
    kind_of: Callable[[type], object],
    convert: Callable[[object, str, str | None, int], Array],
    check_output: Callable[[object, str, tuple[int, ...], str], object],
    numpy_kind: object,
    ndarray: type,
    numpy_empty: object,
    numpy_dtypes: dict[str, Any],
    numpy_release: int,
    /,
) -> None: ...
def take(value: object, name: str, dtype: str | None = None, rule: int = ..., /) -> Array:
    """Any array, column or list, as `dtype` or as its own. It copies only if it must."""

def take_output(value: object, name: str, shape: tuple[int, ...], dtype: str, input: Array | None = None, /) -> Array:
    """The caller's `out`. If it is strided, or shares memory with `input`, `result` copies into it."""

def view(value: object, /) -> Array | None:
    """None unless `value` is contiguous, aligned and of one of our dtypes."""

def empty(shape: tuple[int, ...], dtype: str, /) -> Array:
    """A new Array whose result is NumPy's."""

def create(
    key: int,
    dtype: str,
    dim: int,
    device: str,
    columns: tuple[bytes, ...] | None,
    key_columns: tuple[tuple[bytes, int], ...] | None,
    dense: bool,
    bounds: tuple[int, int, int],
    index: int,
    /,
) -> Handle: ...
def describe(
    table: Handle, /
) -> tuple[str, str, int, str, list[bytes] | None, list[tuple[bytes, int]] | None, bool, tuple[int, int, int], int]: ...
def close(table: Handle, /) -> None: ...
def connect(address: bytes, password: bytes | None, timeout_ms: int, /) -> object: ...
def create_table(client: object, name: bytes, exist_ok: bool, options: tuple[Any, ...], /) -> Handle:
    """`options` are the arguments of `create`."""

def open_table(client: object, name: bytes, /) -> Handle: ...
def drop_table(client: object, name: bytes, missing_ok: bool, /) -> None: ...
def list_tables(client: object, /) -> list[bytes]: ...
def save(table: Handle, path: bytes, /) -> None: ...
def load(path: bytes, device: str, /) -> Handle: ...
def get(table: Handle, keys: object, default: object, out: object, /) -> tuple[Any, Any]: ...
def contains(table: Handle, keys: object, /) -> Any: ...
def delete(table: Handle, keys: object, /) -> Any: ...
def put(
    table: Handle, keys: object, rows: object, texts: Array | None, keep_existing: bool, mask: bool, evicted: bool, /
) -> Any: ...
def add(
    table: Handle, keys: object, rows: object, texts: Array | None, insert: bool, mask: bool, evicted: bool, /
) -> Any: ...
def pool(
    table: Handle,
    keys: object,
    offsets: Array | None,
    op: int,
    weights: object,
    out: object,
    found: bool,
    padding: int | None,
    /,
) -> Any: ...
def items(table: Handle, like: Array | None, /) -> tuple[Any, Any]: ...
def table_topk(
    table: Handle, k: int, column: int, smallest: bool, like: Array | None, lo: Array | None, hi: Array | None, /
) -> tuple[Any, Any]: ...
def nearest(table: Handle, keys: object, default: object, above: bool, strict: bool, /) -> tuple[Any, Any, Any]: ...
def take_keys(table: Handle, value: object, name: str, /) -> Array: ...
def count(queries: _Queries, /) -> Any: ...
def aggregate(queries: _Queries, op: int, /) -> Any: ...
def range(queries: _Queries, limit: int, /) -> tuple[Any, Any, Any]: ...
def running(queries: _Queries, op: int, /) -> tuple[Any, Any, Any]: ...
def regroup(queries: _Queries, /) -> tuple[Any, int, int, int]: ...
def set_regrouping(table: Handle, regrouping: int, /) -> None: ...
def topk(
    x: object, k: int, lengths: Array | None, offsets: Array | None, smallest: bool, unsorted: bool, /
) -> tuple[Any, Any]: ...
def reserve(table: Handle, n: int, /) -> None: ...
def sync(table: Handle, /) -> None: ...
def stats(table: Handle, /) -> dict[str, int]: ...
def entity_ids(texts: object, /) -> Any: ...
def entity_names(table: Handle, ids: Array, /) -> tuple[Any, Any]: ...
def scan_dtype(op: int, wanted: str | None, dtype: str, /) -> str: ...
def scan_arrays(x: object, op: int, dtype: str | None, out: object, /) -> tuple[Array, Array]:
    """The input of a scan, and where its result goes."""

def scan(
    x: object,
    op: int,
    dtype: str | None,
    offsets: Array | None,
    heads: Array | None,
    axis: object,
    out: object,
    inclusive: bool,
    forward: bool,
    /,
) -> Any: ...
def reduce(
    x: object,
    op: int,
    dtype: str | None,
    offsets: Array | None,
    heads: Array | None,
    axis: object,
    segments_by_heads: int,
    /,
) -> Any: ...
