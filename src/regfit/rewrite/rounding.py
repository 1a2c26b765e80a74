"""How to repeat a product without changing whether ptxas fuses it.

A product that ptxas had to round could be fused once its copies each feed only additions. So it and its
copies get `.rn`. That is done only where one of its readers leaves ptxas no choice.
"""

import re
from dataclasses import replace
from functools import cached_property

from regfit.ptx.code import Op
from regfit.ptx.opcodes import lacks_rounding, may_fuse
from regfit.ptx.values import Values
from regfit.rewrite.dead_code import dead_ops

_ADDS_OR_PASSES_ON = ("add", "sub", "neg", "mov")
_ONE = re.compile(
    r"0[fF][3bB][fF]800000|0[dD][3bB][fF]{2}0{13}|0[xX][3bB]([cC]00|[fF]80)|(?<![\w.])1\.0*(?!\d)"
)


class Rounding:
    def __init__(self, values: Values) -> None:
        self.values = values

    def as_repeated(self, op: Op) -> Op | None:
        """The instruction that stands for `op` and all its copies. None if it must not be repeated."""
        if op.name != "mul" or not may_fuse(op.opcode):
            return op
        readers = [self.values.ops[use] for use in self.values.uses[op.writes[0]]]
        if not any(reader.name in _ADDS_OR_PASSES_ON for reader in readers):
            return op
        # ptxas fuses packed floats whatever they carry.
        if not lacks_rounding(op.opcode) or "f32x2" in op.opcode or not any(map(self._rounds, readers)):
            return None
        opcode = op.opcode.replace(".", ".rn.", 1)
        if (opcode, *op.operands[1:]) in self._products:
            # The checker could not tell which of the two a copy stands for.
            return None
        form = replace(op.form, opcode=opcode, text=op.form.text.replace(op.opcode, opcode, 1))
        return Op(form, op.registers, op.location)

    def _rounds(self, reader: Op) -> bool:
        """ptxas unrolls loops, drops dead code and folds a factor of one, and may fuse after that."""
        literals = (self.values.definer(r) for r in reader.reads if r in self.values.constant)
        has_one = reader.name in ("mul", "fma", "mad") and any(
            _ONE.search(op.form.text) for op in (reader, *literals)
        )
        return reader.name not in _ADDS_OR_PASSES_ON and reader not in self._dead and not has_one

    @cached_property
    def _dead(self) -> set[Op]:
        return dead_ops(self.values.ops)

    @cached_property
    def _products(self) -> set[tuple[int | str, ...]]:
        return {(op.opcode, *op.operands[1:]) for op in self.values.ops if op.name == "mul"}
