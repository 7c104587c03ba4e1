"""Charts as inline SVG. Each series is a column, and the style sheet gives its colour."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stylefnm_core.evaluation.columns import COLUMNS
from stylefnm_core.evaluation.report.markup import Content, Html, tag

WIDTH, HEIGHT = 500, 280
LEFT, RIGHT, TOP, BOTTOM = 50, 22, 12, 42
BAR, LONGEST_LABEL, MOST_LABELS = 9, 18, 7

Series = Mapping[str, Sequence[Sequence[float | None]]]  # x, y points by column
Bar = tuple[float | None, Sequence[float] | None]  # a value and its interval


def lines(
    title: str,
    series: Series,
    x_title: str,
    y_title: str,
    ticks: Sequence[float],
    log: bool = False,
) -> Html:
    """Percentages, on an axis that ends at 100."""
    points = {
        column: [(x, y) for x, y in own if x is not None and y is not None]
        for column, own in series.items()
    }
    everything = [point for own in points.values() for point in own]
    if len({x for x, _ in everything}) < 2:
        return Html()
    warp: Callable[[float], float] = math.log10 if log else float
    least, most = min(x for x, _ in everything), max(x for x, _ in everything)
    across = _scale(warp(least), warp(most), LEFT, WIDTH - RIGHT)
    levels = _ticks(min(99, *(y for _, y in everything)), 100)
    up = _scale(levels[0], levels[-1], HEIGHT - BOTTOM, TOP)

    marks = _frame(levels, up, x_title, y_title)
    marks += [
        _text(f"{x:g}", across(warp(x)), HEIGHT - BOTTOM + 16) for x in ticks if least <= x <= most
    ]
    for column, own in points.items():
        places = [(across(warp(x)), up(y)) for x, y in own]
        path = tag("polyline", points=" ".join(f"{x},{y}" for x, y in places))
        dots = (tag("circle", cx=x, cy=y, r=2.5) for x, y in places if not log)
        marks.append(tag("g", path, dots, class_=column))
    return _figure(title, marks, HEIGHT, [*series])


def bars(
    title: str, groups: Mapping[str, Mapping[str, Bar]], axis: str, percent: bool = True
) -> Html:
    """From zero, with a whisker for each interval."""
    columns = [*next(iter(groups.values()))]
    ends = [
        end
        for own in groups.values()
        for value, interval in own.values()
        for end in (value or 0, *(interval or ()))
    ]
    levels = _ticks(0, 100) if percent else _ticks(min(-10, *ends), max(10, *ends))
    left, pitch = 122, max(len(columns), 2) * BAR + 14
    across = _scale(levels[0], levels[-1], left, WIDTH - RIGHT)
    floor = TOP + pitch * len(groups)

    marks = [_rule(across(level), TOP, across(level), floor) for level in levels]
    marks += [_text(f"{level:g}", across(level), floor + 16) for level in levels]
    marks.append(_text(axis, (left + WIDTH - RIGHT) / 2, floor + BOTTOM - 6))
    for row, (name, own) in enumerate(groups.items()):
        middle = TOP + pitch * (row + 0.5)
        short = name if len(name) <= LONGEST_LABEL else name[: LONGEST_LABEL - 1] + "…"
        marks.append(_text(short, left - 8, middle + 4, "end"))
        for place, (column, (value, interval)) in enumerate(own.items()):
            y = middle + BAR * (place + 0.5 - len(columns) / 2)
            if value is not None:
                start, end = sorted((across(0), across(value)))
                size = {"width": round(end - start, 1), "height": BAR - 1}
                marks.append(tag("rect", x=start, y=y - (BAR - 1) / 2, class_=column, **size))
            if interval:
                marks.append(_rule(across(interval[0]), y, across(interval[1]), y, "whisker"))
    return _figure(title, marks, floor + BOTTOM, columns)


def dots(
    title: str,
    points: Sequence[tuple[Any, float]],
    x_title: str,
    y_title: str,
    label: Callable[[Any], str],
) -> Html:
    """Percentages, the first one marked. A few values of x are evenly spaced; many are to scale."""
    values = [*{label(x): x for x, _ in points}.values()]
    numeric = all(isinstance(x, int | float) for x in values)
    values = sorted(values) if numeric else values
    places: list[float] = [*range(len(values))]
    if numeric and len(values) > MOST_LABELS:
        places = [*map(math.log if values[0] > 0 else float, values)]
    across = _scale(places[0], places[-1], LEFT + 40, WIDTH - RIGHT - 40)
    x_of = {label(x): across(place) for x, place in zip(values, places, strict=True)}
    levels = _ticks(min(y for _, y in points) - 0.1, min(100, max(y for _, y in points) + 0.1))
    up = _scale(levels[0], levels[-1], HEIGHT - BOTTOM, TOP)

    marks, last = _frame(levels, up, x_title, y_title), -math.inf
    for text, x in x_of.items():
        if x - last > WIDTH / (MOST_LABELS + 2):
            marks.append(_text(text[-LONGEST_LABEL:], last := x, HEIGHT - BOTTOM + 16))
    for place, (value, y) in reversed([*enumerate(points)]):
        kind = "fused" if place else "normalized"  # for their colours
        marks.append(tag("circle", cx=x_of[label(value)], cy=up(y), r=4.5, class_=kind))
    return _figure(title, marks, HEIGHT, [])


def _frame(
    levels: Sequence[float], up: Callable[[float], float], x_title: str, y_title: str
) -> list[Html]:
    return [
        *(_rule(LEFT, up(level), WIDTH - RIGHT, up(level)) for level in levels),
        *(_text(f"{level:g}", LEFT - 7, up(level) + 4, "end") for level in levels),
        _text(x_title, (LEFT + WIDTH - RIGHT) / 2, HEIGHT - 6),
        tag("g", _text(y_title, (BOTTOM - HEIGHT) / 2, 12), transform="rotate(-90)"),
    ]


def _ticks(least: float, most: float) -> list[float]:
    """Round numbers that enclose the range."""
    step = next(s for s in (0.2, 0.5, 1, 2, 5, 10, 20, 50) if most - least <= 7.5 * s)
    return [n * step for n in range(math.floor(least / step), math.ceil(most / step) + 1)]


def _scale(least: float, most: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: round(start + (end - start) * (value - least) / (most - least), 1)


def _rule(x1: float, y1: float, x2: float, y2: float, kind: str = "grid") -> Html:
    return tag("line", x1=x1, y1=y1, x2=x2, y2=y2, class_=kind)


def _text(text: str, x: float, y: float, anchor: str = "middle") -> Html:
    return tag("text", text, x=x, y=y, text_anchor=anchor)


def _figure(title: str, marks: Content, height: float, columns: Sequence[str]) -> Html:
    svg = tag("svg", marks, viewBox=f"0 0 {WIDTH} {height}", role="img", aria_label=title)
    legend = (tag("span", tag("i", class_=column), COLUMNS[column]) for column in columns)
    return tag("figure", tag("figcaption", title), svg, tag("div", legend, class_="legend"))
