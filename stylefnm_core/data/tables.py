"""Users' CSV files, read the same however a spreadsheet or an editor saved them."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from stylefnm_core.errors import UserError

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # rows; titles and notes may stand above it
NO_NUMBER = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}


@dataclass(frozen=True)
class Row:
    table: str
    line: int
    cells: dict[str, str]  # by column, without the empty ones

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.table}, line {self.line}: {problem}")

    def number(self, column: str) -> float | None:
        """A decimal comma is taken, except where it could as well mark thousands."""
        text = self.cells.get(column, "")
        if text.lower() in NO_NUMBER:
            return None
        if re.fullmatch(r"[-+−]?[1-9]\d{0,2},\d{3}", text):
            raise self.error(
                f"{column} is '{text}', where the comma could mark decimals or thousands. "
                "Write it with a decimal point and no grouping."
            )
        try:
            value = float(text.replace(",", ".").replace("−", "-").removesuffix("°"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"{column} is '{text}'. Write a plain number, such as 12.5.")
        return value

    def choice(self, column: str, meanings: Mapping[str, str]) -> str | None:
        """What the cell's word means, in any letter case."""
        text = self.cells.get(column)
        if text is not None and text.lower() not in meanings:
            allowed = ", ".join(dict.fromkeys(meanings.values()))
            raise self.error(f"{column} is '{text}'. Write one of: {allowed}.")
        return meanings[text.lower()] if text else None


def label(text: str) -> str:
    """One spelling for a group's name: ' Female' is 'female', and a code saved as 1.0 is '1'."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(text.lower().split()))


def read_table(
    data: bytes, name: str, required: Collection[str], aliases: Mapping[str, str] | None = None
) -> list[Row]:
    """The rows under the first line that names every `required` column.

    Columns are named in lower case with underscores, and then renamed by `aliases`.
    """
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{name} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error

    def columns(cells: Sequence[str]) -> list[str]:
        plain = [re.sub(r"[\W_]+", "_", cell.lower()).strip("_") for cell in cells]
        renames = {old: new for old, new in (aliases or {}).items() if new not in plain}
        return [renames.get(column, column) for column in plain]

    headers = [
        (line, separator, columns(cells))
        for separator in SEPARATORS
        for line, cells in islice(_records(text, separator, name, strict=False), HEADER_WITHIN)
        if set(required) <= set(columns(cells))
    ]
    if not headers:
        raise UserError(
            f"{name} has no header row with the column {' and '.join(required)}. "
            "Add one, and save the table as 'CSV UTF-8'."
        )
    start, separator, header = min(headers, key=lambda found: (found[0], -len(found[2])))
    for column, count in Counter(filter(None, header)).items():
        if count > 1:
            raise UserError(f"{name} has {count} columns that mean '{column}'. Keep one.")

    rows = []
    for line, cells in _records(text, separator, name, strict=True):
        if line == start:
            titles = cells
        if line <= start or cells == titles:  # joined files repeat their header
            continue
        row = Row(
            name,
            line,
            {key: cell for key, cell in zip(header, cells, strict=False) if key and cell},
        )
        if any(cells[len(header) :]):
            raise row.error(
                f"it has more cells than the header. Put quotes round text with a {separator!r}."
            )
        rows.append(row)
    return rows


def _records(text: str, separator: str, name: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and trimmed cells, without empty rows."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield reader.line_num, cells
    except csv.Error as error:
        if strict:
            raise UserError(
                f"{name}, line {reader.line_num}: {error}. Check the quotes up to that line."
            ) from error
