"""ptxas may fuse a `mul` and an `add` that carry no rounding modifier, which changes the last bits.

Equivalence is up to that freedom, but a rewrite must not take it away where it is plain: a product that only
additions read may not be parted from those in its block by a slot, a laundering `xor` or a `pmevent`.
A product with any other reader is rounded in any case, and only such a one may get `.rn`.
"""

import re
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from regfit.verify.effects import Effect
from regfit.verify.execution import Run, Step
from regfit.verify.instructions import Leaf
from regfit.verify.unproved import Unproved, quote

_ADDITIONS = ("add", "sub")
_MAY_LEAD_TO_A_FUSION = ("add.", "sub.", "neg.", "mov.")
_FUSABLE = re.compile(r"(mul|add|sub)((\.ftz)?(\.sat)?\.b?f(16|32|64)(x2)?|\.r[nzmp](\.ftz)?\.f32x2)")
"""ptxas fuses `f32x2` whatever the modifier."""


class _Addend(NamedTuple):
    step: Step
    place: int
    is_adjacent: bool
    """True if it comes straight from a multiplication, false if it surely does not."""

    @property
    def identity(self) -> Hashable:
        return self.step.instruction.shape, self.step.values, self.place


def check_fusion(runs: list[tuple[Run, Run]]) -> None:
    others = (step for run, _ in runs for step in run.steps if _operation(step) not in _ADDITIONS)
    rounded = {source for step in others for source in step.instruction.sources}
    fusable: dict[Hashable, bool] = {}
    for addend in (addend for run, _ in runs for addend in _addends(run)):
        is_fusable = addend.is_adjacent and addend.step.instruction.sources[addend.place] not in rounded
        fusable[addend.identity] = is_fusable and fusable.get(addend.identity, True)
    for addend in (addend for _, run in runs for addend in _addends(run)):
        if not addend.is_adjacent and fusable.get(addend.identity):
            addition = quote(addend.step.instruction.statement)
            raise Unproved(f"{addition} is parted from the mul that it may be fused with")


def check_rounding(runs: list[tuple[Run, Run]]) -> None:
    steps = (step for run, _ in runs for step in run.steps)
    readers = (
        step for step in steps if not step.instruction.statement.name.startswith(_MAY_LEAD_TO_A_FUSION)
    )
    rounded = {value for step in readers for value in step.values}
    for step, product in (pair for _, run in runs for pair in run.rounded):
        if product not in rounded:
            raise Unproved(f"{quote(step.instruction.statement)} rounds a product that may be fused")


def _operation(step: Step) -> str:
    match = _FUSABLE.fullmatch(step.instruction.statement.name)
    return match[1] if match else ""


def _addends(run: Run) -> Iterator[_Addend]:
    products: set[int | Leaf] = set()
    hidden: set[int | Leaf] = set()
    for step in run.steps:
        instruction = step.instruction
        operation = _operation(step)
        if operation in _ADDITIONS:
            for place, cell in enumerate(instruction.sources):
                if cell in products or cell in hidden:
                    yield _Addend(step, place, cell in products)
        products.difference_update(instruction.targets)
        hidden.difference_update(instruction.targets)
        if instruction.effect is Effect.MARKER:
            hidden |= products
            products.clear()
        elif instruction.effect is Effect.SLOT or instruction.statement.name.startswith("xor"):
            hidden.update(instruction.targets)
        elif operation == "mul" and step.condition is None:
            products.update(instruction.targets)
