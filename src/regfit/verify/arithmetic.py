"""The few instructions whose meaning the checker knows: copies, and integer arithmetic modulo 2^width."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from regfit.ptx.syntax import parse_integer
from regfit.verify.terms import Terms

_INTEGER = re.compile(r"(add|sub|neg|shl|shr|xor|m(?:ul|ad)\.(?:lo|wide))\.([bsu])(16|32|64)")
_COPY = re.compile(r"mov\.([bsuf])(16|32|64)")
_WIDENING = re.compile(r"cvt\.[su](32|64)\.([su])(16|32)")
_FLOAT_BITS = {32: re.compile(r"0[fF]([0-9a-fA-F]{8})"), 64: re.compile(r"0[dD]([0-9a-fA-F]{16})")}
_ARITY = {"neg": 1, "mad.lo": 3}
_GRID_HEIGHT_BITS = 16
"""No GPU launches a grid of more than 65,535 blocks in y."""


class Arithmetic(NamedTuple):
    operation: str
    kind: str
    """The letter of the sources' type."""
    width: int
    sources: tuple[int, ...]
    """The width of each."""


@lru_cache(maxsize=4096)
def arithmetic_of(opcode: str) -> Arithmetic | None:
    if opcode == "mov.pred":
        return Arithmetic("mov", "f", 1, (1,))
    if match := _COPY.fullmatch(opcode):
        return Arithmetic("mov", match[1], int(match[2]), (int(match[2]),))
    if (match := _WIDENING.fullmatch(opcode)) and int(match[1]) > int(match[3]):
        return Arithmetic("cvt", match[2], int(match[1]), (int(match[3]),))
    if not (match := _INTEGER.fullmatch(opcode)):
        return None
    operation, kind, width = match[1], match[2], int(match[3])
    if operation == "mul.wide":
        return Arithmetic(operation, kind, 2 * width, (width, width))
    if operation == "mad.wide":
        return Arithmetic(operation, kind, 2 * width, (width, width, 2 * width))
    if operation in ("shl", "shr"):
        return Arithmetic(operation, kind, width, (width, 32))
    return Arithmetic(operation, kind, width, (width,) * _ARITY.get(operation, 2))


def literal_bits(text: str, width: int, kind: str) -> int | None:
    if kind in "bf" and width in _FLOAT_BITS and (match := _FLOAT_BITS[width].fullmatch(text)):
        return int(match[1], 16)
    try:
        return None if kind == "f" else parse_integer(text) % (1 << width)
    except ValueError:
        return None


def calculate(terms: Terms, arithmetic: Arithmetic, values: Sequence[int]) -> int:
    operation, kind, width, widths = arithmetic
    first = values[0]
    match operation:
        case "mov":
            return first
        case "add" | "sub":
            return terms.sum(width, first, values[1], 1 if operation == "add" else -1)
        case "neg":
            return terms.scaled(width, first, -1)
        case "cvt":
            return terms.extended(first, widths[0], width, kind == "s")
        case "shl" | "shr" | "xor":
            simpler = _bitwise(terms, arithmetic, first, values[1])
            return terms.apply(arithmetic, tuple(values)) if simpler is None else simpler
    factors = [terms.extended(value, widths[0], width, kind == "s") for value in values[:2]]
    product = terms.product(width, *factors)
    return terms.sum(width, product, values[2]) if operation.startswith("mad") else product


def _bitwise(terms: Terms, arithmetic: Arithmetic, first: int, second: int) -> int | None:
    operation, width = arithmetic.operation, arithmetic.width
    number = terms.number(second)
    if number == 0:
        return first
    if operation == "xor":
        return second if terms.number(first) == 0 else None
    if number is None:
        return None
    if operation == "shl":
        return terms.scaled(width, first, 1 << min(number, width))
    if number >= _GRID_HEIGHT_BITS and first == terms.leaf(32, "%nctaid.y"):
        return terms.leaf(32, 0)
    return None
