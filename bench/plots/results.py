"""The files in bench/results, as comparisons of hotkeel with the quickest peer that was recorded for each case."""

import csv
import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).resolve().parents[1] / "results"
SWEEP_COLUMNS = "case,device,hotkeel_us,peer,peer_us"


class Comparison(NamedTuple):
    device: str
    case: str
    ours_us: float
    peer: str
    peer_us: float

    @property
    def speed(self) -> float:
        """Below 1, hotkeel is the slower."""
        return self.peer_us / self.ours_us


@functools.cache
def rows(file: str) -> list[dict[str, str]]:
    with (FOLDER / f"{file}.csv").open(newline="") as lines:
        return list(csv.DictReader(lines))


def times(file: str, column: str = "median_us") -> dict[str, float]:
    return {row["case"]: float(row[column]) for row in rows(file) if row[column]}


def _baselines() -> Iterator[Comparison]:
    """Other baselines in these files are hotkeel's own variants."""
    for file, device in ("h100", "cuda"), ("cpu", "cpu"):
        for row in rows(file):
            if re.match("pinned|torch|pandas", peer := row["baseline"]):
                yield Comparison(device, row["case"], float(row["median_us"]), peer, float(row["baseline_us"]))


def _libraries(file: str) -> Iterator[Comparison]:
    """A peer marked "alone" does only a part of the job."""
    own = {row["case"]: float(row["median_us"]) for row in reversed(rows(file)) if row["library"].startswith("hotkeel")}
    recorded = {"cuda": times("h100") | own, "cpu": times("cpu") | own}
    for row in rows(file):
        case, peer = row["case"], row["library"]
        device = "cpu" if re.search("cpu|epyc", case + peer) else "cuda"
        if case in recorded[device] and not re.search("^hotkeel| alone$", peer):
            name = re.sub(r"( [\d.]+)? on (cpu|cuda)$", "", peer)
            yield Comparison(device, case, recorded[device][case], name, float(row["median_us"]))


def _pooling() -> Iterator[Comparison]:
    for row in rows("peers-pool"):
        case = "pool/{dtype}-{row_bytes}B-{keys}-bag-{bag}-{draw}".format_map(row)
        ours, theirs = float(row["pool_us"]), float(row["searchsorted_and_bag_us"])
        yield Comparison(row["device"], case, ours, "searchsorted and embedding_bag", theirs)


def _server() -> Iterator[Comparison]:
    for row in rows("server"):
        ours, theirs = float(row["hotkeel"]), float(row["valkey"])
        if row["unit"] == "keys/s":
            yield Comparison("cpu", f"server/{row['case']}", 1e6 / ours, "Valkey", 1e6 / theirs)
        elif row["unit"] in ("median us", "longest us"):
            case = f"server/{row['case']}" + "-longest" * (row["unit"] == "longest us")
            yield Comparison("cpu", case, ours, "Valkey", theirs)


def _collectives() -> Iterator[Comparison]:
    """On ordinary buffers, as Open MPI has them, and against the best of its settings."""
    by_variant = {(row["collective"], row["bytes"], row["variant"]): row for row in rows("collectives")}
    for (name, size, variant), row in by_variant.items():
        for form in ("blocking", "nonblocking") if variant == "private" else ():
            ours, theirs = float(row[f"{form}_us"]), float(by_variant[name, size, "mpi-best"][f"{form}_us"])
            yield Comparison("cpu", f"collective/{name}-{size}-{form}", ours, "Open MPI", theirs)


def _shards() -> Iterator[Comparison]:
    """Times are for one key, from the rate of all clients together."""
    rates = {(row["case"], row["variant"]): row["million_keys_a_second"] for row in rows("shards")}
    for (case, variant), rate in rates.items():
        if variant.startswith("mpi"):
            yield Comparison("cuda", f"shards/{case}", 1 / float(rates[case, "cuda:0"]), "MPI", 1 / float(rate))


def _sweep(file: str) -> Iterator[Comparison]:
    for row in rows(file):
        if row["peer_us"] and float(row["hotkeel_us"]):
            peers = {row["peer"]: row["peer_us"], "pandas with pyarrow": row.get("pyarrow_engine_us")}
            theirs, peer = min((float(time), peer) for peer, time in peers.items() if time)
            yield Comparison(row["device"], row["case"], float(row["hotkeel_us"]), peer, theirs)


def _quickest(found: Iterable[Comparison]) -> list[Comparison]:
    best: dict[tuple[str, str], Comparison] = {}
    for one in found:
        if one.peer_us < best.setdefault((one.device, one.case), one).peer_us:
            best[one.device, one.case] = one
    return list(best.values())


def benchmarks() -> list[Comparison]:
    """The cases that each feature's own page describes."""
    peers = [_libraries(f"peers-{name}") for name in ("separate", "tables", "tree", "scan", "topk")]
    parts = [_baselines(), *peers, _pooling(), _server(), _collectives(), _shards()]
    places = {case: place for place, case in enumerate(times("h100"))}
    return sorted(_quickest(one for part in parts for one in part), key=lambda one: places.get(one.case, len(places)))


def _swept() -> dict[str, list[Comparison]]:
    """Every file that starts with the columns of bench/sweep/harness.py, by name."""
    paths = sorted(FOLDER.glob("*.csv"))
    return {path.stem: list(_sweep(path.stem)) for path in paths if path.read_text().startswith(SWEEP_COLUMNS)}


def sweeps() -> dict[str, list[Comparison]]:
    """The swept cases whose peer is another program, by file."""
    others = {file: [one for one in found if one.peer != "local"] for file, found in _swept().items()}
    return {file: found for file, found in others.items() if found}


def doors() -> list[Comparison]:
    """Calls on a table elsewhere, beside the same calls on one in the caller's process."""
    return [one for found in _swept().values() for one in found if one.peer == "local"]
