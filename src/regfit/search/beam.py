"""A beam search for one kernel's best recipe, against real ptxas.

The search goes in rounds, and each round is chosen from the complete results of those before. So the outcome
is the same whatever the executor, and however many workers it has.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

from regfit.binary import kernel_code
from regfit.budget import SPILLS, STACK, TOO_FEW_BLOCKS
from regfit.hardware import REGISTER_STEP, STATIC_SHARED_LIMIT
from regfit.rewrite.pin import Pin
from regfit.rewrite.prefetch import Prefetch
from regfit.search.cost import issued, slowness, spill_burden
from regfit.search.figures import Figures, figures_of, original_figures
from regfit.search.goal import Goal
from regfit.search.isolated_kernel import IsolatedKernel
from regfit.search.original import Hazard
from regfit.search.recipe import Recipe
from regfit.search.safety import Variant, code_hazard, launch_hazard
from regfit.search.space import TIGHT_MARGIN, Point, Space
from regfit.search.tracing import code_digest
from regfit.toolchain import Assembly, AssemblyError

BEAM = 2
INSTRUCTIONS_TO_ASSEMBLE = 120_000
"""The effort for one kernel. A long one gets fewer variants, as ptxas's time grows faster than its input."""
FEWEST_TRIALS, MOST_TRIALS = 24, 96
INSTRUCTIONS_ONCE_IT_FITS = 60_000
"""The smaller effort that goes into finding a faster variant, when one already fits."""
FEWEST_SEEDS = 3

Advance = Callable[[int, int], None]
"""Takes the variants that are done, and how many there may be in all."""


@dataclass(frozen=True, eq=False)
class Trial:
    recipe: Recipe
    point: Point
    figures: Figures
    fits: bool
    rank: tuple[float, ...]
    """Lower is better."""
    cubin: bytes = field(repr=False)

    @property
    def excess(self) -> float:
        """By how much it exceeds the limits that rank before spills, such as the cap."""
        return self.rank[0]

    @property
    def is_knobs_only(self) -> bool:
        return not self.recipe.rewrites and not self.point.plain_loads


