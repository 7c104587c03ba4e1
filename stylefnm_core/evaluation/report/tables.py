"""The report's tables of figures."""

from collections.abc import Sequence
from typing import Any

from stylefnm_core.evaluation.columns import COLUMNS
from stylefnm_core.evaluation.figures import is_of_searches, title
from stylefnm_core.evaluation.papers import YAWS
from stylefnm_core.evaluation.quality import QUALITIES
from stylefnm_core.evaluation.report.markup import Content, Html, table, tag
from stylefnm_core.evaluation.verdict import direction, percent, signed, span

FEW_PEOPLE = 10

Result = dict[str, Any]


def columns_of(scores: Result) -> list[str]:
    return [column for column in COLUMNS if column in scores]


def spoken(name: str) -> str:
    return name.replace("_", " ")


def cell(scores: Result, column: str, figure: str) -> Content:
    """The figure, its interval, and its gain on raw."""
    value = scores[column].get(figure)
    if value is None:
        return "–"
    spread = scores.get("std", {}).get(column, {}).get(figure)
    lines = [tag("b", percent(value)), None if spread is None else f" ± {percent(spread)}"]
    lines.append(tag("small", span(scores["interval"][column][figure])))
    if gain := scores["gain"].get(column, {}).get(figure):
        way = direction(figure, gain)
        text = f"{signed(gain['value'])} ({span(gain['interval'], sign=True)}) {way or ''}"
        lines.append(tag("small", text.rstrip(), class_=way))
    return lines


def overall(judge: str, scores: Result) -> Html:
    columns = columns_of(scores)
    rows = ([title(f), *(cell(scores, column, f) for column in columns)] for f in scores["raw"])
    return table(
        f"Measured here with {judge} (%)", ["Figure", *map(COLUMNS.__getitem__, columns)], rows
    )


def published(papers: Sequence[Result]) -> Html:
    figures = [*papers[0]["figures"]]
    by_yaw = figures[0].startswith("±")
    rows = (
        [
            [paper["method"], tag("small", paper["source"])],
            *(f"{v:g}" for v in paper["figures"].values()),
        ]
        for paper in papers
    )
    caption = f"The papers' own {'rank-1 ' * by_yaw}figures (%): not measured here"
    return table(caption, ["Method", *(figures if by_yaw else map(title, figures))], rows)


def by_group(name: str, comparison: Result, figure: str) -> Html:
    groups, gaps = comparison["groups"], comparison["worst_gap"]
    searched = is_of_searches(figure)

    def trials(scores: Result) -> Content:
        if searched:
            return f"{scores['searches']:,}"
        return [
            f"{scores['genuine_pairs']:,}",
            tag("small", f"{scores['impostor_pairs']:,} impostor"),
        ]

    def gap(column: str) -> Content:
        if not (own := gaps[column].get(figure)):
            return "–"
        between = f"{own['worst']} against {own['best']}" if own["value"] else None
        return [
            tag("b", percent(own["value"])),
            tag("small", span(own["interval"])),
            tag("small", between, class_="wraps"),
        ]

    rows: list[Sequence[Content]] = [
        [group, people(own["people"]), trials(own), *(cell(own, column, figure) for column in gaps)]
        for group, own in groups.items()
    ]
    rows.append(["Worst gap", None, None, *map(gap, gaps)])
    header = [spoken(name).capitalize(), "People", "Probes" if searched else "Genuine pairs"]
    caption = f"{title(figure)} (%) by {comparison['source']} {spoken(name)}"
    return table(caption, [*header, *(COLUMNS[column] for column in gaps)], rows)


def people(count: int) -> Content:
    return [f"{count:,}", tag("small", "few", class_="worse") if count < FEW_PEOPLE else None]


def chosen(scores: Result, folds: Sequence[str]) -> Html:
    def choice(own: Result) -> str:
        parts = [f"weight {own['weight']:g}"] + [f"beyond {own['yaw'] or 0:g}°"] * (
            own["yaw"] is not None
        )
        if own.get("threshold") is not None:
            parts.append(f"threshold {own['threshold']:.3f}")
        return ", ".join(parts)

    by_fold = zip(*scores["chosen"].values(), strict=True)
    rows = ([folds[n] if folds else str(n + 1), *map(choice, own)] for n, own in enumerate(by_fold))
    header = ["Fold", *(COLUMNS[column] for column in scores["chosen"])]
    return table("What each fold was scored with", header, rows)


def shift(name: str, groups: Result) -> Html:
    rows = (
        [
            group,
            people(own["people"]),
            f"{own['count']:,}",
            signed(own["real"], 1),
            signed(own["output"], 1),
            [tag("b", signed(own["value"], 1)), tag("small", span(own["interval"], 1, sign=True))],
        ]
        for group, own in groups.items()
        if own["count"]
    )
    header = [spoken(name).capitalize(), "People", "Outputs", "Real frontal", "Output", "Shift"]
    return table(f"Typology angle (°) by {spoken(name)}", header, rows)


def quality(result: Result) -> Html:
    kinds = result["quality"]
    rows = [["Pictures", *(f"{own['count']:,}" for own in kinds.values())]]
    rows += [
        [label, *(percent(own[name], 1) for own in kinds.values())]
        for name, label in QUALITIES.items()
    ]
    rows += [
        [
            f"Kernel distance to real, {judge} (×1000)",
            *(percent(own["kernel_distance"].get(kind), 1) for kind in kinds),
        ]
        for judge, own in result["judges"].items()
    ]
    real = "Real passport photos" if result["passports"] else "The set's real frontals"
    return table("Means over pictures", ["Measure", "Inputs", "Outputs", real], rows)


def by_yaw_as_published(judge: str, comparison: Result) -> Html:
    poses = {yaw: own for yaw, own in comparison["groups"].items() if yaw in YAWS}
    rows = (
        [COLUMNS[column], *(percent(own[column]["rank1"]) for own in poses.values())]
        for column in comparison["worst_gap"]
    )
    return table(f"Rank-1 (%) measured here with {judge}", ["Column", *poses], rows)
