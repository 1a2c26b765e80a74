"""Why each of a function's variables is in local memory, and not in registers."""

import re
from collections import defaultdict
from collections.abc import Iterator
from math import prod

from regfit.diagnose.evidence.dataflow import callee_in, computed_from, stored_by
from regfit.diagnose.evidence.pointers import Pointers, Target, Variation
from regfit.diagnose.evidence.ptx_function import PtxFunction
from regfit.diagnose.evidence.traits import FrameUse, FrameUseKind, is_library_function
from regfit.ptx.code import Op, Register
from regfit.ptx.declarations import Variable, declared_by, parse_declaration
from regfit.ptx.values import Values

TRIG_TABLES = ("__cudart_i2opi_f", "__cudart_i2opi_d")
"""The digits of 2/π, which sine and cosine multiply a huge argument by, in a local array."""

_KINDS: dict[Variation, FrameUseKind] = {
    Variation.LOOP: "looped",
    Variation.CHOICE: "selected",
    Variation.DATA: "indexed",
}
_REPACKING = ("mov", "cvt", "prmt", "bfi", "bfe", "shl", "shr", "and", "or")
_WIDEST_ALIGNMENT = 16


def frame_uses(code: PtxFunction, values: Values) -> tuple[FrameUse, ...]:
    frame = _Frame(code, values)
    return tuple(dict.fromkeys(use for target in frame.users for use in frame.uses_of(target)))


class _Frame:
    def __init__(self, code: PtxFunction, values: Values) -> None:
        self.code = code
        self.values = values
        declared = (v for s in code.function.body if s.name == ".local" for v in declared_by(s))
        self.locals = {variable.name: _size(variable) for variable in declared}
        parameters = (v for text in code.function.parameters for v in parse_declaration(text))
        self.structures = {variable.name: _size(variable) for variable in parameters if variable.dimensions}
        self.pointers = Pointers(values, {*self.locals, *self.structures, *TRIG_TABLES})
        self.starts = {
            t for p in self.pointers.by_register.values() for t in p.targets if t.start is not None
        }
        self.users: dict[Target, list[Op]] = defaultdict(list)
        for op in values.ops:
            for target in self._targets_of(op):
                if target.symbol in self.locals:
                    self.users[target].append(op)
        blocks = [(values.flow.depth(number), values.blocks[number]) for number in values.flow.order]
        self.in_loops = {op for depth, ops in blocks if depth for op in ops}
        reducing = (ops for _, ops in blocks if any(self._loads(op, TRIG_TABLES) for op in ops))
        self.in_trig_reduction = {op for ops in reducing for op in ops}

    def uses_of(self, target: Target) -> list[FrameUse]:
        size = self._size_of(target)
        ops = self._users_own_accesses(target)
        reasons = [(kind, op) for op in ops if (kind := self._reason(op, target))]
        if copies := self._parameter_copies(target, size):
            is_written = any(op.name == "st" and op not in copies for op in ops)
            cause = next((op for _, op in reasons if op not in copies), copies[0])
            return [self._use("written-parameter" if is_written else "parameter", size, cause)]
        # A loop over the array would have been unrolled, had the array not been bound to memory anyway.
        causes: list[tuple[FrameUseKind, Op]] = [(kind, op) for kind, op in reasons if kind != "looped"]
        causes = causes or reasons
        if ops and not causes:
            causes = [("other", ops[0])]
        return [self._use(kind, size, op) for kind, op in causes]

    def _use(self, kind: FrameUseKind, size: int, op: Op) -> FrameUse:
        callee = callee_in(op.form.text) if op.name == "call" else None
        return FrameUse(kind, size, self.code.chain_of(op), callee)

    def _targets_of(self, op: Op) -> Iterator[Target]:
        if op.address and (pointer := self.pointers.accessed_by(op)):
            yield from (self._variable_at(target, op.address.offset) for target in pointer.targets)
        yield from (self._variable_at(target, 0) for target in self._passed_on_by(op))

    def _passed_on_by(self, op: Op) -> set[Target]:
        handed = op.reads if op.name == "call" else stored_by(op) if op.name == "st" else ()
        known = self.pointers.by_register
        return {target for register in handed if register in known for target in known[register].targets}

    def _variable_at(self, target: Target, offset: int) -> Target:
        if target.start is not None:
            return target
        starts = [t.start or 0 for t in self.starts if t.symbol == target.symbol]
        return Target(target.symbol, max((start for start in starts if start <= offset), default=0))

    def _size_of(self, target: Target) -> int:
        start = target.start or 0
        later = (t.start for t in self.starts if t.symbol == target.symbol and t.start and t.start > start)
        return min(later, default=self.locals[target.symbol]) - start

    def _users_own_accesses(self, target: Target) -> list[Op]:
        """Without those of printf and of the math library. They may share their bytes with a user's array."""
        ops = self.users[target]
        foreign = [op for op in ops if self._is_foreign(op)]
        if not foreign:
            return ops
        places = {self.code.chain_of(op) for op in foreign}
        if not self.code.files:
            return []
        return [op for op in ops if self.code.chain_of(op) not in places and self._reason(op, target)]

    def _is_foreign(self, op: Op) -> bool:
        if op.name == "call":
            callee = callee_in(op.form.text) or ""
            return callee == "vprintf" or is_library_function(callee)
        return op in self.in_trig_reduction

    def _reason(self, op: Op, target: Target) -> FrameUseKind | None:
        if any(self._variable_at(handed, 0) == target for handed in self._passed_on_by(op)):
            return "escapes"
        pointer = self.pointers.accessed_by(op)
        if pointer is None or (pointer.variation is Variation.LOOP and op not in self.in_loops):
            return None
        return _KINDS.get(pointer.variation)

    def _parameter_copies(self, target: Target, size: int) -> list[Op]:
        """The stores that fill this variable from a structure that was passed by value."""
        names = [name for name, own in self.structures.items() if own <= size < own + _WIDEST_ALIGNMENT]
        if not names:
            return []
        loaded = (r for op in self.values.ops if self._loads(op, tuple(names)) for r in op.writes)
        contents = computed_from(self.values.ops, loaded, through=lambda op: op.name in _REPACKING)
        return [op for op in self.users[target] if op.name == "st" and stored_by(op) & contents]

    def _loads(self, op: Op, symbols: tuple[str, ...]) -> bool:
        pointer = self.pointers.accessed_by(op) if op.name == "ld" else None
        return pointer is not None and any(target.symbol in symbols for target in pointer.targets)


def _size(variable: Variable) -> int:
    elements = prod(int(extent) for extent in re.findall(r"\[(\d+)\]", variable.dimensions))
    return elements * Register(variable.name, variable.type or "b8", variable.vector).bits // 8
