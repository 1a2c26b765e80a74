"""Check and time candidates: screen each once, drop the slower half, and confirm the winner on fresh runs."""

import statistics
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from regfit.budget import Expected
from regfit.measure.functions import Loaded
from regfit.measure.replay import Faulted, Refused
from regfit.measure.snapshot import Difference
from regfit.rewrite.base import CodePass
from regfit.tuning.candidates import Candidate
from regfit.tuning.results import Timing

LEAST_GAIN = 1.02
"""The smallest speed-up that counts, since two loads of one cubin can differ by a percent."""
HANDICAP_PER_PASS, HANDICAP_PER_VALUE = 1.002, 1.001
HANDICAP_FOR_SPEED = 1.01
"""A pass that is only for speed must gain more than noise, or it would join a winner by chance."""
MOST_TO_HALVE = 16
FIRST_REPEATS, FINAL_REPEATS, FEWEST_FINAL_REPEATS = 3, 31, 5
_SECONDS_PER_SCREENING = 0.02


class Replayer(Protocol):
    """What the trials need of `measure.replay.Replay`."""

    original: Loaded

    def load(self, cubin: bytes) -> Loaded: ...

    def check(self, code: Loaded) -> Difference: ...

    def time(self, codes: Sequence[Loaded], repeats: int) -> list[list[float]]: ...


@dataclass(eq=False)
class Trial:
    """A candidate that has been loaded, compared and timed."""

    candidate: Candidate
    code: Loaded
    difference: Difference
    timing: Timing
    share: float = 1.0
    """Of the kernel's time, in launches that take the body that is timed."""
    rest: float = 0.0
    """What the other launches add, if they take as long as the default."""

    @property
    def estimate(self) -> float:
        return self.share * self.timing.median + self.rest

    def note(self, difference: Difference) -> None:
        self.difference = max(self.difference, difference, key=lambda d: (not d.is_identical, d.error))


def timing_of(samples: Sequence[float]) -> Timing:
    if len(samples) == 1:
        return Timing(samples[0], samples[0], samples[0], 1)
    lower, median, upper = statistics.quantiles(samples, method="inclusive")
    return Timing(median, lower, upper, len(samples))


def gains_on(timing: Timing, other: Timing) -> bool:
    """By enough to be worth having."""
    return timing.median * LEAST_GAIN <= other.median


def beats(timing: Timing, other: Timing) -> bool:
    """By more than noise too: the middle halves of their runs are apart."""
    return gains_on(timing, other) and timing.upper_quartile < other.lower_quartile


def handicap(candidate: Candidate) -> float:
    """Among those that tie, the shorter recipe goes first, and the one that expects fewer values."""
    passes, values = candidate.recipe.passes, candidate.recipe.expected
    for_speed = sum(isinstance(step, CodePass) and step.is_for_speed for step in passes)
    return (
        HANDICAP_PER_PASS ** len(passes) * HANDICAP_PER_VALUE ** len(values) * HANDICAP_FOR_SPEED**for_speed
    )


def fastest_first(group: Iterable[Trial]) -> list[Trial]:
    return sorted(group, key=lambda trial: trial.estimate * handicap(trial.candidate))


class Trials:
    def __init__(self, replayer: Replayer, tolerance: float | None, default_code: bytes | None) -> None:
        """`default_code` is the digest of the original's machine code, if that is known."""
        self._replayer = replayer
        self._tolerance = tolerance
        self._by_code: dict[bytes, Trial | None] = {default_code: None} if default_code else {}
        self.shares: Mapping[Expected, float] = {}
        """For each set of expected values, that of the kernel's time for which it holds."""
        self.refusals: list[str] = []
        with blaming("the original kernel"):
            self.drift = replayer.check(replayer.original)
            """How far the original is from its own first run."""
            self.default = timing_of(replayer.time([replayer.original], FIRST_REPEATS)[0])

    @property
    def all(self) -> list[Trial]:
        return [trial for trial in self._by_code.values() if trial]

    def is_accepted(self, trial: Trial) -> bool:
        return trial.difference.is_within(self._tolerance)

    def accepted(self, narrows: bool = False) -> list[Trial]:
        """Those that can win; with `narrows`, those that could under `--fixed-launches`."""
        return fastest_first(t for t in self.all if self.is_accepted(t) and t.candidate.narrows == narrows)

    def rejected(self) -> list[Trial]:
        return fastest_first(t for t in self.all if not (self.is_accepted(t) or t.candidate.narrows))

    def admit(self, candidate: Candidate) -> None:
        """Machine code that has been seen is not run again, but takes the simplest recipe that gives it."""
        if candidate.code in self._by_code:
            twin = self._by_code[candidate.code]
            if twin and candidate.complexity < twin.candidate.complexity:
                twin.candidate = candidate
            return
        self._by_code[candidate.code] = None
        with blaming(f"the variant `{candidate.recipe}`"):
            try:
                code = self._replayer.load(candidate.cubin)
                difference = self._replayer.check(code)
            except Refused as refusal:
                self.refusals.append(str(refusal))
                return
            (samples,) = self._replayer.time(
                [code], self.affordable(FIRST_REPEATS, 1, _SECONDS_PER_SCREENING)
            )
        share = self.shares.get(candidate.chosen_values, 1.0)
        rest = (1 - share) * self.default.median
        self._by_code[candidate.code] = Trial(candidate, code, difference, timing_of(samples), share, rest)

    def speed_up_of(self, cubin: bytes, repeats: int) -> float | None:
        """Of code that is no candidate. None if it is refused, or gives other results."""
        with blaming("a variant's general body"):
            try:
                if not self._replayer.check(code := self._replayer.load(cubin)).is_within(self._tolerance):
                    return None
            except Refused:
                return None
            default, own = map(
                statistics.median, self._replayer.time([self._replayer.original, code], repeats)
            )
        return default / own

    def halve(self, group: Iterable[Trial], survivors: int, deadline: float) -> list[Trial]:
        """Successive halving: each round drops the slower half, and runs the rest twice as often."""
        left, repeats = fastest_first(group)[:MOST_TO_HALVE], FIRST_REPEATS
        while len(left) > survivors and (seconds := deadline - time.monotonic()) > 0:
            self.retime(left, self.affordable(repeats, len(left) + 1, seconds / 2))
            left, repeats = fastest_first(left)[: max(len(left) // 2, survivors)], repeats * 2
        return left[:survivors]

    def retime(self, group: Sequence[Trial], repeats: int) -> None:
        """Time afresh, in turns with the original, since the least of many noisy times is too low."""
        with blaming("a variant that was being timed"):
            default, *others = self._replayer.time(
                [self._replayer.original, *(e.code for e in group)], repeats
            )
        self.default = timing_of(default)
        for trial, samples in zip(group, others, strict=True):
            trial.timing = timing_of(samples)

    def recheck(self, trial: Trial) -> bool:
        """Compare its results again, since a data race can let a variant pass once."""
        with blaming(f"the variant `{trial.candidate.recipe}`"):
            trial.note(self._replayer.check(trial.code))
        return self.is_accepted(trial)

    def affordable(self, repeats: int, codes: int, seconds: float) -> int:
        """As many of `repeats` as fit in the time, and at least one."""
        return max(1, min(repeats, int(seconds * 1000 / (codes * max(self.default.median, 1e-3)))))


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except Faulted as fault:
        raise Faulted(f"{culprit} faulted ({fault})") from None
