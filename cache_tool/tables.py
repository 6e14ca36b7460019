"""Tables as lists of rows: showing them, and reading and writing CSV files in which users' text stays text."""

import base64
import csv
import html
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cache_tool.errors import InputError

if TYPE_CHECKING:
    import pandas

Row = dict[str, Any]
Rows = Sequence[Row]
Lines = list[tuple[int, list[str]]]  # Each one's number and cells.


class Tabular:
    """A result that has rows. A notebook shows its main figure, if it has one, its table and its notes."""

    @property
    def rows(self) -> list[Row]:
        """One dictionary for each row."""
        raise NotImplementedError

    @property
    def table(self) -> "pandas.DataFrame":
        """The rows as a pandas table."""
        import pandas

        return pandas.DataFrame(self.rows)

    @property
    def notes(self) -> list[str]:
        """What you should know when you read the rows."""
        return []

    def _main_png(self) -> bytes | None:
        return None

    def _repr_html_(self) -> str | None:
        shown = ""
        if png := self._main_png():
            shown += f'<img alt="The main figure" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
        if self.rows:
            shown += self.table.to_html(index=False, max_rows=60, na_rep="", float_format="{:.4g}".format)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        # MathJax would read the dollar signs in a user's names.
        return f'<div class="tex2jax_ignore mathjax_ignore">{shown}{notes}</div>' if shown else None


class Table(Tabular, list[Row]):
    """A list of rows, each a dictionary, that also gives a pandas ``table``.

    Example:
        >>> cache_tool.list_data(workspace).table["classes"].tolist()
        [3]
    """

    @property
    def rows(self) -> list[Row]:
        """One dictionary for each row."""
        return list(self)


class Record(Tabular, dict[str, Any]):
    """A dictionary whose ``rows`` also give a pandas ``table``.

    Example:
        >>> found = cache_tool.add_data(workspace, "animals", "photos")
        >>> found["train"] == int(found.table["train"].sum())
        True
    """

    @property
    def rows(self) -> list[Row]:
        """One dictionary for each row."""
        return self.get("rows", [])


def distinct(rows: Rows, column: str) -> list[Any]:
    """A column's values, each once, in order."""
    return list(dict.fromkeys(row[column] for row in rows))


def inert(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    formula = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r")))
    return f"'{value}" if formula else value


def csv_text(rows: Rows) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(inert, columns))
    writer.writerows([inert(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def write_csv(path: Path, rows: Rows) -> None:
    path.write_text(csv_text(rows), "utf-8", errors="replace", newline="")


def read_numbers(path: Path) -> list[Row]:
    """The rows of a CSV file of ours that holds only numbers, such as a learning curve."""
    return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(path.read_text().splitlines())]


def readings(path: Path, separators: str = ",;\t|") -> Iterator[Lines]:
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
