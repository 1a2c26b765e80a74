"""Divide by known numbers with a multiplication (Granlund and Montgomery, 1994).

nvcc does this in its front end. For a word ptxas does not, even with a literal power of two.
"""

import re
from collections.abc import Callable

from regfit.ptx.code import Code, Op
from regfit.ptx.operands import Literal, Operand
from regfit.ptx.values import values_of
from regfit.rewrite.op_builder import OpBuilder

_DIVISION = re.compile(r"(div|rem)\.[su](32|64)")
_FOLDED: dict[str, Callable[..., int]] = {
    r"mov\.[bsu](16|32|64)|cvt\.[su](64\.[su](16|32)|32\.[su](16|64))": lambda a: a,
    r"add\.[su](16|32|64)": lambda a, b: a + b,
    r"sub\.[su](16|32|64)": lambda a, b: a - b,
    r"mul\.lo\.[su](16|32|64)|mul\.wide\.[su](16|32)": lambda a, b: a * b,
    r"mad\.lo\.[su](16|32|64)": lambda a, b, c: a * b + c,
    r"shl\.b(16|32|64)": lambda a, b: a << min(b, 64),
}
"""The checker must know the same divisors, so it works out just these."""


def without_divisions(code: Code, is_chosen: Callable[[Op], bool]) -> Code:
    values, builder = values_of(code), OpBuilder(code)
    known: dict[Operand, int] = {}

    def number(operand: Operand, type_name: str) -> int | None:
        """As an instruction of this type reads it."""
        found = operand.integer if isinstance(operand, Literal) else known.get(operand)
        half = 2 ** (int(type_name[1:]) - 1)
        shift = half * (type_name[0] == "s")
        return None if found is None else (found + shift) % (2 * half) - shift

    changed: dict[Op, list[Op]] = {}
    for op in filter(is_chosen, values.ops):
        type_name = op.opcode.rpartition(".")[2]
        fold = next((fold for form, fold in _FOLDED.items() if re.fullmatch(form, op.opcode)), None)
        if fold and op.operands[0] in values.definition:
            types = (type_name, "u32") if op.name == "shl" else (type_name,) * (len(op.operands) - 1)
            numbers = [*map(number, op.operands[1:], types)]
            if None not in numbers and _has_own_widths(op, code):
                known[op.operands[0]] = fold(*numbers)
        elif _DIVISION.fullmatch(op.opcode) and (divisor := number(op.operands[2], type_name) or 0) > 0:
            builder.location = op.location
            last = _by_multiplying(op, divisor, builder)
            changed[op] = [*builder.take(), last]
    return code.with_blocks(code.blocks_with(changed), builder.registers)


def _has_own_widths(op: Op, code: Code) -> bool:
    """A `cvt` may name wider registers than its types, and the checker does not follow those."""
    widths = [code.registers[operand].bits for operand in op.operands if isinstance(operand, int)]
    types = [int(name[1:]) for name in op.opcode.split(".")[1:]] if op.name == "cvt" else widths
    return widths == types[: len(widths)]


def _by_multiplying(op: Op, divisor: int, builder: OpBuilder) -> Op:
    """The instruction that sets the result, after those that the builder then holds."""
    type_name = op.opcode.rpartition(".")[2]
    bits, power = int(type_name[1:]), (divisor - 1).bit_length()

    def compute(name: str, left: Operand, right: Operand) -> int:
        return builder.compute(f"{name}.{type_name}", f"b{bits}", left, right)

    multiplier = 2 ** (bits + power - 1) // divisor + 1
    dividend = builder.compute(f"mov.b{bits}", f"b{bits}", op.operands[1])
    if divisor == 1:
        quotient = dividend
    elif type_name[0] == "s" and divisor == 2**power:
        sign = compute("shr", dividend, Literal.of(bits - 1))
        bias = builder.compute(f"shr.u{bits}", f"b{bits}", sign, Literal.of(bits - power))
        quotient = compute("shr", compute("add", dividend, bias), Literal.of(power))
    elif type_name[0] == "s":
        high = compute("mul.hi", dividend, Literal.of(multiplier - 2**bits))
        floor = compute("shr", compute("add", high, dividend), Literal.of(power - 1))
        quotient = compute("sub", floor, compute("shr", dividend, Literal.of(bits - 1)))
    elif divisor == 2**power:
        quotient = compute("shr", dividend, Literal.of(power))
    elif -(2 ** (bits + power - 1)) % divisor <= 2 ** (power - 1):  # a multiplier that fits is exact enough
        high = compute("mul.hi", dividend, Literal.of(multiplier))
        quotient = compute("shr", high, Literal.of(power - 1))
    else:
        high = compute("mul.hi", dividend, Literal.of(2**bits * (2**power - divisor) // divisor + 1))
        half = compute("shr", compute("sub", dividend, high), Literal.of(1))
        quotient = compute("shr", compute("add", half, high), Literal.of(power - 1))
    if op.name == "div":
        return op.changed(f"mov.b{bits}", op.operands[0], quotient)
    return op.changed(
        f"sub.{type_name}", op.operands[0], dividend, compute("mul.lo", quotient, Literal.of(divisor))
    )
