"""Keep what a kernel stores out of the L1 cache, so that it displaces nothing that the kernel reads again."""

import re
from dataclasses import dataclass
from typing import ClassVar, Self

from regfit.ptx.code import Code, Op
from regfit.rewrite.base import CodePass, Constraints

FIRST_WITH_PRIORITIES = 70
_PLAIN_STORE = re.compile(r"st\.global((?:\.v[24])?\.[bsuf]\d+)")


@dataclass(frozen=True)
class NoAllocate(CodePass):
    name: ClassVar[str] = "no-allocate"
    is_for_speed: ClassVar[bool] = True

    @classmethod
    def candidates(cls, constraints: Constraints) -> list[Self]:
        return [cls()] if constraints.arch.number >= FIRST_WITH_PRIORITIES else []

    def apply(self, code: Code) -> Code:
        blocks = [[*map(_hinted, ops)] for ops in code.blocks]
        return code if blocks == code.blocks else code.with_blocks(blocks)


def _hinted(op: Op) -> Op:
    store = _PLAIN_STORE.fullmatch(op.opcode)
    return op.changed(f"st.global.L1::no_allocate{store[1]}", *op.operands) if store else op
