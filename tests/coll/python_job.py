"""hotkeel.cluster, on every PE of a job. Each PE can make every PE's input, so NumPy gives the expected results."""

import gc
import importlib.util
import inspect
import os
import threading

import numpy as np
import pytest

import hotkeel as hk
from hotkeel import cluster

ON_GPU = os.environ.get("HOTKEEL_DEVICE", "").startswith("cuda")
try:
    hk.Table().close()
except hk.Error:
    os._exit(77)  # A skip. While it collects, pytest takes its own exit for an error.
RANK, SIZE = cluster.rank(), cluster.size()
ROOT = SIZE - 1


def part(pe, shape, dtype="float32"):
    return np.random.default_rng(pe).integers(0, 9, shape).astype(dtype)


def parts(shape, dtype="float32"):
    return np.stack([part(pe, shape, dtype) for pe in range(SIZE)])


def symmetric(values):
    array = cluster.empty(values.shape, values.dtype)
    array[...] = values
    return array


def with_cupy(values):
    import cupy

    return cupy.asarray(values)


def with_torch(values):
    import torch

    return torch.from_numpy(values).to("cuda")


def on_host(array):
    return array.get() if hasattr(array, "get") else np.asarray(array.cpu() if hasattr(array, "cpu") else array)


def same(got, expected):
    np.testing.assert_array_equal(on_host(got), expected, strict=True)


GPU_MAKERS = [make for make, name in [(with_cupy, "cupy"), (with_torch, "torch")] if importlib.util.find_spec(name)]


@pytest.fixture(params=[np.array, symmetric, *(GPU_MAKERS if ON_GPU else [])])
def make(request):
    return request.param


@pytest.fixture(params=["blocking", "nonblocking"])
def call(request):
    if request.param == "blocking":
        return lambda name, *args, **kwargs: getattr(cluster, name)(*args, **kwargs)
    return lambda name, *args, **kwargs: getattr(cluster, "i" + name)(*args, **kwargs).wait()


@pytest.mark.parametrize("shape", [(0,), (3,), (4000, 5)])
def test_even_collectives(make, call, shape):
    every, x = parts(shape), make(part(RANK, shape))
    assert call("barrier") is None
    same(call("broadcast", x, ROOT), every[ROOT])
    same(call("allgather", x), every)
    same(call("allreduce", x), every.sum(0))
    same(call("scan", x, "max"), every[: RANK + 1].max(0))
    same(call("exscan", x), every[:RANK].sum(0))
    assert type(call("allreduce", x)) is type(x)
    gathered, reduced = call("gather", x, ROOT), call("reduce", x, "min", ROOT)
    if RANK == ROOT:
        same(gathered, every)
        same(reduced, every.min(0))
    else:
        assert gathered is None and reduced is None
    blocks = make(part(RANK, (SIZE, *shape)))
    same(call("scatter", blocks, ROOT), part(ROOT, (SIZE, *shape))[RANK])
    same(call("alltoall", blocks), parts((SIZE, *shape))[:, RANK])


def test_uneven_collectives(call):
    counts = np.array([[(7 * sender + 3 * receiver) % 4 for receiver in range(SIZE)] for sender in range(SIZE)])
    rows = [part(pe, (counts[pe].sum(), 2), "int32") for pe in range(SIZE)]
    for known in None, counts.sum(1):
        joined, brought = call("allgatherv", rows[RANK], known)
        same(joined, np.concatenate(rows))
        same(brought, counts.sum(1))
    expected = np.concatenate([np.split(rows[pe], counts[pe].cumsum())[RANK] for pe in range(SIZE)])
    for known in None, counts[:, RANK].tolist():
        got, received = call("alltoallv", rows[RANK], counts[RANK], known)
        same(got, expected)
        same(received, counts[:, RANK])


def test_out_may_be_the_input_or_strided(make, call):
    x = make(part(RANK, 9000))
    assert call("allreduce", x, out=x) is x
    same(x, parts(9000).sum(0))
    x = make(part(RANK, 6))
    assert call("broadcast", x, ROOT, out=x) is x
    same(x, part(ROOT, 6))
    blocks = make(part(RANK, (SIZE, 4)))
    same(call("alltoall", blocks, out=blocks), parts((SIZE, 4))[:, RANK])
    wide = np.zeros(8, "float32")
    call("scatter", parts(4) if RANK == 0 else None, out=wide[::2])
    same(wide[::2], part(RANK, 4))


