"""Three kinds of chart, as SVG. They have no background, and colours that show on both light and dark pages."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

GREY, BLUE, ORANGE, GREEN = "#777e87", "#2f81f7", "#db6d28", "#2ea043"
WIDTH = 780
MOST_SPEED = 64  # Greater leads are drawn here, so that they do not squeeze the rest. Losses are drawn in full.


@dataclass(frozen=True)
class _LogScale:
    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> int:
        return round(self.start + (self.end - self.start) * math.log(value / self.low, self.high / self.low))

    def ticks(self, base: int) -> list[float]:
        powers = range(math.ceil(math.log(self.low, base) - 1e-9), math.floor(math.log(self.high, base) + 1e-9) + 1)
        return [float(base) ** power for power in powers]


def _text(x: float, y: float, words: str, anchor: str = "start", colour: str = GREY) -> str:
    style = f' text-anchor="{anchor}"' * (anchor != "start") + f' fill="{colour}"' * (colour != GREY)
    return f'<text x="{x:g}" y="{y:g}"{style}>{escape(words)}</text>'


def _stroke(path: str, colour: str, width: float, opacity: float = 1) -> str:
    faint = f' opacity="{opacity}"' * (opacity < 1)
    return f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="{width}"{faint}/>'


def _document(title: str, height: int, parts: Sequence[str]) -> str:
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
            f'font-family="Helvetica,Arial,sans-serif" font-size="13" fill="{GREY}">',
            f'<text x="0" y="14" font-size="14" font-weight="bold">{escape(title)}</text>',
            *parts,
            "</svg>\n",
        ]
    )


def times(speed: float) -> str:
    """A ratio, with enough digits that a loss never reads as a tie."""
    return f"{speed:,.0f}x" if speed >= 9.95 else f"{speed:.1f}x" if speed >= 1 else f"{min(speed, 0.99):#.2g}x"


def _speed_axis(speeds: Sequence[float], start: int, end: int, bottom: int) -> tuple[_LogScale, list[str]]:
    scale = _LogScale(min(*speeds, 0.5) / 1.1, min(max(*speeds, 2), MOST_SPEED) * 1.1, start, end)
    ticks = next(ticks for base in (2, 4, 16) if len(ticks := scale.ticks(base)) <= 8 or base == 16)
    parts = [_stroke("".join(f"M{scale(tick)} 42V{bottom}" for tick in ticks), GREY, 1, 0.25)]
    parts += [_stroke(f"M{scale(1)} 26V{bottom}", GREY, 1)]
    for tick in ticks:
        label = f"{tick:g}x{'+' * (tick == MOST_SPEED)}" if tick >= 1 else f"1/{1 / tick:g}"
        parts.append(_text(scale(tick), bottom + 15, label, "middle"))
    parts += [_text(scale(1) - 6, 36, "slower", "end", ORANGE), _text(scale(1) + 6, 36, "faster", colour=BLUE)]
    return scale, parts


def bars(title: str, cases: Sequence[tuple[str, str, float]]) -> str:
    """A bar for each case's name, peer and speed."""
    bottom = 46 + 18 * len(cases)
    scale, parts = _speed_axis([speed for *_, speed in cases], 240, 530, bottom)
    for place, (name, peer, speed) in enumerate(cases):
        y, colour = 54 + 18 * place, BLUE if speed >= 1 else ORANGE
        parts += [_text(0, y + 4, name), _stroke(f"M{scale(1)} {y}H{scale(min(speed, MOST_SPEED))}", colour, 11)]
        parts += [_text(572, y + 4, times(speed), "end", colour), _text(582, y + 4, peer)]
    return _document(title, bottom + 22, parts)


def spreads(title: str, groups: Mapping[str, Sequence[float]]) -> str:
    """A row for each group of speeds, whose marks are taller where more of its cases lie."""
    bottom, start = 46 + 22 * len(groups), 30 + round(6.3 * max(map(len, groups)))
    scale, parts = _speed_axis([speed for group in groups.values() for speed in group], start, 620, bottom)
    parts += [_text(x, 36, words, "end") for x, words in ((672, "Median"), (724, "Cases"), (WIDTH, "Slower"))]
    for place, (name, speeds) in enumerate(groups.items()):
        y, slower = 56 + 22 * place, sum(speed < 1 for speed in speeds)
        bins = Counter((scale(min(speed, MOST_SPEED)) - scale(1) - (speed < 1)) // 3 for speed in speeds)
        marks = {ORANGE: "", BLUE: ""}
        for number, count in sorted(bins.items()):
            half = round(2 + 7 * count / max(*bins.values(), 3))
            marks[ORANGE if number < 0 else BLUE] += f"M{scale(1) + 3 * number + 2} {y - half}v{2 * half}"
        parts += [_text(0, y + 4, name), *(_stroke(path, colour, 2.5) for colour, path in marks.items() if path)]
        parts += [_text(672, y + 4, times(statistics.median(speeds)), "end")]
        parts += [_text(724, y + 4, f"{len(speeds):,}", "end")]
        parts += [_text(WIDTH, y + 4, f"{slower:,}", "end", ORANGE if slower else GREY)]
    return _document(title, bottom + 22, parts)


def lines(title: str, x_name: str, curves: Mapping[str, Sequence[tuple[float, float]]]) -> str:
    """Up to three curves, on logarithmic axes."""
    xs, ys = zip(*(point for curve in curves.values() for point in curve), strict=True)
    across, up = _LogScale(min(xs), max(xs), 56, WIDTH - 40), _LogScale(min(ys) / 1.3, max(ys) * 1.3, 270, 30)
    grid = [f"M{across(x)} 30V270" for x in across.ticks(10)] + [f"M56 {up(y)}H{WIDTH - 40}" for y in up.ticks(10)]
    parts = [_stroke("".join(grid), GREY, 1, 0.25), _text(WIDTH / 2, 304, x_name, "middle")]
    parts += [_text(across(x), 286, f"{x:,.0f}", "middle") for x in across.ticks(10)]
    parts += [_text(50, up(y) + 4, f"{y:,g}", "end") for y in up.ticks(10)]
    for place, ((name, curve), colour) in enumerate(zip(curves.items(), (BLUE, GREEN, ORANGE), strict=False)):
        points = [(across(x), up(y)) for x, y in sorted(curve)]
        parts += [_stroke("M" + "L".join(f"{x} {y}" for x, y in points), colour, 2)]
        parts += [_stroke("".join(f"M{x - 3} {y}h6" for x, y in points), colour, 6)]
        parts += [_stroke(f"M68 {42 + 18 * place}h20", colour, 2), _text(94, 46 + 18 * place, name, colour=colour)]
    return _document(title, 310, parts)
