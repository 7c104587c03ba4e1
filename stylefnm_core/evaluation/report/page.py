"""report.html: one file, with no script, that asks the network for nothing."""

from collections.abc import Callable, Iterator
from typing import Any

from stylefnm_core.evaluation.evaluate import Evaluation
from stylefnm_core.evaluation.figures import title
from stylefnm_core.evaluation.groups import UNKNOWN
from stylefnm_core.evaluation.report import charts, tables
from stylefnm_core.evaluation.report.examples import Examples
from stylefnm_core.evaluation.report.markup import Content, Html, folded, note, table, tag
from stylefnm_core.evaluation.report.style import STYLE
from stylefnm_core.evaluation.report.tables import columns_of, spoken
from stylefnm_core.evaluation.verdict import scope

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
LISTED_FAILURES = 200
AT_ONE_THRESHOLD = ("fnmr", "fmr")

Result = dict[str, Any]


def page(evaluation: Evaluation, *, with_faces: bool) -> bytes:
    result, examples = evaluation.result, Examples(evaluation, with_faces)
    judges = result["judges"]
    sections: dict[str, Content] = {
        "Results": [*_results(result)],
        "Pictures": [
            *([examples.strip()] if with_faces else []),
            *([tables.quality(result)] if result["quality"] else []),
        ],
        "Pose and light": _for_each_judge(_conditions, result),
        "Fairness": [*_about_groups(result), *_for_each_judge(_fairness, result)],
        "Skin tone": result["skin_tone_shift"] and [*_skin_tone(result["skin_tone_shift"])],
        "Worst failures": [examples.worst(next(iter(judges))), _failed_photos(result)],
        "What was run": _record(result),
    }
    shown = {name: name.lower().replace(" ", "-") for name, content in sections.items() if content}
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        Html('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", f"{result['title']}: StyleFNM evaluation"),
        tag("style", Html(STYLE)),
    ]
    top = [
        tag("h1", result["title"]),
        note(scope(result)),
        (tag("p", tag("b", "Warning. "), line, class_="warning") for line in result["warnings"]),
        (
            tag(
                "p",
                tag("strong", line["claim"]),
                line["evidence"],
                class_=f"verdict {line['tone']}",
            )
            for line in result["verdict"]
        ),
        tag("nav", ((tag("a", name, href=f"#{anchor}"), " ") for name, anchor in shown.items())),
    ]
    body = (
        tag("section", tag("h2", name), sections[name], id=anchor) for name, anchor in shown.items()
    )
    whole = tag("html", tag("head", head), tag("body", tag("header", top), body), lang="en")
    return f"<!doctype html>\n{whole}\n".encode(errors="replace")


def _results(result: Result) -> Iterator[Content]:
    yield note(
        "Under each figure is its 95% interval",
        ", then its gain on raw with that gain's interval" if result["model"] else None,
        f", from {result['resamples']:,} resamples of the people.",
        " ± is the standard deviation over folds." if result["folds"] else None,
    )
    for judge, scores in result["judges"].items():
        yield tables.overall(judge, scores)
    if result["papers"]:
        if result["protocol"].startswith("multipie"):
            for judge, scores in result["judges"].items():
                yield tables.by_yaw_as_published(judge, scores["conditions"]["yaw"])
        yield tables.published(result["papers"])
        yield note("Their judges, crops and training sets differ from these, so compare with care.")
    for judge, scores in result["judges"].items():
        far = [10.0**power for power in range(-4, 3)]
        roc = charts.lines(
            f"ROC, {judge}", scores["roc"], "False accepts (%)", "True accepts (%)", far, log=True
        )
        cmc = charts.lines(
            f"CMC, {judge}", scores["cmc"], "Rank", "Identified (%)", (1, 2, 3, 5, 10, 15, 20)
        )
        yield tag("div", roc, cmc, class_="charts")


def _for_each_judge(
    section: Callable[[Result, str], Iterator[Content]], result: Result
) -> list[Content]:
    """The first judge's is open."""
    return [
        folded(f"The same with {judge}", content) if place else [tag("h3", judge), content]
        for place, (judge, scores) in enumerate(result["judges"].items())
        if (content := [*section(scores, result["figures"][0])])
    ]


