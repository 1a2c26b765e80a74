"""Align cells in columns. Rich's own tables take seconds over the thousands of rows of a library."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text


class Column(NamedTuple):
    title: str
    is_numeric: bool = False


class Grid:
    def __init__(self, columns: Sequence[Column], rows: Sequence[Sequence[Text]]) -> None:
        """A column in which every cell is empty is left out."""
        self._shown = [n for n in range(len(columns)) if any(row[n].plain for row in rows)]
        self._columns = columns
        self._widths = {
            n: max(len(columns[n].title), *(row[n].cell_len for row in rows)) for n in self._shown
        }
        self.gap = 2

    @property
    def width(self) -> int:
        return sum(self._widths.values()) + self.gap * (len(self._widths) - 1)

    def header(self) -> Text:
        return self.line([Text(column.title, "bold") for column in self._columns])

    def line(self, row: Sequence[Text]) -> Text:
        line = Text()
        for n in self._shown:
            padding = " " * (self._widths[n] - row[n].cell_len)
            before, after = (padding, "") if self._columns[n].is_numeric else ("", padding)
            line.append(before).append_text(row[n]).append(after + " " * self.gap)
        line.rstrip()
        return line
