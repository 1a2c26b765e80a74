"""Turn ptxas's own spilling to shared memory on or off."""

from dataclasses import dataclass, replace
from typing import ClassVar

from regfit.ptx.linkage import needs_of
from regfit.ptx.syntax import Function, Kind, Module, Statement
from regfit.rewrite.base import TextPass

PRAGMA = '"enable_smem_spilling"'
FIRST_PTXAS = (12, 8)
FIRST_PTX_VERSION = (8, 7)


@dataclass(frozen=True)
class AddSpillPragma(TextPass):
    name: ClassVar[str] = "smem-spilling"

    def apply(self, module: Module, kernel: str) -> Module:
        function = module.function(kernel)
        opening, *rest = function.body
        pragma = Statement(
            Kind.DIRECTIVE, f"{function.newline}\t", f".pragma {PRAGMA};", opening.line, ".pragma", PRAGMA
        )
        module = module.with_functions(replace(function, body=[opening, pragma, *rest]))
        if module.version >= FIRST_PTX_VERSION:
            return module
        version = ".".join(map(str, FIRST_PTX_VERSION))
        first, *others = module.items
        assert isinstance(first, Statement)
        return replace(module, items=[replace(first, text=f".version {version}", arguments=version), *others])


@dataclass(frozen=True)
class DropSpillPragma(TextPass):
    name: ClassVar[str] = "no-smem-spilling"

    def apply(self, module: Module, kernel: str) -> Module:
        functions = needs_of(module, module.function(kernel)).functions
        return module.with_functions(
            *(
                replace(
                    function,
                    body=_without_pragma(function.body),
                    directives=_without_pragma(function.directives),
                )
                for function in functions
                if spill_pragma_line(function)
            )
        )


def spill_pragma_line(function: Function) -> int | None:
    return next((s.line for s in (*function.directives, *function.body) if _is_pragma(s)), None)


def _is_pragma(statement: Statement) -> bool:
    return statement.name == ".pragma" and PRAGMA in statement.operands


def _without_pragma(statements: list[Statement]) -> list[Statement]:
    kept: list[Statement] = []
    lead = ""
    for statement in statements:
        statement, lead = replace(statement, lead=lead + statement.lead) if lead else statement, ""
        if not _is_pragma(statement):
            kept.append(statement)
        elif others := ", ".join(operand for operand in statement.operands if operand != PRAGMA):
            kept.append(replace(statement, text=f".pragma {others};", arguments=others))
        else:
            # Its line stays, so that messages about the rest keep their line numbers.
            lead = statement.lead
    return kept
