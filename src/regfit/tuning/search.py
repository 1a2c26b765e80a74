"""Decide which candidates to build, from the times of those before, and then which are the finalists."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from regfit.rewrite.expect import Expect
from regfit.search.space import Point
from regfit.tuning.candidates import Candidate, Job, Stage
from regfit.tuning.trials import (
    FEWEST_FINAL_REPEATS,
    FINAL_REPEATS,
    Trial,
    Trials,
    beats,
    fastest_first,
    gains_on,
)
from regfit.tuning.workers import BuildPool

Report = Callable[[str], None]

HOPELESS = 3.0
"""The slowdown under ptxas alone beyond which a step gets no rewrites: none has been seen to catch up."""
LEADERS = 3
REFINEMENTS = 3
WORTH_ANOTHER_ROUND = 1.01
NARROWING_HANDICAP = 1.1
"""Puts the steps that cannot win behind those that can, unless they are clearly faster."""
TABLE_REPEATS = 7
MOST_ALTERNATIVES = 6
FIRST_STEPS = 2
"""At how many occupancy steps every set of values is tried. Only the best set is at the others."""
SEED_PARTS, NEAR_PARTS, FAR_PARTS = 5, 4, 3
# The share of the time by which each phase ends.
_KNOBS_END, _CAPS_END, _SEEDS_END, _REFINEMENT_END, _HALVING_END = 0.45, 0.55, 0.72, 0.88, 0.95


@dataclass(frozen=True)
class Finalists:
    faster: tuple[Trial, ...] = ()
    """Those that are faster than the default at the searched launch and may win, an attribute first."""
    knobs: Trial | None = None
    rejected: Trial | None = None
    narrowing: Trial | None = None
    """The best of those that need `--fixed-launches`."""

    @property
    def all(self) -> list[Trial]:
        return [*dict.fromkeys(filter(None, (*self.faster, self.knobs, self.rejected, self.narrowing)))]


class Search:
    def __init__(self, trials: Trials, start: float, seconds: float, report: Report) -> None:
        self.trials = trials
        self.ran_out_of_time = False
        self._start = start
        self._seconds = seconds
        self._report = report

    def explore(
        self, pool: BuildPool, registers: int, caps: Sequence[int], narrowing_caps: Sequence[int]
    ) -> None:
        """In case the time runs out, steps near the default's `registers` go first, and those that only a
        narrowing variant can take go before the ones that both can."""

        def distance(job: Job) -> tuple[bool, float]:
            assert job.cap
            return job.narrows and job.cap in caps, max(job.cap / registers, registers / job.cap)

        steps = [Job(Stage.KNOBS, cap) for cap in caps]
        steps += [Job(Stage.KNOBS, cap, narrows=True) for cap in narrowing_caps]
        steps.sort(key=distance)
        sets = [Point(expect=Expect(values)) for values in self.trials.shares]
        first = [Job(Stage.UNCAPPED), *steps[:FIRST_STEPS]]
        knobs = [
            *(replace(job, point=point) for job in first for point in (None, *sets)),
            *(replace(job, stage=Stage.SPEED, point=point) for job in first for point in (None, *sets[:1])),
            *steps[FIRST_STEPS:],
        ]
        self._run("trying ptxas's knobs" + " and expected values" * bool(sets), pool, knobs, _KNOBS_END)
        if sets:
            expecting = (t.candidate.chosen_values for t in fastest_first(self.trials.all))
            best = next((Point(expect=Expect(values)) for values in expecting if values), sets[0])
            others = [replace(step, point=best) for step in steps[FIRST_STEPS:]]
            self._run("trying caps on the specialised body", pool, others, _CAPS_END)
        self._run("trying rewrites", pool, [*self._seeds(steps)], _SEEDS_END)
        done: set[Job] = set()
        for _ in range(REFINEMENTS):
            leaders = self._leaders()
            jobs = [job for leader in leaders for job in _around(leader) if job not in done]
            done.update(jobs)
            if not jobs or not self._run("refining the fastest", pool, jobs, _REFINEMENT_END):
                break
            newcomers = (trial for trial in self.trials.all if trial not in leaders)
            if not any(self._improves(trial, leaders) for trial in newcomers):
                break

    def decide(self, has_other_launches: bool = False) -> Finalists:
        """Call this once nothing else is being built, so that the host is quiet."""
        trials = self.trials
        self._report("timing the finalists")
        rows = [*_best_of_each_row(trials.accepted()), *_best_of_each_row(trials.rejected())]
        rows = [trial for trial in rows if trial.timing.median <= HOPELESS * trials.default.median]
        trials.retime(rows, trials.affordable(TABLE_REPEATS, len(rows) + 1, self._seconds * 0.03))
        accepted = trials.accepted()
        best = self._best(accepted)
        knobs = self._best([trial for trial in accepted if not trial.candidate.is_rewritten])
        plain = self._best([trial for trial in accepted if trial.candidate.attribute])
        rejected = self._best(trials.rejected())
        narrowing = self._best(trials.accepted(narrows=True))
        others = _alternatives(accepted, trials.default.median) if has_other_launches else []
        eligible = [*dict.fromkeys(filter(None, (plain, knobs, best, *others)))]
        finalists = [*eligible, *filter(None, (rejected, narrowing))]
        repeats = trials.affordable(FINAL_REPEATS, len(finalists) + 1, self._seconds * 0.05)
        trials.retime(finalists, max(repeats, FEWEST_FINAL_REPEATS))
        # Where other launches are timed too, the total decides whether a gain is more than noise.
        is_faster = gains_on if has_other_launches else beats
        faster = (t for t in eligible if is_faster(t.timing, trials.default) and trials.recheck(t))
        return Finalists(tuple(faster), knobs, rejected, narrowing)

    def _best(self, group: Sequence[Trial]) -> Trial | None:
        return next(iter(self.trials.halve(group, 1, self._deadline(_HALVING_END))), None)

    def _run(self, what: str, pool: BuildPool, jobs: Sequence[Job], share: float) -> bool:
        """Returns whether there was time for all."""
        self._report(what)
        for candidate in pool.build(jobs, self._deadline(share)):
            self.trials.admit(candidate)
            self._report(what)
        is_late = time.monotonic() >= self._deadline(share)
        self.ran_out_of_time |= is_late
        return not is_late

    def _seeds(self, steps: Sequence[Job]) -> Iterator[Job]:
        default = self.trials.default.median
        built = [trial.candidate for trial in fastest_first(self.trials.all)]
        times = {trial.candidate.cap: trial.estimate for trial in fastest_first(self.trials.all)[::-1]}
        promise = {s: times.get(s.cap, default) * NARROWING_HANDICAP**s.narrows for s in steps}
        for step in sorted((s for s in steps if promise[s] <= HOPELESS * default), key=promise.__getitem__):
            best = next((c for c in built if (c.cap, c.narrows) == (step.cap, step.narrows)), None)
            point = best and best.point
            starts = [Point(point.frame, point.expect), Point(expect=point.expect)] if point else [Point()]
            # The last seeds rewrite the most, and win most often.
            for part, start in product(reversed(range(SEED_PARTS)), dict.fromkeys(starts)):
                yield replace(step, stage=Stage.SEEDS, point=start, part=part, parts=SEED_PARTS)

    def _leaders(self) -> list[Trial]:
        """The fastest of several steps. A rejected one that is ahead joins them, as its neighbour may be
        accepted, and so does a narrowing one, so that its gain is measured alike."""
        trials = self.trials
        capped = [trial for trial in _best_of_each_row(trials.accepted()) if trial.candidate.cap]
        leaders = trials.halve(capped, LEADERS, self._deadline(_REFINEMENT_END))
        others = (*trials.rejected()[:1], *trials.accepted(narrows=True)[:1])
        return leaders + [trial for trial in others if trial.candidate.cap and self._is_ahead(trial, leaders)]

    def _improves(self, trial: Trial, leaders: Sequence[Trial]) -> bool:
        accepted = filter(self.trials.is_accepted, leaders)
        rivals = [leader for leader in accepted if leader.candidate.narrows <= trial.candidate.narrows]
        return self.trials.is_accepted(trial) and self._is_ahead(trial, rivals)

    @staticmethod
    def _is_ahead(trial: Trial, others: Sequence[Trial]) -> bool:
        return all(trial.estimate * WORTH_ANOTHER_ROUND < other.estimate for other in others)

    def _deadline(self, share: float) -> float:
        return self._start + self._seconds * share


def _around(leader: Trial) -> Iterator[Job]:
    cap, point, narrows = leader.candidate.cap, leader.candidate.point, leader.candidate.narrows
    for stage, parts in ((Stage.NEAR, NEAR_PARTS), (Stage.FAR, FAR_PARTS)):
        yield from (Job(stage, cap, point, part, parts, narrows) for part in range(parts))


def _best_of_each_row(group: Sequence[Trial]) -> list[Trial]:
    """For each cap, the fastest of each kind."""
    return _best_by(group, lambda c: (c.cap, c.is_rewritten, bool(c.recipe.expected)))


def _alternatives(group: Sequence[Trial], default: float) -> list[Trial]:
    """Fast ones with other values or other caps, since another launch may favour those."""
    faster = [trial for trial in group if trial.timing.median < default]
    by_values = _best_by(faster, lambda candidate: candidate.recipe.expected)
    return fastest_first([*dict.fromkeys([*by_values, *_best_of_each_row(faster)])][:MOST_ALTERNATIVES])


def _best_by(group: Sequence[Trial], key: Callable[[Candidate], Hashable]) -> list[Trial]:
    """The fastest for each key, fastest first."""
    best: dict[Hashable, Trial] = {}
    for trial in fastest_first(group):
        best.setdefault(key(trial.candidate), trial)
    return [*best.values()]
