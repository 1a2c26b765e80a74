"""Tune one kernel, from its PTX to its result: search at one launch, and judge the finalists at others."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from regfit.binary import read_cubin
from regfit.config import Rule
from regfit.finding import Finding
from regfit.inputs.kernels import kernels_of
from regfit.measure.driver import Driver
from regfit.measure.functions import Usage
from regfit.measure.hazards import parameter_layout
from regfit.measure.launch import Launch
from regfit.measure.regions import Allocations
from regfit.measure.replay import Coverage, Replay, replaying
from regfit.ptx.linkage import needs_of
from regfit.rewrite.base import FramePass
from regfit.search.fitting import Progress
from regfit.search.recipe import Recipe
from regfit.search.replay import exact_rule
from regfit.toolchain import demangle_one
from regfit.tuning.candidates import Candidate, Problem, code_digest
from regfit.tuning.expectable import Field, fields_of
from regfit.tuning.general_body import with_guard_reversed
from regfit.tuning.judging import Measured, measure, overall, winner_of
from regfit.tuning.notes import notes, unjudged, unrepeatable
from regfit.tuning.plan import Plan, plan_for_one
from regfit.tuning.results import KernelTuning, SampledLaunch, Timing, Variant
from regfit.tuning.samples import Sample
from regfit.tuning.search import TABLE_REPEATS, Finalists, Search
from regfit.tuning.settings import Settings
from regfit.tuning.sources import Target
from regfit.tuning.trials import Trial, Trials, beats
from regfit.tuning.workers import BuildPool, workers_for
from regfit.wording import counted, short_name

PoolFactory = Callable[[Problem], AbstractContextManager[BuildPool]]


SHARE_PER_SAMPLE, MOST_FOR_SAMPLES = 0.04, 0.2
"""Of a kernel's time limit, for the launches other than the searched one."""


