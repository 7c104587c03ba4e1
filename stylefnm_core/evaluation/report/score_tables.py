"""Every trial's scores as CSV, so that any figure can be worked out again."""

import csv
import io
from collections.abc import Iterable, Sequence

import numpy as np

from stylefnm_core.evaluation.evaluate import Evaluation
from stylefnm_core.evaluation.metrics import Floats, Ints
from stylefnm_core.evaluation.protocols.protocol import Protocol

PAIRS, SEARCHES = "pair-scores.csv", "search-scores.csv"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def score_tables(evaluation: Evaluation) -> dict[str, bytes]:
    protocol = evaluation.inputs.protocol
    outcomes = {
        f"{judge} {column}": outcome
        for judge, own in evaluation.outcomes.items()
        for column, outcome in own.items()
    }
    files = {}
    if not protocol.pairs_are_sampled:
        pairs = protocol.pairs
        files[PAIRS] = _csv(
            {
                "reference": _photos(protocol, pairs.reference),
                "probe": _photos(protocol, pairs.probe),
                "same": pairs.same.astype(int).tolist(),
                "fold": _folds(protocol, pairs.fold),
            }
            | {name: _numbers(outcome.scores) for name, outcome in outcomes.items()}
        )
    if searches := protocol.searches:
        columns = {
            "probe": _photos(protocol, searches.probe),
            "fold": _folds(protocol, searches.fold),
        }
        for name, outcome in outcomes.items():
            for measure in ("rank", "mate_score", "rival_score"):
                columns[f"{name} {measure}"] = _numbers(getattr(outcome.ranking, measure))
        files[SEARCHES] = _csv(columns)
    return files


def as_text(cell: str) -> str:
    """A spreadsheet would run a name such as =1+1."""
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) else cell


def _photos(protocol: Protocol, templates: Ints) -> list[str]:
    return [as_text(protocol.faces[face].source) for face in protocol.templates.first[templates]]


def _folds(protocol: Protocol, folds: Ints) -> list[str]:
    return [as_text(protocol.folds[fold]) if protocol.folds else str(fold + 1) for fold in folds]


def _numbers(values: Floats) -> list[str]:
    return ["" if np.isnan(value) else f"{value:.8g}" for value in values.tolist()]


def _csv(columns: dict[str, Sequence[object]] | dict[str, list[str]]) -> bytes:
    text = io.StringIO()
    rows: Iterable[Iterable[object]] = zip(*columns.values(), strict=True)
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)  # some spreadsheets split at semicolons
    writer.writerow(map(as_text, columns))
    writer.writerows(rows)
    return text.getvalue().encode(errors="replace")
