"""The machine code of the user's own build of a kernel, whose results every variant must give."""

from copy import copy
from functools import cached_property
from typing import Literal, NamedTuple

from regfit.binary.flow import Flow
from regfit.errors import ToolError
from regfit.ptx.emitting import emit_into
from regfit.ptx.linkage import needs_of
from regfit.ptx.lowering import lower
from regfit.ptx.opcodes import lacks_rounding
from regfit.ptx.syntax import Module
from regfit.rewrite.expect import SPECIALISED, Expect, is_specialised
from regfit.rewrite.pin import Choices, Pin
from regfit.search.assembler import Assembler
from regfit.search.load_order import LoadOrder, movable_loads
from regfit.search.recipe import Recipe
from regfit.search.rounding import Rounding
from regfit.search.tracing import Trace, Untraceable, code_digest, trace
from regfit.search.variants import Variants
from regfit.search.waits import missing_wait
from regfit.toolchain import AssemblyError
from regfit.verify import Unproved, verify


class Hazard(NamedTuple):
    """Why a variant might not do what the original does."""

    kind: Literal["proof", "launch", "rounding", "load-order", "wait", "module"]
    reason: str


def wait_hazard(cubin: bytes, kernel: str, traced: Trace | None = None) -> Hazard | None:
    reason = missing_wait(cubin, kernel, traced)
    return Hazard("wait", reason) if reason else None


class OriginalCode:
    def __init__(self, variants: Variants, reference: Recipe, assembler: Assembler, cubin: bytes) -> None:
        self._variants = variants
        self._name = variants.kernel
        self._assembler = assembler
        self._module = variants.module(reference)
        self._code = lower(self._module, self._module.function(self._name))
        self.digest = code_digest(cubin, self._name)
        self._safe = set[bytes]() if reference.passes else {self.digest}
        functions = needs_of(self._module, self._module.function(self._name)).functions
        self._rounding = Rounding(self._code, functions[1:], lambda: self._trace)
        self._load_order = LoadOrder(self._code, functions, lambda: self._trace)

    @cached_property
    def pins(self) -> Choices:
        try:
            return self._rounding.choices(self._trace_pinned)
        except (Untraceable, Unproved, AssemblyError):
            return {}  # then every variant is compared in full

    def hazard(self, module: Module, recipe: Recipe, cubin: bytes) -> Hazard | None:
        """`module` holds the recipe's result, and gives `cubin`."""
        if (digest := code_digest(cubin, self._name)) in self._safe:
            return None
        if digest == self.digest:  # with `exact`, this is not the user's own code
            return wait_hazard(cubin, self._name)
        pins = next((step.choices for step in recipe.passes if isinstance(step, Pin)), {})
        instructions = module.function(self._name).instructions()
        unrounded = {s.offset % SPECIALISED for s in instructions if lacks_rounding(s.name)}
        open_rounding = self._rounding.watched - (pins.keys() - unrounded)
        functions = needs_of(module, module.function(self._name)).functions
        loads = {offset % SPECIALISED for offset in movable_loads(functions)}
        has_rounding = bool(open_rounding or (recipe.uses(Expect) and self._rounding.exposed))
        code = None
        try:
            if has_rounding or loads:
                code = trace(module, self._name, self._assembler, recipe.ptxas_flags, digest)
                bodies = (
                    [self._one_body(code, False), self._one_body(code, True)]
                    if recipe.uses(Expect)
                    else [code]
                )
                found = self._rounding_hazard(bodies, open_rounding) if has_rounding else None
                if found := found or self._load_hazard(bodies, loads):
                    return found
        except (Untraceable, ToolError) as error:
            if has_rounding and isinstance(error, ToolError):  # plain loads need no nvdisasm
                raise
            reason = f"its machine code cannot be compared with the original's: {error}"
            return Hazard("rounding" if has_rounding else "load-order", reason)
        if found := wait_hazard(cubin, self._name, code):
            return found
        self._safe.add(digest)
        return None

    def _one_body(self, code: Trace, is_second: bool) -> Trace:
        """The other body's instructions lose their lines. Those of callees belong to both."""
        first = {op.location.offset for op in self._code.ops()}

        def line(offset: int | None) -> int | None:
            if offset is not None and is_specialised(offset):
                return offset - SPECIALISED if is_second else None
            return None if is_second and offset in first else offset

        sections = [copy(flow.section) for flow in code]
        for section in sections:
            section.instructions = [i._replace(ptx_line=line(i.ptx_line)) for i in section.instructions]
        return [*map(Flow, sections)]

    def _rounding_hazard(self, bodies: list[Trace], open_rounding: set[int]) -> Hazard | None:
        if len(bodies) == 1:
            differing = self._rounding.differences(bodies[0], open_rounding)
        else:
            differing = self._rounding.differences_of_bodies(bodies[0], bodies[1], open_rounding)
        for statement in differing:
            line = self._rounding.lines[statement]
            return Hazard("rounding", f"ptxas rounds line {line} of the PTX otherwise than in the original")
        return None

    def _load_hazard(self, bodies: list[Trace], loads: set[int]) -> Hazard | None:
        for number, body in enumerate(bodies):
            for load, event in self._load_order.crossings(body, loads, is_specialised=number > 0):
                moved = f"the load on line {load.line} of the PTX past the {event.name} on line {event.line}"
                return Hazard("load-order", f"ptxas may move {moved}")
        return None

    def _trace_pinned(self, pin: Pin) -> Trace | None:
        module = emit_into(self._module, pin.apply(self._code))
        verify(self._variants.original, module, self._name)
        digest = code_digest(self._assembler(module.text).cubin, self._name)
        return None if digest == self.digest else trace(module, self._name, self._assembler, (), digest)

    @cached_property
    def _trace(self) -> Trace:
        return trace(self._module, self._name, self._assembler, (), self.digest)
