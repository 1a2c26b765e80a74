"""What `nvdisasm -plr` says of each instruction: a second opinion on operand widths and liveness."""

import re
from typing import NamedTuple

from regfit.toolchain import run_tool


class Row(NamedTuple):
    reads: int
    writes: int
    marked: int
    """Read, written or live through."""


def life_ranges(nvdisasm, path):
    """For each section of code, the rows by offset."""
    text = run_tool([nvdisasm.path, "-c", "-plr", "-novliw", path]).stdout
    sections = {}
    for part in re.split(r"\n\s\.section\s+\.text\.", text)[1:]:
        rows = sections[part.partition(",")[0]] = {}
        header = re.findall(r"// \|([^|]*#[^|]*)\|", part)[0]
        columns = {match.end() - 1: int(match[0]) for match in re.finditer(r"\d+", header)}
        for offset, marks in re.findall(r"/\*([0-9a-f]+)\*/.*// \|([^|]*)\|", part):
            rows[int(offset, 16)] = Row(*(_mask(marks, columns, signs) for signs in ("vx", "^x", "v^x:")))
    return sections


def _mask(marks, columns, signs):
    return sum(1 << register for column, register in columns.items() if marks[column] in signs)
