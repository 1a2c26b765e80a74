"""Register pressure along the code, drawn with block characters."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from regfit.diagnose.explaining.results import Pressure

_HEIGHT = 6
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_ASCII_EIGHTHS = " ...:::##"
_AXIS_WIDTH = 7


def column_peaks(counts: Sequence[int], columns: int) -> list[int]:
    """The highest count in each of so many equal stretches, so that no peak is averaged away."""
    columns = min(columns, len(counts))
    edges = [-(-column * len(counts) // columns) for column in range(columns + 1)]
    return [max(counts[edges[column] : edges[column + 1]]) for column in range(columns)]


def chart(pressure: Pressure, width: int, ascii_only: bool = False) -> Iterator[Text]:
    peaks = column_peaks(pressure.counts, max(width - _AXIS_WIDTH, 10))
    top = max(pressure.live, 1)
    blocks = _ASCII_EIGHTHS if ascii_only else _EIGHTHS
    heights = [-(-count * _HEIGHT * 8 // top) for count in peaks]
    for row in reversed(range(_HEIGHT)):
        label = {_HEIGHT - 1: top, _HEIGHT // 2 - 1: top // 2}.get(row, "")
        bars = "".join(blocks[min(max(height - row * 8, 0), 8)] for height in heights)
        yield Text().append(f"{label:>5} |", "dim").append(bars, "blue")
    marks = ["-"] * len(peaks)
    for index in pressure.spills:
        marks[index * len(peaks) // len(pressure.counts)] = "s"
    marks[pressure.peak * len(peaks) // len(pressure.counts)] = "^"
    axis = Text("    0 +" + "".join(marks), "dim")
    axis.highlight_regex("s+", "not dim red")
    axis.highlight_regex(r"\^", "not dim bold")
    yield axis
