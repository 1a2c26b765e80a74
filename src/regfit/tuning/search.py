"""Decide which candidates to build, from the times of those before, and then which one wins."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from regfit.tuning.candidates import Job, Stage
from regfit.tuning.race import Entry, Race, beats, fastest_first
from regfit.tuning.workers import Supply

Report = Callable[[str], None]

HOPELESS = 3.0
"""Where ptxas alone is this many times slower than the default, rewriting has not been seen to catch up."""
LEADERS = 3
REFINEMENTS = 3
WORTH_ANOTHER_ROUND = 1.01
TABLE_REPEATS, FINAL_REPEATS, FEWEST_FINAL_REPEATS = 7, 31, 5
SEED_PARTS, FAR_PARTS = 5, 4
# The share of the time by which each phase ends.
_KNOBS_END, _SEEDS_END, _REFINEMENT_END, _HALVING_END = 0.45, 0.7, 0.88, 0.95


@dataclass(frozen=True)
class Finalists:
    winner: Entry | None
    """None if nothing beat the default."""
    knobs: Entry | None
    rejected: Entry | None


class Search:
    def __init__(self, race: Race, caps: Sequence[int], start: float, seconds: float, report: Report) -> None:
        self.race = race
        self.caps = caps
        self.ran_out_of_time = False
        self._start = start
        self._seconds = seconds
        self._report = report

    def explore(self, supply: Supply, registers: int) -> None:
        """Steps near the default's `registers` go first, in case the time runs out."""
        caps = sorted(self.caps, key=lambda cap: max(cap / registers, registers / cap))
        knobs = [Job(Stage.UNCAPPED), *(Job(Stage.KNOBS, cap) for cap in caps)]
        self._run("trying ptxas's knobs", supply, knobs, _KNOBS_END)
        self._run("trying rewrites", supply, [*self._seeds(caps)], _SEEDS_END)
        done: set[Job] = set()
        for _ in range(REFINEMENTS):
            leaders = self._leaders()
            jobs = [job for leader in leaders for job in _around(leader) if job not in done]
            done.update(jobs)
            if not jobs or not self._run("refining the fastest", supply, jobs, _REFINEMENT_END):
                break
            newcomers = (entry for entry in self.race.entries if entry not in leaders)
            if not any(self._improves(entry, leaders) for entry in newcomers):
                break

    def decide(self) -> Finalists:
        """Call this once nothing else is being built, so that the host is quiet."""
        race = self.race
        self._report("timing the finalists")
        rows = [*_best_of_each_row(race.accepted()), *_best_of_each_row(race.rejected())]
        rows = [entry for entry in rows if entry.timing.median <= HOPELESS * race.default.median]
        race.retime(rows, race.affordable(TABLE_REPEATS, len(rows) + 1, self._seconds * 0.03))
        accepted = race.accepted()
        best = self._best(accepted)
        knobs = self._best([entry for entry in accepted if not entry.candidate.is_rewritten])
        plain = self._best([entry for entry in accepted if entry.candidate.attribute])
        rejected = self._best(race.rejected())
        finalists = [*dict.fromkeys(filter(None, (plain, knobs, best, rejected)))]
        repeats = race.affordable(FINAL_REPEATS, len(finalists) + 1, self._seconds * 0.05)
        race.retime(finalists, max(repeats, FEWEST_FINAL_REPEATS))
        return Finalists(self._winner([e for e in finalists if e is not rejected]), knobs, rejected)

    def _winner(self, simplest_first: Sequence[Entry]) -> Entry | None:
        """The simplest that beats the default, unless another beats it."""
        race = self.race
        faster = [e for e in simplest_first if beats(e.timing, race.default) and race.recheck(e)]
        return next((e for e in faster if not any(beats(other.timing, e.timing) for other in faster)), None)

    def _best(self, entries: Sequence[Entry]) -> Entry | None:
        return next(iter(self.race.halve(entries, 1, self._deadline(_HALVING_END))), None)

    def _run(self, what: str, supply: Supply, jobs: Sequence[Job], share: float) -> bool:
        """Returns whether there was time for all."""
        self._report(what)
        for candidate in supply.build(jobs, self._deadline(share)):
            self.race.admit(candidate)
            self._report(what)
        is_late = time.monotonic() >= self._deadline(share)
        self.ran_out_of_time |= is_late
        return not is_late

    def _seeds(self, caps: Sequence[int]) -> Iterator[Job]:
        default = self.race.default.median
        times = {entry.candidate.cap: entry.timing.median for entry in fastest_first(self.race.entries)[::-1]}
        hopeful = [cap for cap in caps if times.get(cap, default) <= HOPELESS * default]
        for cap in sorted(hopeful, key=lambda cap: times.get(cap, default)):
            # The last seeds rewrite the most, and win most often.
            yield from (Job(Stage.SEEDS, cap, None, part, SEED_PARTS) for part in range(SEED_PARTS)[::-1])

    def _leaders(self) -> list[Entry]:
        """The fastest of several steps, and a rejected one that is ahead: a neighbour may be accepted."""
        race = self.race
        capped = [entry for entry in _best_of_each_row(race.accepted()) if entry.candidate.cap]
        leaders = race.halve(capped, LEADERS, self._deadline(_REFINEMENT_END))
        ahead = [e for e in race.rejected()[:1] if e.candidate.cap and self._is_ahead(e, leaders)]
        return leaders + ahead

    def _improves(self, entry: Entry, leaders: Sequence[Entry]) -> bool:
        rivals = [leader for leader in leaders if self.race.is_accepted(leader)]
        return self.race.is_accepted(entry) and self._is_ahead(entry, rivals)

    @staticmethod
    def _is_ahead(entry: Entry, others: Sequence[Entry]) -> bool:
        return all(entry.timing.median * WORTH_ANOTHER_ROUND < other.timing.median for other in others)

    def _deadline(self, share: float) -> float:
        return self._start + self._seconds * share


def _around(leader: Entry) -> Iterator[Job]:
    cap, point = leader.candidate.cap, leader.candidate.point
    yield Job(Stage.NEAR, cap, point)
    yield from (Job(Stage.FAR, cap, point, part, FAR_PARTS) for part in range(FAR_PARTS))


def _best_of_each_row(entries: Sequence[Entry]) -> list[Entry]:
    """For each cap, the fastest that is rewritten and the fastest that is not."""

    def row(entry: Entry) -> tuple[int, bool]:
        return entry.candidate.cap or 0, entry.candidate.is_rewritten

    return [next(same) for _, same in groupby(sorted(fastest_first(entries), key=row), key=row)]
