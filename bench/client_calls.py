"""Times a server's tables from C and Python, over TCP and the Unix socket, beside Valkey's MGET. Prints CSV.

PYTHONPATH=build/python python bench/client_calls.py build valkey-server [SECONDS_A_CASE]
"""

import contextlib
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import hotkeel as hk

KEYS = 1 << 20


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def serving(ready: Path, *command: object) -> Iterator[None]:
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL) as server:
        try:
            while not ready.exists() and server.poll() is None:
                time.sleep(0.01)
            time.sleep(0.1)
            yield
        finally:
            server.kill()


def time_calls(door: str, name: str, n: int, call: Callable[[int], object], seconds: float) -> None:
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < seconds:
        call(len(marks) * n % (KEYS - n + 1))
        marks.append(time.perf_counter())
    median, tail = np.percentile(np.diff(marks) * 1e6, [50, 99])
    print(f"{door},python/{name}/64B/{n},1,{median:.1f},{tail:.1f},{(len(marks) - 1) * n / (marks[-1] - marks[0]):.0f}")


def time_python(door: str, address: str, seconds: float) -> None:
    """On the table that the C program leaves."""
    keys = np.random.default_rng(0).permutation(KEYS)
    rows = keys[:, None] + np.arange(8)
    with hk.connect(address) as db:
        table = db.table("bench")
        assert np.array_equal(table.get(keys)[0], rows)

        def time_batches(n: int) -> None:
            time_calls(door, "get", n, lambda at: table.get(keys[at : at + n]), seconds)
            time_calls(door, "put", n, lambda at: table.put(keys[at : at + n], rows[at : at + n]), seconds)

        for n in 1, 1000, KEYS:
            time_batches(n)
        time_calls(door, "items", KEYS, lambda _: table.items(), seconds)


def main(build: str, valkey: str, seconds: str = "1") -> None:
    print("door,case,clients,median_us,p99_us,keys_a_second", flush=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as servers:
        ours, theirs = Path(folder, "hotkeel.sock"), Path(folder, "valkey.sock")
        our_port = free_port()
        hotkeel = Path(build, "hotkeel")
        servers.enter_context(serving(ours, hotkeel, "serve", "--no-persist", "--port", our_port, "--socket", ours))
        their_port = free_port()
        options = ["--bind", "127.0.0.1", "--save", "", "--dir", folder]
        servers.enter_context(serving(theirs, valkey, "--port", their_port, "--unixsocket", theirs, *options))
        doors = {"tcp": (f"127.0.0.1:{our_port}", f"127.0.0.1:{their_port}"), "socket": (str(ours), str(theirs))}
        for door, addresses in doors.items():
            subprocess.run([Path(build, "client_calls"), door, *addresses, seconds], check=True)
            time_python(door, addresses[0], float(seconds))
            sys.stdout.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
