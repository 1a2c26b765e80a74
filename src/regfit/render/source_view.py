"""The source, with live registers and spills in its margin."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.text import Text

from regfit.diagnose.explaining.results import Pressure, SourceLine
from regfit.render.columns import Column, Grid
from regfit.render.terminal import plain

_MOST_LINES = 40
_NEIGHBOURS = 6
_MOST_SPILLING = 12
_COLUMNS = (Column("live", True), Column("spills", True), Column(""), Column("line", True))


def source_view(pressure: Pressure, width: int) -> Iterator[Text]:
    """Only lines that have code. Of a long kernel, those round the peak and those that spill most."""
    shown = _chosen(pressure)
    rows = {index: _margin(pressure.lines[index], pressure) for index in shown}
    grid = Grid(_COLUMNS, list(rows.values()))
    grid.gap = 1
    for file, run in groupby(shown, lambda index: pressure.lines[index].place.file):
        indices = list(run)
        absent = " (not at hand)" if pressure.lines[indices[0]].text is None else ""
        yield Text("  ") + grid.header() + plain(f"  {file}{absent}", "cyan")
        texts = {index: (pressure.lines[index].text or "").expandtabs(4).rstrip() for index in indices}
        indent = min((len(text) - len(text.lstrip()) for text in texts.values() if text), default=0)
        for previous, index in zip([indices[0] - 1, *indices], indices, strict=False):
            if index != previous + 1:
                yield Text(f"  {'…':>{grid.width}}", "dim")
            line = Text("  ") + grid.line(rows[index]) + plain(f"  {texts[index][indent:]}")
            line.truncate(width, overflow="ellipsis")
            yield line


def _chosen(pressure: Pressure) -> Sequence[int]:
    lines = pressure.lines
    if len(lines) <= _MOST_LINES:
        return range(len(lines))
    peak = next((index for index, line in enumerate(lines) if line.place == pressure.site.place), 0)
    around = range(max(peak - _NEIGHBOURS, 0), min(peak + _NEIGHBOURS + 1, len(lines)))
    moves = Counter({index: line.spill_stores + line.spill_loads for index, line in enumerate(lines)})
    return sorted({*around, *(index for index, count in moves.most_common(_MOST_SPILLING) if count)})


def _margin(line: SourceLine, pressure: Pressure) -> list[Text]:
    is_peak = line.place == pressure.site.place
    moves = f"{line.spill_stores}/{line.spill_loads}" if line.spill_stores or line.spill_loads else ""
    return [
        Text(str(line.live), "bold" if is_peak else ""),
        Text(moves, "red"),
        Text(">" if is_peak else "", "bold"),
        Text(str(line.place.line), "dim"),
    ]
