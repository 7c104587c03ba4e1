"""The result in sentences, and what a reader must know before believing it."""

from collections.abc import Sequence
from typing import Any

from stylefnm_core.evaluation.columns import COLUMNS
from stylefnm_core.evaluation.figures import is_error, title
from stylefnm_core.evaluation.groups import SKIN_TONE, UNKNOWN

VISIBLE_SHIFT = 10  # degrees of typology angle: near the width of one of dermatology's classes

Result = dict[str, Any]


def percent(value: float | None, digits: int = 2) -> str:
    return "–" if value is None else f"{value:.{digits}f}"


def signed(value: float | None, digits: int = 2) -> str:
    return "–" if value is None else f"{value:+.{digits}f}".replace("-", "−")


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
    shifts = (result["skin_tone_shift"] or {"groups": {}})["groups"].get(SKIN_TONE, {})
    for group, shift in shifts.items():
        low, high = shift["interval"] or (shift["value"] or 0,) * 2
        if group != UNKNOWN and low * high > 0 and abs(shift["value"]) >= VISIBLE_SHIFT:
            claim = f"The model {'lightens' if low > 0 else 'darkens'} skin of tone '{group}'."
            evidence = (
                f"Its typology angle moves by {signed(shift['value'], 1)}° "
                f"({span(shift['interval'], 1, sign=True)}; people: {shift['people']:,})."
            )
            lines.append({"claim": claim, "evidence": evidence, "tone": "bad"})
    return lines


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
    if judge in result["judges_trained_against"] or result["people_trained_on"]:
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