def test_numbers_lists_and_bools():
    assert cluster.allreduce(RANK) == SIZE * (SIZE - 1) // 2
    assert cluster.allreduce(0.5, "prod") == 0.5**SIZE
    same(cluster.allgather([RANK, 7]), np.array([[pe, 7] for pe in range(SIZE)]))
    same(cluster.allreduce(np.array([True, RANK == 0])), np.array([SIZE, 1]))
    same(cluster.exscan(np.int32([6]), "and"), np.int32([6 if RANK else -1]))


def test_scan_array(make, call):
    every = parts((50, 3), "int32")
    whole, x = every.reshape(-1, 3), make(every[RANK])
    mine = slice(50 * RANK, 50 * RANK + 50)
    same(call("scan_array", x, dtype="int64"), whole.cumsum(0, "int64")[mine])
    expected = whole[::-1].cumsum(0, "int32")[::-1] - whole
    same(call("scan_array", x, exclusive=True, reverse=True, out=x), expected[mine])


def test_requests_finish_untended_and_in_any_order():
    dropped = cluster.iallreduce(part(RANK, 100_000))
    del dropped
    gc.collect()
    requests = [cluster.iallreduce(part(RANK, 10**i)) for i in range(6)]
    while not requests[3].test():
        os.sched_yield()
    waiters = [threading.Thread(target=request.wait) for request in requests[::-1] * 2]
    for waiter in waiters:
        waiter.start()
    for waiter in waiters:
        waiter.join()
    for i, request in enumerate(requests):
        assert request.test() and request.wait() is request.wait()
        same(request.wait(), parts(10**i).sum(0))


def test_symmetric_memory_is_used_again():
    heap_bytes = cluster.info()["heap_bytes"]
    with pytest.raises(MemoryError, match="SHMEM_SYMMETRIC_HEAP_SIZE"):
        cluster.empty(heap_bytes + 1, "uint8")
    first = cluster.empty((1 << 20,), "uint8")
    first[...], address = 1, first.ctypes.data
    del first
    again = cluster.empty(1 << 20, "uint8")
    assert again.ctypes.data == address and not again.any()
    cluster.iallreduce(again, out=again)
    del again
    assert cluster.empty(1 << 20, "uint8").ctypes.data == address


@pytest.mark.parametrize(
    ("error", "message", "wrong"),
    [
        (ValueError, "root is", lambda: cluster.broadcast([1], SIZE)),
        (TypeError, "root is", lambda: cluster.gather([1], "0")),
        (ValueError, "op is 'mean'", lambda: cluster.allreduce([1], "mean")),
        (TypeError, "cannot give float64", lambda: cluster.iallreduce([1.5], "xor")),
        (ValueError, "out has shape", lambda: cluster.allreduce([1], out=np.zeros(2, "int64"))),
        (ValueError, "first axis", lambda: cluster.scatter(np.zeros(SIZE + 1))),
        (ValueError, "single number", lambda: cluster.alltoall(1)),
        (ValueError, "counts add up", lambda: cluster.alltoallv([1], [2] * SIZE)),
        (ValueError, "from 0 up", lambda: cluster.allgatherv([1], [-1] * SIZE)),
        (ValueError, "sends itself", lambda: cluster.alltoallv([1] * SIZE, [1] * SIZE, [2] * SIZE)),
        (ValueError, "transfer is", lambda: cluster.set_transfer("dma")),
        (ValueError, "shape is -1", lambda: cluster.empty(-1)),
    ],
)
def test_a_refused_call_leaves_the_job_usable(error, message, wrong):
    with pytest.raises(error, match=message):
        wrong()
    assert cluster.allreduce(1) == SIZE


def test_both_forms_show_their_arguments():
    assert list(inspect.signature(cluster.iallreduce).parameters) == ["x", "op", "out"]
    assert cluster.iallreduce.__name__ == "iallreduce" and "order of rank" in cluster.allreduce.__doc__
