"""Rows from a CSV file, as spreadsheets and people save it."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from cache_tool.errors import InputError

Rows = list[tuple[int, list[str]]]


def readings(path: Path, separators: str = ",;\t|") -> Iterator[Rows]:
    """The file's non-empty rows, trimmed and with their line numbers, as read with each separator in turn."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV with the UTF-8 encoding.") from None
    for separator in separators:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}.") from None
        yield [(line, cells) for line, cells in rows if any(cells)]
