"""Times calls from C and Python on a local table, and on a server's through each door. Prints CSV.

PYTHONPATH=build/python python bench/client_calls.py build [SECONDS_A_CASE]
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import hotkeel as hk

KEYS = 1 << 20


def time_calls(door: str, name: str, n: int, call: Callable[[int], object], seconds: float) -> None:
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < seconds:
        call(len(marks) * n % (KEYS - n + 1))
        marks.append(time.perf_counter())
    median, tail = np.percentile(np.diff(marks) * 1e6, [50, 99])
    print(f"{door},python/{name}-{n},1,{median:.1f},{tail:.1f},{(len(marks) - 1) * n / (marks[-1] - marks[0]):.0f}")


def time_python(door: str, table: hk.Table, seconds: float) -> None:
    keys = np.random.default_rng(0).permutation(KEYS)
    rows = keys[:, None] + np.arange(8)
    table.put(keys, rows)
    assert np.array_equal(table.get(keys)[0], rows)

    def time_batches(n: int) -> None:
        time_calls(door, "put", n, lambda at: table.put(keys[at : at + n], rows[at : at + n]), seconds)
        time_calls(door, "get", n, lambda at: table.get(keys[at : at + n]), seconds)

    for n in 1, 1000, KEYS:
        time_batches(n)
    time_calls(door, "items", KEYS, lambda _: table.items(), seconds)
    sys.stdout.flush()


def main(build: str, seconds: str = "1") -> None:
    print("door,case,threads,median_us,p99_us,keys_a_second", flush=True)
    subprocess.run([Path(build, "client_calls"), "local", seconds], check=True)
    time_python("local", hk.Table(dim=8, dtype="int64"), float(seconds))
    with tempfile.TemporaryDirectory() as folder:
        command = [f"{build}/hotkeel", "serve", "--no-persist", "--port", "0", "--socket", f"{folder}/socket"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr
                (tcp,) = re.findall(r"127\.0\.0\.1:\d+", server.stderr.readline())
                for door, address in ("tcp", tcp), ("socket", command[-1]):
                    subprocess.run([Path(build, "client_calls"), door, seconds, address], check=True)
                    time_python(door, hk.connect(address).table("bench"), float(seconds))
            finally:
                server.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
