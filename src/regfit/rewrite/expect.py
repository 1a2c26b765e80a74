"""Give a kernel a second body, in which some integer parameters and the launch's shape are literals.

A guard at the entry compares them with the launch's, so a whole grid takes one body, and any other launch
runs the general one. Known divisors become multiplications; other folding, and unrolling, are left to ptxas.
It folds approximate instructions more precisely than the GPU computes them, so a value that has become a
constant reaches floats, memory and callees only through an opaque zero. So does any operand that ptxas
might learn, where that would change bits (`folding`). What it might learn even without the expected values is
hidden in the general body too, whose machine code then shows whether the original had folded it.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from regfit.errors import InputError
from regfit.ptx.code import Call, Code, Op
from regfit.ptx.constants import follow_from, may_be_constant
from regfit.ptx.declarations import declared_by, parse_declaration
from regfit.ptx.emitting import emit, unused_name
from regfit.ptx.lowering import lower
from regfit.ptx.opcodes import Effect, computes_floats
from regfit.ptx.operands import Address, Literal, Operand, Symbol, registers_in, with_registers
from regfit.ptx.reader import parse_function
from regfit.ptx.syntax import NAME_IN_OPERAND, Function, Kind, Module, Statement
from regfit.ptx.values import Values, values_of
from regfit.ptx.webs import split_webs
from regfit.rewrite.base import StructurePass
from regfit.rewrite.dead_code import without_dead_code
from regfit.rewrite.divisors import without_divisions
from regfit.rewrite.expectations import Expectation, parameter_loads, resolve
from regfit.rewrite.folding import Folding
from regfit.rewrite.op_builder import OpBuilder
from regfit.rewrite.remainder_loops import unrolling_remainders

_WORD_COPIES = ("mov.u32", "mov.s32", "mov.b32")
SPECIALISED = 1 << 40
"""Added to the offsets of the second body's statements, to tell the machine code of the two apart."""


def is_specialised(offset: int) -> bool:
    return offset >= SPECIALISED // 2


@dataclass(frozen=True)
class Expect(StructurePass):
    name: ClassVar[str] = "expect"
    values: tuple[tuple[str, int], ...]
    """As a budget has them."""

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value}' for name, value in self.values)})"

    def apply(self, module: Module, kernel: str) -> Module:
        code = lower(module, module.function(kernel))
        expected = resolve(self.values, code.function, values_of(code))
        code = lower(module, _with_two_bodies(emit(code), expected))
        code = split_webs(_Specialisation(code, expected).code())
        code = without_divisions(code, lambda op: is_specialised(op.location.offset))
        function = emit(without_dead_code(code))
        numbers = {v.name: n for n, text in enumerate(function.parameters) for v in parse_declaration(text)}
        claims = (f"{numbers.get(e.source, e.source)}+{e.offset}:{8 * e.size}={e.bits}" for e in expected)
        comment = f"{function.newline}// regfit: expects {' '.join(claims)}{function.newline}"
        return module.with_functions(replace(function, lead=function.lead + comment))


def _with_two_bodies(function: Function, expected: Sequence[Expectation]) -> Function:
    opening, *body, closing = function.body
    start = next(
        (n for n, s in enumerate(body) if s.kind is not Kind.DIRECTIVE or _belongs_to_next(s)), len(body)
    )
    for statement in body[start:]:
        if any(variable.space not in ("reg", "param") for variable in declared_by(statement)):
            raise InputError(
                f"declares a variable among its instructions, on line {statement.line} of the PTX"
            )
    suffix = unused_name("_expected", function.text)
    labels = {statement.name for statement in body if statement.kind is Kind.LABEL}

    def renamed(text: str) -> str:
        return NAME_IN_OPERAND.sub(lambda name: name[0] + suffix * (name[0] in labels), text)

    def copied(s: Statement) -> Statement:
        """Only labels change. An opcode may be spelt like one."""
        if s.kind is Kind.LABEL:
            return replace(s, text=renamed(s.text), name=renamed(s.name))
        cut = s.text.index(s.name) + len(s.name)
        text = s.text[:cut] + renamed(s.text[cut:])
        return replace(s, text=text, arguments=renamed(s.arguments), offset=s.offset + SPECIALISED)

    copy = [*map(copied, body[start:])]
    general = f"$L__general{suffix}"
    guard, between = _statements(_guard(expected, f"%r{suffix}", general)), _statements(f"ret;\n{general}:")
    return replace(function, body=[opening, *body[:start], *guard, *copy, *between, *body[start:], closing])


