"""Tables as lists of rows, and their CSV files, in which users' text stays text."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Rows = Sequence[Row]


def distinct(rows: Rows, column: str) -> list[Any]:
    """A column's values, each once, in order."""
    return list(dict.fromkeys(row[column] for row in rows))


def _inert(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    formula = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r")))
    return f"'{value}" if formula else value


def csv_text(rows: Rows) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def write_csv(path: Path, rows: Rows) -> None:
    path.write_text(csv_text(rows), "utf-8", errors="replace", newline="")
