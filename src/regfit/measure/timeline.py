"""Read how long each kernel of a process ran, as native/timeline.c wrote it down."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from regfit.measure.launch import Shape


class Execution(NamedTuple):
    name: str
    serial: int | None
    """The hook's number for the function. None for a kernel that no launch call is known for."""
    in_graph: bool
    shape: Shape
    milliseconds: float


def read_timeline(path: Path) -> Iterator[Execution]:
    """In the order of launch."""
    serials: dict[int, int] = {}
    names: dict[str, str] = {}
    records = []
    shape_of = cache(lambda numbers: Shape.of([*map(int, numbers.split())]))
    with path.open(encoding="utf-8", errors="surrogateescape") as lines:
        for line in lines:
            if not line.endswith("\n"):  # the process was killed while it wrote this
                break
            kind, key, rest = line[:-1].split(" ", 2)
            if kind == "launch":
                serials[int(key)] = int(rest)
            elif kind == "name":
                names[key] = rest
            else:
                name, nanoseconds, graph, numbers = rest.split(" ", 3)
                records.append((int(key), names[name], graph != "0", shape_of(numbers), int(nanoseconds)))
    records.sort(key=lambda record: record[0])
    for correlation, name, in_graph, shape, duration in records:
        yield Execution(name, serials.get(correlation), in_graph, shape, duration / 1e6)