def _conditions(scores: Result, figure: str) -> Iterator[Content]:
    yaw = scores["conditions"]["yaw"]
    is_measured = yaw["source"] == "measured"
    poses = {
        int(name.strip("±°")): own
        for name, own in yaw["groups"].items()
        if name != UNKNOWN and not (is_measured and own["people"] < tables.FEW_PEOPLE)
    }
    series = {
        column: [(angle, own[column][figure]) for angle, own in poses.items()]
        for column in columns_of(scores)
    }
    axis = f"The probe's {yaw['source']} yaw (±°)"
    yield charts.lines(f"{title(figure)} by yaw", series, axis, f"{title(figure)} (%)", [*poses])
    if is_measured:
        yield note(
            "Yaw is estimated from five landmarks. It reads low on tightly cropped profiles."
        )
    for name, comparison in scores["conditions"].items():
        yield tables.by_group(name, comparison, figure)
        yield _other_figures(name, comparison, figure)


def _about_groups(result: Result) -> Iterator[Content]:
    scores = next(iter(result["judges"].values()))
    if scores["fairness"]:
        yield note(
            "A trial belongs to its probe's group. Measured skin tone comes from the person's "
            "well-lit frontals, never from a probe. With few people, an interval is unsure. "
            "Each column has one threshold that all groups share, which lets at most "
            f"{scores['shared_threshold']['fmr']:g}% of all impostor pairs through."
        )
    else:
        yield note("These people have no labels, and no well-lit frontal to measure.")
    if left_out := result["attributes_left_out"]:
        yield note(f"Left out for having too many values: {', '.join(left_out)}.")


def _fairness(scores: Result, figure: str) -> Iterator[Content]:
    def bars(name: str, groups: Result) -> Html:
        values = {
            group: {c: (own[c][figure], own["interval"][c][figure]) for c in columns_of(own)}
            for group, own in groups.items()
        }
        return charts.bars(f"{title(figure)} by {spoken(name)}", values, f"{title(figure)} (%)")

    comparisons = scores["fairness"].items()
    if comparisons:
        yield tag("div", (bars(name, own["groups"]) for name, own in comparisons), class_="charts")
    for place, (name, comparison) in enumerate(comparisons):
        shown = (figure, *AT_ONE_THRESHOLD) if place == 0 else (figure,)
        yield [tables.by_group(name, comparison, each) for each in shown]
        yield _other_figures(name, comparison, *shown)


def _other_figures(name: str, comparison: Result, *shown: str) -> Html:
    figures = dict.fromkeys(f for own in comparison["groups"].values() for f in own["raw"])
    others = (tables.by_group(name, comparison, f) for f in figures if f not in shown)
    return folded(f"Every other figure by {spoken(name)}", others)


def _skin_tone(shifts: Result) -> Iterator[Content]:
    if not shifts["overall"]["count"]:
        yield note("Nobody here has a well-lit frontal in colour to compare their outputs with.")
        return
    yield note(
        "The individual typology angle of the cheeks in each output, less that in the person's "
        "real frontal. Above zero, the model lightens the skin."
    )
    for place, (name, groups) in enumerate(shifts["groups"].items()):
        values = {
            g: {"normalized": (own["value"], own["interval"])}
            for g, own in groups.items()
            if own["count"]
        }
        if values:
            chart = charts.bars(
                f"Shift by {spoken(name)}", values, "← darker · degrees · lighter →", percent=False
            )
            both = tag("div", chart, tables.shift(name, groups), class_="charts")
            yield folded(f"By {spoken(name)}", both) if place else both


def _failed_photos(result: Result) -> Content:
    failures = result["failures"]
    if not failures:
        return note("A face was found in every photo.")
    rows = ([failure["source"], failure["status"]] for failure in failures[:LISTED_FAILURES])
    return [
        tag(
            "div",
            table(f"Photos that failed: {len(failures):,}", ["Photo", "Cause"], rows),
            class_="words",
        ),
        note(
            "They all count. One with no face is judged by its centre; one that cannot be read "
            "scores 0 with everybody. metrics.json lists every one."
        ),
    ]


def _record(result: Result) -> Content:
    rows = [["Protocol", result["protocol"]], ["Data", result["data"]]]
    if model := result["model"]:
        rows.append(["Model", f"{model['address']}, SHA-256 {model['sha256']}"])
    rows += [
        ["Judge", f"{name}, SHA-256 {own['sha256']}"] for name, own in result["judges"].items()
    ]
    choices = (
        folded(f"Weights and thresholds of {name}", tables.chosen(own, result["folds"]))
        for name, own in result["judges"].items()
    )
    return [tag("div", table("", [], rows), class_="words"), choices]
