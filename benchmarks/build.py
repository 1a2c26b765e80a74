"""Assemble every variant that the benchmarks launch. No GPU is needed."""

import os
import sys
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

import regfit
from benchmarks.errors import BenchmarkError
from benchmarks.extract import kernel_ptx
from benchmarks.knobs import ALL_KNOBS, PLAIN_CAP, Knobs
from benchmarks.manifest import FILE_NAME, BuiltBudget, BuiltKernel, Manifest, Variant
from benchmarks.suite import ARCH, BUDGETS, SuiteKernel
from regfit.toolchain import Tool, assemble, find_tool


def build(kernels: Sequence[SuiteKernel], sources: Path, folder: Path) -> Manifest:
    ptxas = find_tool("ptxas")
    # An interrupted build must not leave an old manifest to describe new cubins.
    (folder / FILE_NAME).unlink(missing_ok=True)
    built = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for kernel in kernels:
            print(f"building {kernel.name}", file=sys.stderr)
            built.append(KernelBuilder(kernel, kernel_ptx(kernel, sources), ptxas, folder).build(pool))
    manifest = Manifest(f"ptxas {ptxas.version_text}", tuple(built))
    manifest.write(folder)
    return manifest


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
        self.original = assemble(ptxas, ptx, ARCH, source=str(self.source)).kernels[kernel.entry]

    def build(self, pool: Executor) -> BuiltKernel:
        budgets = [budget for budget in BUDGETS if budget < self.original.registers]
        default = self.variant("default", "default", self.ptx, ())
        return BuiltKernel(self.kernel.name, default, tuple(self.budget(b, pool) for b in budgets))

    def budget(self, budget: int, pool: Executor) -> BuiltBudget:
        by_knobs = dict(zip(ALL_KNOBS, pool.map(lambda k: self.baseline(k, budget), ALL_KNOBS), strict=True))
        within = tuple(variant for variant in by_knobs.values() if variant.registers <= budget)
        if not within:
            raise BenchmarkError(f"no setting of ptxas holds {self.kernel.name} to {budget} registers")
        # `fit` spreads its own search over the cores.
        return BuiltBudget(budget, within, by_knobs[PLAIN_CAP].spills, self.fitted(budget))

    def baseline(self, knobs: Knobs, budget: int) -> Variant:
        stem = f"{budget}-{knobs}".replace(", ", "-").replace(" ", "")
        return self.variant(str(knobs), stem, knobs.apply(self.ptx, self.kernel.threads, budget), knobs.flags)

    def fitted(self, budget: int) -> Variant:
        result = regfit.fit(
            self.source, registers=budget, threads=self.kernel.threads, arch=ARCH, allow_spills=True
        )
        (kernel,) = result.kernels
        stem = f"{budget}-regfit"
        self.source.with_name(f"{stem}.ptx").write_text(result.ptx)
        # Assembled again here, so that both sides' figures come from one ptxas and not from regfit's word.
        return self.variant(str(kernel.recipe), stem, result.ptx, result.ptxas_flags)

    def variant(self, label: str, stem: str, ptx: str, flags: Sequence[str]) -> Variant:
        file = f"{self.kernel.name}/{stem}.cubin"
        assembly = assemble(self.ptxas, ptx, ARCH, flags, source=f"{self.kernel.name} ({stem})")
        (self.folder / file).write_bytes(assembly.cubin)
        usage = assembly.kernels[self.kernel.entry]
        added_shared = usage.shared_bytes - self.original.shared_bytes
        return Variant(
            label, file, usage.registers, usage.spill_store_bytes, usage.spill_load_bytes, added_shared
        )
