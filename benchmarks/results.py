"""The speed benchmark's results, as a Markdown table and as JSON."""

import json
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

from benchmarks.manifest import Variant
from benchmarks.measurement import TOLERANCES, Measurement


@dataclass(frozen=True)
class Timed:
    variant: Variant
    measurement: Measurement


@dataclass(frozen=True)
class Pair:
    """One kernel at one budget."""

    kernel: str
    budget: int
    default: Timed
    baseline: Timed
    fitted: Timed
    plain_cap_spills: bool
    candidates: tuple[Timed, ...]
    """Every setting of the knobs, with the earlier timing that chose the baseline."""

    @property
    def speed_up(self) -> float:
        return self.baseline.measurement.milliseconds / self.fitted.measurement.milliseconds

    @property
    def faults(self) -> list[str]:
        capped = (self.fitted, self.baseline, *self.candidates)
        faults = [
            f"differs from the original by {timed.measurement.error:.1e} ({timed.variant.label})"
            for timed in (self.default, *capped)
            if not timed.measurement.matches
        ] + [
            f"uses {timed.measurement.registers} registers ({timed.variant.label})"
            for timed in capped
            if timed.measurement.registers > self.budget
        ]
        return [f"{self.kernel} at {self.budget} {fault}" for fault in dict.fromkeys(faults)]


_GROUPS: dict[str, Callable[[Pair], bool]] = {
    "pairs where the baseline spills": lambda pair: pair.baseline.variant.spills,
    "pairs where the plain cap spills": lambda pair: pair.plain_cap_spills,
    "all pairs": lambda pair: True,
}
_COLUMNS: tuple[tuple[str, str, Callable[[Pair], object]], ...] = (
    ("Kernel (default registers)", "---", lambda p: f"{p.kernel} ({p.default.variant.registers})"),
    ("Budget", "--:", lambda p: p.budget),
    ("Default ms", "--:", lambda p: _time(p.default)),
    ("Baseline knobs", "---", lambda p: p.baseline.variant.label),
    ("Spill B", "--:", lambda p: _spills(p.baseline)),
    ("Blocks", "--:", lambda p: p.baseline.measurement.blocks_per_sm),
    ("ms", "--:", lambda p: _time(p.baseline)),
    ("regfit spill B", "--:", lambda p: _spills(p.fitted)),
    ("Added shared B", "--:", lambda p: p.fitted.variant.added_shared_bytes),
    ("Blocks", "--:", lambda p: p.fitted.measurement.blocks_per_sm),
    ("ms", "--:", lambda p: _time(p.fitted)),
    ("Speed-up", "--:", lambda p: f"{p.speed_up:.2f}×"),
    ("Match", "---", lambda p: _match(p.fitted.measurement)),
)


def geometric_means(pairs: Sequence[Pair]) -> dict[str, tuple[int, float | None]]:
    """For each group, its size and its mean speed-up."""
    groups = {name: [pair.speed_up for pair in pairs if belongs(pair)] for name, belongs in _GROUPS.items()}
    return {name: (len(g), statistics.geometric_mean(g) if g else None) for name, g in groups.items()}


def as_markdown(pairs: Sequence[Pair], card: str, ptxas: str) -> str:
    titles, alignments, cells = zip(*_COLUMNS, strict=True)
    rows = [titles, alignments, *([str(cell(pair)) for cell in cells] for pair in pairs)]
    means = [
        f"- {name} ({count}): " + ("none" if mean is None else f"{mean:.2f}×")
        for name, (count, mean) in geometric_means(pairs).items()
    ]
    tolerances = f"{TOLERANCES['float64']:.0e} for doubles, {TOLERANCES['float32']:.0e} for floats"
    return "\n".join(
        [
            *(f"| {' | '.join(row)} |" for row in rows),
            "\nGeometric mean of the speed-up, over:\n",
            *means,
            "\nSpill bytes are stores/loads in local memory. Match gives the largest relative error;",
            f"the limit is {tolerances} and 0 for integers.",
            f"\n{card}; {ptxas}.",
        ]
    )


def as_json(pairs: Sequence[Pair], card: str, ptxas: str) -> str:
    means = {name: {"pairs": n, "speed_up": mean} for name, (n, mean) in geometric_means(pairs).items()}
    rows = [asdict(p, dict_factory=_finite) | {"speed_up": p.speed_up, "faults": p.faults} for p in pairs]
    return json.dumps({"card": card, "ptxas": ptxas, "geometric_means": means, "pairs": rows}, indent=1)


def _finite(fields: list[tuple[str, object]]) -> dict[str, object]:
    """JSON has no infinity."""
    return {name: None if value == math.inf else value for name, value in fields}


def _time(timed: Timed) -> str:
    return f"{timed.measurement.milliseconds:.3f}"


def _spills(timed: Timed) -> str:
    variant = timed.variant
    return f"{variant.spill_store_bytes}/{variant.spill_load_bytes}" if variant.spills else "0"


def _match(measurement: Measurement) -> str:
    if not measurement.matches:
        return f"**no** ({measurement.error:.0e})"
    return f"{measurement.error:.0e}" if measurement.error else "exact"
