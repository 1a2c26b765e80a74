"""Time one built kernel: choose each budget's baseline, then race it against regfit's variant."""

from collections.abc import Iterable
from pathlib import Path

from benchmarks.harness import Harness
from benchmarks.manifest import BuiltKernel, Variant
from benchmarks.results import Pair, Timed
from benchmarks.suite import SUITE

_REPEATS_TO_CHOOSE = 5
_REPEATS_TO_REPORT = 15


def time_kernel(kernel: BuiltKernel, folder: Path) -> list[Pair]:
    harness = Harness(SUITE[kernel.name], (folder / kernel.default.cubin).read_bytes())

    def measure(variants: Iterable[Variant], repeats: int) -> list[Timed]:
        by_file = {variant.cubin: variant for variant in variants}
        results = harness.measure({file: (folder / file).read_bytes() for file in by_file}, repeats)
        return [Timed(variant, results[file]) for file, variant in by_file.items()]

    pairs = []
    for built in kernel.budgets:
        candidates = tuple(measure(built.baselines, _REPEATS_TO_CHOOSE))
        winner = min(candidates, key=lambda timed: timed.measurement.milliseconds).variant
        # The least of a dozen noisy times is too low, so the winner is timed afresh.
        default, baseline, fitted = measure((kernel.default, winner, built.fitted), _REPEATS_TO_REPORT)
        pairs.append(
            Pair(kernel.name, built.budget, default, baseline, fitted, built.plain_cap_spills, candidates)
        )
    return pairs