class BeamSearch:
    def __init__(self, kernel: IsolatedKernel, goal: Goal, executor: Executor, advance: Advance) -> None:
        self.kernel = kernel
        self.goal = goal
        self.space = Space(kernel, goal)
        self.original = original_figures(kernel, goal)
        self.trials: list[Trial] = []
        self.plain_cap: Trial | None = None
        self.rejection: AssemblyError | None = None
        """Why ptxas refused the plain cap, if it did."""
        self.hazards: dict[Trial, Hazard] = {}
        """Why some trials are dropped."""
        self._executor = executor
        self._advance = advance
        self._allowance = INSTRUCTIONS_TO_ASSEMBLE // max(kernel.instruction_count, 1)
        self._allowance = min(max(self._allowance, FEWEST_TRIALS), MOST_TRIALS)
        self._tried: set[Recipe] = set()
        self._safe: set[Trial] = set()

    def run(self) -> None:
        """The whole search."""
        if self.kernel.sets_own_count:
            return
        if self._plain_cap_fits() or self._moved_frame_fits() or self._only_the_frame_stays():
            return
        self._try(self.space.knobs())
        for _ in self._rounds():
            pass
        self._try(t.point.with_step(Prefetch, None) for t in self._leaders(BEAM, set()) if not t.fits)

    def finds_a_fit(self, rounds: int | None = None) -> bool:
        """The start of the search, up to the first variant that fits. So `run` finds one if this does."""
        if self.kernel.sets_own_count:
            return self.original is not None and not self.original.misses(self.goal)
        if self._plain_cap_fits() or any(not t.figures.misses(self.goal) for t in self._leaders(1, set())):
            return True
        if self._moved_frame_fits():
            return True
        self._try(self.space.knobs())
        for done, _ in enumerate(self._rounds(), 1):
            if any(trial.fits for trial in self._leaders(1, set())):
                return True
            if done == rounds:
                break
        return False

    def ranked(self, level: int | None) -> Iterator[Trial]:
        """The safe trials at this usage level, best first. No guess excuses more spills than the knobs'."""
        if level in self.space.levels:
            self._try(replace(trial.point, level=level) for trial in self._leaders(BEAM + 1, set()))
        knobs = self._best_knobs_among(t for t in self.trials if t.point.level in (None, level))
        fair = knobs.figures.spill_bytes if knobs else 0
        best_first = self._safe_trials(
            lambda trial: trial.point.level == level,
            lambda trial: (trial.excess, max(trial.figures.spill_bytes, fair), *trial.rank),
        )
        return map(self._pinned, best_first)

    @property
    def best_knobs(self) -> Trial | None:
        return self._best_knobs_among(self.trials)

    def _best_knobs_among(self, trials: Iterable[Trial]) -> Trial | None:
        unlaunchable = {trial for trial, hazard in self.hazards.items() if hazard.kind == "launch"}
        knobs = (trial for trial in trials if trial.is_knobs_only and trial not in unlaunchable)
        return min(knobs, key=lambda t: (t.excess, t.figures.spill_bytes, t.rank), default=None)

    def is_beaten_by_knobs(self, trial: Trial) -> bool:
        return self.best_knobs is not None and self.best_knobs.figures.spill_bytes < trial.figures.spill_bytes

    def _safe_trials(
        self, is_eligible: Callable[[Trial], bool], order: Callable[[Trial], tuple[float, ...]]
    ) -> Iterator[Trial]:
        """Best first. Each is checked only when its turn comes, and one that fails may bring a safer twin."""
        seen: set[Trial] = set()
        while left := [t for t in self.trials if t not in seen and t not in self.hazards and is_eligible(t)]:
            seen.add(trial := min(left, key=order))
            if self._is_safe(trial):
                yield trial

    def _is_safe(self, trial: Trial) -> bool:
        if trial in self._safe or trial in self.hazards:
            return trial in self._safe
        if not (hazard := code_hazard(self.kernel, trial.recipe, trial.cubin)):
            self._safe.add(trial)
            return True
        self.hazards[trial] = hazard
        if twin := self.space.avoiding(trial.point, hazard):
            self._try([twin])
        return False

    def _pinned(self, trial: Trial) -> Trial:
        """The twin with pinned rounding if it does as well, since that gives the same bits with any ptxas."""
        original, digest = self.kernel.original_code, code_digest(trial.cubin, self.kernel.name)
        if trial.recipe.uses(Pin) or not original or digest == original.digest:
            return trial
        point = replace(trial.point, pins=True)
        self._try([point])
        twins = (
            t for t in self.trials if t.point == point and t.recipe.uses(Pin) and t.rank[:3] <= trial.rank[:3]
        )
        return next(filter(self._is_safe, twins), trial)

    def _plain_cap_fits(self) -> bool:
        self._try([Point()])
        self.plain_cap = next(iter(self.trials), None)
        if not self.plain_cap:
            return False
        if not self.plain_cap.fits:
            # Close under a cap, the registers that a callee saves count as spills. With no cap they do not.
            is_needless = self.original and self.fits(self.original) and not self.kernel.unresolved
            if not (is_needless and self.plain_cap.figures.callee_spill_bytes):
                return False
            self._try([Point(is_uncapped=True)])
        # ptxas also takes a cap as a target. A kernel that needed less is capped at what it needed.
        elif self._inflation(self.plain_cap.figures) and not self.kernel.unresolved:
            step_end = -(-self._enough // REGISTER_STEP) * REGISTER_STEP
            self._try(Point(tighter_cap=cap) for cap in (self._enough, min(step_end, self.goal.registers)))
            if not any(t.fits and t.figures.registers <= step_end for t in self._leaders(1, set())):
                self._try([Point(is_uncapped=True)])
        return any(trial.fits for trial in self._leaders(1, set()))

    def _moved_frame_fits(self) -> bool:
        """Tries the ways in turn, since the first needs no memory."""
        for frame in self.space.frames:
            self._try([Point(frame)])
            if any(trial.fits for trial in self._leaders(1, set())):
                return True
        return False

    def _only_the_frame_stays(self) -> bool:
        """Then other passes would change the code for nothing."""
        return not self.space.frames and any(
            not trial.figures.spill_bytes
            and [miss.code for miss in trial.figures.misses(self.goal)] == [STACK]
            for trial in self._leaders(1, set())
        )

    @cached_property
    def _enough(self) -> int:
        """The fewest registers in which the kernel is known to fit."""
        if self.original and self.fits(self.original) and not self.goal.budget.spend:
            return max(self.original.linked_registers, self.goal.arch.lowest_cap)
        return self.goal.registers

    def _inflation(self, figures: Figures) -> int:
        return max(min(figures.registers, self.goal.registers) - self._enough, 0)

    def fits(self, figures: Figures) -> bool:
        """It meets the goal and spills nothing, even if it may. Only that ends the search early."""
        return not figures.misses(self.goal) and not figures.spill_bytes

    def _rounds(self) -> Iterator[None]:
        once_it_fits = max(INSTRUCTIONS_ONCE_IT_FITS // max(self.kernel.instruction_count, 1), FEWEST_SEEDS)
        enough = len(self._tried) + once_it_fits

        def has_allowance() -> bool:
            fits = any(trial.fits for trial in self._leaders(1, set()))
            return len(self._tried) < (min(enough, self._allowance) if fits else self._allowance)

        points = [replace(point, frame=next(iter(self.space.frames), None)) for point in self.space.seeds()]
        seeds = {self.space.recipe(point): point for point in reversed(points)}
        untried = sorted(seeds.keys() - self._tried, key=lambda recipe: (self._estimate(recipe), str(recipe)))
        self._try(seeds[recipe] for recipe in untried[:once_it_fits])
        if has_allowance():
            self._try(seeds[recipe] for recipe in untried)
        yield
        expanded: set[Point] = set()
        idle_rounds = 0
        while has_allowance() and (leaders := self._leaders(BEAM, expanded)):
            best = self._leaders(1, set())[0]
            leaders = [*leaders, *self._runners_up(leaders, expanded)]
            expanded.update(trial.point for trial in leaders)
            points = [point for trial in leaders for point in self.space.near(trial.point)]
            if not best.fits:
                points += self.space.far(leaders[0].point)
            self._try(points)
            yield
            is_idle = self._leaders(1, set()) == [best]
            idle_rounds = idle_rounds + 1 if is_idle else 0
            if idle_rounds >= (1 if best.fits else 3):
                return

    def _runners_up(self, leaders: list[Trial], expanded: set[Point]) -> Iterator[Trial]:
        """The best with prefetches, and the one that spills least: a neighbour of either may fit."""
        usual = [trial for trial in self.trials if trial.point.level is None and trial not in self.hazards]
        fewest = min(trial.figures.spill_bytes for trial in usual)
        prefetching = {trial.point for trial in usual if trial.recipe.uses(Prefetch)}
        for group in (prefetching, {trial.point for trial in usual if trial.figures.spill_bytes == fewest}):
            if group.isdisjoint(trial.point for trial in leaders):
                yield from self._leaders(1, expanded | {trial.point for trial in usual} - group)

    def _estimate(self, recipe: Recipe) -> tuple[int, float]:
        """What the PTX alone suggests. Lower is better."""
        excess = max(self.space.peak(recipe) + TIGHT_MARGIN - self.goal.registers, 0)
        return excess, issued(self.kernel.variants.code(recipe))

    def _leaders(self, count: int, excluded: set[Point]) -> list[Trial]:
        """The best safe trials. A usage level is left for last: it acts on the whole module, if allowed."""
        leaders: dict[Figures, Trial] = {}

        def is_eligible(trial: Trial) -> bool:
            return trial.point.level is None and trial.point not in excluded and trial.figures not in leaders

        for trial in islice(self._safe_trials(is_eligible, lambda trial: trial.rank), count):
            leaders[trial.figures] = trial
        return list(leaders.values())

    def _try(self, points: Iterable[Point]) -> None:
        """ptxas works on one variant while the next is being made."""
        pending: list[tuple[Point, Recipe, Future[Assembly]]] = []
        for point in map(self.space.made_safe, list(points)):
            recipe = self.space.recipe(point)
            if recipe not in self._tried:
                self._tried.add(recipe)
                text = self.kernel.variants.module(recipe).text
                pending.append(
                    (point, recipe, self._executor.submit(self.kernel.assembler, text, recipe.ptxas_flags))
                )
        for waiting, (point, recipe, future) in zip(range(len(pending), 0, -1), pending, strict=True):
            try:
                self._record(point, recipe, future.result())
            except AssemblyError as error:
                self.rejection = error if point == Point() else self.rejection
            self._advance(len(self._tried) - waiting + 1, max(self._allowance, len(self._tried)))

    def _record(self, point: Point, recipe: Recipe, assembly: Assembly) -> None:
        kernel, goal = self.kernel, self.goal
        figures = figures_of(assembly, kernel, goal, recipe.dynamic_bytes)
        size = len(kernel_code(assembly.cubin)[kernel.name])
        instructions, pace = issued(kernel.variants.code(recipe), size), slowness(recipe, figures, goal)
        ties = (figures.shared_bytes, len(recipe.passes), len(self.trials))
        burden = spill_burden(figures, goal, instructions, pace)
        is_narrowed = point.limits_block and not goal.is_bounded
        missed = {miss.code: miss.amount for miss in figures.misses(goal)}
        burden += missed.pop(STACK, 0)
        excess = sum(amount for code, amount in missed.items() if code not in (SPILLS, TOO_FEW_BLOCKS))
        # Memory beyond the usual limit costs much of the L1 cache, which only fewer spills repay.
        is_large = figures.shared_bytes > max(STATIC_SHARED_LIMIT, kernel.own_shared_bytes)
        rank = (excess, burden, self._inflation(figures), is_large, is_narrowed, instructions * pace, *ties)
        trial = Trial(recipe, point, figures, self.fits(figures), rank, assembly.cubin)
        self.trials.append(trial)
        if hazard := launch_hazard(Variant(kernel, goal, recipe), assembly):
            self.hazards[trial] = hazard
