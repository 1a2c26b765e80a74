"""Time the finalists at the launches that stand for the others, and choose by their total."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from regfit.measure.hazards import Unreplayable
from regfit.measure.replay import Refused
from regfit.tuning.results import Timing
from regfit.tuning.samples import Sample
from regfit.tuning.trials import (
    FEWEST_FINAL_REPEATS,
    FINAL_REPEATS,
    Replayer,
    Trial,
    Trials,
    beats,
    blaming,
    handicap,
    timing_of,
)


@dataclass(frozen=True)
class Measured:
    sample: Sample
    default: Timing
    timings: Mapping[Trial, Timing]
    """A finalist that the driver refused here has none."""
    reach: float = 1.0
    """The part of the launch's time in the program that a replay has, and so that a variant can change."""

    def slowdown(self, milliseconds: float) -> float:
        return 1 + self.reach * (milliseconds / self.default.median - 1)


def measure(
    replayer: Replayer, finalists: Sequence[Trial], tolerance: float | None, seconds: float
) -> tuple[Timing, dict[Trial, Timing]]:
    """The original's time at another launch, and the finalists'. Each keeps its worst difference."""
    own, codes = Trials(replayer, tolerance, None), {}
    if not own.drift.is_within(tolerance):
        raise Unreplayable("There, two runs of the original differ.")
    for trial in finalists:
        with blaming(f"the variant `{trial.candidate.recipe}`"):
            try:
                trial.note(replayer.check(code := replayer.load(trial.candidate.cubin)))
            except Refused:
                continue
        codes[trial] = code
    repeats = max(own.affordable(FINAL_REPEATS, len(codes) + 1, seconds), FEWEST_FINAL_REPEATS)
    with blaming("a variant that was being timed"):
        default, *others = map(timing_of, replayer.time([replayer.original, *codes.values()], repeats))
    return default, dict(zip(codes, others, strict=True))


def overall(measured: Sequence[Measured], trial: Trial | None) -> Timing | None:
    """The time of all launches, where the default's, which None asks for, is 1.

    Launches that no sample was measured for count as unchanged. None unless it ran at every sample.
    """
    if trial and any(trial not in one.timings for one in measured):
        return None
    timings = [one.timings[trial] if trial else one.default for one in measured]
    median = 1 + sum(
        m.sample.share * (m.slowdown(t.median) - 1) for m, t in zip(measured, timings, strict=True)
    )

    def spread(quartile: str) -> float:
        """The samples' noise is independent."""
        pairs = zip(measured, timings, strict=True)
        return math.hypot(
            *(m.sample.share * (m.slowdown(getattr(t, quartile)) - m.slowdown(t.median)) for m, t in pairs)
        )

    return Timing(
        median, median - spread("lower_quartile"), median + spread("upper_quartile"), timings[0].runs
    )


def winner_of(measured: Sequence[Measured], finalists: Sequence[Trial]) -> Trial | None:
    """Of those that beat the default and that none beats: the first without rewrites, or else the fastest."""
    default = overall(measured, None)
    assert default
    totals = {trial: total for trial in finalists if (total := overall(measured, trial))}
    faster = {trial: total for trial, total in totals.items() if beats(total, default)}
    unbeaten = [t for t, total in faster.items() if not any(beats(other, total) for other in faster.values())]
    fastest = min(unbeaten, key=lambda trial: faster[trial].median * handicap(trial.candidate), default=None)
    return next((trial for trial in unbeaten if not trial.candidate.is_rewritten), fastest)
