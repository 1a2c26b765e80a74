"""Build and prove the variants of one kernel, a job at a time. No GPU is needed."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property

from regfit.binary import kernel_code, read_cubin
from regfit.budget import Budget, Expected, expecting_block
from regfit.errors import InputError
from regfit.hardware import (
    MAX_THREADS_PER_BLOCK,
    REGISTER_STEP,
    WARP_SIZE,
    Architecture,
    cap_for_bounds,
    largest_block,
    lowest_useful_cap,
    occupancy,
    shared_room,
    staircase,
)
from regfit.measure.launch import Shape
from regfit.ptx.reader import parse_module
from regfit.rewrite.bounds import Bounds
from regfit.rewrite.expect import Expect
from regfit.search.assembler import Assembler
from regfit.search.figures import Figures
from regfit.search.frames import FrameMoves
from regfit.search.goal import goal_for
from regfit.search.isolated_kernel import IsolatedKernel
from regfit.search.original import Hazard
from regfit.search.recipe import Recipe, UsageLevel
from regfit.search.safety import Variant
from regfit.search.space import Point, Space
from regfit.toolchain import AssemblyError, Tool
from regfit.toolchain.nvlink import link
from regfit.tuning.limits import LaunchLimits, Original, SeenLaunches, launch_limits


@dataclass(frozen=True)
class Problem:
    """All that another process needs to build the candidates."""

    ptx: str = field(repr=False)
    name: str
    assembler: Assembler
    device: Architecture
    shape: Shape
    """Of the launch that is timed."""
    original: Original
    seen: SeenLaunches
    fixed_launches: bool = False
    """No launch will be larger than those that were seen."""
    use_shared: bool = True
    is_alone: bool = True
    """Its module has no other kernel, whose code a ptxas flag would change too."""
    is_triton: bool = False
    linker: Tool | None = None
    """nvcc, for relocatable code, which the driver loads only once it is linked."""
    barriers: int = 0
    is_template: bool = False
    """An attribute in its source would bind the other instantiations too."""
    expect: Expected = ()
    """The values that its rule asks every variant to have a second body for."""

    def limits(self, narrows: bool = False) -> LaunchLimits:
        """What a winner must accept; with `narrows`, what it would have to under `--fixed-launches`."""
        return launch_limits(self.device, self.original, self.seen, narrows or self.fixed_launches)

    def budget(self, cap: int, narrows: bool = False) -> Budget:
        limits = self.limits(narrows)
        return Budget(
            registers=cap,
            threads=limits.threads,
            dynamic_smem=limits.dynamic_bytes,
            use_shared=self.use_shared and limits.dynamic_bytes is not None,
            allow_spills=True,
            spend=True,
            expect=self.expect,
        )

    def blocks(self, registers: int, shared_bytes: int) -> int:
        threads, dynamic = self.shape.threads, self.shape.dynamic_shared_bytes
        return occupancy(self.device, threads, registers, shared_bytes, dynamic, self.barriers).blocks_per_sm

    def caps(self, narrows: bool = False) -> list[int]:
        """The top of every occupancy step, from the most registers down."""
        static = self.original.shared_bytes
        shared = static + self.shape.dynamic_shared_bytes
        steps = staircase(self.device, self.shape.threads, shared, self.barriers)
        most = cap_for_bounds(self.device, self.limits(narrows).threads, 1)
        if self.seen.is_cooperative:
            most = min(most, -(-self.original.registers // REGISTER_STEP) * REGISTER_STEP)
        most = max(most, lowest_useful_cap(self.device))
        tops = {min(step.most_registers, most) for step in steps if step.blocks_per_sm}
        return sorted((cap for cap in tops if cap >= lowest_useful_cap(self.device)), reverse=True)

    def loadable(self, cubin: bytes) -> bytes:
        """Empty if the link fails, as it does for a cap below what a callee needs."""
        arch = self.assembler.arch.name
        return link(self.linker, [("the variant", cubin)], arch).cubin if self.linker else cubin

    def keeps_launches(self, registers: int, shared_bytes: int, narrows: bool) -> bool:
        """Whether a variant with these figures launches wherever it must.

        A cooperative grid is resident all at once, so no block size may lose a resident block.
        """
        limits, original, dynamic = self.limits(narrows), self.original, self.shape.dynamic_shared_bytes
        if registers > cap_for_bounds(self.device, limits.threads, 1):
            return False
        if limits.dynamic_bytes is None and shared_bytes > original.shared_bytes:
            return False
        return not self.seen.is_cooperative or all(
            occupancy(self.device, threads, registers, shared_bytes, dynamic).blocks_per_sm
            >= occupancy(
                self.device, threads, original.registers, original.shared_bytes, dynamic
            ).blocks_per_sm
            for threads in range(limits.threads, 0, -WARP_SIZE)
        )


class Stage(Enum):
    UNCAPPED = "uncapped"
    KNOBS = "knobs"
    SPEED = "speed"
    SEEDS = "seeds"
    NEAR = "near"
    FAR = "far"


@dataclass(frozen=True)
class Job:
    stage: Stage
    cap: int | None = None
    point: Point | None = None
    """For SPEED, NEAR and FAR, where to look around. Otherwise, what is expected and how the frame moves."""
    part: int = 0
    parts: int = 1
    """The job is to build one of this many slices of the stage."""
    narrows: bool = False
    """Build as `--fixed-launches` would, only to tell what that option gains."""

    def split(self, count: int) -> list["Job"]:
        """The same work, for that many builders."""
        return [replace(self, part=self.part * count + n, parts=self.parts * count) for n in range(count)]


@dataclass(frozen=True)
class Candidate:
    """It has been shown to compute what the original does, bit for bit."""

    recipe: Recipe
    cap: int | None
    point: Point | None
    figures: Figures
    attribute: str | None
    code: bytes = field(repr=False)
    """Equal for candidates that would run alike."""
    cubin: bytes = field(repr=False)
    narrows: bool = False
    """It may refuse a launch that the original accepts, so it cannot win."""
    ptx: str = field(default="", repr=False)
    """Only if it is specialised."""

    @property
    def chosen_values(self) -> Expected:
        """Those of its expected values that were chosen from the launches, and not only to guard slots."""
        return self.point.expect.values if self.point and self.point.expect else ()

    @property
    def is_rewritten(self) -> bool:
        return self.recipe.rewrites

    @property
    def complexity(self) -> tuple[int, ...]:
        """Orders recipes for equal code: one that can win, then the unchanged kernel, then an attribute."""
        needs_recipe = self.attribute is None and bool(self.recipe.passes)
        size = len(self.recipe.passes), len(self.recipe.expected)
        return self.narrows, self.is_rewritten, needs_recipe, *size, self.cap or 0

    def is_simplest(self, others: "Simplest") -> bool:
        return self.code not in others or self.complexity < others[self.code]


Simplest = dict[bytes, tuple[int, ...]]
"""By machine code, the complexity of the simplest candidate that has given it."""


def code_digest(cubin: bytes, name: str) -> bytes:
    registers = next(k.registers for k in read_cubin(cubin).kernels if k.routine.symbol == name)
    return hashlib.sha256(kernel_code(cubin)[name] + registers.to_bytes(2)).digest()


class Builder:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.simplest: Simplest = {}
        """What the search has been given so far, by any builder."""
        self._spaces: dict[tuple[int, bool], Space] = {}
        self._built: set[tuple[Recipe, bool]] = set()
        self._refused: set[Expect] = set()

    @cached_property
    def kernel(self) -> IsolatedKernel:
        problem = self.problem
        return IsolatedKernel(
            parse_module(problem.ptx, problem.assembler.source), problem.name, problem.assembler
        )

    @cached_property
    def _moves(self) -> FrameMoves:
        return FrameMoves(self.kernel)

    def build(self, job: Job) -> Iterator[Candidate]:
        space = self._space(job.cap or self.problem.assembler.arch.max_registers_per_thread, job.narrows)
        if job.stage in (Stage.SEEDS, Stage.NEAR, Stage.FAR):
            space.usual_block = self._usual_block(space)
        for point, recipe in self._recipes(job, space):
            while (recipe, job.narrows) not in self._built and (
                self.problem.is_alone or not recipe.ptxas_flags
            ):
                self._built.add((recipe, job.narrows))
                outcome = self._candidate(recipe, job, point, space)
                if isinstance(outcome, Candidate):
                    yield outcome
                elif outcome and point and (point := space.avoiding(point, outcome)):
                    recipe = space.recipe(point)

    def _space(self, cap: int, narrows: bool) -> Space:
        if (cap, narrows) not in self._spaces:
            problem, static = self.problem, self.problem.original.shared_bytes
            goal = goal_for(self.kernel, problem.budget(cap, narrows))
            # Slots are sized for the largest block, but must not cost the timed launch a resident block.
            room = shared_room(problem.device, max(problem.blocks(goal.registers, static), 1))
            room -= static + problem.shape.dynamic_shared_bytes
            within = replace(goal, room=max(min(goal.room, room), 0))
            space = Space(self.kernel, within, self._moves, is_timed=True)
            # A frame may be worth resident blocks.
            space.frames = space.moves.worth_timing(goal, problem.shape.threads, (space.goal.room, goal.room))
            self._spaces[cap, narrows] = space
        return self._spaces[cap, narrows]

    def _usual_block(self, space: Space) -> tuple[int, ...] | None:
        """Finding out takes seconds on a long kernel, so the stages that make no slots do not ask."""
        shape, goal = self.problem.shape, space.goal
        is_smaller = shape.threads < goal.largest_block and not goal.expect and space.has_room
        return shape.block if is_smaller and self._can_expect(Expect(expecting_block(shape.block))) else None

    def _recipes(self, job: Job, space: Space) -> Iterator[tuple[Point | None, Recipe]]:
        choices = [*dict.fromkeys((*self._plain_choices(job, space), *self._points(job, space)))]
        first, end = (len(choices) * part // job.parts for part in (job.part, job.part + 1))
        for choice in choices[first:end]:
            if isinstance(choice, Recipe):
                yield None, choice
            elif not (expect := space.expect_of(choice)) or self._can_expect(expect):
                point = space.made_safe(choice)
                yield point, space.recipe(point)

    def _plain_choices(self, job: Job, space: Space) -> Iterator[Recipe | Point]:
        """Without a block size ptxas allocates otherwise, and any launch stays valid."""
        expect = (job.point and job.point.expect) or space.goal.expect
        if expect or job.stage not in (Stage.UNCAPPED, Stage.KNOBS):
            return
        if job.stage is Stage.UNCAPPED and self.kernel.base.passes:
            yield Recipe()
        bare = self.kernel.base.then(Bounds(job.cap)) if job.cap else self.kernel.base
        for level in (None, *space.levels):
            recipe = bare if level is None else bare.then(UsageLevel(level))
            point = Point(level=level, is_uncapped=not job.cap)
            # Only a point is tried again after a hazard.
            yield point if space.recipe(point) == recipe else recipe

    def _can_expect(self, expect: Expect) -> bool:
        if expect not in self._refused:
            try:
                self.kernel.variants.module(self.kernel.pinned.then(expect))
            except InputError:
                self._refused.add(expect)
        return expect not in self._refused

    def _points(self, job: Job, space: Space) -> list[Point]:
        point = job.point or Point()
        match job.stage:
            case Stage.UNCAPPED:
                unlimited = (frame for frame in space.frames if not Recipe((frame,)).needs_block_limit)
                alone = [None] * bool(point.expect or space.goal.expect)
                return [replace(point, frame=frame, is_uncapped=True) for frame in (*alone, *unlimited)]
            case Stage.KNOBS if point.expect:
                # The other knobs are tried once it leads.
                return [replace(point, frame=frame) for frame in (None, *space.frames)]
            case Stage.KNOBS:
                return [*map(Point, space.frames), *space.knobs()]
            case Stage.SPEED:
                return [*space.speed_ups(replace(point, is_uncapped=not job.cap))]
            case Stage.SEEDS:
                return [replace(seed, frame=point.frame, expect=point.expect) for seed in space.seeds()]
            case Stage.NEAR:
                return [*space.near(point), *(replace(point, level=level) for level in (None, *space.levels))]
            case Stage.FAR:
                return [*space.far(point)]

    def _candidate(
        self, recipe: Recipe, job: Job, point: Point | None, space: Space
    ) -> Candidate | Hazard | None:
        kernel, goal = self.kernel, space.goal
        if point and point.frame:
            goal = replace(goal, room=max(goal.room, space.moves.bytes_of(point.frame)))
        variant = Variant(kernel, goal, recipe)
        try:
            assembly = kernel.assemble(recipe)
        except AssemblyError:
            return None
        figures = variant.figures(assembly)
        if not self.problem.keeps_launches(figures.linked_registers, figures.shared_bytes, job.narrows):
            return None
        if job.cap and figures.misses(space.goal):  # a build would refuse its rule
            return None
        if not (cubin := self.problem.loadable(assembly.cubin)):
            return None
        attribute = self._attribute(recipe, assembly.cubin)
        code = code_digest(cubin, kernel.name)
        ptx = kernel.variants.module(recipe).text if recipe.expected and not self.problem.expect else ""
        candidate = Candidate(recipe, job.cap, point, figures, attribute, code, cubin, job.narrows, ptx)
        # Checking takes longer than building, and most caps and passes give code that has been seen.
        if not candidate.is_simplest(self.simplest):
            return None
        if recipe.passes and (hazard := variant.hazard(assembly)):
            return hazard
        return candidate

    def _attribute(self, recipe: Recipe, cubin: bytes) -> str | None:
        if len(recipe.passes) != 1 or not isinstance(bounds := recipe.passes[0], Bounds):
            return None
        if self.problem.is_triton:
            return None if bounds.blocks else f"maxnreg={bounds.registers}"
        threads = bounds.threads if bounds.blocks else largest_block(self.problem.device, bounds.registers)
        if self.problem.is_template and threads < MAX_THREADS_PER_BLOCK:
            return None
        if bounds.blocks:
            return (
                f"__launch_bounds__({bounds.threads}, {bounds.blocks})"
                if self._bounds_give(recipe, cubin)
                else None
            )
        # CUDA C++ refuses a kernel that has both attributes.
        return None if self.kernel.function.most_threads else f"__maxnreg__({bounds.registers})"

    def _bounds_give(self, recipe: Recipe, cubin: bytes) -> bool:
        """Whether launch bounds give this code without the `.maxnreg` that a recipe puts beside them."""
        module, name = self.kernel.variants.module(recipe), self.kernel.name
        function = module.function(name)
        bounded = replace(function, directives=[d for d in function.directives if d.name != ".maxnreg"])
        assembly = self.kernel.assembler(module.with_functions(bounded).text)
        return code_digest(assembly.cubin, name) == code_digest(cubin, name)
