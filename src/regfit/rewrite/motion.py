"""Whether an instruction gives the same result at a later place."""

from itertools import accumulate

from regfit.ptx.code import Op
from regfit.ptx.opcodes import Effect
from regfit.ptx.values import Values

_LEAVES_MEMORY_ALONE = (Effect.PURE, Effect.LOAD, Effect.WARP, Effect.WARP_LOAD, Effect.BRANCH, Effect.EXIT)


class Motion:
    def __init__(self, values: Values) -> None:
        self.values = values
        self._unknown = list(accumulate((op.effect is Effect.UNKNOWN for op in values.ops), initial=0))
        self._clobbers = list(accumulate((_may_change_global_memory(op) for op in values.ops), initial=0))

    def is_repeatable(self, register: int) -> bool:
        """One instruction makes it, and nothing else, from registers that never change."""
        if register not in self.values.definition or self.values.registers[register].vector > 1:
            return False
        op = self.values.definer(register)
        if (
            op.form.is_anchored
            or len(op.writes) != 1
            or not (op.effect is Effect.PURE or is_read_only_load(op))
        ):
            return False
        return all(operand in self.values.definition for operand in op.reads)

    def reaches(self, register: int, position: int) -> bool:
        """Whether a repeatable register's instruction may run before this position, which it dominates."""
        definition = self.values.definition[register]
        obstacles = self._clobbers if self.values.ops[definition].effect is Effect.LOAD else self._unknown
        return obstacles[self.values.reach(definition, position)] == obstacles[definition]


def is_read_only_load(op: Op) -> bool:
    return op.effect is Effect.LOAD and "nc" in op.opcode.split(".")


def _may_change_global_memory(op: Op) -> bool:
    """Even `ld.global.nc` may read what the kernel overwrites later."""
    if op.effect is Effect.STORE:
        return op.form.facts.space in ("global", None)
    return op.effect not in _LEAVES_MEMORY_ALONE
