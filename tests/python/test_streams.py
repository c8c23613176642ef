"""Calls on GPU arrays run on the library's current stream, wait for nothing, and can be captured."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hotkeel as hk
from libraries import CuPy, Jax, Torch

pytestmark = pytest.mark.gpu
KEYS = np.arange(10_000)


def filled_table():
    table = hk.Table(dtype="int64")
    table.reserve(20 * KEYS.size)
    table.put(KEYS, 2 * KEYS)
    return table


def test_calls_follow_a_busy_side_stream_without_waiting(stream_lib):
    lib, table = stream_lib, filled_table()
    source, keys, out = lib.array(KEYS), lib.array(-KEYS - 1), lib.array(0 * KEYS)
    narrow = lib.array(np.repeat(KEYS, 2), "int32")[::2]
    calls = {
        "put": lambda: table.put(keys, keys),
        "add": lambda: table.add(keys, keys),
        "converted": lambda: table.add(narrow, keys),
        "get": lambda: table.get(keys)[0],
        "host keys": lambda: table.get(KEYS, out=out),
        "delete": lambda: table.delete(keys),
    }
    with lib.side_stream() as is_idle:
        for _ in range(2):  # The first round loads kernels and fills the allocator, which may wait.
            results, idle_after = {}, []
            keys[...] = -1
            lib.keep_busy()
            keys[...] = source  # Still being produced when the calls are made.
            for name, call in calls.items():
                results[name] = call()
                idle_after += [name] * is_idle()
            assert_array_equal(lib.numpy(results["get"]), 3 * KEYS)
            assert_array_equal(lib.numpy(out), 3 * KEYS)
            assert lib.numpy(results["delete"]).all()
    assert idle_after == []


def test_a_host_call_sees_the_writes_that_its_thread_queued(stream_lib):
    table, keys = filled_table(), stream_lib.array(KEYS)
    with stream_lib.side_stream():
        stream_lib.keep_busy()
        table.put(keys, keys)
        assert table[7] == 7


def test_two_streams_at_once(stream_lib):
    lib, table = stream_lib, filled_table()
    first, second, ones = lib.array(KEYS[::2]), lib.array(KEYS[1::2]), lib.array(np.ones(KEYS.size // 2, int))
    with lib.side_stream():
        lib.keep_busy()
        for _ in range(20):
            table.add(first, ones)
        late = table.get(first)[0]
    for _ in range(20):
        table.add(second, ones)
    assert_array_equal(table.get(KEYS)[0], 2 * KEYS + 20)
    with lib.side_stream():
        assert_array_equal(lib.numpy(late), 2 * KEYS[::2] + 20)


def test_torch_and_cupy_on_two_streams():
    torch, cupy, table = Torch(), CuPy(), filled_table()
    source, keys, out = torch.array(KEYS), torch.array(0 * KEYS), cupy.array(0 * KEYS)
    with torch.side_stream(), cupy.side_stream():
        torch.keep_busy()
        keys[...] = source
        _, found = table.get(keys, out=out)
        keys.zero_()
        assert_array_equal(cupy.numpy(out), 2 * KEYS)
        assert cupy.numpy(found).all()


def test_jax_results_are_complete_on_return():
    jax, torch, table = Jax(), Torch(), filled_table()
    keys = jax.array(KEYS)
    table.get(keys)
    torch.keep_busy()
    assert_array_equal(jax.numpy(table.get(keys)[0]), 2 * KEYS)


def test_a_captured_get_survives_writes_and_growth(stream_lib):
    lib, table = stream_lib, filled_table()
    keys = lib.array(KEYS)
    table.get(keys)
    (rows, found), replay = lib.capture(lambda: table.get(keys, default=-1))
    table.put(np.arange(1, 2_000_000), np.arange(1, 2_000_000) + 5)
    table.delete([0])
    replay()
    assert_array_equal(lib.numpy(rows), np.where(KEYS > 0, KEYS + 5, -1))
    assert_array_equal(lib.numpy(found), KEYS > 0)


def test_capturing_anything_else_is_an_error_that_spares_the_graph(stream_lib):
    lib, table = stream_lib, filled_table()
    keys, unsigned = lib.array(KEYS), lib.array(KEYS, "uint64")

    def work():
        for call in (lambda: table.put(keys, keys), lambda: table.delete(keys), lambda: table.get(unsigned)):
            with pytest.raises(ValueError, match="captur"):
                call()
        return table.get(keys)[0]

    rows, replay = lib.capture(work)
    replay()
    assert_array_equal(lib.numpy(rows), 2 * KEYS)


def test_results_come_from_the_allocators_of_torch_and_cupy():
    torch, cupy, table = Torch(), CuPy(), filled_table()
    for lib, used_bytes in (
        (torch, torch.torch.cuda.memory_allocated),
        (cupy, cupy.cupy.get_default_memory_pool().used_bytes),
    ):
        keys = lib.array(KEYS)
        before = used_bytes()
        result = table.get(keys)
        assert 9 * KEYS.size <= used_bytes() - before < 10 * KEYS.size
        del result
        assert used_bytes() == before


def test_small_host_calls_leave_torch_free_to_synchronise_and_allocate():
    torch, table = Torch().torch, filled_table()
    for key in range(20):
        assert table[key] == 2 * key
        total = torch.ones(1 << 20, device="cuda").sum()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        assert total.item() == 1 << 20
