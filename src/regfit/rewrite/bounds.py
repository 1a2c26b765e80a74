"""Cap one kernel's registers with `.maxnreg`, the only cap that every ptxas honours beside `.maxntid`."""

from dataclasses import dataclass, replace
from typing import ClassVar

from regfit.ptx.syntax import Kind, Module, Statement
from regfit.rewrite.base import TextPass


@dataclass(frozen=True)
class Bounds(TextPass):
    name: ClassVar[str] = "bounds"
    never_zero: ClassVar[tuple[str, ...]] = ("registers",)
    registers: int
    threads: int = 0
    """Limit the block to this size, unless the kernel already does."""
    blocks: int = 0
    """Declare this `.minnctapersm`. One that was there goes, since its cap would compete with ours."""

    def apply(self, module: Module, kernel: str) -> Module:
        function = module.function(kernel)
        settings = {".minnctapersm": str(self.blocks or ""), ".maxnreg": str(self.registers)}
        is_wider = function.most_threads is None or function.most_threads > self.threads
        if self.threads and is_wider and not function.directive(".reqntid"):
            settings = {".maxntid": f"{self.threads}, 1, 1", **settings}
        directives = [statement for statement in function.directives if statement.name not in settings]
        directives += [
            Statement(Kind.DIRECTIVE, function.newline, f"{name} {value}", function.line, name, value)
            for name, value in settings.items()
            if value
        ]
        return module.with_functions(replace(function, directives=directives))
