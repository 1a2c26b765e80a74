"""The basic blocks of a section of machine code, and the calls between its routines."""

from bisect import bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

from regfit.binary.instruction import STACK_POINTER, Instruction
from regfit.binary.sass import Section

_CALLS = frozenset({"CALL", "CAL", "JCAL"})
_JUMPS = frozenset({"BRA", "JMP", "BRX", "BRXU", "JMX", "JMXU", "SYNC", "BRK", "CONT"})
_ENDS = frozenset({"EXIT", "RET", "KILL"})
_CONTROL = _CALLS | _JUMPS | _ENDS
# The calling convention: arguments and results from R4 on, and from Volta the return address in R20 and R21.
_FIRST_ARGUMENT = 4
_ARGUMENTS = 0xFFF0
_SCRATCH = 0xFFF9
_RETURN_ADDRESS = 0b11 << 20


class Edge(NamedTuple):
    block: int
    guard: str
    """What must hold for control to go this way, or empty."""


@dataclass
class Block:
    start: int
    end: int
    routine: str
    successors: list[Edge] = field(default_factory=list)
    """A call is stepped over."""
    predecessors: list[int] = field(default_factory=list)
    callee: str | None = None
    """The routine of this section that the last instruction calls."""
    calls: bool = False
    returns: bool = False


def negated(guard: str) -> str:
    return guard[1:] if guard.startswith("!") else f"!{guard}"


class Flow:
    def __init__(self, section: Section) -> None:
        self.section = section
        self.instructions = section.instructions
        self.reads = [instruction.reads for instruction in self.instructions]
        self.writes = [instruction.writes for instruction in self.instructions]
        """With what a call or a return reads and writes without naming it."""
        self.starts = self._starts()
        ends = [*self.starts[1:], len(self.instructions)]
        self.blocks = [
            Block(start, end, self.instructions[start].routine)
            for start, end in zip(self.starts, ends, strict=True)
        ]
        self.entries: dict[str, int] = {}
        for number, block in enumerate(self.blocks):
            self.entries.setdefault(block.routine, number)
        for number, block in enumerate(self.blocks):
            self._connect(number, block)
        self._apply_convention()
        self._add_callees_writes()

    def block_at(self, index: int) -> int:
        return bisect_right(self.starts, index) - 1

    def _starts(self) -> list[int]:
        starts = {0, *self.section.labels.values()}
        starts.update(index for index, each in enumerate(self.instructions, 1) if each.mnemonic in _CONTROL)
        return sorted(start for start in starts if start < len(self.instructions))

    def _connect(self, number: int, block: Block) -> None:
        last = self.instructions[block.end - 1]
        # ptxas also uses a call to a label as a jump.
        jumps = last.mnemonic in _JUMPS or (last.mnemonic in _CALLS and (last.target or "").startswith("."))
        block.calls = last.mnemonic in _CALLS and not jumps
        block.returns = last.mnemonic == "RET"
        if block.calls and last.target in self.entries and last.target != self.section.name:
            block.callee = last.target
        if jumps:
            labels = self.section.tables.get(block.end - 1, [last.target or ""])
            targets = (self.section.labels.get(label, len(self.instructions)) for label in labels)
            block.successors += [
                Edge(self.block_at(index), last.guard) for index in targets if index < len(self.instructions)
            ]
        if block.end < len(self.instructions) and self.instructions[block.end].routine == block.routine:
            if not (jumps or last.mnemonic in _ENDS) or _has_second_condition(last):
                block.successors.append(Edge(number + 1, ""))
            elif last.guard:
                block.successors.append(Edge(number + 1, negated(last.guard)))
        for edge in block.successors:
            self.blocks[edge.block].predecessors.append(number)

    def _apply_convention(self) -> None:
        """Code that is not at hand takes the registers that were written for it, and not read since."""
        called = {block.callee for block in self.blocks}
        unread_at = [0] * len(self.blocks)
        for number, block in enumerate(self.blocks):
            unread, last = unread_at[number], block.end - 1
            for index in range(block.start, block.end):
                unread = unread & ~self.reads[index] | self.writes[index]
            if block.calls and block.callee is None:
                self.reads[last] |= _from_first_argument(unread) | unread & _RETURN_ADDRESS
                self.writes[last] |= _SCRATCH
                unread &= ~(_SCRATCH | _RETURN_ADDRESS)
            elif block.returns and block.routine not in called:
                self.reads[last] |= _from_first_argument(unread) | unread & ~_SCRATCH
            for edge in block.successors:
                unread_at[edge.block] |= unread

    def _add_callees_writes(self) -> None:
        """ptxas allocates a kernel with its own routines: the caller keeps nothing where they may write."""
        written = dict.fromkeys(self.entries, 0)
        for instruction, writes in zip(self.instructions, self.writes, strict=True):
            written[instruction.routine] |= writes & ~STACK_POINTER
        calls = [(block, block.callee) for block in self.blocks if block.callee]
        changed = True
        while changed:
            changed = False
            for block, callee in calls:
                changed |= bool(written[callee] & ~written[block.routine])
                written[block.routine] |= written[callee]
        for block, callee in calls:
            self.writes[block.end - 1] |= written[callee]


def _has_second_condition(branch: Instruction) -> bool:
    """As in `BRA.DIV UR4, label`, `BRA !P1, label`, `EXIT CC.EQ` or `BRA.U.ANY label`."""
    if branch.mnemonic not in ("BRA", "JMP", "EXIT"):
        return False
    return bool(branch.operands.partition("`")[0]) or branch.opcode.endswith((".DIV", ".CONV", ".ANY"))


def _from_first_argument(written: int) -> int:
    return (1 << (written & _ARGUMENTS).bit_length()) - 1 >> _FIRST_ARGUMENT << _FIRST_ARGUMENT
