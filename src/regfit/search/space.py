"""The settings that the search varies, and how a choice of them becomes a recipe.

Sinking, recomputing, scheduling and demotion aim at a register count, so they are set together here. Any
other pass lists its own `candidates`, and is then tried alone and beside the best variants.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from enum import IntEnum
from math import prod
from typing import Any, TypeVar

from regfit.budget import expected_values, expecting_block
from regfit.ptx.values import values_of
from regfit.rewrite.base import CodePass, Constraints, FramePass
from regfit.rewrite.bounds import Bounds
from regfit.rewrite.coherent import Coherent
from regfit.rewrite.demote import SLOT_ALIGNMENT, Demote
from regfit.rewrite.expect import Expect
from regfit.rewrite.fence import Fence
from regfit.rewrite.immediates import Immediates
from regfit.rewrite.prefetch import Prefetch
from regfit.rewrite.remat import Remat
from regfit.rewrite.schedule import Schedule
from regfit.rewrite.sink import Sink
from regfit.rewrite.spill_pragma import AddSpillPragma
from regfit.search.frames import FrameMoves
from regfit.search.goal import Goal
from regfit.search.isolated_kernel import IsolatedKernel
from regfit.search.original import Hazard
from regfit.search.recipe import PASSES, Recipe, UsageLevel

OTHER_USAGE_LEVELS = (0, 10)
AIMS = (8, 20, 40)
"""How far under the cap to sink, recompute and schedule. ptxas needs registers that PTX does not show."""
MARGINS = (2, 6, 10, 14, 20, 26, 36, 48, 64)
"""The same for demotion."""
TIGHT_MARGIN, FIRST_MARGIN = 6, 14
LOWEST_TARGET = 8
LONGEST_FOR_FULL_SEARCH = 3000
HOPEFUL_EXCESS = 1.3

_Rung = TypeVar("_Rung")


class Recompute(IntEnum):
    """Each includes those before it."""

    NOTHING = 0
    INTEGERS = 1
    FLOATS = 2
    MORE_FLOATS = 3
    """A second round, which reaches what the first kept as ingredients."""
    LOADS = 4
    CONSTANTS = 5


class PlainLoads(IntEnum):
    """Which read-only loads lose their `.nc`."""

    NONE = 0
    KERNELS = 1
    CALLEES_TOO = 2


@dataclass(frozen=True)
class Point:
    """One choice of the settings. All at their defaults is the plain cap."""

    frame: FramePass | None = None
    expect: Expect | None = None
    """In place of the goal's."""
    aim: int = AIMS[0]
    sinks: bool = False
    recomputes: Recompute = Recompute.NOTHING
    schedules: bool = False
    margin: int | None = None
    guards_slots: bool = False
    """They are for the usual block alone, in a body that expects it."""
    steps: frozenset[CodePass] = frozenset()
    """At most one of each pass's own candidates."""
    pragma: bool = False
    level: int | None = None
    tighter_cap: int | None = None
    is_uncapped: bool = False
    limits_block: bool = False
    """Give launch bounds that nothing else needs, since ptxas allocates otherwise under those."""
    pins: bool = False
    """Pin the rounding, though no instruction moves."""
    plain_loads: PlainLoads = PlainLoads.NONE

    @property
    def moves_instructions(self) -> bool:
        return (
            any((self.frame, self.sinks, self.recomputes, self.schedules, self.steps))
            or self.margin is not None
        )

    def with_step(self, kind: type[CodePass], step: CodePass | None) -> "Point":
        others = {other for other in self.steps if type(other) is not kind}
        return replace(self, steps=frozenset({*others, step} if step else others))


