"""Which registers and predicates a machine instruction reads and writes."""

import re
from functools import lru_cache
from typing import NamedTuple

from regfit.binary.widths import SURFACE, TEXTURE, Shape, shape_of, texture_shape

_REGISTER = re.compile(r"(?<![\w.$])R(\d{1,3})\b(\.64|\.U32|\.F32x2)?")
_PREDICATE = re.compile(r"!?U?P[0-7T]")
_STATED_WIDTHS = {".64": 2, ".U32": 1, ".F32x2": 2}
_EVERY_PREDICATE = tuple(f"P{number}" for number in range(7))
_LAST_PREDICATE_RESULT = 2
_ALL_REGISTERS = (1 << 255) - 1


class Effects(NamedTuple):
    reads: int
    writes: int
    addresses: int
    """Those of the reads that address memory."""
    predicates: tuple[str, ...]
    """Those that it may write."""
    known: bool


@lru_cache(maxsize=1 << 15)
def effects_of(opcode: str, operands: str, arch: int) -> Effects:
    data: list[str] = []
    predicates: list[str] = []
    for position, operand in enumerate(operands.partition("`")[0].split(",")):
        operand = operand.strip()
        if operand == "PR" and position == 0:
            predicates += _EVERY_PREDICATE
        if not _PREDICATE.fullmatch(operand):
            data.append(operand)
        elif position <= _LAST_PREDICATE_RESULT and operand[0] != "!" and operand[-1] != "T":
            predicates.append(operand)
    mnemonic = opcode.partition(".")[0]
    shape = texture_shape(opcode, data, arch) if mnemonic in TEXTURE and data else shape_of(opcode, arch)
    reads, writes, addresses = _masks(mnemonic, data, shape)
    return Effects(reads, writes, addresses, tuple(predicates), shape.known or not reads | writes)


def _masks(mnemonic: str, data: list[str], shape: Shape) -> tuple[int, int, int]:
    reads = writes = addresses = 0
    for position, operand in enumerate(data):
        register = _REGISTER.search(operand)
        if register is None:
            continue
        in_brackets = "[" in operand
        if register[2]:
            width = _STATED_WIDTHS[register[2]]
        elif in_brackets:
            is_shared = mnemonic == "LDGSTS" and position == 0
            width = 1 if is_shared or operand.startswith(("c[", "cx[")) else shape.address
        else:
            width = shape.widths[min(position, len(shape.widths) - 1)]
            if mnemonic in SURFACE and position > 1 and mnemonic != "SUATOM":
                width = 1  # the handle
        mask = ((1 << width) - 1) << int(register[1]) & _ALL_REGISTERS
        if position < shape.results and not in_brackets:
            writes |= mask
        else:
            reads |= mask
        if in_brackets:
            addresses |= mask
    return reads, writes, addresses
