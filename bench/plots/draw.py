#!/usr/bin/env python3
"""Redraws the plots in docs/performance/plots, and the marked tables of the pages, from bench/results."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import charts
import results
from results import Comparison

ROOT = Path(__file__).resolve().parents[2]
PLOTS = ROOT / "docs/performance/plots"
WORST_SHOWN = 5
UNITS = (1e6, "s"), (1e3, "ms"), (1, "µs"), (1e-3, "ns")

DOORS = """The last plot has no peer: it shows what a socket, shared memory or sharding adds to a call.

![Calls on a table elsewhere, beside a local table's](plots/doors.svg)"""

# The README's table: what was done, on which device, as which case, and the peer's name if not the recorded one.
HEADLINES = [
    ("Get 1 key, from host to host", "cuda", "resident/get-1", "Copy, launch, copy"),
    ("Get 1,000 keys, from host to host", "cuda", "resident/get-1000", "Copy, launch, copy"),
    ("Get 2^24 rows of 8 bytes", "cuda", "hash/hit-8B-16M", "cuCollections"),
    ("Get 2^24 rows of 32 bytes", "cuda", "hash/hit-32B-16M", None),
    ("Get 2^24 keys of an ordered table", "cuda", "tree/get-16M", None),
    ("Put 2^24 keys into an ordered table", "cuda", "tree/put-16M", None),
    ("Sum 2^22 rows of 256 bytes by id, in bags of 10", "cuda", "pool/float32-256B-4194304-bag-10-uniform", "PyTorch"),
    ("Running sums of 2^26 floats, in skewed segments", "cuda", "scan/segments-skewed", "CUB"),
    ("Top 2,048 of 2^28 floats", "cuda", "topk/256M-k2048", None),
    ("CPU: get 2^20 keys, on one thread", "cpu", "cpu/get-1M-threads-1", "Boost"),
    ("CPU: one core's time for a served `GET`, in pipelines of 64", "cpu", "server/cache/get-pipelined-64", None),
    ("CPU: allreduce 256 bytes among 8 processes", "cpu", "collective/allreduce-256-blocking", None),
]

# The rows of the README's plot: a name, a device, and a pattern for the cases.
AREAS = [
    ("Hash table / cuCollections, HierarchicalKV", "cuda", "hash/"),
    ("Host to host / copy, launch, copy", "cuda", "resident/|host/|.*/.*host-"),
    ("Ordered table / Thrust, CUB, MVGpuBTree", "cuda", "tree/(?!host-)"),
    ("Lookups and pooling / PyTorch", "cuda", "pool/|python/"),
    ("Scans / CUB, PyTorch", "cuda", "scan/"),
    ("Top-k / CUB, PyTorch", "cuda", "topk/"),
    ("Sharded table / the same behind MPI", "cuda", "shards/"),
    ("CPU tables / Abseil, Boost, NumPy, pandas", "cpu", "cpu/|tree/|python/"),
    ("CPU pooling, scans, top-k / NumPy, PyTorch", "cpu", "pool/|scan/|topk/"),
    ("Server / Valkey", "cpu", "server/"),
    ("Collectives / Open MPI at its best", "cpu", "collective/"),
]

SWEEPS = {
    "command": "CSV to table file / read_csv alone, best engine",
    "sweep-arrays": "Sweep of arrays / PyTorch, NumPy",
    "sweep-doors": "Sweep of server and cluster / Valkey, MPI",
    "sweep-tables": "Sweep of tables / PyTorch, NumPy, dict",
}

# Plots with a bar for each case: the file, a title, a device, and a pattern.
BARS = [
    ("tables", "Hash tables on an H100", "cuda", "hash/|resident/|host/"),
    ("ordered", "Ordered tables on an H100", "cuda", "tree/"),
    ("scan", "Scans and reductions on an H100", "cuda", "scan/"),
    ("topk", "Top-k on an H100", "cuda", r"topk/(sorted-16M|\d|logits)"),
    ("server", "The server", "cpu", "server/"),
]


def select(found: Iterable[Comparison], device: str, pattern: str) -> list[Comparison]:
    chosen = [one for one in found if one.device == device and re.match(pattern, one.case)]
    if not chosen:
        raise SystemExit(f"bench/results has no case on {device} that matches {pattern}, and has a peer")
    return chosen


def speeds_by(found: Iterable[tuple[str, Comparison]]) -> dict[str, list[float]]:
    groups = defaultdict(list)
    for name, one in found:
        groups[name].append(one.speed)
    return groups


def size_name(size: int) -> str:
    return f"{size >> 20} MiB" if size >> 20 else f"{size >> 10} KiB" if size >> 10 else f"{size} bytes"


def device_name(device: str) -> str:
    threads = re.fullmatch(r"cpu-(\d+)", device)
    return "GPU" if "cuda" in device else f"CPU x {threads[1]}" if threads else device.replace("cpu", "CPU")


def gets_by_keys(times: dict[str, float], pattern: str) -> list[tuple[float, float]]:
    sizes = {case: re.fullmatch(rf"(?:{pattern})/get-(\d+)([KM]?)(?:-threads-16)?", case) for case in times}
    return [(int(size[1]) << {"": 0, "K": 10, "M": 20}[size[2]], times[case]) for case, size in sizes.items() if size]


def draw_host_gets() -> str:
    curves = {
        "GPU table": gets_by_keys(results.times("h100"), "resident|host"),
        "CPU table, 16 threads": gets_by_keys(results.times("cpu"), "cpu"),
        "GPU, by copy, launch, copy": gets_by_keys(results.times("h100", "baseline_us"), "resident|host"),
    }
    return charts.lines("Microseconds for a get, from host keys to host rows", "Keys in the call", curves)


def draw_cluster(found: Sequence[Comparison]) -> str:
    sizes = sorted((int(one.case.split("-")[-2]), one) for one in select(found, "cpu", "collective/"))
    named = [(f"Collectives of {size_name(size)}" if size else "Barrier", one) for size, one in sizes]
    for one in select(found, "cuda", "shards/"):
        call = re.split("[-/]", one.case)[1]
        named.append((f"Sharded table: {call}, {'one client' if one.case.endswith('-1') else 'several clients'}", one))
    return charts.spreads("The cluster: speed over MPI's", speeds_by(named))


def draw_sweep(title: str, found: Sequence[Comparison]) -> str:
    ranked = sorted(found, key=lambda one: device_name(one.device) != "GPU")
    groups = speeds_by((f"{one.case.split('/')[0]}, {device_name(one.device)}", one) for one in ranked)
    return charts.spreads(title, groups)


def draw_plots(found: Sequence[Comparison], sweeps: dict[str, list[Comparison]]) -> dict[str, str]:
    areas = {name: [one.speed for one in select(found, device, pattern)] for name, device, pattern in AREAS}
    areas |= {SWEEPS.get(file, file): [one.speed for one in sweep] for file, sweep in sweeps.items()}
    plots = {
        "overview": charts.spreads("hotkeel's speed over the quickest peer's, in every recorded case", areas),
        "host-gets": draw_host_gets(),
        "cluster": draw_cluster(found),
    }
    for name, title, device, pattern in BARS:
        cases = [(one.case.removeprefix("server/"), one.peer, one.speed) for one in select(found, device, pattern)]
        plots[name] = charts.bars(f"{title}: speed over the quickest peer's", cases)
    if doors := results.doors():
        plots["doors"] = draw_sweep("The cost of each door: speed over the same call on a local table", doors)
    return plots | {
        file: draw_sweep(f"{file}: speed over the quickest peer's", sweep) for file, sweep in sweeps.items()
    }


def duration(microseconds: float) -> str:
    value, unit = next((microseconds / size, unit) for size, unit in UNITS if microseconds >= size or unit == "ns")
    return f"{value:.{0 if value >= 99.5 else 1 if value >= 9.95 else 2}f} {unit}"


def table(first: str, cases: Iterable[tuple[str, Comparison]]) -> str:
    lines = [f"| {first} | hotkeel | Peer | Its time | Speed |", "|---|--:|---|--:|--:|"]
    for name, one in cases:
        cells = name, duration(one.ours_us), one.peer, duration(one.peer_us), charts.times(one.speed)
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def headlines(found: Sequence[Comparison]) -> str:
    chosen = [(name, select(found, device, re.escape(case) + "$")[0], peer) for name, device, case, peer in HEADLINES]
    return table("Work", [(name, one._replace(peer=peer or one.peer)) for name, one, peer in chosen])


def sweep_section(file: str, found: Sequence[Comparison]) -> str:
    worst = sorted((one for one in found if one.speed < 1), key=lambda one: one.speed)[:WORST_SHOWN]
    picture = f"[![{file}](plots/{file}.svg)](../../bench/results/{file}.csv)"
    losses = table("Worst cases", [(f"`{one.case}`, {device_name(one.device)}", one) for one in worst])
    return f"{picture}\n\n{losses}" if worst else picture


def with_section(page: Path, text: str) -> str:
    """The page, with `text` in place of what stands between its marks."""
    before, start, _, end, after = re.split(r"(<!-- .*draw\.py.* -->|<!-- end -->)", page.read_text())
    return f"{before}{start}\n\n{text}\n\n{end}{after}"


def render() -> dict[Path, str]:
    """What each file should hold."""
    found, sweeps = results.benchmarks(), results.sweeps()
    swept = [sweep_section(*sweep) for sweep in sweeps.items()] + [DOORS] * bool(results.doors())
    sections = {
        ROOT / "README.md": headlines(found),
        PLOTS.parent / "README.md": "\n\n".join(swept),
    }
    plots = {PLOTS / f"{name}.svg": plot for name, plot in draw_plots(found, sweeps).items()}
    return plots | {page: with_section(page, text) for page, text in sections.items()}


if __name__ == "__main__":
    files = render()
    PLOTS.mkdir(exist_ok=True)
    for stale in set(PLOTS.glob("*.svg")) - set(files):
        stale.unlink()
    for path, content in files.items():
        path.write_text(content)
