"""Runs pytest on PE 0 with every `hotkeel.Table` sharded. The other PEs only help to make the tables."""

import pickle
import sys

import numpy as np
import pytest

import hotkeel as hk
from hotkeel import cluster

LocalTable = hk.Table


class OneSidedTable(cluster.Table):
    """No call on it is collective."""

    save, topk, _topk = LocalTable.save, LocalTable.topk, LocalTable._topk


def share(order):
    gathered, _ = cluster.allgatherv(np.frombuffer(b"" if cluster.rank() else pickle.dumps(order), np.uint8))
    return pickle.loads(gathered.tobytes())


def carry_out(name, arguments, options):
    if name == "Table":
        return OneSidedTable(*arguments, **options)
    table = cluster.load(*arguments, **options)
    table.__class__ = OneSidedTable
    return table


def lead(name):
    return lambda *arguments, **options: carry_out(*share((name, arguments, options)))


if cluster.rank() == 0:
    hk.Table, hk.load = lead("Table"), lead("load")
    if status := pytest.main(sys.argv[1:]):
        sys.exit(int(status))
    share(None)
else:
    while order := share(None):
        try:
            carry_out(*order).close()
        except (ValueError, TypeError, OSError, hk.Error):
            continue  # PE 0 has the same error.
