"""Apply exact recipes to a module: each is proved, and its result is held to its budget."""

from dataclasses import fields

from regfit.config import Origin, Rule
from regfit.config.fingerprint import fingerprint
from regfit.ptx.syntax import Module
from regfit.search.budget import Budget
from regfit.toolchain import demangle

_SHARED_FIELDS = {field.name for field in fields(Budget)} & {field.name for field in fields(Rule)}


def budget_of(rule: Rule) -> Budget:
    return Budget(**{name: getattr(rule, name) for name in _SHARED_FIELDS})


def exact_rule(module: Module, kernel: str, arch: str, ptxas: str, budget: Budget, recipe: str) -> Rule:
    """The rule that repeats `recipe` for as long as the kernel's PTX and the version of `ptxas` stay."""
    return Rule(
        match=demangle([kernel])[kernel],
        arch=(arch,),
        recipe=recipe,
        found_for=Origin(fingerprint(module, kernel), ptxas),
        **{name: getattr(budget, name) for name in _SHARED_FIELDS},
    )