def _belongs_to_next(directive: Statement) -> bool:
    return directive.name == ".loc" or bool(re.search("used_bytes_mask|mma_throughput", directive.arguments))


def _guard(expected: Sequence[Expectation], prefix: str, general: str) -> str:
    lines = [f".reg .pred {prefix};"]
    for number, (source, offset, size, bits) in enumerate(expected):
        width, register = max(8 * size, 16), f"{prefix}_{number}"
        is_special = "." in source
        read = (
            f"mov.u32 {register}, {source}"
            if is_special
            else f"ld.param.u{8 * size} {register}, [{source}+{offset}]"
        )
        compare = f"setp.eq.and.u{width} {prefix}, {register}, {bits}, {prefix}"
        first = f"setp.eq.u{width} {prefix}, {register}, {bits}"
        lines += [f".reg .b{width} {register};", f"{read};", f"{compare if number else first};"]
    return "\n".join([*lines, f"@!{prefix} bra.uni {general};"])


def _statements(text: str) -> list[Statement]:
    return [replace(s, offset=-1, line=0) for s in parse_function(f".entry k() {{\n{text}\n}}").body[1:-1]]


class _Specialisation:
    def __init__(self, code: Code, expected: Sequence[Expectation]) -> None:
        self._code, self._expected = code, expected
        self._builder = OpBuilder(code)
        self._zeros: dict[int, int] = {}

    def code(self) -> Code:
        values = values_of(self._code)
        own = [op for op in values.ops if is_specialised(op.location.offset)]
        literals = {op: found for op in own if (found := self._literals(op, values))}
        seeds = {register for ops in literals.values() for op in ops for register in op.writes}
        fresh = follow_from(values, may_be_constant(values), seeds, lambda op: not _must_not_fold(op))
        folding = Folding(values, seeds)
        exposed = {op: folding.exposed(op) for op in values.ops}
        readers, entries = self._copies_outside_loops(values, exposed)
        blocks = []
        for block, ops in enumerate(self._code.blocks):
            self._zeros = {}
            branch = [op for op in ops[-1:] if op.ends_block]
            for op in ops[: len(ops) - len(branch)]:
                self._builder.location = op.location
                hidden = exposed.get(op, set())
                if isinstance(op, Call) and is_specialised(op.location.offset):
                    hidden |= folding.uncertain.intersection(op.reads)
                elif op.effect is Effect.STORE:
                    hidden |= {r for r in fresh & {*op.reads} if values.registers[r].bits in (32, 64)}
                elif computes_floats(op.opcode):
                    hidden |= fresh.intersection(op.reads)
                self._builder.add(self._disguised(readers.get(op, op), hidden))
                for literal in literals.get(op, ()):
                    self._builder.add(literal)
            for copy, source in entries[block].items():
                opcode = f"mov.b{values.registers[source].bits}"
                self._builder.add(Op(opcode, copy, self._opaque(source), location=self._builder.location))
            blocks.append([*self._builder.take(), *branch])
        code = self._code.with_blocks(blocks, self._builder.registers)
        return replace(code, texts=unrolling_remainders(self._code, fresh))

    def _copies_outside_loops(
        self, values: Values, exposed: dict[Op, set[int]]
    ) -> tuple[dict[Op, Op], dict[int, dict[int, int]]]:
        """An operand that a loop does not change is hidden on the way in, or ptxas would hoist less.

        Returns the instructions that then read a copy, and for each block the copies to make, with sources.
        """
        flow = values.flow
        readers: dict[Op, Op] = {}
        entries: dict[int, dict[int, int]] = defaultdict(dict)
        copies: dict[tuple[int, int], int] = {}
        for op, block in zip(values.ops, values.block_at, strict=True):
            for source in sorted(exposed[op]):
                loops = [flow.loop_entered(values.block_at[at], block) for at in values.writers[source]]
                if not loops or None in loops:
                    continue
                loop = max(filter(None, loops), key=lambda each: each.depth)
                if (loop.header, source) not in copies:
                    copies[loop.header, source] = self._builder.register(values.registers[source].type)
                    for entry in {p for inner in loop.blocks for p in flow.predecessors[inner]} - loop.blocks:
                        entries[entry][copies[loop.header, source]] = source
                readers[op] = readers.get(op, op).renamed({source: copies[loop.header, source]})
        return readers, entries

    def _literals(self, op: Op, values: Values) -> list[Op]:
        """Those that follow a read of what is expected, and overwrite its result."""
        found = []
        for source, offset, size, bits in self._expected:
            if op.opcode in _WORD_COPIES and op.operands[1] == Symbol(source) and "." in source:
                found.append(op.changed("mov.b32", op.operands[0], Literal.of(bits)))
            for load in parameter_loads(op, values):
                is_within = load.parameter == source and 0 <= load.offset - offset <= size - load.size
                if is_within and isinstance(load.result, int):
                    part = (bits >> 8 * (load.offset - offset)) % 256**load.size
                    number = int.from_bytes(part.to_bytes(load.size), signed=load.is_signed)
                    width = values.registers[load.result].bits
                    found.append(op.changed(f"mov.b{width}", load.result, Literal.of(number % 2**width)))
        return found

    def _disguised(self, op: Op, registers: set[int]) -> Op:
        """It reads those registers through an opaque zero."""
        if registers.isdisjoint(op.reads):
            return op
        if isinstance(op, Call):
            return Call([self._disguised(part, registers) for part in op.parts])
        results = op.result_count
        sources = (self._hidden(operand, registers) for operand in op.operands[results:])
        return op.changed(op.opcode, *op.operands[:results], *sources)

    def _hidden(self, operand: Operand, registers: set[int]) -> Operand:
        if isinstance(operand, Address):
            return operand
        return with_registers(
            operand, (self._opaque(each) if each in registers else each for each in registers_in(operand))
        )

    def _opaque(self, number: int) -> int:
        register = self._builder.registers[number]
        if register.bits in (16, 32, 64) and register.vector == 1:
            zero = self._zero(register.bits)
            return self._builder.compute(f"xor.b{register.bits}", register.type, number, zero)
        if register.bits:
            line = self._builder.location.line
            raise InputError(f"cannot keep an expected value from folding, on line {line} of the PTX")
        return number

    def _zero(self, bits: int) -> int:
        """No grid has more than 65,535 blocks in y."""
        if bits not in self._zeros:
            compute, one = self._builder.compute, Literal.of(1)
            if bits == 32:
                zero = compute(
                    "shr.u32", "b32", compute("mov.u32", "b32", Symbol("%nctaid.y")), Literal.of(16)
                )
            elif bits == 64:
                zero = compute("cvt.u64.u32", "b64", self._zero(32))
            else:  # the checker knows no narrowing, but a shift's amount is always a word
                zero = compute("sub.u16", "b16", compute("shl.b16", "b16", one, self._zero(32)), one)
            self._zeros[bits] = zero
        return self._zeros[bits]


def _must_not_fold(op: Op) -> bool:
    return computes_floats(op.opcode) or op.effect is Effect.STORE or isinstance(op, Call)
