"""An in-memory key-value and query engine for GPUs, with a CPU back end behind the same calls.

It takes arrays of NumPy, PyTorch, CuPy and JAX without a copy, and gives results of the same kind.
"""

from hotkeel import _core
from hotkeel._arrays import sync
from hotkeel._client import Connection, RemoteTable, connect
from hotkeel._core import Error
from hotkeel._ordered import RegroupPlan
from hotkeel._pairs import pairs
from hotkeel._scan import reduce, scan
from hotkeel._table import Table, load
from hotkeel._topk import topk

__version__ = _core.VERSION

__all__ = [
    "Connection",
    "Error",
    "RegroupPlan",
    "RemoteTable",
    "Table",
    "connect",
    "load",
    "pairs",
    "reduce",
    "scan",
    "sync",
    "topk",
]
