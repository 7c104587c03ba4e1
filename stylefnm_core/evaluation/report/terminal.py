"""The result as a few tables in the terminal."""

import re
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stylefnm_core.evaluation.columns import COLUMNS
from stylefnm_core.evaluation.figures import title
from stylefnm_core.evaluation.report.tables import columns_of, spoken
from stylefnm_core.evaluation.verdict import percent, scope

Result = dict[str, Any]


def show(result: Result) -> None:
    console = Console(highlight=False)
    console.print(_plain(f"{result['title']}: {scope(result)}", "bold"), soft_wrap=True)
    for line in result["warnings"]:
        console.print(_plain(f"Warning: {line}", "yellow"), soft_wrap=True)
    for judge, scores in result["judges"].items():
        console.print(_table(judge, scores, result["figures"][0]))
    for line in result["verdict"]:
        console.print(_plain(line["claim"], "bold"), _plain(line["evidence"]), soft_wrap=True)


def _table(judge: str, scores: Result, headline: str) -> Table:
    columns = columns_of(scores)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(_plain(f"{judge} (%)"))
    for column in columns:
        table.add_column(COLUMNS[column], justify="right", min_width=6, max_width=13)

    def cell(column: str, figure: str) -> str:
        spread = scores.get("std", {}).get(column, {}).get(figure)
        return percent(scores[column][figure]) + ("" if spread is None else f" ± {spread:.2f}")

    for figure in scores["raw"]:
        table.add_row(title(figure), *(cell(column, figure) for column in columns))
    for name in (*scores["conditions"], "skin_tone", "gender"):
        if comparison := (scores["conditions"] | scores["fairness"]).get(name):
            table.add_row()
            table.add_row(_plain(f"{title(headline)} by {spoken(name)}", "italic"))
            for group, own in comparison["groups"].items():
                label = _plain(f"  {group} (n={own['count']:,})")
                table.add_row(label, *(percent(own[column][headline]) for column in columns))
    return table


def _plain(text: str, style: str = "") -> Text:
    """Users' names are neither markup nor the terminal's control codes."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "?", text), style)
