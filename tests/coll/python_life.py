"""A Python program whose job goes wrong in the way that its argument names. No PE may get a result, or hang."""

import sys

import numpy as np

from hotkeel import cluster

first = cluster.rank() == 0


def raises():
    table = cluster.Table()
    request = table.iput_all([1], [2])
    if first:
        cluster.iallreduce(np.ones(100_000))
        raise RuntimeError("PE 0 gave up")
    request.wait()
    while True:
        table.get(np.arange(100))


def leaves():
    table = cluster.Table(owners=[0])
    if first:
        sys.exit()
    table.put([1], [2])
    assert table[1] == 2
    table.iget_all([1]).wait()


WAYS = {
    "raises": raises,
    "leaves": leaves,
    "dtypes": lambda: cluster.allgatherv([1, 2] if first else []),
    "scans": lambda: cluster.scan_array([1, 2], reverse=first),
}
WAYS[sys.argv[1]]()
