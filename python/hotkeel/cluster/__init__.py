"""hotkeel across the processes (PEs) of a job that oshrun or srun has started.

The first call joins the job, and exit leaves it. A collective is called by every PE, in the same order. Each has a form
that starts with `i`, takes the same arguments and gives a `Request`; leave its arrays alone until that has finished.
"""

import hotkeel._core  # The native module uses its copy of the library.

try:
    import hotkeel.cluster._native  # noqa: F401
except ImportError as missing:
    raise ImportError(
        "hotkeel.cluster needs Open MPI, both to build hotkeel and to run it. On Debian or Ubuntu: "
        f"apt-get install openmpi-bin libopenmpi-dev, then install hotkeel again ({missing})"
    ) from missing

from hotkeel.cluster._collectives import (
    allgather,
    allgatherv,
    allreduce,
    alltoall,
    alltoallv,
    barrier,
    broadcast,
    exscan,
    gather,
    iallgather,
    iallgatherv,
    iallreduce,
    ialltoall,
    ialltoallv,
    ibarrier,
    ibroadcast,
    iexscan,
    igather,
    ireduce,
    iscan,
    iscan_array,
    iscatter,
    reduce,
    scan,
    scan_array,
    scatter,
)
from hotkeel.cluster._job import empty, info, rank, set_transfer, size
from hotkeel.cluster._request import Request
from hotkeel.cluster._table import Table, load

__all__ = [
    "Request",
    "Table",
    "allgather",
    "allgatherv",
    "allreduce",
    "alltoall",
    "alltoallv",
    "barrier",
    "broadcast",
    "empty",
    "exscan",
    "gather",
    "iallgather",
    "iallgatherv",
    "iallreduce",
    "ialltoall",
    "ialltoallv",
    "ibarrier",
    "ibroadcast",
    "iexscan",
    "igather",
    "info",
    "ireduce",
    "iscan",
    "iscan_array",
    "iscatter",
    "load",
    "rank",
    "reduce",
    "scan",
    "scan_array",
    "scatter",
    "set_transfer",
    "size",
]
