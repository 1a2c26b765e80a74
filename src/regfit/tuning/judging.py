"""Time the finalists at the launches that stand for the others, and choose by their total."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from regfit.measure.hazards import Unreplayable
from regfit.measure.replay import Refused
from regfit.tuning.results import Timing
from regfit.tuning.samples import Sample
from regfit.tuning.trials import (
    FEWEST_FINAL_REPEATS,
    FINAL_REPEATS,
    LEAST_GAIN,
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
    extra: float = 0.0
    """Milliseconds that the launch takes in the program beyond a replay, whichever code runs."""

    def slowdown(self, milliseconds: float) -> float:
        return (milliseconds + self.extra) / (self.default.median + self.extra)

    def as_in_program(self, empty_launch: float, migrates: bool) -> "Measured":
        """With `extra` from the first run's time, as far as a known cause explains the difference.

        A replay adds the latency of a launch, which a profile leaves out. It has no pages to wait for.
        """
        if not self.sample.milliseconds:
            return self
        fastest = min(timing.lower_quartile for timing in (self.default, *self.timings.values()))
        # In a long launch the latency is lost in noise, which would inflate a large gain.
        latency = max(empty_launch - self.default.median * (LEAST_GAIN - 1), 0)
        extra = max(self.sample.milliseconds - self.default.median, -latency, -fastest / 2)
        return replace(self, extra=extra if migrates else min(extra, 0))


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
