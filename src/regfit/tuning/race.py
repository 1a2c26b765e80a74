"""Check and time candidates: screen each once, halve the field, and confirm the winner on fresh runs."""

import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from regfit.measure.functions import Loaded
from regfit.measure.replay import Faulted, Refused
from regfit.measure.snapshot import Difference
from regfit.tuning.candidates import Candidate
from regfit.tuning.results import Timing

LEAST_GAIN = 1.02
"""Two loads of one cubin can differ by a percent, so a smaller gain is none, however steady."""
HANDICAP_PER_PASS = 1.002
FIELD = 16
FIRST_REPEATS = 3
_SECONDS_PER_SCREENING = 0.02


class Bench(Protocol):
    """A Replay."""

    original: Loaded

    def load(self, cubin: bytes) -> Loaded: ...

    def check(self, code: Loaded) -> Difference: ...

    def time(self, codes: Sequence[Loaded], repeats: int) -> list[list[float]]: ...


@dataclass(eq=False)
class Entry:
    candidate: Candidate
    code: Loaded
    difference: Difference
    timing: Timing


def timing_of(samples: Sequence[float]) -> Timing:
    if len(samples) == 1:
        return Timing(samples[0], samples[0], samples[0], 1)
    lower, median, upper = statistics.quantiles(samples, method="inclusive")
    return Timing(median, lower, upper, len(samples))


def beats(timing: Timing, other: Timing) -> bool:
    """By more than noise: the middle halves of their runs are apart, and the gain is worth having."""
    return timing.upper_quartile < other.lower_quartile and timing.median * LEAST_GAIN <= other.median


def fastest_first(entries: Iterable[Entry]) -> list[Entry]:
    """Among those that tie, the shorter recipe goes first."""
    return sorted(
        entries, key=lambda e: e.timing.median * HANDICAP_PER_PASS ** len(e.candidate.recipe.passes)
    )


class Race:
    def __init__(self, bench: Bench, tolerance: float | None, default_code: bytes | None) -> None:
        """`default_code` is the digest of the original's machine code, if that is known."""
        self._bench = bench
        self._tolerance = tolerance
        self._by_code: dict[bytes, Entry | None] = {default_code: None} if default_code else {}
        self.refusals: list[str] = []
        with _blaming("the original kernel"):
            self.drift = bench.check(bench.original)
            """How far the original is from its own first run."""
            self.default = timing_of(bench.time([bench.original], FIRST_REPEATS)[0])

    @property
    def entries(self) -> list[Entry]:
        return [entry for entry in self._by_code.values() if entry]

    def is_accepted(self, entry: Entry) -> bool:
        return entry.difference.is_within(self._tolerance)

    def accepted(self) -> list[Entry]:
        return fastest_first(filter(self.is_accepted, self.entries))

    def rejected(self) -> list[Entry]:
        return fastest_first(entry for entry in self.entries if not self.is_accepted(entry))

    def admit(self, candidate: Candidate) -> None:
        """Machine code that has been seen is not run again, but takes the simplest recipe that gives it."""
        if candidate.code in self._by_code:
            twin = self._by_code[candidate.code]
            if twin and candidate.complexity < twin.candidate.complexity:
                twin.candidate = candidate
            return
        self._by_code[candidate.code] = None
        with _blaming(f"the variant `{candidate.recipe}`"):
            try:
                code = self._bench.load(candidate.cubin)
                difference = self._bench.check(code)
            except Refused as refusal:
                self.refusals.append(str(refusal))
                return
            (samples,) = self._bench.time([code], self.affordable(FIRST_REPEATS, 1, _SECONDS_PER_SCREENING))
        self._by_code[candidate.code] = Entry(candidate, code, difference, timing_of(samples))

    def halve(self, entries: Iterable[Entry], survivors: int, deadline: float) -> list[Entry]:
        """Successive halving: each round drops the slower half, and runs the rest twice as often."""
        field, repeats = fastest_first(entries)[:FIELD], FIRST_REPEATS
        while len(field) > survivors and (seconds := deadline - time.monotonic()) > 0:
            self.retime(field, self.affordable(repeats, len(field) + 1, seconds / 2))
            field, repeats = fastest_first(field)[: max(len(field) // 2, survivors)], repeats * 2
        return field[:survivors]

    def retime(self, entries: Sequence[Entry], repeats: int) -> None:
        """In turns with the original. Earlier runs are dropped: the least of many noisy times is too low."""
        with _blaming("a variant that was being timed"):
            default, *others = self._bench.time([self._bench.original, *(e.code for e in entries)], repeats)
        self.default = timing_of(default)
        for entry, samples in zip(entries, others, strict=True):
            entry.timing = timing_of(samples)

    def recheck(self, entry: Entry) -> bool:
        """A race between threads can let a variant pass once."""
        with _blaming(f"the variant `{entry.candidate.recipe}`"):
            again = self._bench.check(entry.code)
        entry.difference = max(entry.difference, again, key=lambda d: (not d.is_identical, d.error))
        return self.is_accepted(entry)

    def affordable(self, repeats: int, codes: int, seconds: float) -> int:
        """As many of `repeats` as fit in the time, and at least one."""
        return max(1, min(repeats, int(seconds * 1000 / (codes * max(self.default.median, 1e-3)))))


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except Faulted as fault:
        raise Faulted(f"{culprit} faulted ({fault})") from None
