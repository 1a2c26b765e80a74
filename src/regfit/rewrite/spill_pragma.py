"""Turn ptxas's own spilling to shared memory on or off."""

from dataclasses import dataclass, replace
from typing import ClassVar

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
        function = replace(function, body=[opening, pragma, *rest])
        return module.with_functions(function).with_version_at_least(FIRST_PTX_VERSION)


@dataclass(frozen=True)
class DropSpillPragma(TextPass):
    name: ClassVar[str] = "no-smem-spilling"

    def apply(self, module: Module, kernel: str) -> Module:
        return module.with_functions(without_spill_pragma(module.function(kernel)))


def spill_pragma_line(function: Function) -> int | None:
    return next((s.line for s in (*function.directives, *function.body) if _is_pragma(s)), None)


def without_spill_pragma(function: Function) -> Function:
    return replace(function, body=_without(function.body), directives=_without(function.directives))


def _is_pragma(statement: Statement) -> bool:
    return statement.name == ".pragma" and PRAGMA in statement.operands


def _without(statements: list[Statement]) -> list[Statement]:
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
