"""The divisors that a second body knows, and instructions that give the same quotients without dividing.

For `2^(l-1) < d ≤ 2^l` and `0 < m·d - 2^k ≤ 2^(k-n)`, `⌊m·x / 2^k⌋` is `⌊x / d⌋` for every `x` below `2^n`.
For a negative `x` down to `-2^n`, it is one less than the quotient rounded towards zero (Granlund and
Montgomery, theorems 4.2 and 5.1). Where the multiplier needs one bit more than a register has, that bit is
added separately. A power of two needs only a shift, before which a negative `x` gains `d - 1`.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from regfit.verify.arithmetic import calculate, literal_bits
from regfit.verify.instructions import Instruction, Leaf
from regfit.verify.terms import Terms

_DIVISION = re.compile(r"(div|rem)\.([su])(32|64) #\3,(#\3|[^#,]+),(#\3|[^#,]+)")
_NARROWING = re.compile(r"cvt\.[su]32\.[su]64 #32,#64")
_FOLDED = ("mov", "cvt", "add", "sub", "mul.lo", "mul.wide", "mad.lo", "shl")


def known_divisors(
    instructions: list[Instruction], read: Mapping[int, int]
) -> Iterator[tuple[Instruction, int]]:
    """`read` has what the expected reads give, by cell. Only a cell with one writer keeps its number."""
    writes = Counter(cell for instruction in instructions for cell in instruction.targets)
    known = {cell: number for cell, number in read.items() if writes[cell] == 1}
    pending = [i for i in instructions if len(i.targets) == 1 == writes[i.targets[0]] and i.guard is None]
    while found := {i.targets[0]: number for i in pending if (number := _result(i, known)) is not None}:
        known |= found
        pending = [instruction for instruction in pending if instruction.targets[0] not in known]
    for instruction in instructions:
        if form := _DIVISION.fullmatch(instruction.shape):
            last, bits = instruction.sources[-1:], int(form[3])
            divisor = (
                known.get(last[0])
                if form[5][0] == "#" and isinstance(last[0], int)
                else literal_bits(form[5], bits, "u")
            )
            if divisor and divisor < 2 ** (bits - (form[2] == "s")):
                yield instruction, divisor


def _result(instruction: Instruction, known: Mapping[int, int]) -> int | None:
    numbers = [s.content if isinstance(s, Leaf) else known.get(s) for s in instruction.sources]
    if not numbers or not all(isinstance(number, int) for number in numbers):
        return None
    if _NARROWING.fullmatch(instruction.shape):
        return int(numbers[0] or 0) % 2**32
    if (
        not (arithmetic := instruction.arithmetic)
        or arithmetic.operation not in _FOLDED
        or arithmetic.kind == "f"
    ):
        return None
    terms = Terms()
    values = [
        terms.leaf(width, number or 0) for width, number in zip(arithmetic.sources, numbers, strict=True)
    ]
    return terms.number(calculate(terms, arithmetic, values))


def multiplication(instruction: Instruction, divisor: int, name: str) -> str:
    """In place of the division. `name` begins the names of new registers."""
    statement = instruction.statement
    operation, kind, bits = statement.name[:3], statement.name[4], int(statement.name[5:])
    x, high, part, q = (f"{name}{number}" for number in range(4))
    power, result = (divisor - 1).bit_length(), statement.operands[0]
    short = 2 ** (bits + power - 1) // divisor + 1
    if divisor == 1 or (kind == "u" and divisor.bit_count() == 1):
        steps = [f"shr.T {q}, {x}, {power}"]
    elif divisor.bit_count() == 1:
        steps = [f"shr.T {high}, {x}, {bits - 1}", f"shr.u{bits} {high}, {high}, {bits - power}"]
        steps += [f"add.T {part}, {x}, {high}", f"shr.T {q}, {part}, {power}"]
    elif kind == "s":
        steps = [f"mul.hi.T {high}, {x}, {short - 2**bits}", f"add.T {part}, {high}, {x}"]
        steps += [f"shr.T {part}, {part}, {power - 1}", f"shr.T {high}, {x}, {bits - 1}"]
        steps += [f"sub.T {q}, {part}, {high}"]
    elif short * divisor - 2 ** (bits + power - 1) <= 2 ** (power - 1):
        steps = [f"mul.hi.T {high}, {x}, {short}", f"shr.T {q}, {high}, {power - 1}"]
    else:
        multiplier = 2 ** (bits + power) // divisor + 1
        steps = [f"mul.hi.T {high}, {x}, {multiplier - 2**bits}", f"sub.T {part}, {x}, {high}"]
        steps += [f"shr.T {part}, {part}, 1", f"add.T {part}, {part}, {high}"]
        steps += [f"shr.T {q}, {part}, {power - 1}"]
    steps.append(f"mul.lo.T {part}, {q}, {divisor}")
    last = f"mov.b{bits} {result}, {q}" if operation == "div" else f"sub.{kind}{bits} {result}, {x}, {part}"
    middle = "; ".join(steps).replace(".T ", f".{kind}{bits} ")
    guard = f"@{statement.guard} " if statement.guard else ""
    return (
        f"{{ .reg .b{bits} {name}<4>; mov.b{bits} {x}, {statement.operands[1]}; {middle}; {guard}{last}; }}"
    )
