"""`hotkeel serve` beside Valkey: each on the same cores, by turns, with the same durability. Prints CSV."""

import argparse
import contextlib
import csv
import ctypes
import fnmatch
import os
import resource
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from server_cases import COMMANDS, HEADLINES, PLAIN, SHAPES, UNITS, Case, Family, hk_put

ROOT = Path(__file__).resolve().parents[1]
CORES = sorted(os.sched_getaffinity(0))

Row = tuple[str, str, float, float]  # The case, its unit, hotkeel's figure and Valkey's.


def find_valkey(build: Path) -> str:
    if found := shutil.which("valkey-server"):
        return found
    return subprocess.check_output([ROOT / "scripts/install-valkey", build], text=True).strip()


def confine(cores: list[int]) -> None:
    """For a new child: it runs on these cores, and is killed when this process ends, however that happens."""
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, ctypes.c_ulong(signal.SIGKILL))
    os.sched_setaffinity(0, cores)


def stop(*_: object) -> None:
    """Unwinds, which removes the servers' folders. `timeout` sends its signal twice."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit(1)


class Server:
    def __init__(self, program: str, durable: bool, folder: str, options: argparse.Namespace) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        if program == "hotkeel":
            self.line = [str(options.build / "hotkeel"), "serve", "--device", options.device]
            self.line += [] if durable else ["--no-persist"]
        else:
            self.line = [find_valkey(options.build), "--save", "", "--bind", "127.0.0.1", "--appendfsync", "always"]
            self.line += ["--appendonly", "yes" if durable else "no", "--io-threads", str(options.cores)]
        self.folder, self.options = folder, options
        # The core before the server's may be another thread of the same one.
        self.client_cores = CORES[: -options.cores - 1] or CORES[:1]

    def start(self) -> None:
        began = time.perf_counter()
        self.process = subprocess.Popen(
            [*self.line, "--port", str(self.port)],
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: confine(CORES[-self.options.cores :]),
            start_new_session=True,
        )
        while not self.is_up():
            if self.process.poll() is not None:
                sys.exit(f"{self.line[0]} did not start")
            time.sleep(0.001)
        self.start_us = (time.perf_counter() - began) * 1e6

    def kill(self) -> None:
        os.killpg(self.process.pid, 9)  # With Valkey's child, if it is rewriting its log.
        self.process.wait()

    def ask(self, line: str) -> bytes:
        with socket.create_connection(("127.0.0.1", self.port)) as link:
            link.sendall(f"{line}\r\n".encode())
            return link.recv(1 << 16)

    def time_us(self, line: str) -> float:
        began = time.perf_counter()
        assert self.ask(line) == b"+OK\r\n"
        return (time.perf_counter() - began) * 1e6

    def is_up(self) -> bool:
        with contextlib.suppress(OSError):
            return self.ask("EXISTS nothing") == b":0\r\n"
        return False

    def settle(self) -> None:
        """Compaction that one turn set off must not take the core in the other server's."""
        while b"_in_progress:1" in self.ask("INFO persistence"):
            time.sleep(0.02)

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    def load(self, case: Case, seconds: float) -> list[float]:
        """Gives a figure for each of UNITS."""
        numbers = (case.family.count or self.options.keys, case.skew, case.connections, min(len(self.client_cores), 8))
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "request").write_bytes(case.request.encode())
            Path(folder, "reply").write_bytes(case.reply.encode())
            line = [self.options.build / "server_load", self.port, "request", "reply", *numbers, seconds]
            output = subprocess.check_output(
                list(map(str, line)), cwd=folder, preexec_fn=lambda: confine(self.client_cores)
            )
        rate, *times = map(float, output.split())
        return [rate * case.steps, *times]


@contextlib.contextmanager
def both_started(durable: bool, options: argparse.Namespace) -> Iterator[tuple[Server, Server]]:
    with contextlib.ExitStack() as stack:
        ours, theirs = (
            Server(program, durable, stack.enter_context(tempfile.TemporaryDirectory(dir=options.dir)), options)
            for program in ("hotkeel", "valkey")
        )
        for server in ours, theirs:
            server.start()
            stack.callback(server.kill)
        yield ours, theirs


