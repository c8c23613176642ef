from typing import Any, final

from hotkeel._core import Array, Handle

@final
class Request:
    def test(self) -> bool: ...
    def wait(self) -> None: ...

def rank() -> int: ...
def size() -> int: ...
def describe() -> dict[str, Any]: ...
def set_transfer(transfer: int, /) -> None: ...
def allocate(size: int, /) -> Any:
    """A buffer of symmetric memory, which is freed with its last reference."""

def run(
    kind: int,
    blocking: bool,
    x: Array | None,
    out: Array | None,
    block_bytes: int,
    root: int,
    op: int,
    in_sizes: bytes | None,
    out_sizes: bytes | None,
    /,
) -> Request | None: ...
def scan_array(
    blocking: bool, x: Array, out: Array, n: int, dim: int, op: int, exclusive: bool, reverse: bool, /
) -> Request | None: ...
def calls_joined() -> int:
    """How many collective table calls this thread has taken part in."""

def refuse(message: bytes, out_of_memory: bool, /) -> Request:
    """Takes part in one, which fails everywhere."""

def create_table(owners: bytes | None, options: tuple[Any, ...], /) -> Handle: ...
def load_table(owners: bytes | None, path: bytes, device: str, /) -> Handle: ...
def save_table(table: Handle, path: bytes, /) -> None: ...
def table_topk(
    table: Handle, k: int, column: int, smallest: bool, like: Array | None, lo: Array | None, hi: Array | None, /
) -> tuple[Any, Any]: ...
def get_all(table: Handle, keys: Any, default: object, out: Any, /) -> tuple[Request, Any]:
    """The request, and what `get_all_results` takes once that has finished."""

def get_all_results(arrays: Any, /) -> tuple[Any, Any]: ...
def put_all(table: Handle, keys: Any, rows: Any, texts: Array | None, /) -> Request: ...