class Space:
    def __init__(
        self, kernel: IsolatedKernel, goal: Goal, moves: FrameMoves | None = None, is_timed: bool = False
    ) -> None:
        self.kernel = kernel
        self.goal = goal
        self.moves = moves or FrameMoves(kernel)
        self.frames = self.moves.emptying(goal) if goal.budget.no_stack else []
        """The ways to move the stack frame that are tried."""
        self.usual_block: tuple[int, ...] | None = None
        """The shape that most launches have, if that is known and larger ones must work too."""
        self.has_room = max(goal.room, goal.dynamic_room) > 0
        self.offers_pragma = (goal.room > 0 or goal.trusts_pragma) and kernel.takes_spill_pragma
        self.levels = OTHER_USAGE_LEVELS if kernel.takes_usage_level else ()
        self._plain_loads = PlainLoads.NONE
        constraints = Constraints(goal.arch, goal.registers, goal.threads, goal.blocks)
        listed = {kind: kind.candidates(constraints) for kind in PASSES if issubclass(kind, CodePass)}
        self._candidates = {
            kind: steps for kind, steps in listed.items() if steps and (is_timed or not kind.is_for_speed)
        }

    def avoiding(self, point: Point, hazard: Hazard) -> Point | None:
        """The same point, with the freedom taken from ptxas that it used unsafely."""
        if hazard.kind == "rounding" and point.guards_slots and not point.expect:
            return replace(point, guards_slots=False)
        if hazard.kind == "rounding" and not (point.pins or point.moves_instructions or point.expect):
            return replace(point, pins=True)
        if hazard.kind != "load-order" or point.plain_loads is PlainLoads.CALLEES_TOO:
            return None
        if point.moves_instructions:
            self._plain_loads = PlainLoads.KERNELS
        return replace(point, plain_loads=PlainLoads(point.plain_loads + 1))

    def made_safe(self, point: Point) -> Point:
        """With plain loads, once ptxas has moved a load in one rewrite: it is likely to in the others."""
        plain_loads = max(point.plain_loads, self._plain_loads)
        return replace(point, plain_loads=plain_loads) if point.moves_instructions else point

    def knobs(self) -> Iterator[Point]:
        for level in (None, *self.levels):
            yield Point(level=level)
            if self.offers_pragma:
                yield Point(level=level, pragma=True)
        yield Point(limits_block=True)

    def seeds(self) -> Iterator[Point]:
        guards = self.usual_block is not None
        for start in self._starts():
            yield (point := self._with_first(start, Prefetch))
            yield (point := self._with_first(point, Fence))
            for margin in (self._first_margin, TIGHT_MARGIN) if self.has_room else ():
                yield replace(point, margin=margin, guards_slots=guards)
        if self.has_room:
            yield self._with_first(Point(margin=self._first_margin, guards_slots=guards), Prefetch)
        others = (kind for kind in self._candidates if kind not in (Immediates, Prefetch, Fence))
        yield from (self._with_first(Point(), kind) for kind in others if not kind.is_for_speed)

    def speed_ups(self, point: Point) -> Iterator[Point]:
        """With each pass that is for speed alone."""
        return (self._with_first(point, kind) for kind in self._candidates if kind.is_for_speed)

    def _with_first(self, point: Point, kind: type[CodePass]) -> Point:
        return point.with_step(kind, self._candidates[kind][0])

    def _starts(self) -> Iterator[Point]:
        """A long kernel starts only where the PTX's own pressure gives hope."""
        depths = (depth for depth in Recompute if depth < Recompute.LOADS)
        starts = [Point(), *(Point(sinks=True, recomputes=depth, schedules=True) for depth in depths)]
        if Immediates in self._candidates:
            starts += [self._with_first(point, Immediates) for point in starts[:2]]
        if self.kernel.instruction_count <= LONGEST_FOR_FULL_SEARCH:
            yield from starts
            return
        peaks = [self.peak(self.recipe(replace(point, schedules=False))) for point in starts]
        hopeful = max(min(peaks) * HOPEFUL_EXCESS, self.goal.registers)
        yield from (point for point, peak in zip(starts, peaks, strict=True) if peak <= hopeful)

    def peak(self, recipe: Recipe) -> int:
        return values_of(self.kernel.variants.code(recipe)).peak

    def near(self, point: Point) -> Iterator[Point]:
        """Changes to the last passes, which are quick to make."""
        if self.has_room:
            margins = [m for m in MARGINS if self.goal.registers - m >= LOWEST_TARGET]
            for margin in _beside(point.margin, margins, self._first_margin, int):
                guards = point.guards_slots if point.margin else self.usual_block is not None
                yield replace(point, margin=margin, guards_slots=guards and margin is not None)
            if self.usual_block and point.margin:
                yield replace(point, guards_slots=not point.guards_slots)
        for kind in self._candidates:
            if kind not in (Immediates, Prefetch):  # the seeds settle the first, and the second comes last
                yield from self._varied(point, kind)
        if self.offers_pragma:
            yield replace(point, pragma=not point.pragma)
        yield from self._varied(point, Prefetch)
        yield from (replace(point, frame=frame) for frame in self.frames if frame != point.frame)

    def _varied(self, point: Point, kind: type[CodePass]) -> Iterator[Point]:
        steps = self._candidates[kind]
        present = next((step for step in point.steps if type(step) is kind), None)
        return (point.with_step(kind, s) for s in _beside(present, steps, steps[0], astuple))

    def far(self, point: Point) -> Iterator[Point]:
        """Changes to the first passes, after which all must run again."""
        for recomputes in Recompute:
            if abs(recomputes - point.recomputes) == 1 or recomputes >= Recompute.LOADS:
                yield replace(point, sinks=True, recomputes=recomputes)
        yield replace(point, schedules=not point.schedules)
        yield from (replace(point, aim=aim) for aim in _beside(point.aim, AIMS, point.aim, int) if aim)

    def expect_of(self, point: Point) -> Expect | None:
        expect = point.expect or self.goal.expect
        if not (point.guards_slots and self.usual_block):
            return expect
        block = expecting_block(self.usual_block)
        return Expect(expected_values(dict(expect.values if expect else ()) | dict(block)))

    def recipe(self, point: Point) -> Recipe:
        goal, variants = self.goal, self.kernel.variants
        expect = self.expect_of(point)
        recipe = self.kernel.pinned if point.pins or point.moves_instructions or expect else self.kernel.base
        recipe = recipe.then(*filter(None, (point.frame, expect)))
        steps = sorted((*self._aimed_passes(point), *point.steps), key=lambda step: PASSES.index(type(step)))
        early = [step for step in steps if PASSES.index(type(step)) < PASSES.index(Demote)]
        recipe = variants.extended(recipe, *early)
        if point.margin is not None:
            recipe = self._demoted(recipe, self._target(point.margin), point)
        recipe = variants.extended(recipe, *steps[len(early) :])
        if point.plain_loads:
            recipe = recipe.then(Coherent(all=True, callees=point.plain_loads is PlainLoads.CALLEES_TOO))
        bounds = goal.bounds(point.limits_block or point.pragma or recipe.needs_block_limit)
        if not point.is_uncapped:
            recipe = recipe.then(Bounds(point.tighter_cap, bounds.threads) if point.tighter_cap else bounds)
        if point.pragma:
            recipe = recipe.then(AddSpillPragma())
        return recipe if point.level is None else recipe.then(UsageLevel(point.level))

    def _demoted(self, recipe: Recipe, target: int, point: Point) -> Recipe:
        """Static slots where they suffice, since those leave the launch alone."""
        taken = self.moves.bytes_of(point.frame)
        goal, needs, variants = self.goal, self.kernel.needs, self.kernel.variants
        slots = Demote(target, goal.largest_block, max(goal.room - taken, 0), needs.uses_shared or taken > 0)
        if point.guards_slots and self.usual_block:
            return variants.extended(recipe, replace(slots, threads=prod(self.usual_block), guarded=True))
        static = variants.extended(recipe, slots)
        if goal.dynamic_room <= goal.room or taken:
            return static
        behind = Demote(target, goal.largest_block, goal.dynamic_room, behind=goal.dynamic_shared_bytes)
        needed = variants.code(recipe.then(behind)).added_shared_bytes
        if needed <= variants.code(static).added_shared_bytes + SLOT_ALIGNMENT:
            return static
        return variants.extended(recipe, replace(behind, room=needed))

    def _aimed_passes(self, point: Point) -> Iterator[CodePass]:
        if not point.moves_instructions:
            return
        target, depth = self._target(point.aim), point.recomputes
        if point.sinks:
            yield Sink(target)
        if depth >= Recompute.INTEGERS:
            yield Remat(target)
        if depth >= Recompute.FLOATS:
            yield Remat(target, floats=True)
        if depth >= Recompute.MORE_FLOATS:
            loads, constants = depth >= Recompute.LOADS, depth >= Recompute.CONSTANTS
            yield Remat(target, loads, floats=True, constants=constants, factors=True)
        if point.schedules:
            yield Schedule(target)

    def _target(self, margin: int) -> int:
        """Where ptxas spills although the PTX's own pressure fits, the passes aim under that pressure."""
        peak = self.peak(self.kernel.pinned)
        return max(min(self.goal.registers, peak + TIGHT_MARGIN) - margin, LOWEST_TARGET)

    @property
    def _first_margin(self) -> int:
        return FIRST_MARGIN if self.goal.registers > 3 * FIRST_MARGIN else MARGINS[2]


def _beside(
    setting: _Rung | None, ladder: Sequence[_Rung], first: _Rung, height: Callable[[_Rung], Any]
) -> list[_Rung | None]:
    """The next rungs down and up, and off. From off, the first rung to try and those beside it."""
    here, ladder = height(first if setting is None else setting), sorted(ladder, key=height)
    below = [rung for rung in ladder if height(rung) < here][-1:]
    above = [rung for rung in ladder if height(rung) > here][:1]
    return [*below, *above, first if setting is None else None]