def time_case(ours: Server, theirs: Server, case: Case, options: argparse.Namespace) -> Iterator[Row]:
    turns: list[list[list[float]]] = [[], []]
    for _ in range(options.repeats):
        for results, server, asked in zip(turns, (ours, theirs), (case, case.for_valkey or case), strict=True):
            ours.settle()
            theirs.settle()
            results.append(server.load(asked, options.seconds))
    for unit in case.units:
        figures = [statistics.median(result[UNITS.index(unit)] for result in results) for results in turns]
        yield case.name, unit, figures[0], figures[1]


def time_cases(cases: list[Case], durable: bool, options: argparse.Namespace) -> Iterator[Row]:
    with both_started(durable, options) as (ours, theirs):
        yield "start-empty", "us", ours.start_us, theirs.start_us
        fills = [each.load(PLAIN.fill(), 0) for each in (ours, theirs)]
        yield from (("fill-by-mset-1000", UNITS[i], fills[0][i], fills[1][i]) for i in (0, 3))
        if durable:
            for server in ours, theirs:
                server.settle()
                server.kill()
                server.start()
            yield "restart", "us", ours.start_us, theirs.start_us
            yield "save", "us", ours.time_us("SAVE"), theirs.time_us("SAVE")
        if any(case.for_valkey for case in cases):
            ours.ask("HK.CREATE items DTYPE uint8 DIM 64")
            ours.load(hk_put(1000), 0)
        stored: set[Family] = {PLAIN}
        for case in cases:
            for server in (ours, theirs) if case.family not in stored else ():
                server.load(case.family.fill(), 0)
            stored.add(case.family)
            yield from time_case(ours, theirs, case, options)
        yield "flushall", "us", ours.time_us("FLUSHALL"), theirs.time_us("FLUSHALL")


def weigh(options: argparse.Namespace) -> Iterator[Row]:
    """Over a doubling, since both indexes grow in steps."""
    with both_started(False, options) as servers:
        empty = {server: server.resident_bytes() for server in servers}
        for keys in (options.keys * halves // 2 for halves in range(4, 9)):
            for server in servers:
                server.load(replace(PLAIN, count=keys).fill(), 0)
            time.sleep(1.2)  # Both give freed memory back on a timer.
            grown = [round((server.resident_bytes() - before) / keys, 1) for server, before in empty.items()]
            yield f"memory/{keys}-keys", "bytes a key", grown[0], grown[1]


def measure(options: argparse.Namespace) -> Iterator[Row]:
    def is_wanted(name: str) -> bool:
        return any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns)

    for prefix, durable in ("cache/", False), ("durable/", True):
        cases = HEADLINES + COMMANDS + SHAPES if options.sweep else HEADLINES
        cases = [case for case in cases if is_wanted(prefix + case.name) and (case.writes or not durable)]
        for name, unit, ours, theirs in time_cases(cases, durable, options) if cases else ():
            yield prefix + name, unit, ours, theirs
    if is_wanted("memory/") and not options.sweep:
        yield from weigh(options)


def sweep_row(name: str, unit: str, ours: float, theirs: float, options: argparse.Namespace) -> list[str]:
    if unit == "keys/s":
        ours, theirs = 1e6 / ours, 1e6 / theirs
    elif unit != "us":
        name += "-" + unit.split()[0]
    place = f"resp/{options.cores}-cores/{options.keys}-keys/{name}"
    return [place, options.device, f"{ours:.4g}", "valkey", f"{theirs:.4g}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="globs of case names, such as 'cache/*'")
    parser.add_argument("--sweep", action="store_true", help="every command and shape, as microseconds for each")
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default=ROOT / "build")
    parser.add_argument("--dir", default=".", help="a folder on the disk to measure")
    parser.add_argument("--device", default="cpu", help="of the typed table")
    parser.add_argument("--cores", type=int, default=1, help="for each server; Valkey gets as many I/O threads")
    parser.add_argument("--keys", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=1.0, help="of each turn")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, stop)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    print("case,device,hotkeel_us,peer,peer_us" if options.sweep else "case,unit,hotkeel,valkey,ratio")
    for name, unit, ours, theirs in measure(options):
        headline = [name, unit, f"{ours:.7g}", f"{theirs:.7g}", f"{ours / theirs:.2f}"]
        writer.writerow(sweep_row(name, unit, ours, theirs, options) if options.sweep else headline)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
