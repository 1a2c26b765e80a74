"""Find where machine code touches a register that a slow instruction has yet to write or read.

The GPU does not check this. Such an instruction holds a scoreboard, and ptxas must make a later one wait for
it. It may also wait for a later instruction of the same queue, since each finishes its work in order.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import NamedTuple

from regfit.binary.encoding import Control, control_of
from regfit.binary.flow import Flow, negated
from regfit.binary.instruction import Instruction
from regfit.binary.operands import MEMORY, SURFACE, TEXTURE

_SHARED = frozenset({"LDS", "LDSM", "STSM", "ATOMS", "SHFL", "MOVM", "MATCH", "SYNCS"})
_DOUBLES = frozenset({"DADD", "DMUL", "DFMA", "DMNMX", "DSET", "DSETP", "DMMA"})
_RESULT_QUEUES = {
    **dict.fromkeys(_SHARED, "shared"),
    **dict.fromkeys(TEXTURE | {"LD", "LDG", "LDL"}, "cached"),
    **dict.fromkeys(_DOUBLES, "double"),
}
_SOURCE_QUEUES = _RESULT_QUEUES | dict.fromkeys(MEMORY | SURFACE | TEXTURE | _SHARED, "memory")
_LOADS = frozenset({"LD", "LDG", "LDL", "LDS", "LDSM"})
"""They are slow even without a scoreboard of their own."""


class EarlyUse(NamedTuple):
    instruction: Instruction
    register: int


class _Access(NamedTuple):
    """What unfinished instructions have in common, as they write or read their registers."""

    is_write: bool
    queue: str
    guard: str
    scoreboards: int
    """Waiting for any of these ends it."""


_Unfinished = dict[_Access, int]
"""With the mask of its registers."""


def early_uses(flow: Flow, code: bytes, arch: int) -> list[EarlyUse]:
    """`code` is the section's. Nothing is followed through a call."""
    controls = [_with_counted_waits(control_of(code, i.offset, arch), i) for i in flow.instructions]
    entering: list[_Unfinished] = [defaultdict(int) for _ in flow.blocks]
    found: dict[int, list[EarlyUse]] = {}
    pending = set(range(len(flow.blocks)))
    while pending:
        pending.remove(number := min(pending))
        block, unfinished, found[number] = flow.blocks[number], entering[number], []
        for index in range(block.start, block.end):
            instruction, control = flow.instructions[index], controls[index]
            unfinished = {a: regs for a, regs in unfinished.items() if not a.scoreboards & control.waits}
            found[number] += _conflicts(instruction, unfinished)
            unfinished = _issued(instruction, control, unfinished)
            if predicates := flow.section.effects[index].predicates:
                unfinished = _unguarded(unfinished, predicates)
        for edge in () if block.calls else block.successors:
            for access, registers in unfinished.items():
                if registers & ~entering[edge.block][access]:
                    entering[edge.block][access] |= registers
                    pending.add(edge.block)
    return [use for uses in found.values() for use in uses]


def _with_counted_waits(control: Control, instruction: Instruction) -> Control:
    """`DEPBAR.LE SB0, 0x2, {4,1}` leaves two holders of scoreboard 0, but counts as a full wait here."""
    if instruction.mnemonic != "DEPBAR":
        return control
    named = re.findall(r"(?:SB|\b)(\d)\b", instruction.operands)
    return control._replace(waits=control.waits | sum({1 << int(number) for number in named}))


def _queue(instruction: Instruction, is_write: bool) -> str:
    return (_RESULT_QUEUES if is_write else _SOURCE_QUEUES).get(instruction.mnemonic, instruction.mnemonic)


def _conflicts(instruction: Instruction, unfinished: _Unfinished) -> Iterator[EarlyUse]:
    for access, registers in unfinished.items():
        if access.guard and instruction.guard == negated(access.guard):
            continue
        touched = registers & (instruction.writes | instruction.reads * access.is_write)
        if touched and access.queue == _queue(instruction, access.is_write):
            touched &= instruction.reads * access.is_write
        if touched:
            yield EarlyUse(instruction, touched.bit_length() - 1)


def _unguarded(unfinished: _Unfinished, predicates: Container[str]) -> _Unfinished:
    """Once a predicate is written, it no longer tells which threads made an access."""
    after: _Unfinished = defaultdict(int)
    for access, registers in unfinished.items():
        after[access._replace(guard="") if access.guard.lstrip("!") in predicates else access] |= registers
    return after


def _issued(instruction: Instruction, control: Control, unfinished: _Unfinished) -> _Unfinished:
    is_slow = bool(control.result) or instruction.mnemonic in _LOADS
    if not (is_slow or control.sources):
        return unfinished
    after: _Unfinished = defaultdict(int)
    own = {
        is_write: _Access(is_write, _queue(instruction, is_write), instruction.guard, scoreboards)
        for is_write, scoreboards in ((True, control.result), (False, control.result | control.sources))
    }
    for access, registers in unfinished.items():
        later = own[access.is_write]
        covering = later.scoreboards if later.queue == access.queue else 0
        after[access._replace(scoreboards=access.scoreboards | covering)] |= registers
    if is_slow and instruction.writes:
        after[own[True]] |= instruction.writes
    if control.sources and instruction.reads:
        after[own[False]] |= instruction.reads
    return after
