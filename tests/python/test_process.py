"""Threads, fork, exit, imports and leaks."""

import gc
import os
import subprocess
import sys
import textwrap
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hotkeel as hk
from libraries import ON_GPU


def run_script(script):
    code = "import numpy as np, hotkeel as hk, os, sys, threading\n" + textwrap.dedent(script)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_importing_and_cpu_tables_start_neither_cuda_nor_other_libraries():
    script = """
        hk.Table(device="cpu").get(np.arange(3))
        print("libcuda.so" in open("/proc/self/maps").read())
        print(bool({"torch", "jax", "cupy", "pandas"} & set(sys.modules)))
    """
    assert run_script(script) == ["False", "False"]


def test_the_gil_is_released_during_a_call():
    table, keys, rows = hk.Table(), np.arange(100_000), np.zeros(100_000, "float32")
    other_thread_ran, start = [], threading.Event()
    other = threading.Thread(target=lambda: other_thread_ran.append(start.wait()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # So the other thread runs only if this one lets go.
    try:
        start.set()
        for _ in range(2000):
            if not other_thread_ran:
                table.put(keys, rows)
        assert other_thread_ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_threads_share_a_table():
    table, keys = hk.Table(dtype="int64"), np.arange(2000)

    def count(thread):
        for step in range(20):
            table.add(keys, np.ones_like(keys))
            table.put([-1 - thread * 20 - step], [7])
            stored, rows = table.items()
            assert len(set(rows[stored >= 0])) == 1
            assert (rows[stored < 0] == 7).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(4)))
    assert (table.get(keys)[0] == 80).all()
    assert len(table) == 2080


def test_closing_while_other_threads_call():
    keys = np.arange(20_000)

    def use(table, started):
        table.put(keys, keys)
        started.wait()
        with pytest.raises(hk.Error, match="the table is closed"):
            for _ in range(1_000_000):
                table.put(keys, keys)
                assert (table.get(keys)[0] == keys).all()

    with ThreadPoolExecutor(3) as pool:
        for _ in range(10):
            table, started = hk.Table(dtype="int64"), threading.Barrier(4, timeout=60)
            users = [pool.submit(use, table, started) for _ in range(3)]
            started.wait()
            table.get(keys)
            table.close()
            table.close()
            for user in users:
                user.result()


def test_closing_from_inside_an_argument():
    table = hk.Table()

    class Closes:
        def __array__(self, dtype=None, copy=None):
            table.close()
            return np.arange(3)

    with pytest.raises(hk.Error, match="closed"):
        table.get(Closes())


def test_a_cpu_table_works_after_fork_even_in_the_middle_of_a_write():
    script = """
        import signal
        table, keys, stop = hk.Table(dtype="int64", device="cpu"), np.arange(200_000), threading.Event()
        table.put(keys, keys)
        def write():
            while not stop.is_set():
                table.put(keys, keys)
        threading.Thread(target=write).start()
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(30)
                table.add(keys, keys)
                os._exit(0 if (table.get(keys)[0] == 2 * keys).all() else 1)
            print(os.waitpid(child, 0)[1])
        stop.set()
    """
    assert run_script(script) == ["0"] * 5


@pytest.mark.gpu
def test_a_gpu_table_raises_after_fork():
    script = """
        import signal
        table = hk.Table()
        table.put([1], [2])
        table.get([1])
        if (child := os.fork()) == 0:
            signal.alarm(30)
            for call in (lambda: table.get([1]), lambda: table.put([1], [3]), table.items, table.sync):
                try:
                    call()
                except hk.Error as error:
                    print("fork" in str(error))
            table.close()
            sys.exit()
        print(os.waitpid(child, 0)[1], table[1])
    """
    assert run_script(script) == ["True"] * 4 + ["0", "2.0"]


def test_exit_while_a_daemon_thread_calls():
    script = """
        table, busy = hk.Table(), threading.Event()
        table.put([1], [2])
        def read():
            while True:
                table.get([1])
                busy.set()
        threading.Thread(target=read, daemon=True).start()
        print(busy.wait())
    """
    assert run_script(script) == ["True"]


def test_no_path_leaks_an_object(lib):
    table, texts = hk.Table(2, "bfloat16"), hk.Table(None, "bytes", "pair", key_columns={"a": "text", "b": "time"})
    keys, narrow, rows = lib.array([1, 2]), lib.array([1, 2], "int32"), lib.array([[1, 2], [3, 4]])
    strided_out = np.zeros((2, 4), "float32")[:, ::2]

    def every_path():
        table.put(keys, rows)
        table.get(narrow, default=np.float32(1))
        table.get([1, 2], out=strided_out)
        table.items(like=keys)
        table.delete(keys)
        texts.put([("a", 1)], ["row"])
        texts.get([("a", 1)], default=None)
        texts.entity_names([1])
        for wrong in (lambda: table.put(keys, keys), lambda: table.get(keys, out=rows), lambda: table.get([[1], 2])):
            with pytest.raises((TypeError, ValueError)):
                wrong()

    def usage(rounds):
        for _ in range(rounds):
            every_path()
        gc.collect()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()  # They keep the names that NumPy looks up.
        return tracemalloc.get_traced_memory()[0], [sys.getrefcount(x) for x in (keys, narrow, rows, strided_out)]

    usage(3)
    tracemalloc.start()
    before, after = usage(50), usage(300)
    tracemalloc.stop()
    assert after[1] == before[1]
    assert after[0] - before[0] < 300 * 32


def resident_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.slow
def test_a_million_calls_leak_nothing(mutable_lib):
    table = hk.Table(dim=4)
    table.reserve(100_000)
    keys, rows = mutable_lib.array([1, 2, 3]), mutable_lib.array(np.ones((3, 4)), "float32")
    free_gpu_bytes = pytest.importorskip("torch").cuda.mem_get_info if ON_GPU else lambda: [0]
    # On a GPU the libraries share the million.
    rounds = (1_000_000 // 3 if ON_GPU else 1_000_000) // 20 + 1

    def usage(rounds):
        for _ in range(rounds):
            table.put(keys, rows)
            for _ in range(6):
                table.get(keys)
                table.get(keys, out=rows)
                table.contains(keys)
            table.add(keys, rows)
        table.sync()
        return resident_bytes(), -free_gpu_bytes()[0], sys.getrefcount(keys) + sys.getrefcount(rows)

    before, halfway, after = usage(500), usage(rounds // 2), usage(rounds // 2 + 1)
    # A leak shows in both halves. The kernel may at any time fill out 16 MiB of sparse huge pages.
    assert min(halfway[0] - before[0], after[0] - halfway[0]) < 2**20
    assert after[1:] == before[1:]
