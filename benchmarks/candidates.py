"""Time every variant that `fit`'s search tries: how good is its untimed pick, and what does each pass add?"""

import json
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.build import requests_for
from benchmarks.errors import BenchmarkError, exit_on_error
from benchmarks.extract import kernel_ptx
from benchmarks.options import Only
from benchmarks.suite import BUDGETS, DEFAULT_FOLDER, FULL_SUITE, SuiteKernel, select
from regfit import RegfitError
from regfit.binary import kernel_code
from regfit.hardware import architecture
from regfit.ptx.reader import parse_module
from regfit.search.assembler import Assembler
from regfit.search.beam import BeamSearch
from regfit.search.composition import compose
from regfit.search.cost import issued, slowness
from regfit.search.goal import goal_for
from regfit.search.isolated_kernel import IsolatedKernel
from regfit.toolchain import find_tool

PASSES = ("sink", "remat", "schedule", "prefetch", "demote", "fence", "smem-spilling")
REPEATS = 5
AS_SHIPPED = "shipped"


@dataclass(frozen=True)
class Candidate:
    recipe: str
    spill_bytes: int
    shared_bytes: int
    is_pick: bool
    stack_bytes: int
    instructions: float
    slowness: float
    """With `instructions`, as `search.cost` estimates them."""
    milliseconds: float = 0.0


Pair = Sequence[Candidate]


def main(
    folder: Annotated[Path, typer.Argument(help="Holds the cubins between the two steps.")],
    build: Annotated[bool, typer.Option(help="Build the cubins, with no GPU. Otherwise, time them.")] = False,
    kernels: Annotated[Path, typer.Option(metavar="FOLDER", help="The suite's PTX.")] = DEFAULT_FOLDER,
    only: Only = "*",
    arch: Annotated[str | None, typer.Option(help="Build for this target, such as sm_90a.")] = None,
) -> None:
    with exit_on_error(RegfitError):
        chosen = select(only, FULL_SUITE)
        if build:
            for kernel in chosen:
                _build(
                    replace(kernel, arch=arch or kernel.arch),
                    kernel_ptx(kernel, kernels),
                    folder / kernel.name,
                )
        else:
            _report({label: pair for kernel in chosen for label, pair in _time(kernel, folder / kernel.name)})


def _build(kernel: SuiteKernel, ptx: str, folder: Path) -> None:
    print(f"building {kernel.name}", file=sys.stderr)
    module = parse_module(ptx, kernel.name)
    assembler = Assembler(find_tool("ptxas"), architecture(kernel.arch), (), kernel.name)
    default = assembler(ptx)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "default.cubin").write_bytes(default.cubin)
    for request in requests_for(kernel, default.kernels[kernel.entry]):
        stem = request.registers or AS_SHIPPED
        subject = IsolatedKernel(module, kernel.entry, assembler)
        with ThreadPoolExecutor() as pool:
            search = BeamSearch(subject, goal_for(subject, request), pool, lambda *_: None)
            search.run()
            pick = compose(module, assembler, [search]).picks[search]
        if pick is None:
            continue
        rows = []
        for number, trial in enumerate(trial for trial in search.trials if not trial.excess):
            (folder / f"{stem}-{number}.cubin").write_bytes(trial.cubin)
            figures = trial.figures
            size = len(kernel_code(trial.cubin)[kernel.entry])
            sizes = figures.spill_bytes, figures.shared_bytes
            instructions = issued(subject.variants.code(trial.recipe), size)
            estimates = instructions, slowness(trial.recipe, figures, search.goal)
            rows.append(Candidate(str(trial.recipe), *sizes, trial is pick, figures.stack_bytes, *estimates))
        (folder / f"{stem}.json").write_text(json.dumps([asdict(row) for row in rows], indent=1))


def _time(kernel: SuiteKernel, folder: Path) -> Iterator[tuple[str, Pair]]:
    # Imported late, so that building needs no CuPy.
    from benchmarks.harness import Harness

    harness = Harness(kernel, (folder / "default.cubin").read_bytes())
    for path in filter(Path.exists, (folder / f"{stem}.json" for stem in (AS_SHIPPED, *BUDGETS))):
        rows = [Candidate(**fields) for fields in json.loads(path.read_text())]
        cubins = {row.recipe: (folder / f"{path.stem}-{n}.cubin").read_bytes() for n, row in enumerate(rows)}
        measured = harness.measure(cubins, REPEATS)
        if wrong := [recipe for recipe, measurement in measured.items() if not measurement.matches]:
            raise BenchmarkError(f"{kernel.name} gives another result after {wrong[0]}")
        rows = [replace(row, milliseconds=measured[row.recipe].milliseconds) for row in rows]
        path.write_text(json.dumps([asdict(row) for row in rows], indent=1))
        yield f"{kernel.name}, {path.stem}", rows


def _report(pairs: dict[str, Pair]) -> None:
    from benchmarks.device import describe

    gaps = {label: _fastest(pair, lambda c: c.is_pick) / _fastest(pair) - 1 for label, pair in pairs.items()}
    worst = sorted(gaps, key=gaps.__getitem__, reverse=True)[:3]
    count = sum(map(len, pairs.values()))
    print(f"{count} variants of {len(pairs)} pairs all match the original. {describe()}.\n")
    print(f"The pick is {statistics.mean(gaps.values()):.1%} slower than the fastest variant on average.")
    print(f"Worst: {', '.join(f'{label} ({gaps[label]:.0%})' for label in worst)}.\n")
    print("| Pass | In the pick | Time without it, mean | At worst | Pairs that spill more without it |")
    print("|---|--:|--:|--:|--:|")
    for name in PASSES:
        print(f"| {name} | {_contribution(name, list(pairs.values()))} |")


def _contribution(name: str, pairs: Sequence[Pair]) -> str:
    """Compares the best of all variants with the best of those that lack the pass."""

    def lacks(candidate: Candidate) -> bool:
        return f" {name}" not in candidate.recipe

    ratios = [_fastest(pair, lacks) / _fastest(pair) for pair in pairs]
    picks = sum(c.is_pick and not lacks(c) for pair in pairs for c in pair)
    spills = sum(min(c.spill_bytes for c in filter(lacks, p)) > min(c.spill_bytes for c in p) for p in pairs)
    return f"{picks} | {statistics.geometric_mean(ratios):.2f}× | {max(ratios):.2f}× | {spills}"


def _fastest(pair: Pair, counts: Callable[[Candidate], bool] = lambda _: True) -> float:
    return min(candidate.milliseconds for candidate in pair if counts(candidate))


if __name__ == "__main__":
    typer.run(main)
