"""The result in sentences, and what a reader must know before believing it."""

from collections.abc import Iterator, Sequence
from typing import Any

from stylefnm_core.evaluation.columns import COLUMNS
from stylefnm_core.evaluation.figures import is_error, title
from stylefnm_core.evaluation.groups import SKIN_TONE, UNKNOWN

VISIBLE_SHIFT = 10  # degrees of typology angle: near the width of one of dermatology's classes

Result = dict[str, Any]


def percent(value: float | None, digits: int = 2) -> str:
    return "–" if value is None else f"{value:z.{digits}f}".replace("-", "−")


def signed(value: float | None, digits: int = 2) -> str:
    return "+" * (round(value or 0, digits) > 0) + percent(value, digits)


def span(interval: Sequence[float] | None, digits: int = 2, sign: bool = False) -> str:
    show = signed if sign else percent
    return (
        f"{show(interval[0], digits)} to {show(interval[1], digits)}" if interval else "no interval"
    )


def direction(figure: str, gain: Result) -> str | None:
    """'better' or 'worse' than raw, if the gain's interval leaves out zero."""
    low, high = gain["interval"] or (0, 0)
    if low <= 0 <= high:
        return None
    return "better" if (low > 0) != is_error(figure) else "worse"


def verdicts(result: Result) -> list[dict[str, str]]:
    """Each has a `claim`, its `evidence`, and a `tone`: good, bad or plain."""
    lines = [_of_judge(name, own, result) for name, own in result["judges"].items()]
    if result["model"]:
        judge = next(iter(result["judges"]))
        lines += _of_groups(judge, result["judges"][judge], result["figures"][0])
        lines += _of_skin(result["skin_tone_shift"]["groups"].get(SKIN_TONE, {}))
    return lines


def _of_groups(judge: str, scores: Result, figure: str) -> Iterator[dict[str, str]]:
    """A gap between groups that is clear after normalizing, and wider than before."""
    for name in (SKIN_TONE, "gender"):
        gaps = scores["fairness"].get(name, {}).get("worst_gap", {})
        raw, gap = (gaps.get(column, {}).get(figure) for column in ("raw", "normalized"))
        if raw and gap and gap["interval"] and gap["interval"][0] > raw["value"]:
            worst, best = (
                scores["fairness"][name]["groups"][gap[end]] for end in ("worst", "best")
            )
            evidence = (
                f"{title(figure)} with {judge} is {percent(worst['normalized'][figure])}% for "
                f"{gap['worst']} ({_people(worst)}) and {percent(best['normalized'][figure])}% for "
                f"{gap['best']}: a gap of {percent(gap['value'])} ({span(gap['interval'])}), "
                f"against {percent(raw['value'])} raw."
            )
            claim = f"Normalizing widens the gap by {name.replace('_', ' ')}."
            yield {"claim": claim, "evidence": evidence, "tone": "bad"}


def _of_skin(shifts: Result) -> Iterator[dict[str, str]]:
    clear = {}
    for group, shift in shifts.items():
        low, high = shift["interval"] or (shift["value"] or 0,) * 2
        if group != UNKNOWN and low * high > 0 and abs(shift["value"]) >= VISIBLE_SHIFT:
            clear[group] = shift
    ways = [
        f"{verb} {' and '.join(groups)} skin"
        for verb, sign in (("lightens", 1), ("darkens", -1))
        if (groups := [_band(g) for g, shift in clear.items() if sign * shift["value"] > 0])
    ]
    if ways:
        moves = "; ".join(
            f"{_band(group)} {signed(shift['value'], 1)}° "
            f"({span(shift['interval'], 1, sign=True)}, {_people(shift)})"
            for group, shift in clear.items()
        )
        claim = f"The model {', and '.join(ways)}."
        yield {"claim": claim, "evidence": f"Shift in typology angle: {moves}.", "tone": "bad"}


def _band(group: str) -> str:
    return f"tone-{group}" if group.isdecimal() else group


def _people(group: Result) -> str:
    return "1 person" if group["people"] == 1 else f"{group['people']:,} people"


def _of_judge(judge: str, scores: Result, result: Result) -> dict[str, str]:
    figure = result["figures"][0]
    raw = f"{title(figure)} is {percent(scores['raw'][figure])}%"
    if not scores["gain"]:
        evidence = f"95% interval: {span(scores['interval']['raw'][figure])}. No model was given."
        return {"claim": f"{judge} on raw photos: {raw}.", "evidence": evidence, "tone": "plain"}
    gains = {column: own[figure] for column, own in scores["gain"].items()}
    ways = {column: direction(figure, gain) for column, gain in gains.items()}
    if ways["normalized"] == "better":
        claim, tone = f"Normalizing helps {judge}.", "good"
    elif "better" in ways.values():
        claim, tone = f"Normalizing helps {judge} only when fused with the raw photo.", "good"
    elif ways["normalized"] == "worse":
        claim, tone = f"Normalizing hurts {judge}, and fusing shows no clear gain.", "bad"
    else:
        claim, tone = f"Normalizing shows no clear gain for {judge}.", "plain"
    if judge == result["own_result"] and not result["people_trained_on"]:
        score = percent(scores["normalized"][figure])
        claim, tone = f"The model's own result, by {judge} on its outputs, is {score}%.", "plain"
    elif judge == result["baseline"] and not result["people_trained_on"]:
        score = percent(scores["raw"][figure])
        claim, tone = f"Its baseline, {judge} on raw photos, is {score}%.", "plain"
    elif judge in result["judges_trained_against"] or result["people_trained_on"]:
        claim, tone = f"{claim} This is no fair test.", "bad" if tone == "bad" else "plain"
    changes = "; ".join(
        f"{COLUMNS[column].lower()} {signed(gain['value'])} ({span(gain['interval'], sign=True)})"
        for column, gain in gains.items()
    )
    return {"claim": claim, "evidence": f"{raw} raw. Gain in points: {changes}.", "tone": tone}


def leak_warnings(result: Result) -> list[str]:
    lines = [
        f"The model was trained against {judge}, which flatters it. Cite another judge."
        for judge in result["judges_trained_against"]
        if judge not in (result["own_result"], result["baseline"])
    ]
    if seen := result["people_trained_on"]:
        remedy = "Score only people that it has not seen"
        remedy += ", such as --folds 8-10." if result["protocol"].startswith("cfp") else "."
        lines.append(
            f"The model was trained on {len(seen):,} of the {result['people']:,} people scored "
            f"here, such as {seen[0]}. {remedy}"
        )
    return lines


def scope(result: Result) -> str:
    """What was scored, in one line."""
    parts = [f"{result['count']:,} {result['unit']} of {result['people']:,} people"]
    if folds := result["folds"]:
        parts.append(f"{len(folds)} folds" if len(folds) > 5 else f"folds {', '.join(folds)}")
    parts.append(f"{result['failed']:,} of {result['photos']:,} photos failed and still count")
    if side := result["normalize"]:
        parts.append(
            "only probes are normalized" if side == "probe" else "both sides are normalized"
        )
    return " · ".join(parts)
