"""Times `hotkeel load` against pandas.read_csv on made-up files. Usage: load_csv.py PATH_OF_HOTKEEL [ROWS]

hotkeel's time is the whole command, which also finds repeated keys and writes and syncs the snapshot. That of pandas is
the call alone, given the columns wanted.
"""

import io
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

RUNS = 5


def numbers(rows: int) -> Iterator[str]:
    yield "id,stock,price,ratio"
    for i in range(rows):
        yield f"{i * 397},{i * 7919 % 997},{i * 104729 % 999983 / 100},{i * 15485863 % 999979 / 1e6}"


def records(rows: int) -> Iterator[str]:
    yield "part,year,kind,maker,stock,note"
    for i in range(rows):
        year = "NA" if i % 50 == 0 else 1970 + i * 31 % 53
        yield f"P{i * 397:X},{year},Sealed ball bearing,Maker {i % 35},{i * 7919 % 997},Sold by the box"


def readings(rows: int) -> Iterator[str]:
    yield "station,hour,temp,wind,pressure"
    hours = pd.date_range("2020-01-01", periods=10000, freq="h").strftime("%Y-%m-%dT%H:%M:%SZ").tolist()
    for i in range(rows):
        yield f"S{i // 10000},{hours[i % 10000]},{i * 7919 % 9973 / 100},{i % 23 * 1.15078},{9800 + i % 499}"


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def compare(hotkeel: str, source: Path, keys: list[str], values: list[str], index: str) -> None:
    table = source.with_suffix(".hk")

    def ours() -> None:
        command = [hotkeel, "load", str(source), "--key", ",".join(keys), "--value", ",".join(values), "-o", str(table)]
        subprocess.run([*command, "--index", index], check=True, capture_output=True)

    def theirs() -> pd.DataFrame:
        return pd.read_csv(source, usecols=keys + values)

    ours()
    wanted = theirs()[keys + values][::1009].reset_index(drop=True)
    query = wanted[keys].to_csv(header=False, index=False).encode()
    answer = subprocess.run([hotkeel, "get", "--device=cpu", str(table)], input=query, check=True, capture_output=True)
    pd.testing.assert_frame_equal(pd.read_csv(io.BytesIO(answer.stdout)), wanted, check_dtype=False, rtol=1e-15)

    our_times, their_times = [], []
    for _ in range(RUNS):
        table.unlink()
        our_times.append(seconds(ours))
        their_times.append(seconds(theirs))
    ours_s, theirs_s = statistics.median(our_times), statistics.median(their_times)
    size_mb = source.stat().st_size / 1e6
    print(f"{source.stem},{index},{size_mb:.0f},{ours_s:.3f},{theirs_s:.3f}", flush=True)


def main() -> None:
    rows = int(sys.argv[2]) if len(sys.argv) > 2 else 3_000_000
    cases = [
        (numbers, ["id"], ["stock", "price", "ratio"], ["hash"]),
        (records, ["part"], ["year", "stock"], ["hash"]),
        (readings, ["station", "hour"], ["temp", "wind", "pressure"], ["hash", "ordered"]),
    ]
    print("file,index,megabytes,hotkeel_s,pandas_s")
    for lines, keys, values, indexes in cases:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, lines.__name__ + ".csv")
            source.write_text("\n".join(lines(rows)) + "\n")
            for index in indexes:
                compare(sys.argv[1], source, keys, values, index)


if __name__ == "__main__":
    main()
