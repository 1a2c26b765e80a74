"""In a loop that keeps dividing by one 64-bit integer, divide once and then multiply (Barrett's reduction).

ptxas calls a routine for each such division, and shares nothing between the calls. The reciprocal
`⌊(2^64 - 1) / d⌋` gives a quotient that is at most one too low, which one comparison mends. A divisor that is
not positive still takes the division, since only the machine knows the result for zero. That is why 32-bit
divisions are left: ptxas would compute both results, and select one.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from regfit.ptx.code import Code, Op, insertion_point
from regfit.ptx.operands import Literal, Operand
from regfit.ptx.values import values_of
from regfit.rewrite.base import CodePass, Constraints
from regfit.rewrite.op_builder import OpBuilder

_DIVISION = re.compile(r"(div|rem)\.[su]64")


class _Divisor(NamedTuple):
    value: int
    reciprocal: int
    is_unsuited: int


@dataclass(frozen=True)
class Reciprocals(CodePass):
    name: ClassVar[str] = "reciprocals"
    is_for_speed: ClassVar[bool] = True

    @classmethod
    def candidates(cls, constraints: Constraints) -> list[Self]:
        return [cls()]

    def apply(self, code: Code) -> Code:
        values, builder = values_of(code), OpBuilder(code)
        divisors: dict[tuple[int, int, str], _Divisor] = {}
        hoisted: dict[int, list[Op]] = defaultdict(list)
        changed: dict[Op, list[Op]] = {}
        for op, block in zip(values.ops, values.block_at, strict=True):
            if not _DIVISION.fullmatch(op.opcode) or op.is_guarded or op.is_anchored:
                continue
            _, dividend, divisor = op.operands
            if not (isinstance(dividend, int) and isinstance(divisor, int) and divisor in values.definition):
                continue
            if not (loop := code.flow.loop_entered(values.block_at[values.definition[divisor]], block)):
                continue
            while block in loop.blocks:
                block = code.flow.dominator[block]
            builder.location, type_name = op.location, op.opcode[-3:]
            if (key := (block, divisor, type_name)) not in divisors:
                divisors[key] = _prepared(divisor, type_name, builder)
                hoisted[block] += builder.take()
            changed[op] = _by_multiplying(op, divisors[key], builder)
        if not changed:
            return code
        blocks = code.blocks_with(changed)
        for block, ops in hoisted.items():
            end = insertion_point(blocks[block])
            blocks[block][end:end] = ops
        return code.with_blocks(blocks, builder.registers)


def _prepared(divisor: int, type_name: str, builder: OpBuilder) -> _Divisor:
    reciprocal = builder.compute("div.u64", "b64", Literal.of(-1), divisor)
    is_unsuited = builder.compute(f"setp.lt.{type_name}", "pred", divisor, Literal.of(1))
    return _Divisor(divisor, reciprocal, is_unsuited)


def _by_multiplying(op: Op, divisor: _Divisor, builder: OpBuilder) -> list[Op]:
    def compute(opcode: str, *operands: Operand) -> int:
        return builder.compute(opcode, "pred" if opcode.startswith("setp") else "b64", *operands)

    (target, dividend, _), is_signed = op.operands, op.opcode.endswith("s64")
    magnitude = compute("abs.s64", dividend) if is_signed else dividend
    quotient = compute("mul.hi.u64", magnitude, divisor.reciprocal)
    remainder = compute("sub.u64", magnitude, compute("mul.lo.u64", quotient, divisor.value))
    is_low = compute("setp.ge.u64", remainder, divisor.value)
    if op.name == "div":
        result = compute("selp.b64", compute("add.u64", quotient, Literal.of(1)), quotient, is_low)
    else:
        result = compute("selp.b64", compute("sub.u64", remainder, divisor.value), remainder, is_low)
    if is_signed:
        is_negative = compute("setp.lt.s64", dividend, Literal.of(0))
        result = compute("selp.b64", compute("neg.s64", result), result, is_negative)
    division = Op(op.opcode, result, *op.operands[1:], guard=divisor.is_unsuited, location=op.location)
    return [*builder.take(), division, op.changed("mov.b64", target, result)]
