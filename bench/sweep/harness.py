"""Times many cases against the library that a user would otherwise pick, and ranks them, the worst first.

A file of cases is a program that ends with `main(cases)`:

    def cases(device: str) -> Iterator[Case]:
        for n in (1, 1000, 1_000_003):
            yield f"scan/flat-{n}", partial(flat_scan, n, device)   # Makes a Contest, if the filter wants it.

A time is the median wall time of a call from Python; on a GPU it includes the wait for the result.
"""

import argparse
import os
import re
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

COLUMNS = "case,device,hotkeel_us,peer,peer_us"
_MOST_CALLS = 50
_FEWEST_CALLS = 2  # The first may need new pages, since the warm-up's result is kept.
_SPIN_SECONDS = 0.02  # So long do PyTorch's threads keep their cores after a call.
_WORST_SHOWN = 25

Call: TypeAlias = Callable[[], Any]


def as_tensor(array: Any) -> Any:
    return array if isinstance(array, torch.Tensor) else torch.from_numpy(np.ascontiguousarray(array))


def equal(ours: Any, theirs: Any) -> bool:
    """Whether two arrays of NumPy or PyTorch, or tuples of them, hold the same numbers."""
    if isinstance(ours, tuple):
        return all(equal(*pair) for pair in zip(ours, theirs, strict=True))
    first, second = as_tensor(ours).reshape(-1), as_tensor(theirs).reshape(-1)
    return bool(torch.equal(first, second.to(first)))


@dataclass
class Contest:
    """One piece of work, as hotkeel and as each peer does it. The quickest peer is recorded."""

    ours: Call
    peers: Mapping[str, Call]
    agree: Callable[[Any, Any], bool] = equal  # Is given our result and the first peer's.
    reset: Call = lambda: None  # Runs untimed before every call, for calls that change something.
    cold: bool = False  # Time each library's first call alone.


Case: TypeAlias = tuple[str, Callable[[], Contest]]


class Row(NamedTuple):
    case: str
    device: str
    hotkeel_us: float
    peer: str
    peer_us: float

    @property
    def ratio(self) -> float:
        return self.hotkeel_us / self.peer_us

    def __str__(self) -> str:
        return f"{self.case},{self.device},{self.hotkeel_us:.1f},{self.peer},{self.peer_us:.1f}"


@dataclass
class _Clock:
    wait: Call
    seconds: float  # For the timed calls of one library in one case.

    def once(self, call: Call, reset: Call) -> tuple[float, Any]:
        reset()
        self.wait()
        start = time.perf_counter()
        result = call()
        self.wait()
        return time.perf_counter() - start, result

    def measure_first(self, call: Call, reset: Call) -> tuple[float, Any]:
        seconds, result = self.once(call, reset)
        return 1e6 * seconds, result

    def measure(self, call: Call, reset: Call) -> tuple[float, Any]:
        """Microseconds, and the result of the first call, which is a warm-up unless it was quicker than the rest."""
        first, result = self.once(call, reset)
        times: list[float] = []
        end = time.perf_counter() + self.seconds
        while len(times) < _FEWEST_CALLS or (len(times) < _MOST_CALLS and time.perf_counter() < end):
            times.append(self.once(call, reset)[0])
        return 1e6 * min(first, statistics.median_low(times)), result


def _run(name: str, contest: Contest, device: str, clock: _Clock) -> Row:
    measure = clock.measure_first if contest.cold else clock.measure
    if device not in ("cuda", "cpu-1"):
        time.sleep(_SPIN_SECONDS)
    ours_us, ours = measure(contest.ours, contest.reset)
    peers_us: dict[str, float] = {}
    for peer, call in contest.peers.items():
        peers_us[peer], theirs = measure(call, contest.reset)
        if len(peers_us) == 1 and not contest.agree(ours, theirs):
            raise AssertionError(f"hotkeel and {peer} disagree")
    return Row(name, device, ours_us, *min(peers_us.items(), key=lambda pair: pair[1]))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Prints CSV rows, and then the worst ratios on standard error.")
    parser.add_argument("device", choices=("cpu", "cuda"))
    parser.add_argument("filter", nargs="?", default="", help="a regular expression, sought in each case's name")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="of hotkeel and of PyTorch")
    parser.add_argument("--milliseconds", type=float, default=5, help="of timed calls, for each library in each case")
    parser.add_argument("--limit", type=float, default=float("inf"), help="seconds after which no case starts")
    return parser.parse_args()


def main(cases: Callable[[str], Iterable[Case]]) -> None:
    """Runs the cases that the command line selects. Exits with 1 if one failed, or the limit cut them short."""
    arguments = _parse_arguments()
    os.environ["HOTKEEL_THREADS"] = str(arguments.threads)  # Read at hotkeel's first call.
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(1)
    on_gpu = arguments.device == "cuda"
    device = "cuda" if on_gpu else f"cpu-{arguments.threads}"
    clock = _Clock(torch.cuda.current_stream().synchronize if on_gpu else lambda: None, arguments.milliseconds / 1e3)
    rows, failed, end = [], [], time.monotonic() + arguments.limit
    print(COLUMNS)
    for name, make in cases(arguments.device):
        if not re.search(arguments.filter, name):
            continue
        if time.monotonic() > end:
            failed.append(f"{name} and all after it, for lack of time")
            break
        try:
            rows.append(_run(name, make(), device, clock))
            print(rows[-1], flush=True)
        except Exception:
            traceback.print_exc(-2)
            failed.append(name)
    summary = [f"{len(rows)} cases, {sum(row.ratio > 1 for row in rows)} slower than the peer. The worst:"]
    summary += [f"{row.ratio:6.2f}  {row}" for row in sorted(rows, key=lambda row: -row.ratio)[:_WORST_SHOWN]]
    print(*summary, *(f"FAILED {name}" for name in failed), sep="\n", file=sys.stderr)
    sys.exit(bool(failed))
