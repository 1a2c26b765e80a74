"""Source, PTX and SASS side by side, with what links a row of one to the rows of the others."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import groupby

from regfit.binary import Place
from regfit.diagnose.evidence.places import source_lines
from regfit.diagnose.explaining.code_text import CodeText
from regfit.diagnose.explaining.results import Pressure, Site, SourceLine

CONTEXT_LINES = 6
"""Round each line that has code. The rest of a file stays out of a page, which may be passed on."""


def linked_code(pressures: Sequence[Pressure], input_file: str) -> dict[str, object]:
    """The source's margin is that of the first pressure."""
    # Without line information, the places in a PTX file are its own lines, which have their pane already.
    is_ptx = all(_is_own_text(each.code, input_file) for each in pressures)
    lines = {line.place: line for each in reversed(pressures) for line in each.lines if not is_ptx}
    numbers = {place: number for number, place in enumerate(sorted(lines))}
    margin = {line.place: line for line in pressures[0].lines}
    return {
        "source": list(_source_rows([lines[place] for place in numbers], numbers, margin)),
        "listings": [_listing(pressure, numbers) for pressure in pressures],
    }


def row_of(site: Site, code: CodeText) -> int:
    if site.offset is not None:
        return bisect_left(code.offsets, site.offset)
    return min(bisect_left(code.ptx_lines, site.ptx_line or 0), len(code.ptx_lines) - 1)


def _is_own_text(code: CodeText, input_file: str) -> bool:
    origins = zip(code.places, code.ptx_lines, strict=True)
    return all(place == (input_file, line) for place, line in origins if place)


def _listing(pressure: Pressure, numbers: dict[Place, int]) -> dict[str, object]:
    code = pressure.code
    return {
        "basis": pressure.basis.upper(),
        "text": code.text,
        "live": code.live,
        "places": [numbers.get(place) if place else None for place in code.places],
        "ptx_lines": code.ptx_lines,
        "offsets": code.offsets,
        "labels": code.labels,
        "peak": row_of(pressure.site, code),
        "spills": pressure.spills,
    }


def _source_rows(
    lines: Sequence[SourceLine], numbers: dict[Place, int], margin: dict[Place, SourceLine]
) -> Iterator[dict[str, object]]:
    for file, own in groupby(lines, lambda line: line.place.file):
        texts = _with_context(file, list(own))
        for number, text in texts.items():
            place = Place(file, number)
            line = margin.get(place)
            yield {
                "file": file,
                "line": number,
                "text": None if text is None else text.expandtabs(4).rstrip(),
                "place": numbers.get(place),
                "live": line and line.live,
                "spills": line.spill_stores + line.spill_loads if line else 0,
            }


def _with_context(file: str, lines: Sequence[SourceLine]) -> dict[int, str | None]:
    known = {line.place.line: line.text for line in lines}
    now = dict(enumerate(source_lines(file), 1))
    if any(text is None or now.get(number) != text for number, text in known.items()):
        return known  # the file is not at hand, or has changed since it was compiled
    near = {number + step for number in known for step in range(-CONTEXT_LINES, CONTEXT_LINES + 1)}
    if not now[len(now)]:
        near.discard(len(now))  # what follows the last line break
    return {number: now[number] for number in sorted(near) if number in now}
