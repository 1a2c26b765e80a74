"""Assemble every variant that the benchmarks launch. No GPU is needed."""

import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import regfit
from benchmarks.extract import kernel_ptx
from benchmarks.knobs import ALL_KNOBS, PLAIN_CAP, Knobs
from benchmarks.manifest import BuiltBudget, BuiltKernel, Variant, manifest_to_extend
from benchmarks.suite import BUDGETS, SuiteKernel
from regfit.hardware import cap_for_bounds, occupancy
from regfit.toolchain import AssemblyError, Tool, Usage, assemble, find_tool

Outcome = Variant | str
"""A variant within its budget, or the reason why there is none."""


def build(kernels: Sequence[SuiteKernel], sources: Path, folder: Path) -> None:
    """Add these kernels to `folder`, or refresh them there. The others in it stay."""
    ptxas = find_tool("ptxas")
    version = f"ptxas {ptxas.version_text}"
    names = {kernel.name for kernel in kernels}
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for kernel in kernels:
            print(f"building {kernel.name}", file=sys.stderr)
            ptx = kernel_ptx(kernel, sources)
            # An interrupted build must not leave an old entry to describe new cubins.
            manifest_to_extend(folder, version, names).without({kernel.name}).write(folder)
            built = KernelBuilder(kernel, ptx, ptxas, folder).build(pool)
            manifest_to_extend(folder, version, names).including(built).write(folder)


def requests_for(kernel: SuiteKernel, default: Usage) -> Iterator[regfit.Budget]:
    """What `fit` is asked for in each of this kernel's pairs."""
    launch = regfit.Budget(threads=kernel.threads, dynamic_smem=kernel.dynamic_smem, allow_spills=True)
    if default.spill_store_bytes or default.spill_load_bytes:
        yield replace(launch, keep_occupancy=True)
    yield from (replace(launch, registers=cap) for cap in BUDGETS if cap < default.registers)


class KernelBuilder:
    """Writes one kernel's files under `folder / kernel.name`."""

    def __init__(self, kernel: SuiteKernel, ptx: str, ptxas: Tool, folder: Path) -> None:
        self.kernel = kernel
        self.ptx = ptx
        self.ptxas = ptxas
        self.folder = folder
        self.source = folder / kernel.name / "default.ptx"
        self.source.parent.mkdir(parents=True, exist_ok=True)
        self.source.write_text(ptx)
        self.original = assemble(ptxas, ptx, kernel.arch, source=str(self.source)).kernels[kernel.entry]

    def build(self, pool: Executor) -> BuiltKernel:
        default = self.variant("default", "default", self.ptx, ())
        rows = [self.row(request, pool) for request in requests_for(self.kernel, self.original)]
        return BuiltKernel(self.kernel.name, default, tuple(rows))

    def present_cap(self) -> int:
        """The most registers that leave the kernel the resident blocks that it has."""
        kernel, usage = self.kernel, self.original
        now = occupancy(kernel.arch, kernel.threads, usage.registers, usage.shared_bytes, kernel.dynamic_smem)
        return cap_for_bounds(kernel.arch, kernel.threads, now.blocks_per_sm)

    def row(self, request: regfit.Budget, pool: Executor) -> BuiltBudget:
        budget = request.registers or self.present_cap()
        # ptxas refuses to spill to shared memory in a kernel that has a dynamic region.
        settings = [knobs for knobs in ALL_KNOBS if not (knobs.shared_spills and self.kernel.dynamic_smem)]
        by_knobs = dict(zip(settings, pool.map(lambda k: self.baseline(k, budget), settings), strict=True))
        baselines = [outcome for outcome in by_knobs.values() if isinstance(outcome, Variant)]
        if request.keep_occupancy:
            baselines.append(self.variant("none", f"{budget}-none", self.ptx, ()))
        plain = by_knobs[PLAIN_CAP]
        # `fit` spreads its own search over the cores.
        fitted = self.fitted(budget, request)
        return BuiltBudget(
            budget,
            tuple(baselines),
            plain_cap_spills=isinstance(plain, Variant) and plain.spills,
            fitted=fitted if isinstance(fitted, Variant) else None,
            as_shipped=request.keep_occupancy,
            why_no_baseline=None if baselines else str(plain),
            why_not_fitted=fitted if isinstance(fitted, str) else None,
        )

    def baseline(self, knobs: Knobs, budget: int) -> Outcome:
        stem = f"{budget}-{knobs}".replace(", ", "-").replace(" ", "")
        ptx = knobs.apply(self.ptx, self.kernel.threads, budget)
        try:
            return _within(budget, self.variant(str(knobs), stem, ptx, knobs.flags))
        except AssemblyError as refusal:
            return refusal.problem

    def fitted(self, budget: int, request: regfit.Budget) -> Outcome:
        try:
            result = regfit.fit(
                self.source,
                registers=request.registers,
                keep_occupancy=request.keep_occupancy,
                threads=request.threads,
                dynamic_smem=request.dynamic_smem,
                arch=self.kernel.arch,
                allow_spills=request.allow_spills,
            )
        except AssemblyError as refusal:
            return refusal.problem
        (kernel,) = result.kernels
        stem = f"{budget}-regfit"
        self.source.with_name(f"{stem}.ptx").write_text(result.ptx)
        # Assembled again here, so that both sides' figures come from one ptxas and not from regfit's word.
        return _within(budget, self.variant(str(kernel.recipe), stem, result.ptx, result.ptxas_flags))

    def variant(self, label: str, stem: str, ptx: str, flags: Sequence[str]) -> Variant:
        file = f"{self.kernel.name}/{stem}.cubin"
        assembly = assemble(self.ptxas, ptx, self.kernel.arch, flags, source=f"{self.kernel.name} ({stem})")
        (self.folder / file).write_bytes(assembly.cubin)
        usage = assembly.kernels[self.kernel.entry]
        added_shared = usage.shared_bytes - self.original.shared_bytes
        return Variant(
            label, file, usage.registers, usage.spill_store_bytes, usage.spill_load_bytes, added_shared
        )


def _within(budget: int, variant: Variant) -> Outcome:
    return variant if variant.registers <= budget else f"the result has {variant.registers} registers"
