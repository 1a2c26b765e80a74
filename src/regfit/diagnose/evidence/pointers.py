"""Which variable each pointer in a function points into, and whether the place in it is fixed."""

import re
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from regfit.diagnose.evidence.dataflow import computed_from, is_load
from regfit.ptx.code import Op
from regfit.ptx.syntax import parse_integer
from regfit.ptx.values import Values

_SPECIAL_REGISTER = re.compile(r"%[a-z]")
_COPIES = ("mov", "cvta", "cvt")
_SUMS = ("add", "sub", "or", "mad")


class Variation(IntEnum):
    FIXED = 0
    LOOP = 1
    """It changes with a loop's counter, so that unrolling would fix it."""
    CHOICE = 2
    """It is one of several addresses."""
    DATA = 3


class Target(NamedTuple):
    symbol: str
    start: int | None
    """nvcc packs a function's variables into one `__local_depot`; None stands for the whole of it."""


class Pointer(NamedTuple):
    targets: frozenset[Target]
    variation: Variation = Variation.FIXED


class Pointers:
    def __init__(self, values: Values, symbols: Collection[str]) -> None:
        self._values = values
        self._symbols = symbols
        sources = (op for op in values.ops if is_load(op) or op.name == "call" or _reads_special(op))
        seeds = {register for op in sources for register in op.writes} | _stepped_at_times(values)
        self._data = computed_from(values.ops, seeds)
        self.by_register: dict[int, Pointer] = {}
        candidates = [op for op in values.ops if op.name in (*_COPIES, *_SUMS, "selp") and op.writes]
        while any([self._update(op) for op in candidates]):  # noqa: C419  (every op must be visited)
            pass
        self._just_set = {op: pointer for ops in values.blocks for op, pointer in self._set_within(ops)}

    def accessed_by(self, op: Op) -> Pointer | None:
        return self._just_set.get(op) or self._of(op.address.base) if op.address else None

    def _set_within(self, block: Sequence[Op]) -> Iterator[tuple[Op, Pointer | None]]:
        """A register that has several writes is known better after one of them in the same block."""
        latest: dict[int | str, Op] = {}
        for op in block:
            if op.address and op.address.base in latest:
                yield op, self._result(latest[op.address.base])
            if op.writes and op.writes[0] in self.by_register and not op.form.is_guarded:
                latest[op.writes[0]] = op

    def _of(self, operand: int | str) -> Pointer | None:
        if isinstance(operand, int):
            return self.by_register.get(operand)
        if operand not in self._symbols:
            return None
        return Pointer(frozenset({Target(operand, None if operand.startswith("__local_depot") else 0)}))

    def _update(self, op: Op) -> bool:
        register, new = op.writes[0], self._result(op)
        old = self.by_register.get(register)
        if new is None:
            return False
        if old is not None:
            new = Pointer(old.targets | new.targets, max(old.variation, new.variation))
        if register not in self._values.definition and not _is_frame_base(new):
            # It has several writes: a loop steps it, or a branch chooses it.
            least = Variation.CHOICE if len(new.targets) > 1 else Variation.LOOP
            new = new._replace(variation=max(new.variation, least, self._variation_of(register)))
        self.by_register[register] = new
        return new != old

    def _result(self, op: Op) -> Pointer | None:
        sources = op.operands[1:]
        pointers = [pointer for source in sources if (pointer := self._of(source))]
        if not pointers or (op.name == "sub" and len(pointers) > 1):
            return None
        targets = frozenset().union(*(pointer.targets for pointer in pointers))
        variation = max(pointer.variation for pointer in pointers)
        if op.name == "selp":
            return Pointer(targets, max(variation, Variation.CHOICE))
        for source in sources:
            if isinstance(source, str) and op.name == "add" and source.isdigit():
                targets = frozenset(_placed(target, parse_integer(source)) for target in targets)
            elif isinstance(source, int) and source not in self.by_register:
                variation = max(variation, self._variation_of(source))
        return Pointer(targets, variation)

    def _variation_of(self, index: int) -> Variation:
        if index in self._data:
            return Variation.DATA
        return Variation.FIXED if index in self._values.constant else Variation.LOOP


def _stepped_at_times(values: Values) -> set[int]:
    """Variables that only some trips of a loop change, such as the depth of a stack."""
    flow = values.flow
    blocks = (b for b in flow.order if (loop := flow.loop[b]) and not flow.dominates(b, loop.last))
    return {
        r for block in blocks for op in values.blocks[block] for r in op.writes
    } - values.definition.keys()


def _reads_special(op: Op) -> bool:
    return op.name in ("mov", "cvt") and _SPECIAL_REGISTER.search(op.form.text) is not None


def _is_frame_base(pointer: Pointer) -> bool:
    return all(target.start is None for target in pointer.targets)


def _placed(target: Target, offset: int) -> Target:
    return target._replace(start=offset) if target.start is None else target