class KernelTuner:
    """`result` has what is known so far, also after a replay has raised."""

    def __init__(
        self,
        target: Target,
        settings: Settings,
        progress: Progress,
        open_pool: PoolFactory = workers_for,
        plan: Plan | None = None,
    ) -> None:
        """Without a plan, the searched launch is the only one."""
        self.target = target
        self.problem = target.problem
        self.settings = settings
        self.demangled = demangle_one(self.problem.name)
        self.plan = plan
        self.pending: list[Sample] = []
        """The launches that the finalists have yet to be judged at."""
        self._progress = progress
        self._open_pool = open_pool
        self._needs = needs_of(target.module, target.module.function(self.problem.name))
        self._spent, self._start = 0.0, time.monotonic()
        self._usage = Usage(0, 0, 0, 0)
        self._coverage: Coverage | None = None
        self._search: Search | None = None
        self._finalists: Finalists | None = None
        self._measured: list[Measured] = []
        self._general: dict[Trial, float | None] = {}
        self._unjudged: list[tuple[Sample, str]] = []

    def run(self, driver: Driver, launch: Launch, allocations: Allocations) -> None:
        """Search. Raises Unreplayable or Faulted."""
        with self._replaying("saving device memory", driver, launch, allocations) as replay:
            self._usage, self._coverage = replay.usage, replay.coverage
            trials = Trials(replay, self.settings.tolerance, self._default_code())
            if not trials.drift.is_within(self.settings.tolerance):
                raise unrepeatable(trials.drift)
            self.problem = problem = _as_launched(self.problem, replay.usage, launch)
            self.plan = plan = self._confirmed_plan(driver, launch)
            trials.shares = plan.sets
            searched, *others = plan.samples
            narrowing = problem.caps(narrows=True) if problem.limits(narrows=True) != problem.limits() else []
            seconds = self.settings.seconds - len(others) * self._seconds_per_sample
            self._search = search = Search(trials, self._start, seconds, self._report)
            with self._open_pool(problem) as pool:
                search.explore(pool, replay.usage.registers, problem.caps(), narrowing)
            finalists = search.decide(bool(others))
            timings = {trial: trial.timing for trial in finalists.all}
            self._measured = [_measured(searched, trials.default, timings, replay)]
            self._time_general_bodies(trials, finalists.faster)
            has_gain = any(beats(trial.timing, trials.default) for trial in finalists.all)
            self._finalists, self.pending = finalists, others if has_gain else []

    def judge(self, sample: Sample, driver: Driver, launch: Launch, allocations: Allocations) -> None:
        """Time the finalists at one of the pending launches. Raises Unreplayable or Faulted."""
        assert self._finalists
        with self._replaying("timing the finalists at other launches", driver, launch, allocations) as replay:
            times = measure(replay, self._finalists.all, self.settings.tolerance, self._seconds_per_sample)
        self._measured.append(_measured(sample, *times, replay))
        self.pending.remove(sample)

    def pass_over(self, sample: Sample, reason: str) -> None:
        self.pending.remove(sample)
        self._unjudged.append((sample, reason))

    def result(self, *findings: Finding) -> KernelTuning:
        """`findings` say why it did not finish."""
        problem = self.problem
        bare = KernelTuning(problem.name, self.demangled, "skipped", findings, shape=problem.shape)
        if self._search is None:
            return bare
        trials, ptxas, measured = self._search.trials, problem.assembler.ptxas, self._measured
        is_finished = self._finalists is not None and not self.pending
        finalists = self._finalists if self._finalists and is_finished else Finalists()
        faster = [*filter(trials.is_accepted, finalists.faster)]
        winner = winner_of(measured, faster) if faster else None
        variants: dict[Trial | None, Variant] = {trial: self._variant(trial, trials) for trial in trials.all}
        target = replace(self.target, problem=problem)
        return replace(
            bare,
            verdict="faster" if winner else "keep-default" if is_finished else "unfinished",
            findings=(
                *findings,
                *notes(target, self._search, finalists, winner, measured, self._coverage),
                *unjudged(self._unjudged),
            ),
            default=self._default(trials),
            best=variants.get(winner),
            best_knobs=variants.get(finalists.knobs),
            best_rejected=variants.get(finalists.rejected),
            best_if_fixed=variants.get(finalists.narrowing),
            variants=tuple(
                variants[trial]
                for trial in sorted(trials.all, key=lambda trial: trial.timing.median)
                if not trial.candidate.narrows
            ),
            samples=tuple(self._sampled(one, winner) for one in measured),
            general_speed_up=self._general.get(winner) if winner else None,
            expected_sets=tuple(map(dict, trials.shares)),
            coverage=self._coverage,
            tolerance=self.settings.tolerance,
            seconds=self._spent,
            arch=problem.assembler.arch.name,
            ptxas=f"ptxas {ptxas.version_text} ({ptxas.path})",
            rule=self._rule(winner.candidate) if winner else None,
            cubin=winner.candidate.cubin if winner else None,
        )

    @contextmanager
    def _replaying(
        self, what: str, driver: Driver, launch: Launch, allocations: Allocations
    ) -> Iterator[Replay]:
        self._start = time.monotonic()
        self._report(what)
        try:
            with replaying(driver, launch, self._needs, allocations, self.problem.is_triton) as replay:
                yield replay
        finally:
            self._spent += time.monotonic() - self._start

    def _confirmed_plan(self, driver: Driver, launch: Launch) -> Plan:
        """Without the values that this launch lacks, such as a seed that every run draws anew."""
        layout, arguments = parameter_layout(self._needs), bytearray()
        for place, argument in zip(layout, launch.arguments(driver, layout), strict=True):
            arguments += bytes(place.start - len(arguments)) + argument
        plan = self.plan or plan_for_one(fields_for(self.target), launch.shape, bytes(arguments))
        return plan.confirmed_by(plan.values_of(launch.shape, bytes(arguments)))

    @property
    def _seconds_per_sample(self) -> float:
        others = len(self.plan.samples) - 1 if self.plan else 0
        return self.settings.seconds * min(SHARE_PER_SAMPLE, MOST_FOR_SAMPLES / max(others, 1))

    def _time_general_bodies(self, trials: Trials, finalists: Sequence[Trial]) -> None:
        specialised = [trial for trial in finalists if trial.candidate.ptx]
        with ThreadPoolExecutor() as pool:
            cubins = [*pool.map(lambda t: with_guard_reversed(self.problem, t.candidate), specialised)]
        repeats = trials.affordable(TABLE_REPEATS, 2 * len(cubins) + 1, self.settings.seconds * 0.02)
        self._general = {t: trials.speed_up_of(c, repeats) for t, c in zip(specialised, cubins, strict=True)}

    def _sampled(self, one: Measured, winner: Trial | None) -> SampledLaunch:
        assert self.plan
        sample, expected = one.sample, winner.candidate.recipe.expected if winner else ()
        speed_up = 1 / one.slowdown(one.timings[winner].median) if winner else 1.0
        is_expected = bool(expected) and self.plan.holds_at(sample, expected)
        shape, milliseconds = sample.place.shape, one.default.median
        return SampledLaunch(shape, sample.launches, sample.share, milliseconds, speed_up, is_expected)

    def _report(self, what: str) -> None:
        if self._search:
            what += f" ({counted(len(self._search.trials.all), 'variant')} so far)"
        elapsed = self._spent + time.monotonic() - self._start
        self._progress(f"{short_name(self.demangled)}: {what}", int(elapsed), int(self.settings.seconds))

    def _default_code(self) -> bytes | None:
        cubin = self.target.cubin
        return code_digest(cubin, self.problem.name) if cubin else None

    def _default(self, trials: Trials) -> Variant:
        usage, spills = self._usage, None if self._usage.local_bytes else 0
        for kernel in kernels_of(read_cubin(self.target.cubin)) if self.target.cubin else ():
            if kernel.name == self.problem.name and kernel.spill_store_bytes is not None:
                spills = kernel.spill_bytes
        blocks = self.problem.blocks(usage.registers, usage.shared_bytes)
        drift = trials.drift
        figures = (usage.registers, blocks, spills, 0)
        return Variant(
            "default", str(Recipe()), None, *figures, None, trials.default, drift.is_identical, drift.error
        )

    def _variant(self, trial: Trial, trials: Trials) -> Variant:
        candidate, figures = trial.candidate, trial.candidate.figures
        total = overall(self._measured, trial) if self._measured else None
        return Variant(
            kind="rewritten" if candidate.is_rewritten else "knobs",
            recipe=str(candidate.recipe),
            cap=candidate.cap,
            registers=figures.registers,
            blocks_per_sm=self.problem.blocks(figures.registers, figures.shared_bytes),
            spill_bytes=figures.spill_bytes,
            added_shared_bytes=max(figures.shared_bytes - self._usage.shared_bytes, 0),
            attribute=candidate.attribute,
            timing=trial.timing,
            identical=trial.difference.is_identical,
            error=trial.difference.error,
            accepted=trials.is_accepted(trial),
            cubin=candidate.cubin,
            expected=dict(candidate.recipe.expected),
            overall=1 / total.median if total else None,
        )

    def _rule(self, candidate: Candidate) -> Rule:
        """A search under this rule, once its recipe is stale, keeps the same launches as the recipe."""
        problem, figures = self.problem, candidate.figures
        budget = problem.budget(candidate.cap or figures.linked_registers)
        budget = replace(budget, allow_spills=figures.spill_bytes > 0, spend=not problem.seen.is_cooperative)
        budget = replace(budget, no_stack=candidate.recipe.uses(FramePass) and not figures.stack_bytes)
        if not problem.fixed_launches:
            # The largest block is left for the build to work out, since it changes with the kernel.
            budget = replace(
                budget, threads=None, dynamic_smem=budget.dynamic_smem or None, keep_launches=True
            )
            if problem.original.uses_dynamic_shared:
                budget = replace(budget, use_shared=problem.use_shared)
        arch, ptxas = problem.assembler.arch.name, problem.assembler.ptxas.version_text
        return exact_rule(self.target.module, problem.name, arch, ptxas, budget, str(candidate.recipe))


def fields_for(target: Target) -> list[Field]:
    """None if the kernel's rule says what to expect."""
    return [] if target.problem.expect else fields_of(target.module, target.problem.name)


def _measured(sample: Sample, default: Timing, timings: Mapping[Trial, Timing], replay: Replay) -> Measured:
    return Measured(sample, default, timings).as_in_program(replay.empty_launch, replay.migrates)


def _as_launched(problem: Problem, usage: Usage, launch: Launch) -> Problem:
    """Add what only the loaded function tells: the driver's own build may take fewer registers."""
    original = replace(problem.original, registers=min(problem.original.registers, usage.registers))
    # Triton opts in to whatever the kernel's static shared memory leaves.
    opt_in = 0 if problem.is_triton else max(problem.seen.opt_in, usage.opt_in)
    seen = replace(problem.seen, opt_in=opt_in, is_cooperative=launch.is_cooperative)
    return replace(problem, original=original, seen=seen)
