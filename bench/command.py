"""Times the hotkeel command on made-up files, beside pandas. Prints CSV; see docs/performance/command-line.md."""

import argparse
import fnmatch
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

Columns = dict[str, Any]
THREADS = len(os.sched_getaffinity(0))
HOURS = pd.date_range("2000-01-01", periods=1 << 18, freq="h").to_numpy("datetime64[s]")

# A child inherits its parent's peak of memory, so a small process starts the command.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=sys.stderr)
sys.exit(status != 0)
"""


def scatter(i: Any, salt: int, limit: int) -> Any:
    x = (i.astype(np.uint64) + np.uint64(salt << 40)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return ((x >> np.uint64(8)) % np.uint64(limit)).astype(np.int64)


def distinct(i: Any) -> Any:
    return i * 2654435761 % (1 << 33)


def second(i: Any) -> Any:
    return HOURS[0] + i * np.timedelta64(1, "s")


def text(*parts: Any) -> Any:
    return pc.binary_join_element_wise(*(p if isinstance(p, str) else pa.array(p).cast("string") for p in parts), "")


def numbers(i: Any) -> Columns:
    return {"stock": scatter(i, 1, 997), "price": scatter(i, 2, 999983) / 100, "ratio": scatter(i, 3, 999979) / 1e6}


def integers(i: Any) -> Columns:
    return {"id": distinct(i), **numbers(i)}


def repeats(i: Any) -> Columns:
    return integers(np.where((i % 100 == 0) & (i > 10**5), i // 2 | 1, i))


def records(i: Any) -> Columns:
    year = pa.array(1970 + scatter(i, 1, 53), mask=i % 50 == 0)
    maker = text("Sealed ball bearing by maker ", i % 35)
    return {"part": text("P", distinct(i)), "year": year, "kind": maker, "stock": scatter(i, 2, 997)}


def quoted(i: Any) -> Columns:
    note = text('Box of 12, marked "lot ', scatter(i, 1, 99991), '", keep dry')
    return {"user": text("user", distinct(i), "@example.org"), "visits": scatter(i, 2, 997), "note": note}


def series(i: Any) -> Columns:
    return {"time": second(i), **numbers(i)}


def pairs(i: Any) -> Columns:
    return {"station": text("S", i % 2000), "hour": HOURS[i // 2000], **numbers(i)}


def vectors(i: Any) -> Columns:
    return {"id": i, **{f"x{c}": scatter(i, c, 1 << 53) / 2**52 - 1 for c in range(64)}}


def survey(i: Any) -> Columns:
    return {"id": i, **{f"q{c}": scatter(i, c, 10 ** (1 + c % 4)) for c in range(100)}}


@dataclass
class Shape:
    make: Callable[[Any], Columns]
    keys: list[str]
    values: list[str]
    indexes: list[str]


NUMBERS = ["stock", "price", "ratio"]
SHAPES = [
    Shape(integers, ["id"], NUMBERS, ["hash", "ordered"]),
    Shape(repeats, ["id"], NUMBERS, ["hash"]),
    Shape(records, ["part"], ["year", "stock"], ["hash"]),
    Shape(quoted, ["user"], ["note"], ["hash"]),
    Shape(series, ["time"], NUMBERS, ["ordered"]),
    Shape(pairs, ["station", "hour"], NUMBERS, ["hash", "ordered"]),
    Shape(vectors, ["id"], [f"x{c}" for c in range(64)], ["hash"]),
    Shape(survey, ["id"], ["q7", "q58"], ["hash"]),
]


def spell(columns: Columns, quote: bool = False) -> bytes:
    out = io.BytesIO()
    style = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quote else "none")
    pyarrow.csv.write_csv(pa.table(columns), out, style)
    return out.getvalue()


def write_file(shape: Shape, path: Path, megabytes: float) -> int:
    """Returns the number of rows."""

    def lines(first: int, end: int) -> bytes:
        return spell(shape.make(np.arange(first, end)), quote=shape.make is quoted)

    rows_a_megabyte = 1e9 / len(lines(10**6, 10**6 + 1000))
    rows, step = int(megabytes * rows_a_megabyte), int(4 * rows_a_megabyte)
    with path.open("wb") as file, ThreadPoolExecutor(THREADS) as pool:
        file.write(",".join(shape.make(np.arange(1))).encode() + b"\n")
        file.writelines(pool.map(lambda first: lines(first, min(first + step, rows)), range(0, rows, step)))
        os.fsync(file.fileno())
    return rows


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = call()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def write_plainly(path: Path, size: int) -> None:
    block = os.urandom(1 << 20)
    with path.open("wb", buffering=0) as file:
        for _ in range(0, size, len(block)):
            file.write(block)
        os.fsync(file.fileno())


def read_plainly(path: Path) -> None:
    block = bytearray(1 << 19)
    with path.open("rb", buffering=0) as file:
        while file.readinto(block):
            pass


class Bench:
    def __init__(self, options: argparse.Namespace, shape: Shape, folder: Path, megabytes: float) -> None:
        self.options, self.shape, self.megabytes = options, shape, megabytes
        self.source, self.table, self.keys, self.spare = (folder / name for name in ["csv", "hk", "keys", "spare"])
        self.keys.touch()
        self.rows = write_file(shape, self.source, megabytes)

    def run(self, words: list[str], stdout: int) -> tuple[bytes, list[float]]:
        if words[0] == "load":
            self.table.unlink(missing_ok=True)
        with self.keys.open() as keys:
            command = [sys.executable, "-S", "-c", LAUNCHER, self.options.hotkeel, *words]
            done = subprocess.run(command, stdin=keys, stdout=stdout, stderr=subprocess.PIPE, check=False)
        if done.returncode:
            sys.exit(done.stderr.decode())
        return done.stdout, [float(word) for word in done.stderr.splitlines()[-1].split()]

    def record(self, case: str, words: list[str], floor: Callable[[], float], peers: list[float]) -> None:
        runs = [self.run(words, subprocess.DEVNULL)[1] for _ in range(self.options.runs)]
        wall, processor, kibibytes = (statistics.median(figures) for figures in zip(*runs, strict=True))
        ours, least, pandas_c, pandas_arrow, pandas_whole = (
            f"{figure * 1e6:.0f}" if figure else "" for figure in [wall, floor(), *(peers or [0, 0, 0])]
        )
        times = [ours, "pandas" if peers else "", pandas_c, pandas_arrow, pandas_whole, least, f"{processor * 1e6:.0f}"]
        sizes = [self.rows, f"{self.table.stat().st_size / 1e6:.1f}", f"{kibibytes * 1024 / 1e6:.0f}"]
        print(f"{case}-{self.megabytes:g}MB", f"cpu-{THREADS}", *times, *sizes, sep=",", flush=True)

    def expect(self, words: list[str], wanted: Columns) -> None:
        answer = pyarrow.csv.read_csv(io.BytesIO(self.run(words, subprocess.PIPE)[0]))
        for name, column in wanted.items():
            column = pa.array(column)
            assert answer[name].cast(column.type).combine_chunks().equals(column), (words, name)

    def choose_keys(self, count: int) -> Columns:
        """Puts keys where the command's standard input is, and returns their rows."""
        rows = self.shape.make(scatter(np.arange(count), 9, self.rows))
        self.keys.write_bytes(spell({name: rows[name] for name in self.shape.keys}))
        return {name: rows[name] for name in self.shape.values}

    def read_with_pandas(self, engine: str) -> float:
        """The default engine uses threads only if it is given a str and reads every column, so it gets both ways."""
        wanted = self.shape.keys + self.shape.values
        is_all = len(wanted) == len(self.shape.make(np.arange(1)))
        choices = [None] if is_all else [wanted] if engine == "pyarrow" else [wanted, None]
        return min(
            seconds(partial(pd.read_csv, str(self.source), usecols=columns, engine=engine))
            for columns in choices * self.options.peer_runs
        )

    def finish_with_pandas(self, frame: pd.DataFrame, index: str) -> float:
        """The rest of what load does: the last row of each key, sorted if the table is, in a synced file."""

        def finish() -> object:
            table = frame.drop_duplicates(self.shape.keys, keep="last", ignore_index=True)
            if index == "ordered":
                table = table.sort_values(self.shape.keys, ignore_index=True)
            table.to_feather(self.spare, compression="uncompressed")
            with self.spare.open("rb") as file:
                os.fsync(file.fileno())
            return table

        elapsed = seconds(finish)
        self.spare.unlink()
        return elapsed

    def write_floor(self) -> float:
        elapsed = seconds(lambda: write_plainly(self.spare, self.table.stat().st_size))
        self.spare.unlink()
        return elapsed

    def load(self, index: str, peers: list[float]) -> None:
        columns = ["--key", ",".join(self.shape.keys), "--value", ",".join(self.shape.values)]
        words = ["load", str(self.source), *columns, "--index", index, "-o", str(self.table)]
        self.record(f"load/{self.shape.make.__name__}-{index}", words, self.write_floor, peers)
        self.expect(["get", str(self.table)], self.choose_keys(1000))

    def query(self, case: str, words: list[str], wanted: Columns) -> None:
        words = [words[0], str(self.table), *words[1:]]
        if wanted:
            self.expect(words, wanted)
        name = f"{case}/{self.shape.make.__name__}"
        self.record(name, words, lambda: seconds(lambda: read_plainly(self.table)), [])

    def look_up(self, command: str) -> None:
        wanted = self.choose_keys(1)
        self.query(f"{command}-one", [command, self.keys.read_text().strip()], wanted)
        self.query(f"{command}-a-tenth", [command], self.choose_keys(self.rows // 10))

    def query_series(self) -> None:
        stock = scatter(np.arange(self.rows), 1, 997)
        ends = [str(HOURS[0]), str(second(self.rows))]
        self.query("range-100", ["range", ends[0], str(second(99))], {"stock": stock[:100]})
        tenth = [ends[0], str(second(self.rows // 10 - 1))]
        self.query("range-a-tenth", ["range", *tenth], {"stock": stock[: self.rows // 10]})
        self.query("running-a-tenth", ["range", *tenth, "--running=sum"], {"stock": stock[: self.rows // 10].cumsum()})
        self.query("agg-all", ["agg", *ends, "--op=sum"], {"stock": [stock.sum()]})
        self.query("top-10", ["top", "-k10"], {"stock": np.sort(np.partition(stock, -10)[-10:])[::-1]})
        self.query("info", ["info"], {})

    def measure(self) -> None:
        engines = ["c", "pyarrow"] if self.options.peer_runs else []
        reads = [self.read_with_pandas(engine) for engine in engines]
        wanted = self.shape.keys + self.shape.values
        frame = pd.read_csv(self.source, usecols=wanted, engine="pyarrow") if reads else None
        for index in self.shape.indexes:
            self.load(index, [] if frame is None else [*reads, min(reads) + self.finish_with_pandas(frame, index)])
            if not self.options.queries:
                continue
            if (self.shape.make, index) in [(integers, "hash"), (records, "hash"), (pairs, "ordered")]:
                self.look_up("get" if index == "hash" else "floor")
            if self.shape.make is series:
                self.query_series()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hotkeel", help="the command's path")
    parser.add_argument("--megabytes", type=float, nargs="+", default=[1000], help="sizes of the files")
    parser.add_argument("--files", nargs="+", default=["*"], help="globs of the files' names")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peer-runs", type=int, default=2)
    parser.add_argument("--queries", action="store_true", help="also time queries of the tables")
    options = parser.parse_args()
    times = "hotkeel_us,peer,peer_us,pyarrow_engine_us,pandas_whole_job_us,floor_us,processor_us"
    print(f"case,device,{times},rows,table_mb,peak_mb")
    for megabytes in options.megabytes:
        for shape in SHAPES:
            if any(fnmatch.fnmatch(shape.make.__name__, glob) for glob in options.files):
                with tempfile.TemporaryDirectory() as folder:
                    Bench(options, shape, Path(folder), megabytes).measure()


if __name__ == "__main__":
    main()
