"""Pin the rounding of every `mul`, `add` and `sub`, so that ptxas fuses none of them in any variant."""

from dataclasses import dataclass, replace
from typing import ClassVar

from regfit.ptx.linkage import needs_of
from regfit.ptx.opcodes import may_fuse
from regfit.ptx.syntax import Kind, Module, Statement
from regfit.rewrite.base import TextPass


@dataclass(frozen=True)
class Exact(TextPass):
    name: ClassVar[str] = "exact"
    callees: bool = False
    """Also in the functions that the kernel calls."""

    def apply(self, module: Module, kernel: str) -> Module:
        function = module.function(kernel)
        functions = needs_of(module, function).functions if self.callees else (function,)
        return module.with_functions(*(replace(f, body=[_pinned(s) for s in f.body]) for f in functions))


def _pinned(statement: Statement) -> Statement:
    if statement.kind is not Kind.INSTRUCTION or not may_fuse(statement.name):
        return statement
    opcode = statement.name.replace(".", ".rn.", 1)
    guard = f"@{statement.guard} " if statement.guard else ""
    return replace(statement, name=opcode, text=f"{guard}{opcode} \t{statement.arguments};")
