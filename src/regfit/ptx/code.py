"""A function as the passes see it: numbered registers, and basic blocks of instructions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from regfit.ptx.flow import Flow
from regfit.ptx.opcodes import Effect, Facts, Result, facts_of
from regfit.ptx.operands import (
    Address,
    Compound,
    Operand,
    Symbol,
    Vector,
    registers_in,
    symbols_in,
    text_of,
    with_registers,
)
from regfit.ptx.syntax import Function

READ, WRITE = 1, 2
CARRY = 0
"""The carry flag counts as a register, so that the usual dependences keep its chains whole."""


class Location(NamedTuple):
    """Where an instruction comes from."""

    offset: int = -1
    line: int = 0
    """With `offset`, that of its statement in the input PTX."""
    source: tuple[str, ...] = ()
    """The arguments of its `.loc` directive, after those of the `.loc`s that it is inlined at."""


NOWHERE = Location()


@dataclass(frozen=True, slots=True)
class Register:
    name: str
    """As declared. Several registers may come from one declared name."""
    type: str
    vector: int = 1
    keeps_name: bool = False

    @property
    def bits(self) -> int:
        if self.type == "pred":
            return 0
        size, _, lanes = self.type.lstrip("bsuf").partition("x")
        return int(size) * int(lanes or 1) * self.vector

    @property
    def words(self) -> int:
        """The 32-bit hardware registers that it takes."""
        return -(-self.bits // 32)


class Op:
    """One instruction. Never changed once it is made."""

    __slots__ = (
        "effect",
        "facts",
        "guard",
        "location",
        "name",
        "opcode",
        "operands",
        "reads",
        "registers",
        "roles",
        "writes",
    )

    is_anchored = False
    """It must stay where it is in the text."""
    nesting = 0
    """The scopes that it opens, less those that it closes."""

    def __init__(
        self,
        opcode: str,
        *operands: Operand,
        guard: Operand | None = None,
        location: Location = NOWHERE,
        facts: Facts | None = None,
    ) -> None:
        """`facts` are the opcode's, unless the operands tell more."""
        self.opcode = opcode
        self.name = opcode.partition(".")[0]
        self.operands = operands
        self.guard = guard
        self.location = location
        self.facts = facts = facts or facts_of(opcode)
        self.effect = facts.effect
        self.registers, self.roles = self._registers_and_roles()
        """In the order of the text. Each role is READ, WRITE or both."""
        uses = list(zip(self.registers, self.roles, strict=True))
        reads = {register: None for register, role in uses if role & READ}
        writes = {register: None for register, role in uses if role & WRITE}
        if facts.reads_carry or (facts.writes_carry and guard is not None):
            reads[CARRY] = None
        if facts.writes_carry:
            writes[CARRY] = None
        self.reads, self.writes = tuple(reads), tuple(writes)

    def _registers_and_roles(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        registers = [] if self.guard is None else [*registers_in(self.guard)]
        roles = [READ] * len(registers)
        results = self.result_count
        for position, operand in enumerate(self.operands):
            role = READ | WRITE if self.effect is Effect.UNKNOWN else READ
            if position < results and role == READ:
                # A write that may not happen, or that sets one lane of a vector, keeps some of the old value.
                is_lane = not isinstance(operand, int) and "." in operand.spelling
                is_partial = self.is_guarded or self.facts.result is Result.UPDATED or is_lane
                role = READ | WRITE if is_partial else WRITE
            registers += (own := registers_in(operand))
            roles += [role] * len(own)
        return tuple(registers), tuple(roles)

    @property
    def result_count(self) -> int:
        """Results come first. All before an address are results, as in `mbarrier.try_wait p, why, [a]`."""
        if self.facts.result is Result.READ or not self.operands:
            return 0
        spellings = ["" if isinstance(operand, int) else operand.spelling for operand in self.operands]
        if "[" in spellings[0] or self.name == "call":
            return int(spellings[0].startswith("("))
        return next((position for position, text in enumerate(spellings) if text[:1] == "["), 1)

    @property
    def is_guarded(self) -> bool:
        return self.guard is not None

    @property
    def address(self) -> Address | None:
        return next((operand for operand in self.operands if isinstance(operand, Address)), None)

    @property
    def symbols(self) -> list[str]:
        return [name for operand in self.operands for name in symbols_in(operand)]

    @property
    def owned(self) -> tuple[int, ...]:
        """The registers that it may use after it has been issued."""
        if self.effect is Effect.UNKNOWN:
            return tuple(register for operand in self.operands for register in registers_in(operand))
        vectors = (o for o in self.operands if isinstance(o, Vector)) if self.facts.owns_registers else ()
        return tuple(register for vector in vectors for register in registers_in(vector))

    @property
    def ends_block(self) -> bool:
        return self.effect in (Effect.BRANCH, Effect.EXIT)

    def text(self, names: Mapping[int, str]) -> str:
        guard = "" if self.guard is None else f"@{text_of(self.guard, names)} "
        operands = ", ".join(text_of(operand, names) for operand in self.operands)
        return f"{guard}{self.opcode} \t{operands};" if operands else f"{guard}{self.opcode};"

    def changed(self, opcode: str, *operands: Operand) -> "Op":
        """Another instruction in its place, under the same guard."""
        return Op(opcode, *operands, guard=self.guard, location=self.location)

    def with_registers(self, registers: Iterator[int]) -> "Op":
        """The same, with the next of these in the place of each of `self.registers`."""
        guard = None if self.guard is None else with_registers(self.guard, registers)
        operands = [with_registers(operand, registers) for operand in self.operands]
        return Op(self.opcode, *operands, guard=guard, location=self.location, facts=self.facts)

    def renamed(self, names: Mapping[int, int]) -> "Op":
        return self.with_registers(names.get(register, register) for register in self.registers)


class Anchored(Op):
    """An instruction that names a symbol of an inner scope, or that a pragma belongs to."""

    __slots__ = ("pragmas",)
    is_anchored = True

    def __init__(self, op: Op, pragmas: str = "") -> None:
        super().__init__(op.opcode, *op.operands, guard=op.guard, location=op.location, facts=op.facts)
        self.pragmas = pragmas

    def text(self, names: Mapping[int, str]) -> str:
        return self.pragmas + super().text(names)

    def changed(self, opcode: str, *operands: Operand) -> Op:
        return Anchored(super().changed(opcode, *operands), self.pragmas)

    def with_registers(self, registers: Iterator[int]) -> Op:
        return Anchored(super().with_registers(registers), self.pragmas)


class Directive(Op):
    """A brace, a declaration or a label within a block. Nothing passes it."""

    __slots__ = ("nesting", "statement")

    def __init__(self, statement: str, location: Location, nesting: int = 0) -> None:
        super().__init__("", location=location, facts=Facts(Effect.WALL, Result.READ))
        self.statement, self.nesting = statement, nesting

    def text(self, names: Mapping[int, str]) -> str:
        return self.statement

    def with_registers(self, registers: Iterator[int]) -> Op:
        return self


class Call(Op):
    """A call with the accesses to its parameters, since PTX lets nothing come between them."""

    __slots__ = ("nesting", "parts")

    def __init__(self, parts: Sequence[Op]) -> None:
        self.parts = parts
        self.nesting = sum(part.nesting for part in parts)
        call = next(part for part in parts if part.name == "call")
        is_whole_scope = parts[0].nesting > 0 > parts[-1].nesting
        facts = replace(call.facts, effect=Effect.ORDERED if is_whole_scope else Effect.WALL)
        super().__init__(call.opcode, *call.operands, guard=call.guard, location=call.location, facts=facts)

    def _registers_and_roles(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return tuple(r for p in self.parts for r in p.registers), tuple(
            r for p in self.parts for r in p.roles
        )

    @property
    def callee(self) -> str | None:
        """None for a call through a pointer."""
        target = next((operand for operand in self.operands if not isinstance(operand, Compound)), None)
        return target.spelling if isinstance(target, Symbol) else None

    def text(self, names: Mapping[int, str]) -> str:
        return "\n\t".join(part.text(names) for part in self.parts)

    def with_registers(self, registers: Iterator[int]) -> Op:
        return Call([part.with_registers(registers) for part in self.parts])


@dataclass(slots=True)
class BlockText:
    """What a block holds besides its instructions."""

    head: list[str] = field(default_factory=list)
    """Its label, and pragmas that must come before its instructions."""
    markers: list[tuple[int, str]] = field(default_factory=list)
    """Labels that only debug sections name, each with the number of instructions before it."""


@dataclass(frozen=True, eq=False)
class Code:
    """Passes change the instructions and add registers; the control flow stays as it is."""

    function: Function
    flow: Flow
    blocks: Sequence[Sequence[Op]]
    """In the order of the text. Block 0 is the entry, and nothing branches to it."""
    texts: Sequence[BlockText]
    registers: Sequence[Register]
    declarations: tuple[str, ...]
    externals: tuple[str, ...] = ()
    """Declarations that a pass has added, and that PTX allows only outside a function."""
    added_shared_bytes: int = 0
    hidden_zeros: frozenset[int] = frozenset()
    """Registers in which a pass keeps a zero that ptxas cannot see through."""

    def ops(self) -> Iterator[Op]:
        """Those that can run, each loop's in one piece."""
        return (op for block in self.flow.order for op in self.blocks[block])

    def with_blocks(self, blocks: Sequence[Sequence[Op]], registers: Sequence[Register] = ()) -> "Code":
        return replace(self, blocks=blocks, registers=registers or self.registers)

    def blocks_with(self, replacements: Mapping[Op, Sequence[Op]]) -> list[list[Op]]:
        """A copy of the blocks, with some instructions replaced."""
        return [[new for op in ops for new in replacements.get(op, (op,))] for ops in self.blocks]

    @cached_property
    def pinned(self) -> frozenset[int]:
        """Registers that an asynchronous or unknown instruction may use behind our back."""
        return frozenset(register for op in self.ops() for register in op.owned)


def insertion_point(ops: Sequence[Op]) -> int:
    """The last place in a block at which an instruction still runs."""
    return len(ops) - (bool(ops) and ops[-1].ends_block)
