"""A recipe is the whole description of one variant: the same PTX, recipe and ptxas give the same cubin."""

import re
from dataclasses import dataclass, fields
from pkgutil import resolve_name
from typing import ClassVar

from regfit.budget import Expected, parse_expected
from regfit.errors import InputError
from regfit.rewrite.base import CodePass, Pass, StructurePass
from regfit.rewrite.coherent import Coherent
from regfit.rewrite.demote import Demote
from regfit.rewrite.exact import Exact
from regfit.rewrite.expect import Expect
from regfit.rewrite.frame import Frame

VERSION = "v1"


@dataclass(frozen=True)
class UsageLevel(Pass):
    """ptxas's `--register-usage-level`. It acts on the whole module."""

    name: ClassVar[str] = "register-usage"
    level: int


# Each is `file:Class` in `rewrite`. The search applies those that change instructions in this order.
_REGISTERED = (
    "exact:Exact",
    "pin:Pin",
    "coherent:Coherent",
    "spill_pragma:DropSpillPragma",
    "in_place:InPlace",
    "frame:Frame",
    "expect:Expect",
    "reciprocals:Reciprocals",
    "sink:Sink",
    "remat:Remat",
    "schedule:Schedule",
    "immediates:Immediates",
    "prefetch:Prefetch",
    "demote:Demote",
    "no_allocate:NoAllocate",
    "fence:Fence",
    "bounds:Bounds",
    "spill_pragma:AddSpillPragma",
)
PASSES: tuple[type[Pass], ...] = (*(resolve_name(f"regfit.rewrite.{p}") for p in _REGISTERED), UsageLevel)
_BY_NAME = {kind.name: kind for kind in PASSES}
_STEP = re.compile(r"([a-z-]+)\s*(?:\((.*)\))?")
_SETTING = re.compile(r"(\w+)\s*(?:=\s*([0-9]{1,9}))?")


@dataclass(frozen=True)
class Recipe:
    """Prints as, for example, `v1: schedule(target=88); bounds(registers=96)`."""

    passes: tuple[Pass, ...] = ()

    def __str__(self) -> str:
        return f"{VERSION}: {'; '.join(map(str, self.passes)) or 'unchanged'}"

    @classmethod
    def parse(cls, text: str) -> "Recipe":
        version, _, steps = text.partition(":")
        if version.strip() != VERSION:
            raise InputError(f"this regfit reads recipes that begin with '{VERSION}:', not {text[:20]!a}")
        if steps.strip() == "unchanged":
            return cls()
        return cls(tuple(_parse_step(step.strip()) for step in steps.split(";")))

    def then(self, *passes: Pass) -> "Recipe":
        return Recipe((*self.passes, *passes))

    def uses(self, *kinds: type[Pass]) -> bool:
        return any(isinstance(step, kinds) for step in self.passes)

    @property
    def rewrites(self) -> bool:
        """It changes instructions, and not only what ptxas is told."""
        return self.uses(CodePass, StructurePass)

    @property
    def needs_block_limit(self) -> bool:
        """It has shared memory for so many threads, and nothing for more."""
        slots = any(isinstance(step, Demote) and not step.guarded for step in self.passes)
        return slots or any(isinstance(step, Frame) and not step.fallback for step in self.passes)

    @property
    def expected(self) -> Expected:
        """The values that its second body is for."""
        return next((step.values for step in self.passes if isinstance(step, Expect)), ())

    @property
    def reference(self) -> "Recipe":
        """The step that changes which bits the kernel is to give."""
        return Recipe(tuple(step for step in self.passes if isinstance(step, Exact)))

    @property
    def reaches_beyond_kernel(self) -> bool:
        changes_callees = any(isinstance(step, Exact | Coherent) and step.callees for step in self.passes)
        return changes_callees or bool(self.ptxas_flags)

    @property
    def reserved(self) -> range | None:
        """The bytes of the dynamic region that hold slots."""
        grown = [(s.behind, s.room) for s in self.passes if isinstance(s, Demote) and s.behind is not None]
        return range(grown[0][0], sum(grown[0])) if grown else None

    @property
    def dynamic_bytes(self) -> int | None:
        """The dynamic shared memory to launch with, if the recipe changes it."""
        return self.reserved.stop if self.reserved else None

    @property
    def ptxas_flags(self) -> tuple[str, ...]:
        return tuple(f"--register-usage-level={s.level}" for s in self.passes if isinstance(s, UsageLevel))


def _parse_step(text: str) -> Pass:
    match = _STEP.fullmatch(text)
    if not match or match[1] not in _BY_NAME:
        raise InputError(f"a recipe has no step {text!a}; the steps are {', '.join(_BY_NAME)}")
    kind = _BY_NAME[match[1]]
    if kind is Expect and match[2]:
        return Expect(parse_expected(match[2].split(",")))
    is_switch = {field.name: field.default is False for field in fields(kind) if field.repr}
    settings: dict[str, int] = {}
    for setting in filter(None, map(str.strip, (match[2] or "").split(","))):
        found = _SETTING.fullmatch(setting)
        if not found or is_switch.get(found[1]) != (found[2] is None):
            known = ", ".join(name if switch else f"{name}=N" for name, switch in is_switch.items())
            raise InputError(f"{kind.name} has no setting {setting!a}; it takes {known or 'none'}")
        settings[found[1]] = True if found[2] is None else int(found[2])
        if found[1] in kind.never_zero and not settings[found[1]]:
            raise InputError(f"in the step {text!a}, {found[1]} must be at least 1")
    try:
        return kind(**settings)
    except TypeError:
        raise InputError(f"the step {text!a} lacks a setting that it needs") from None
