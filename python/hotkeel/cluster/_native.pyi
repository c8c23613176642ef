from typing import Any, final

from hotkeel._core import Array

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
