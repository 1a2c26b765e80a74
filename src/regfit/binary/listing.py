"""A function's machine code, with what is live at each instruction. A set of registers is a bit mask."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Spill = Literal["store", "load", "shared-store", "shared-load"]
ValueKind = Literal["address", "constant", "loaded", "accumulator", "index", "computed", "stack-pointer"]


class Place(NamedTuple):
    file: str
    line: int


class Instruction(NamedTuple):
    offset: int
    guard: str
    """As `P0` or `!P0`, or empty."""
    opcode: str
    """With its modifiers: `LDG.E.128`."""
    operands: str
    reads: int
    writes: int
    routine: str
    """The function that it belongs to. A kernel's code includes the callees that were compiled into it."""
    target: str | None
    """The label that it branches to, or the function that it calls."""
    spill: Spill | None
    source: tuple[Place, ...]
    """The inline chain, innermost first. Empty without line information."""
    ptx_line: int | None

    @property
    def mnemonic(self) -> str:
        return self.opcode.partition(".")[0]

    @property
    def text(self) -> str:
        guard = f"@{self.guard} " if self.guard else ""
        return f"{guard}{self.opcode} {self.operands}".rstrip()


class Value(NamedTuple):
    """Neighbouring registers that were made together, such as the halves of an address."""

    registers: tuple[int, ...]
    kind: ValueKind
    definitions: tuple[int, ...]
    """Indices of the instructions that may have written it. Empty for a function's argument."""
    last_use: int | None
    """The index of the last instruction, in the order of the code, that may read it."""


@dataclass(frozen=True)
class Listing:
    name: str
    instructions: list[Instruction]
    live: list[int]
    """For each instruction, the registers in use just after it: its results, and all that is read later."""
    unknown_opcodes: frozenset[str] = frozenset()
    """Those whose operand widths had to be guessed."""

    @property
    def counts(self) -> list[int]:
        return [mask.bit_count() for mask in self.live]

    @property
    def peak(self) -> int:
        """The index of the first instruction at which the most registers are live."""
        counts = self.counts
        return counts.index(max(counts))

    @property
    def allocated(self) -> int:
        """The highest register that the code names, plus one."""
        named = 0
        for instruction in self.instructions:
            named |= instruction.reads | instruction.writes
        return named.bit_length()

    def holes(self, index: int) -> list[int]:
        """The registers that are allocated, but hold nothing at this instruction."""
        return registers_in(~self.live[index] & ((1 << self.allocated) - 1))

    def values(self, index: int) -> list[Value]:
        """What the registers that are live at this instruction hold."""
        raise NotImplementedError


def registers_in(mask: int) -> list[int]:
    return [number for number in range(mask.bit_length()) if mask >> number & 1]
