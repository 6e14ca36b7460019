"""An RDM as a table of text."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from analysis.methods.rsa.references.ordering import COUNTED, r_name
from cache_tool.tables import Lines, readings

_DECIMAL = re.compile(r"^\d+([.,]0+|(\.\d+)?e\+\d+)$", re.I)  # A whole number, as numpy or a spreadsheet may write it.


def _number(cell: str) -> float | None:
    """A cell's value: NaN if it is empty, and None if it is text."""
    if cell.lower() in ("true", "false"):
        return float(cell.lower() == "true")
    try:
        return math.nan if cell.lower() in ("", "na", "n/a") else float(cell.replace(",", "."))
    except ValueError:
        return None


def read_square(path: Path, count: int) -> dict[str, Any]:
    """A square table, with or without names along its top and its left. Lines above it are a title."""

    def numbers(rows: Lines) -> int:
        return sum(bool(cell) and _number(cell) is not None for _, cells in rows for cell in cells)

    rows = max(readings(path, "\t;,| "), key=lambda rows: (numbers(rows), -sum(len(cells) for _, cells in rows)))
    table = [cells for _, cells in rows if len(cells) > 2 and not (cells[0].startswith("#") and not any(cells[1:]))]
    while len(table) > count and sum(map(bool, table[0])) <= 1:
        table.pop(0)
    used = sorted({column for cells in table for column, cell in enumerate(cells) if cell})
    table = [(cells + [""] * len(used))[used[0] : max(used[-1] + 1, used[0] + count)] for cells in table]
    if len(table) - count not in (0, 1) or len(table[0]) - count not in (0, 1):
        size = f"{len(table)} rows and {len(table[0]) if table else 0} columns"
        raise ValueError(f"it has {size}, and there are {count} stimuli. It must be one square table.")
    top = table.pop(0) if len(table) > count else []
    left = [cells.pop(0) for cells in table] if len(table[0]) > count else []
    top = top[:-1] if len(top) > count and not top[-1] else top[-count:]  # R leaves out the corner cell.
    values = [[_number(cell) for cell in cells] for cells in table]
    for row, cells in zip(values, table, strict=True):
        if None in row:
            raise ValueError(
                f"{cells[row.index(None)]!r} is not a number. The table must have {count} rows and columns of them."
            )
    return _headed(np.array(values, float), top, left)


def _headed(matrix: np.ndarray, top: list[str], left: list[str]) -> dict[str, Any]:
    """The table with its columns in the order of its rows, and the list that its headings give."""
    if not top and not left:
        return {"": matrix}
    top, left = (
        [re.sub(_DECIMAL, lambda number: f"{_number(number[0]):.15g}", name) for name in names] for names in (top, left)
    )
    across, down = ([re.sub(r"^(V|X|Var)(?=\d+$)", "", name) for name in names] for names in (top, left))
    from_0, from_1 = ([str(start + place) for place in range(len(matrix))] for start in (0, 1))
    counting: list[list[str]] = [[], from_0, from_1]
    if across in counting and down in counting:  # pandas counts from 0, and R and MATLAB put a letter first.
        made_up = from_0 in (across, down) or across != top
        return {"": matrix, COUNTED if made_up else "names": np.array(down or across)}
    columns, rows = ([r_name(name) for name in names] for names in (across, down))
    one_list = across in counting or down in counting
    if sorted(columns) == sorted(rows) and not (one_list and np.allclose(matrix, matrix.T, equal_nan=True)):
        return {"": matrix[:, [columns.index(name) for name in rows]], "names": np.array(left)}
    if not one_list:
        odd = [name for name in (*across, *down) if columns.count(r_name(name)) != rows.count(r_name(name))]
        raise ValueError(f"its rows and its columns have different names, such as {odd[0]!r}.")
    return {"": matrix, "names": np.array(top if down in counting else left)}
