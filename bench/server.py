"""`hotkeel serve` beside Valkey: each on the same cores, by turns, with the same durability. Prints CSV."""

import argparse
import contextlib
import csv
import fnmatch
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CORES = sorted(os.sched_getaffinity(0))
UNITS = ("keys/s", "median us", "p99 us", "longest us")


@dataclass(frozen=True)
class Case:
    name: str
    command: str
    width: int = 1
    depth: int = 1
    connections: int = 50
    valkey_command: str | None = None
    units: tuple[str, ...] = UNITS[:1]


CACHE_CASES = [
    Case("get-alone", "GET", connections=1, units=UNITS[1:3]),
    Case("set-alone", "SET", connections=1, units=UNITS[1:3]),
    Case("get-50-clients", "GET"),
    Case("set-50-clients", "SET"),
    *(Case(f"get-pipelined-{depth}", "GET", depth=depth) for depth in (16, 64, 256)),
    *(Case(f"set-pipelined-{depth}", "SET", depth=depth) for depth in (16, 64, 256)),
    Case("mget-1000", "MGET", width=1000, connections=8),
    Case("hk.get-1000", "HK.GET", width=1000, connections=8, valkey_command="MGET"),
]
DURABLE_CASES = [case for case in CACHE_CASES if case.command == "SET"]


def find_valkey(build: Path) -> str:
    if found := shutil.which("valkey-server"):
        return found
    return subprocess.check_output([ROOT / "scripts/install-valkey", build], text=True).strip()


class Server:
    def __init__(self, process: subprocess.Popen[bytes], port: int, options: argparse.Namespace) -> None:
        self.process, self.port, self.build = process, port, options.build
        # The core before the server's may be another thread of the same one.
        self.client_cores = CORES[: -options.cores - 1] or CORES[:1]

    def ask(self, line: str) -> bytes:
        with socket.create_connection(("127.0.0.1", self.port)) as link:
            link.sendall(f"{line}\r\n".encode())
            return link.recv(1 << 16)

    def is_up(self) -> bool:
        with contextlib.suppress(OSError):
            return self.ask("PING") == b"+PONG\r\n"
        return False

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    def load(self, command: str, keys: int, case: Case, seconds: float) -> list[float]:
        numbers = (keys, case.width, case.depth, case.connections, min(len(self.client_cores), 8), seconds)
        line = [str(self.build / "server_load"), str(self.port), command, *map(str, numbers)]
        output = subprocess.check_output(line, preexec_fn=lambda: os.sched_setaffinity(0, self.client_cores))
        return [float(word) for word in output.split()]

    def fill(self, command: str, keys: int) -> list[float]:
        return self.load(command, keys, Case("fill", command, width=1000, connections=4), 0)


@contextlib.contextmanager
def started(program: str, durable: bool, options: argparse.Namespace) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    if program == "hotkeel":
        line = [str(options.build / "hotkeel"), "serve", "--device", "cpu", *([] if durable else ["--no-persist"])]
    else:
        line = [find_valkey(options.build), "--save", "", "--bind", "127.0.0.1", "--appendfsync", "always"]
        line += ["--appendonly", "yes" if durable else "no", "--io-threads", str(options.cores)]
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        process = subprocess.Popen(
            [*line, "--port", str(port)],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: os.sched_setaffinity(0, CORES[-options.cores :]),
            start_new_session=True,
        )
        try:
            server = Server(process, port, options)
            while not server.is_up():
                if process.poll() is not None:
                    sys.exit(f"{program} did not start")
                time.sleep(0.01)
            yield server
        finally:
            os.killpg(process.pid, 9)  # With Valkey's child, if it is rewriting its log.
            process.wait()


def settle(server: Server) -> None:
    """Compaction that one turn set off must not take the core in the other server's."""
    while b"_in_progress:1" in server.ask("INFO persistence"):
        time.sleep(0.02)


def time_case(ours: Server, theirs: Server, case: Case, options: argparse.Namespace) -> Iterator[list[object]]:
    turns: list[list[list[float]]] = [[], []]
    for _ in range(options.repeats):
        for results, server, command in zip(turns, (ours, theirs), (None, case.valkey_command), strict=True):
            settle(ours)
            settle(theirs)
            results.append(server.load(command or case.command, options.keys, case, options.seconds))
    for unit in case.units:
        yield [unit, *(statistics.median(result[UNITS.index(unit)] for result in results) for results in turns)]


def time_cases(durable: bool, options: argparse.Namespace) -> Iterator[list[object]]:
    prefix = "durable/" if durable else "cache/"
    cases = DURABLE_CASES if durable else CACHE_CASES
    cases = [case for case in cases if fnmatch.fnmatch(prefix + case.name, options.pattern)]
    if not cases:
        return
    with started("hotkeel", durable, options) as ours, started("valkey", durable, options) as theirs:
        fills = [each.fill("MSET", options.keys) for each in (ours, theirs)]
        yield from ([prefix + "fill-by-mset-1000", UNITS[i], *(fill[i] for fill in fills)] for i in (0, 3))
        for case in cases:
            if case.command == "HK.GET":
                ours.ask("HK.CREATE items DTYPE uint8 DIM 64")
                ours.fill("HK.PUT", options.keys)
            yield from ([prefix + case.name, *row] for row in time_case(ours, theirs, case, options))


def weigh(options: argparse.Namespace) -> Iterator[list[object]]:
    """Over a doubling, since both indexes grow in steps."""
    if not fnmatch.fnmatch("memory/", options.pattern):
        return
    with started("hotkeel", False, options) as ours, started("valkey", False, options) as theirs:
        empty = {server: server.resident_bytes() for server in (ours, theirs)}
        for keys in (options.keys * halves // 2 for halves in range(4, 9)):
            for server in empty:
                server.fill("MSET", keys)
            time.sleep(1.2)  # Both give freed memory back on a timer.
            grown = (round((server.resident_bytes() - before) / keys, 1) for server, before in empty.items())
            yield [f"memory/{keys}-keys", "bytes a key", *grown]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*", help="a glob of case names, such as 'cache/*'")
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default=ROOT / "build")
    parser.add_argument("--dir", default=".", help="a folder on the disk to measure")
    parser.add_argument("--cores", type=int, default=1, help="for each server; Valkey gets as many I/O threads")
    parser.add_argument("--keys", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=1.0, help="of each turn")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["case", "unit", "hotkeel", "valkey", "ratio"])
    for rows in (time_cases(False, options), time_cases(True, options), weigh(options)):
        for *names, ours, theirs in rows:
            assert isinstance(ours, float) and isinstance(theirs, float)
            writer.writerow([*names, f"{ours:.10g}", f"{theirs:.10g}", f"{ours / theirs:.2f}"])
            sys.stdout.flush()


if __name__ == "__main__":
    main()
