"""The little that is decoded without a disassembler: spills, calls within a kernel, and scoreboards."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from regfit.binary.instruction import Spill
from regfit.elf import unpack

_FIRST_WIDE, _FIRST_SPLIT_OFFSET = 70, 90
_ACCESS_BYTES = (1, 1, 2, 2, 4, 8, 16, 16)
_WIDE_ACCESSES: dict[int, Spill] = {
    0x187: "store",
    0x183: "load",
    0x188: "shared-store",
    0x184: "shared-load",
}
_NARROW_ACCESSES: dict[int, Spill] = {
    0xEF50: "store",
    0xEF40: "load",
    0xEF58: "shared-store",
    0xEF48: "shared-load",
}
_WIDE_CALL, _NARROW_CALL = 0x944, 0xE26
_WIDE_JUMPS = frozenset({0x147, 0x149, 0x14A, 0x14C})
_NARROW_JUMPS = frozenset({0xE20, 0xE21, 0xE24, 0xE25, 0xE34, 0xE35, 0xF0F})
_SCOREBOARDS = 0b111111


class Control(NamedTuple):
    """What an instruction tells the scheduler. Each field is a mask of scoreboards."""

    result: int
    """Held until its result is written."""
    sources: int
    """Held until it has read its sources."""
    waits: int


def control_of(code: bytes, offset: int, arch: int) -> Control:
    if arch >= _FIRST_WIDE:
        bits = int.from_bytes(code[offset + 8 : offset + 16], "little") >> 41
    else:  # one word serves the next three instructions
        group = offset - offset % 32
        bits = int.from_bytes(code[group : group + 8], "little") >> 21 * (offset % 32 // 8 - 1)
    result, sources, waits = 1 << (bits >> 5 & 7), 1 << (bits >> 8 & 7), bits >> 11
    return Control(result & _SCOREBOARDS, sources & _SCOREBOARDS, waits & _SCOREBOARDS)


def jumps_with_scoreboard(code: bytes, arch: int) -> bool:
    """Whether one is still held at any jump."""
    is_wide, held = arch >= _FIRST_WIDE, 0
    for offset in range(0, len(code), 16) if is_wide else (at for at in range(0, len(code), 8) if at % 32):
        control, word = control_of(code, offset, arch), int.from_bytes(code[offset : offset + 8], "little")
        held = held & ~control.waits | control.result | control.sources
        if held and (word & 0x1FF in _WIDE_JUMPS if is_wide else word >> 52 in _NARROW_JUMPS):
            return True
    return False


def memory_access(code: memoryview, offset: int, arch: int) -> tuple[Spill, int] | None:
    """The kind and the bytes of the instruction at `offset`, if it accesses local or shared memory."""
    if arch >= _FIRST_WIDE:
        low, high = unpack("<QQ", code, offset, "a spill")
        kind, size = _WIDE_ACCESSES.get(low & 0x1FF), high >> 9 & 7
    else:
        (top,) = unpack("<6xH", code, offset, "a spill")
        kind, size = _NARROW_ACCESSES.get(top & ~7), top & 7
    return (kind, _ACCESS_BYTES[size]) if kind else None


def relative_calls(code: memoryview, arch: int) -> Iterator[tuple[int, int]]:
    """The offset and the target of each direct call within `code`."""
    if arch < _FIRST_WIDE:
        for offset in _offsets_with_byte(code, 8, 7, _NARROW_CALL >> 4):
            (word,) = unpack("<Q", code, offset, "a call")
            if offset % 32 and word >> 52 == _NARROW_CALL:  # every fourth word is for the scheduler
                yield offset, offset + 8 + _signed(word >> 20, 24)
        return
    for offset in _offsets_with_byte(code, 16, 0, _WIDE_CALL & 0xFF):
        (word,) = unpack("<Q", code, offset, "a call")
        if word & 0xFFF == _WIDE_CALL:
            steps = _signed(word >> 34, 30)
            if arch >= _FIRST_SPLIT_OFFSET:
                steps = steps << 8 | word >> 16 & 0xFF
            yield offset, offset + 16 + 4 * steps


def _offsets_with_byte(code: memoryview, stride: int, position: int, byte: int) -> Iterator[int]:
    column = bytes(code)[position::stride]
    return (match.start() * stride for match in re.finditer(re.escape(bytes([byte])), column))


def _signed(field: int, bits: int) -> int:
    sign = 1 << bits - 1
    return (field & sign - 1) - (field & sign)
