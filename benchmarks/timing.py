"""Time one built kernel: choose each budget's baseline, then race it against regfit's variant."""

from collections.abc import Iterable
from pathlib import Path

from benchmarks.harness import Harness
from benchmarks.manifest import BuiltBudget, BuiltKernel, Variant
from benchmarks.results import Pair, Timed
from benchmarks.suite import FULL_SUITE

_REPEATS_TO_CHOOSE = 5
_REPEATS_TO_REPORT = 15


def time_kernel(kernel: BuiltKernel, folder: Path) -> list[Pair]:
    harness = Harness(FULL_SUITE[kernel.name], (folder / kernel.default.cubin).read_bytes())

    def measure(variants: Iterable[Variant], repeats: int) -> dict[Variant, Timed]:
        by_file = {variant.cubin: variant for variant in variants}
        results = harness.measure({file: (folder / file).read_bytes() for file in by_file}, repeats)
        return {variant: Timed(variant, results[file]) for file, variant in by_file.items()}

    def race(built: BuiltBudget) -> Pair:
        candidates = measure(built.baselines, _REPEATS_TO_CHOOSE)
        winner = min(candidates, key=lambda v: candidates[v].measurement.milliseconds, default=None)
        # The least of a dozen noisy times is too low, so the winner is timed afresh.
        final = measure(filter(None, (kernel.default, winner, built.fitted)), _REPEATS_TO_REPORT)
        return Pair(
            kernel.name,
            built.budget,
            default=final[kernel.default],
            baseline=final[winner] if winner else None,
            fitted=final[built.fitted] if built.fitted else None,
            plain_cap_spills=built.plain_cap_spills,
            candidates=tuple(candidates.values()),
            as_shipped=built.as_shipped,
            why_no_baseline=built.why_no_baseline,
            why_not_fitted=built.why_not_fitted,
        )

    return [race(built) for built in kernel.budgets]
