"""Times table calls through each door, beside those on a local table, whose results they must give. Prints CSV."""

import argparse
import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

LAUNCH = Path(__file__).resolve().parents[1] / "tests/coll/launch"
SERVERS = ("tcp", "socket", "durable")
CLUSTERS = {"1-owner": ("memory", "2"), "3-owners": ("memory", "4"), "3-owners-tcp": ("tcp", "4")}


@contextlib.contextmanager
def served(door: str, options: argparse.Namespace) -> Iterator[str]:
    """Gives the address."""
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        line = [options.build / "hotkeel", "serve", "--port", "0", "--socket", f"{folder}/socket"]
        line += ["--dir", f"{folder}/data"] if door == "durable" else ["--no-persist"]
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr
                (tcp,) = re.findall(r"127\.0\.0\.1:\d+", server.stderr.readline())
                yield tcp if door == "tcp" else f"{folder}/socket"
            finally:
                server.kill()


def sweep(door: str, options: argparse.Namespace) -> dict[str, list[str]]:
    """Each case's time, and the digest of its results."""
    with contextlib.ExitStack() as stack:
        line = [options.build / "client_calls", options.seconds, options.pattern]
        if door in SERVERS:
            line.append(stack.enter_context(served(door, options)))
        elif door in CLUSTERS:
            line = [LAUNCH, "openshmem", *CLUSTERS[door], options.build / "shards_bench", "calls", *line[1:]]
        rows = [row.split(",") for row in subprocess.check_output(line, text=True).split()]
    return {name: figures for name, *figures in rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("doors", nargs="*", default=[*SERVERS, *CLUSTERS], help="any of %(default)s")
    parser.add_argument("--pattern", default="*", help="a glob of case names, such as '*/put-*'")
    parser.add_argument("--build", type=Path, default="build")
    parser.add_argument("--dir", default=".", help="a folder on the disk to measure")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", default="0.05", help="for each case")
    options = parser.parse_args()
    os.environ["HOTKEEL_DEVICE"] = options.device
    print("case,device,hotkeel_us,peer,peer_us")
    local = sweep("local", options)
    for door in options.doors:
        for name, (time_us, digest) in sweep(door, options).items():
            assert digest == local[name][1], f"{door} gives other results for {name}"
            print(f"{door}/{name},{options.device},{time_us},local,{local[name][0]}", flush=True)


if __name__ == "__main__":
    main()
